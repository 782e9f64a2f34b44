"""Half-precision floats, held as their 16 bits, to float32 and back. Ties round to even."""

from __future__ import annotations

from metaschedule.compiler.codegen.function import Function, Value, constant

_REBIAS = (127 - 15) << 23  # between the exponents of float16 and float32


def widen(fn: Function, x: Value) -> Value:
    if x.dtype == "float16" and fn.converts_halves:
        return fn.convert("fpext", fn.convert("bitcast", x, "half"), "float32")
    bits = fn.convert("zext", x, "uint32")
    if x.dtype == "bfloat16":
        return fn.convert("bitcast", fn.binary("shl", bits, 16), "float32")
    magnitude = fn.binary("and", bits, 0x7FFF)
    moved = fn.binary("add", fn.binary("shl", magnitude, 13), _REBIAS)
    moved = fn.select(fn.compare("ge", magnitude, 0x7C00), fn.binary("add", moved, _REBIAS), moved)
    count = fn.convert("sitofp", magnitude, "float32")
    subnormal = _bits(fn, fn.binary("fmul", count, 2.0**-24))
    moved = fn.select(fn.compare("lt", magnitude, 0x400), subnormal, moved)
    sign = fn.binary("shl", fn.binary("and", bits, 0x8000), 16)
    return fn.convert("bitcast", fn.binary("or", moved, sign), "float32")


def narrow(fn: Function, x: Value, dtype: str) -> Value:
    if dtype == "float16" and fn.converts_halves:
        return fn.convert("bitcast", fn.convert("fptrunc", x, "half"), dtype)
    if dtype == "bfloat16":
        result, nan = _without_last(fn, _bits(fn, x), 16), 0x7FC0
    else:
        size = fn.intrinsic("fabs", x)
        magnitude = _bits(fn, size)
        result, nan = _without_last(fn, fn.binary("sub", magnitude, _REBIAS), 13), 0x7E00
        # Beside one half, the last place of a float32 is that of a subnormal float16.
        beside = _bits(fn, fn.binary("fadd", size, 0.5))
        tiny = fn.compare("lt", size, 2.0**-14)
        result = fn.select(tiny, fn.binary("sub", beside, 0x3F000000), result)
        huge = fn.compare("ge", size, 65520)
        result = fn.select(huge, constant(0x7C00, "uint32"), result)
        sign = fn.binary("and", fn.binary("lshr", _bits(fn, x), 16), 0x8000)
        result = fn.binary("or", result, sign)
    result = fn.select(fn.compare("uno", x, x), constant(nan, "uint32"), result)
    return fn.convert("trunc", result, dtype)


def _without_last(fn: Function, bits: Value, count: int) -> Value:
    odd = fn.binary("and", fn.binary("lshr", bits, count), 1)
    rounded = fn.binary("add", fn.binary("add", bits, (1 << count - 1) - 1), odd)
    return fn.binary("lshr", rounded, count)


def _bits(fn: Function, x: Value) -> Value:
    return fn.convert("bitcast", x, "uint32")
