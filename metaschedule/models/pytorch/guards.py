"""At which sizes a module takes the path that was traced. A call at any others is refused.

PyTorch's guards say so, but they often leave out a size of 1 for no reason that shows in the
result, and a decoder runs at that size. So there the module is traced again. If that gives the same
calls, the second trace's guards hold beside the first's.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.printers import PythonPrinter

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Expr, as_index
from metaschedule.compiler.ir.linear import Linear, linear
from metaschedule.core.errors import ArgumentError, WorkloadError
from metaschedule.models.graph.calls import PAST
from metaschedule.models.pytorch.calls import needed
from metaschedule.models.pytorch.operators.movement import passed_on
from metaschedule.models.pytorch.sizes import Sizes
from metaschedule.models.pytorch.tracing import Example, Trace
from metaschedule.models.stages.context import Unsupported
from metaschedule.ops.stages import simplified

Shapes = Mapping[str, Sequence[Any]]
_SCOPE = dict(SYMPY_INTERP)
_LONGEST_LITERAL = 4096


class _Test(NamedTuple):
    """A guard as Python, since SymPy would take a share of a decoder's step."""

    guard: Any
    code: Any
    symbols: dict[str, tuple[str, Linear]]  # the axis that each stands for, and its size

    def failure(self, sizes: Mapping[str, int]) -> str | None:
        values = {symbol: form.evaluate(sizes) for symbol, (_, form) in self.symbols.items()}
        try:
            if eval(self.code, _SCOPE, values):
                return None
        except ZeroDivisionError:
            pass
        where = ", ".join(f"{e} is {axis} = {values[e]}" for e, (axis, _) in self.symbols.items())
        return f"the module was traced for {self.guard}, but {where}"


def _tests(trace: Trace, shapes: Shapes, guards: Iterable[Any]) -> list[_Test]:
    """Axes that the graph takes for equal share their tests."""
    axes = {
        name: [(f"{name}.shape[{p}]", linear(as_index(n))) for p, n in enumerate(shape)]
        for name, shape in shapes.items()
    }
    places = trace.symbols(axes)
    first = {form: symbol for symbol, (_, form) in reversed(places.items())}
    merged = {symbol: first[form] for symbol, (_, form) in places.items()}
    return [
        _Test(
            each,
            compile(PythonPrinter().doprint(each), "<guard>", "eval"),
            {str(symbol): places[symbol] for symbol in each.free_symbols},
        )
        for each in dict.fromkeys(guard.xreplace(merged) for guard in guards)
        if str(each) != "True" and each.free_symbols <= places.keys()
    ]


def _failure(tests: Iterable[_Test], sizes: Mapping[str, int]) -> str | None:
    return next(filter(None, (each.failure(sizes) for each in tests)), None)


