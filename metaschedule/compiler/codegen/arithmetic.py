"""Each operation of the grammar, on scalars and on vectors, with NumPy's results.

float32 `exp`, `tanh`, `erf` and `sigmoid` are computed here, to a relative error below 1e-6. `exp`
gives 0 where the result would be below 2e-38. The other functions are in `functions.py`. Large
float64 angles call the C library, where there is one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from metaschedule.compiler.codegen import halves
from metaschedule.compiler.codegen.function import FALSE, TRUE, Function, Value, constant
from metaschedule.compiler.codegen.functions import IN_LINE, NEAR, in_powers_of_two, polynomial
from metaschedule.compiler.ir.dtypes import HALVES, UNSIGNED, limits
from metaschedule.compiler.ir.nodes import COMPARISONS, ITEM_BYTES, Const, Node, Op, Var, is_float

# Minimax fits of the relative error, lowest power first.
_EXP = (1.0, 0.999999707, 0.499991488, 0.166676371, 0.0418980357, 0.00829029632)  # |x| < ln(2) / 2
_ODD_RATIOS = {  # f(x) = x * p(x * x) / q(x * x) up to the limit, and +-1 beyond it
    "tanh": (
        9.0,
        (1.0, 0.133839762, 0.0034989913, 2.06611865e-05, 1.34197217e-08),
        (1.0, 0.467172977, 0.025890188, 0.000329103067, 7.80468726e-07),
    ),
    "erf": (
        3.92,
        (1.12837917, 0.189878509, 0.0526791781, 0.00374279758, 0.000284338593, 2.05389576e-06),
        (1.0, 0.50160839, 0.113890965, 0.014923921, 0.00115692242, 3.81023719e-05),
    ),
}


def apply(fn: Function, name: str, operands: Sequence[Value], dtype: str) -> Value:
    x, y = operands[0], operands[-1]
    floating = is_float(x.dtype)
    if name in ("add", "sub", "mul", "div"):
        return fn.binary(f"f{name}" if floating else name, x, y)
    if name in COMPARISONS:
        return fn.compare(name, x, y)
    match name:
        case "min" | "max":
            return _extreme(fn, name, x, y)
        case "floordiv" | "mod":
            quotient = _floor_divide(fn, x, y)
            if name == "floordiv":
                return quotient
            rest = fn.binary("sub", x, fn.binary("mul", quotient, y))
            return fn.select(fn.compare("eq", y, 0), constant(0, dtype), rest)
        case "bitand" | "bitor" | "bitxor":
            return fn.binary(name.removeprefix("bit"), x, y)
        case "shl" | "shr":
            return _shift(fn, name, x, y)
        case "and":
            return fn.both(x, y)
        case "or" if {x, y} & {TRUE, FALSE}:
            return TRUE if TRUE in (x, y) else y if x == FALSE else x
        case "or":
            return fn.binary("or", x, y)
        case "not":
            return fn.negate(x)
        case "neg" if floating:
            return fn.pure(f"fneg {x}", dtype, x.lanes, x)
        case "neg":
            return fn.binary("sub", constant(0, dtype), x)
        case "abs" if floating:
            return fn.intrinsic("fabs", x)
        case "abs":
            return x if dtype in UNSIGNED else _extreme(fn, "max", x, apply(fn, "neg", [x], dtype))
        case "cast":
            return cast(fn, x, dtype)
        case "sqrt" | "floor" | "ceil" | "round":
            return fn.intrinsic(name.replace("round", "rint"), x)
        case "tuple":
            return fn.pack(fn.widen(*operands))
        case "sigmoid":
            one, power = constant(1, dtype), apply(fn, "exp", [apply(fn, "neg", [x], dtype)], dtype)
            return fn.binary("fdiv", one, fn.binary("fadd", one, power))
    if name in ("sin", "cos") and fn.links_c:
        return _of_angle(fn, name, x)
    if name == "pow" and dtype == "float64" and not fn.fuses:
        return _library(fn, name, fn.widen(*operands))
    if dtype == "float64" or name not in ("exp", *_ODD_RATIOS):
        return IN_LINE[name](fn, *operands)
    return _exp(fn, x) if name == "exp" else _odd_ratio(fn, x, *_ODD_RATIOS[name])


def evaluate(fn: Function, node: Node, variable: Callable[[Var], Value]) -> Value:
    """An expression without loads."""
    if isinstance(node, Var):
        return variable(node)
    if isinstance(node, Const):
        return constant(node.value, node.dtype)
    assert isinstance(node, Op)
    operands = [evaluate(fn, arg, variable) for arg in node.args]
    if node.name == "select":
        return fn.select(*operands)
    return apply(fn, node.name, operands, node.dtype)


def cast(fn: Function, x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return x
    if x.dtype in HALVES:
        return cast(fn, halves.widen(fn, x), dtype)
    if dtype in HALVES:
        return halves.narrow(fn, cast(fn, x, "float32"), dtype)
    unsigned = x.dtype in UNSIGNED or x.dtype == "bool"
    if dtype == "bool":
        return fn.compare("ne", x, 0)
    if is_float(x.dtype) and not is_float(dtype):
        if x.lanes > 1 and limits(dtype)[1] < 2**31:
            return _saturated(fn, x, dtype)
        kinds = f"{x._replace(dtype=dtype).suffix}.{x.suffix}"
        name = f"llvm.fpto{'u' if dtype in UNSIGNED else 's'}i.sat.{kinds}"
        return fn.call(name, dtype, x.lanes, x)
    if is_float(dtype) and not is_float(x.dtype):
        return fn.convert("uitofp" if unsigned else "sitofp", x, dtype)
    growth = 1 if x.dtype == "bool" else ITEM_BYTES[dtype] - ITEM_BYTES[x.dtype]
    if not growth:
        return x._replace(dtype=dtype)
    if is_float(dtype):
        return fn.convert("fpext" if growth > 0 else "fptrunc", x, dtype)
    return fn.convert("trunc" if growth < 0 else "zext" if unsigned else "sext", x, dtype)


def _saturated(fn: Function, x: Value, dtype: str) -> Value:
    """A float as the nearest integer towards zero that fits, and NaN as 0.

    LLVM's own instruction for that takes x86's lanes one by one.
    """
    least, most = limits(dtype)
    top = 2**31 - 128 if most > 2 ** np.finfo(x.dtype).nmant else most  # the last that x can be
    inside = fn.select(fn.compare("uno", x, x), constant(0, x.dtype), x)
    for test, bound in (("gt", constant(least, x.dtype)), ("lt", constant(top, x.dtype))):
        inside = fn.select(fn.compare(test, inside, bound), inside, bound)
    whole = fn.convert("fptosi", inside, "int32")
    if top < most:
        whole = fn.select(fn.compare("gt", x, top), constant(most, "int32"), whole)
    return cast(fn, whole, dtype)


def _extreme(fn: Function, name: str, x: Value, y: Value) -> Value:
    if not is_float(x.dtype):
        return fn.intrinsic(("u" if x.dtype in UNSIGNED else "s") + name, x, y)
    if not y.text.startswith("%"):
        x, y = y, x
    # One instruction, which gives y if either is NaN. A NaN in x then sets all bits.
    result = fn.select(fn.compare("gt" if name == "max" else "lt", x, y), x, y)
    if x.text.startswith("0x") and x.text[3:6] != "ff8":
        return result
    bits = f"int{8 * ITEM_BYTES[x.dtype]}"
    invalid = fn.convert("sext", fn.compare("uno", x, x), bits)
    merged = fn.binary("or", fn.convert("bitcast", result, bits), invalid)
    return fn.convert("bitcast", merged, x.dtype)


def _shift(fn: Function, name: str, x: Value, count: Value) -> Value:
    """A count that is negative, or past the last bit, shifts every bit out. LLVM leaves it open."""
    last = 8 * ITEM_BYTES[x.dtype] - 1
    opcode = "shl" if name == "shl" else "lshr" if x.dtype in UNSIGNED else "ashr"
    if count.text.isdigit() and int(count.text) <= last:
        return fn.binary(opcode, x, int(count.text))
    limited = fn.intrinsic("umin", count, last)
    result = fn.binary(opcode, x, cast(fn, limited, x.dtype))
    if opcode == "ashr":
        return result
    return fn.select(fn.compare("eq", limited, count), result, constant(0, x.dtype))


def _floor_divide(fn: Function, x: Value, y: Value) -> Value:
    """Zero for a divisor of zero. Neither that nor -1 may reach the hardware, which traps."""
    zero, one = constant(0, x.dtype), constant(1, x.dtype)
    if y.text.isdigit() and int(y.text) > 0 and x.dtype not in UNSIGNED:
        divisor = int(y.text)
        if divisor & (divisor - 1) == 0:
            return fn.binary("ashr", x, divisor.bit_length() - 1)
        sign = fn.binary("ashr", x, 8 * ITEM_BYTES[x.dtype] - 1)
        return fn.binary("xor", fn.binary("udiv", fn.binary("xor", x, sign), y), sign)
    by_zero = fn.compare("eq", y, zero)
    if (
        fn.links_c
        and y.text.startswith("%")
        and x.lanes * y.lanes > 1
        and limits(x.dtype)[1] < 2**31
    ):
        # No vector instruction divides integers. The floor of a float's quotient is exact.
        real = "float64" if x.dtype == "int32" else "float32"
        ratio = fn.binary("fdiv", cast(fn, x, real), cast(fn, fn.select(by_zero, one, y), real))
        ratio = fn.intrinsic("floor", ratio)
        ratio = fn.select(fn.compare("lt", ratio, 2**31), ratio, constant(-(2**31), real))
        return fn.select(by_zero, zero, cast(fn, fn.convert("fptosi", ratio, "int32"), x.dtype))
    if x.dtype in UNSIGNED:
        return fn.select(by_zero, zero, fn.binary("udiv", x, fn.select(by_zero, one, y)))
    by_minus_one = fn.compare("eq", y, -1)
    trivial = fn.binary("or", by_zero, by_minus_one)
    safe = fn.select(trivial, one, y)
    rest = fn.binary("srem", x, safe)
    opposed = fn.compare("lt", fn.binary("xor", rest, safe), zero)
    rounded_up = cast(fn, fn.both(opposed, fn.compare("ne", rest, zero)), x.dtype)
    quotient = fn.binary("sub", fn.binary("sdiv", x, safe), rounded_up)
    return fn.select(trivial, fn.binary("mul", x, y), quotient)


def _of_angle(fn: Function, name: str, x: Value) -> Value:
    """A vector of small angles takes a faster branch, unless the value can leave its loop."""

    def anywhere() -> list[Value]:
        return [_library(fn, name, [x]) if x.dtype == "float64" else IN_LINE[name](fn, x)]

    if x.lanes == 1 or not fn.fuses or fn.is_invariant(x):
        return anywhere()[0]
    near = fn.reduce("and", fn.compare("lt", fn.intrinsic("fabs", x), NEAR[x.dtype]))
    return fn.branch(near, lambda: [IN_LINE[name](fn, x, is_near=True)], anywhere)[0]


def _library(fn: Function, name: str, operands: Sequence[Value]) -> Value:
    x, kinds = operands[0], ", ".join(["double"] * len(operands))
    fn.declarations[f"declare double @{name}({kinds}) nounwind memory(none)"] = None
    result = Value("poison", x.dtype, x.lanes)
    for lane in range(x.lanes):
        value = fn.call(name, x.dtype, 1, *[fn.extract(each, lane) for each in operands])
        result = value if x.lanes == 1 else fn.insert(result, value, lane)
    return result


def _clamp(fn: Function, x: Value, low: float, high: float) -> Value:
    raised = _extreme(fn, "max", x, constant(low, x.dtype))
    return _extreme(fn, "min", raised, constant(high, x.dtype))


def _exp(fn: Function, x: Value) -> Value:
    """2 ** (n - 1) * 2 * exp(x - n * ln 2). The halving lets n reach 128, where exp overflows."""
    shift = 1.5 * 2**23 + 126  # leaves the biased exponent in the lowest bits
    shifted, x = in_powers_of_two(fn, _clamp(fn, x, -87.5, 89.0), shift)
    bits = fn.binary("shl", fn.convert("bitcast", shifted, "int32"), 23)
    scale = fn.convert("bitcast", bits, "float32")
    return fn.binary("fmul", polynomial(fn, x, [2 * each for each in _EXP]), scale)


def _odd_ratio(
    fn: Function, x: Value, limit: float, p: Sequence[float], q: Sequence[float]
) -> Value:
    square = fn.binary("fmul", x, x)
    above = fn.binary("fmul", x, polynomial(fn, square, p))
    ratio = fn.binary("fdiv", above, polynomial(fn, square, q))
    return _clamp(fn, fn.select(fn.compare("ge", square, limit**2), x, ratio), -1.0, 1.0)
