"""What PyTorch assumed of the sizes as it traced a module. A call must take the same path."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from metaschedule.compiler.ir.linear import linear
from metaschedule.core.errors import ArgumentError
from metaschedule.models.graph.graph import Graph


class Conditions:
    """The guards of an exported program whose tensor inputs have these names."""

    def __init__(self, exported: Any, names: list[str]) -> None:
        given = [e for e in exported.graph.nodes if e.name in exported.graph_signature.user_inputs]
        values = [e.meta["val"] for e in given if hasattr(e.meta.get("val"), "shape")]
        sizes = {
            (name, axis): size.node
            for name, value in zip(names, values)
            for axis, size in enumerate(value.shape)
            if not isinstance(size, int)
        }
        self.places = {each.expr: place for place, each in sizes.items() if each.expr.is_Symbol}
        self.tests = []
        if sizes:
            known = next(iter(sizes.values())).shape_env
            tests = dict.fromkeys(known.replace(guard.expr) for guard in known.guards)
            self.tests = [each for each in tests if each.free_symbols <= self.places.keys()]

    def on(self, graph: Graph) -> Callable[[Mapping[str, int]], None] | None:
        """The check of a call's sizes. Axes that the graph takes for equal share their guards."""
        tensors = graph._interface.inputs | graph._interface.caches
        forms = {e: linear(tensors[name]._shape[axis]) for e, (name, axis) in self.places.items()}
        first = {form: symbol for symbol, form in reversed(forms.items())}
        merged = {symbol: first[form] for symbol, form in forms.items()}
        labels = {e: f"{name}.shape[{axis}]" for e, (name, axis) in self.places.items()}
        # As Python, like PyTorch's own checks: SymPy would take a share of a decoder's step.
        printer = importlib.import_module("torch.utils._sympy.printers").PythonPrinter()
        scope = dict(importlib.import_module("torch.fx.experimental.symbolic_shapes").SYMPY_INTERP)
        tests = dict.fromkeys(each.xreplace(merged) for each in self.tests)
        codes = {each: compile(printer.doprint(each), "<guard>", "eval") for each in tests}
        named = {str(symbol): form for form, symbol in first.items()}

        def check(sizes: Mapping[str, int]) -> None:
            found = {name: form.evaluate(sizes) for name, form in named.items()}
            for test, code in codes.items():
                if not eval(code, scope, found):
                    where = ", ".join(
                        f"{e} is {labels[e]} = {found[str(e)]}" for e in test.free_symbols
                    )
                    raise ArgumentError(f"the module was traced for {test}, but {where}")

        return check if codes else None
