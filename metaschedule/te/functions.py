"""Functions of one or two numbers."""

from __future__ import annotations

from collections.abc import Callable

from metaschedule.compiler.ir import expr
from metaschedule.compiler.ir.expr import Expr, Value
from metaschedule.compiler.ir.nodes import ROUNDINGS, is_float


def _function(name: str) -> Callable[[Value], Expr]:
    def apply(value: Value) -> Expr:
        if name in ROUNDINGS and not is_float(expr.as_expr(value).dtype):
            return expr.as_expr(value)
        return expr.operate(name, expr.as_float(value))

    apply.__name__ = apply.__qualname__ = name
    return apply


exp, expm1, log, log1p = map(_function, ("exp", "expm1", "log", "log1p"))
sqrt, tanh, erf, sigmoid = map(_function, ("sqrt", "tanh", "erf", "sigmoid"))
sin, cos = map(_function, ("sin", "cos"))
floor, ceil, round = map(_function, ROUNDINGS)


def rsqrt(value: Value) -> Expr:
    return expr.binary("div", 1, sqrt(value))
