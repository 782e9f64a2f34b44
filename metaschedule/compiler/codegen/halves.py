"""Half-precision floats, held as their 16 bits, to float32 and back. Ties round to even."""

from __future__ import annotations

from metaschedule.compiler.codegen.function import Function, Value, constant

_REBIAS = (127 - 15) << 23  # between the exponents of float16 and float32


def widen(fn: Function, x: Value) -> Value:
    if x.dtype == "float16" and fn.converts_halves:
        return fn.convert("fpext", fn.convert("bitcast", x, "half"), "float32")
    bits = fn.convert("zext", x, "uint32")
    if x.dtype == "bfloat16":
        return fn.convert("bitcast", _with(fn, "shl", bits, 16), "float32")
    magnitude = _with(fn, "and", bits, 0x7FFF)
    moved = _with(fn, "add", _with(fn, "shl", magnitude, 13), _REBIAS)
    moved = fn.select(_is(fn, magnitude, "ge", 0x7C00), _with(fn, "add", moved, _REBIAS), moved)
    count = fn.convert("sitofp", magnitude, "float32")
    subnormal = _bits(fn, fn.binary("fmul", count, constant(2.0**-24, "float32")))
    moved = fn.select(_is(fn, magnitude, "lt", 0x400), subnormal, moved)
    sign = _with(fn, "shl", _with(fn, "and", bits, 0x8000), 16)
    return fn.convert("bitcast", fn.binary("or", moved, sign), "float32")


def narrow(fn: Function, x: Value, dtype: str) -> Value:
    if dtype == "float16" and fn.converts_halves:
        return fn.convert("bitcast", fn.convert("fptrunc", x, "half"), dtype)
    if dtype == "bfloat16":
        result, nan = _without_last(fn, _bits(fn, x), 16), 0x7FC0
    else:
        size = fn.intrinsic("fabs", x)
        magnitude = _bits(fn, size)
        result, nan = _without_last(fn, _with(fn, "sub", magnitude, _REBIAS), 13), 0x7E00
        # Beside one half, the last place of a float32 is that of a subnormal float16.
        beside = _bits(fn, fn.binary("fadd", size, constant(0.5, "float32")))
        tiny = fn.compare("lt", size, constant(2.0**-14, "float32"))
        result = fn.select(tiny, _with(fn, "sub", beside, 0x3F000000), result)
        huge = fn.compare("ge", size, constant(65520, "float32"))
        result = fn.select(huge, constant(0x7C00, "uint32"), result)
        sign = _with(fn, "and", _with(fn, "lshr", _bits(fn, x), 16), 0x8000)
        result = fn.binary("or", result, sign)
    result = fn.select(fn.compare("uno", x, x), constant(nan, "uint32"), result)
    return fn.convert("trunc", result, dtype)


def _without_last(fn: Function, bits: Value, count: int) -> Value:
    odd = _with(fn, "and", _with(fn, "lshr", bits, count), 1)
    rounded = fn.binary("add", _with(fn, "add", bits, (1 << count - 1) - 1), odd)
    return _with(fn, "lshr", rounded, count)


def _bits(fn: Function, x: Value) -> Value:
    return fn.convert("bitcast", x, "uint32")


def _with(fn: Function, opcode: str, bits: Value, number: int) -> Value:
    return fn.binary(opcode, bits, constant(number, "uint32"))


def _is(fn: Function, bits: Value, relation: str, number: int) -> Value:
    return fn.compare(relation, bits, constant(number, "uint32"))
