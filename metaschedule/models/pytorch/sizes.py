"""PyTorch's symbolic numbers, which are SymPy expressions, as ours."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr
from metaschedule.models.stages.context import Unsupported
from metaschedule.models.stages.sizes import settled, volume

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool


def _real(value: Any) -> Any:
    return value.astype("float64") if isinstance(value, Expr) else te.const(value, "float64")


def _is_real(value: Any) -> bool:
    return isinstance(value, float) or getattr(value, "dtype", "") == "float64"


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: functools.reduce(operator.add, terms),
    "Mul": lambda *terms: math.prod(terms) if any(map(_is_real, terms)) else volume(terms),
    "Pow PowByNatural": operator.pow,
    "Min": lambda *terms: functools.reduce(te.min, terms),
    "Max": lambda *terms: functools.reduce(te.max, terms),
    "FloorDiv CleanDiv": operator.floordiv,
    "Mod PythonMod": operator.mod,
    "Abs": abs,
    "Identity": lambda value: value,
    "ToFloat": _real,
    "IntTrueDiv FloatTrueDiv": lambda a, b: _real(a) / _real(b),
    "FloatPow": lambda a, b: _real(a) ** _real(b),
    "OpaqueUnaryFn_sqrt": lambda value: te.sqrt(_real(value)),
}
_BY_NAME = {name: each for names, each in _FUNCTIONS.items() for name in names.split()}
_ROUNDED: dict[str, Callable[[Any, Any], Any]] = {
    "FloorToInt": lambda a, b: a // b,
    "CeilToInt": lambda a, b: (a + b - 1) // b,
    "TruncToInt": lambda a, b: te.max(a, 0) // b - te.max(-a, 0) // b,
}
_FINEST_FRACTION = 1024  # a size times a multiple of its inverse is exact in float64


class Sizes:
    """Translates the numbers of one trace, given our size for each of its `symbols`."""

    def __init__(self, symbols: Mapping[Any, Any]) -> None:
        self._known = dict(symbols)

    def __call__(self, value: Any) -> Any:
        return self._of(value.node.expr) if isinstance(value, SYMBOLIC) else value

    def _of(self, expression: Any) -> Any:
        if expression not in self._known:
            found = self._translated(expression)
            self._known[expression] = found if _is_real(found) else settled(found)
        return self._known[expression]

    def _translated(self, expression: Any) -> Any:
        name = type(expression).__name__
        if expression.is_Integer or expression.is_Float:
            return int(expression) if expression.is_Integer else float(expression)
        if expression.is_Symbol:
            raise Unsupported("a shape or a number that depends on data")
        if name in _BY_NAME:
            return _BY_NAME[name](*map(self._of, expression.args))
        if name in _ROUNDED and (ratio := self._ratio(expression.args[0])):
            return _ROUNDED[name](*ratio)
        raise Unsupported(f"the number {expression}")

    def _ratio(self, expression: Any) -> tuple[Any, int] | None:
        """A float as a numerator and a positive denominator, if rounding it is exact."""
        factor, rest = expression.as_coeff_Mul()
        above, below = float(factor).as_integer_ratio()
        name = type(rest).__name__
        if name == "ToFloat" and below <= _FINEST_FRACTION:
            return self._of(rest.args[0]) * above, below
        if name == "IntTrueDiv" and factor == 1 and rest.args[1].is_Integer and rest.args[1] > 0:
            return self._of(rest.args[0]), int(rest.args[1])
        return None
