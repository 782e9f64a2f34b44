"""Tensor expressions, spelled as in TVM."""

from metaschedule.compiler.ir.expr import Expr, Tensor, power
from metaschedule.te.contraction import einsum
from metaschedule.te.core import (
    abs,
    all,
    any,
    compute,
    const,
    create_prim_func,
    floordiv,
    floormod,
    if_then_else,
    indexdiv,
    indexmod,
    max,
    max_value,
    min,
    min_value,
    placeholder,
    reduce_axis,
    scalar,
    sum,
    var,
)
from metaschedule.te.functions import (
    ceil,
    cos,
    erf,
    exp,
    expm1,
    floor,
    log,
    log1p,
    round,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    tanh,
)
from metaschedule.te.reducers import comm_reducer
from metaschedule.te.scan import cumsum

__all__ = [
    "Expr", "Tensor", "abs", "all", "any", "ceil", "comm_reducer", "compute", "const", "cos",
    "create_prim_func", "cumsum", "einsum", "erf", "exp", "expm1", "floor", "floordiv", "floormod",
    "if_then_else", "indexdiv", "indexmod", "log", "log1p", "max", "max_value", "min", "min_value",
    "placeholder", "power", "reduce_axis", "round", "rsqrt", "scalar", "sigmoid", "sin", "sqrt",
    "sum", "tanh", "var",
]  # fmt: skip