class Conditions:
    """Call it with the sizes of a call. `shapes` has our sizes for the inputs of `trace`.

    PyTorch records nothing about a size of 0, so an empty past needs a trace of its own, unless
    the caller knows that it is `ordinary`.
    """

    def __init__(self, trace: Trace, shapes: Shapes, ordinary: bool) -> None:
        self._ordinary = ordinary
        self._regions = [(dict[str, int](), _tests(trace, shapes, trace.guards))]
        self._count = len(trace.guards)
        self._always: list[_Test] = []

    def add_decompositions(self, trace: Trace, shapes: Shapes) -> None:
        """They ask whether a size is 1 only to work out strides, which we do not use."""
        later = trace.guards[self._count :]
        kept = [
            each for each in later if not (getattr(each, "rel_op", "") == "!=" and each.rhs == 1)
        ]
        self._always = _tests(trace, shapes, kept)

    def widen(self, example: Example, trace: Trace, shapes: Shapes) -> None:
        """Try each size at 1, and the past at 0, where the traces so far do not reach."""
        given = [
            (linear(as_index(size)), known)
            for name, tensor in example.tensors.items()
            for size, known in zip(shapes[name], tensor.shape)
        ]
        usual = {
            variable.name: max(known, 2)
            for form, known in sorted(given, key=lambda pair: -pair[0].node().size)
            for variable in form.variables()
        }
        tried: list[dict[str, int]] = []
        for fixed, _ in self._regions:  # which grows
            for name in [each for each in usual if each not in fixed]:
                for small in [fixed | {name: n} for n in ((0, 1) if name == PAST else (1,))]:
                    if small not in tried and self._refusal(usual | small):
                        tried.append(small)
                        self._try(example, trace, shapes, small, usual)

    def _try(
        self, example: Example, trace: Trace, shapes: Shapes, fixed: dict[str, int],
        usual: dict[str, int],
    ) -> None:  # fmt: skip
        small = _with_values(shapes, fixed)
        varying = {
            name: axes
            for name, shape in small.items()
            if (axes := [axis for axis, size in enumerate(shape) if isinstance(size, Expr)])
        }
        try:
            other = Trace(example.resized(_with_values(small, usual)), varying)
            numbers: dict[Hashable, int] = {}
            if _outline(trace, small, numbers) == _outline(other, small, numbers):
                self._regions.append((fixed, _tests(other, small, other.guards)))
        except (WorkloadError, Unsupported):
            pass  # it does not run there

    def _refusal(self, sizes: Mapping[str, int]) -> str | None:
        special = sizes.get(PAST) == 0 and not self._ordinary
        failures = [
            _failure(tests, sizes)
            for fixed, tests in self._regions
            if fixed.items() <= sizes.items() and (PAST in fixed or not special)
        ]
        if not failures:
            return "the module takes another path when its past is empty than the one traced"
        return failures[0] if all(failures) else None

    def __call__(self, sizes: Mapping[str, int]) -> None:
        if reason := self._refusal(sizes) or _failure(self._always, sizes):
            raise ArgumentError(reason)


def _with_values(shapes: Shapes, values: Mapping[str, int]) -> dict[str, list[Any]]:
    def at(size: Any) -> Any:
        node = as_index(size)
        known = {e: nodes.const(values[e.name]) for e in nodes.variables(node) if e.name in values}
        return simplified(Expr(nodes.substitute(node, known)))

    return {name: list(map(at, shape)) for name, shape in shapes.items()}


def _outline(trace: Trace, shapes: Shapes, numbers: dict[Hashable, int]) -> list[Hashable]:
    """What a trace computes at these shapes. Values that are made alike get one of `numbers`."""
    sizes, made = Sizes(trace.symbols(shapes)), dict[int, int]()

    def key(value: Any) -> Hashable:
        if isinstance(value, list | tuple):
            return tuple(map(key, value))
        if isinstance(value, torch.Tensor):
            return "tensor", made[id(value)]
        value = sizes(value)
        if not isinstance(value, Expr):
            return repr(value)
        return linear(value._node) if value.dtype == nodes.INDEX else value._node

    def define(fake: Any, how: Hashable) -> None:
        made[id(fake)] = numbers.setdefault((how, fake.dtype, key(fake.shape)), len(numbers))

    for name, fake in trace.inputs.items():
        define(fake, name)
    for place, real in trace.weights.items():  # a literal is a new tensor in each trace
        literal = not isinstance(real, torch.nn.Parameter) and real.numel() <= _LONGEST_LITERAL
        how = (real.dtype, real.shape, repr(real.tolist())) if literal else real.data_ptr()
        made[place] = numbers.setdefault(how, len(numbers))
    effects = []
    for call in needed(trace.calls, trace.results):
        if (source := passed_on(call, sizes)) is not None:
            made[id(call.result)] = made[id(source)]
        elif call.outputs or call.result is None:
            how = call.op, key(call.args), key(tree_leaves(sorted(call.kwargs.items())))
            effects += [how] * (call.result is None)
            for position, fake in enumerate(call.outputs):
                define(fake, (how, position))
    return [key(trace.results), *effects]
