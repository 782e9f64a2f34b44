"""Reductions that users define."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from metaschedule.compiler.ir import expr, nodes
from metaschedule.compiler.ir.custom import custom_reducer
from metaschedule.compiler.ir.dtypes import HALVES
from metaschedule.compiler.ir.expr import Expr, Reduction, Value
from metaschedule.compiler.ir.nodes import Const, Node
from metaschedule.compiler.ir.oracle import value_of
from metaschedule.compiler.ir.reducers import operands
from metaschedule.compiler.ir.reordering import absorbs
from metaschedule.compiler.ir.untyped import Real
from metaschedule.core.errors import WorkloadError
from metaschedule.te.core import reduced_axes


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A function like `te.sum`, which folds its values with `fcombine(earlier, later)`.

    It starts from `fidentity(*dtypes)`, or a constant `init`. Given a tuple of values, both work on
    tuples, and `te.compute` gives a tensor for each. `name` is for error messages.
    """
    if not (callable(fcombine) and callable(fidentity)):
        raise WorkloadError(
            "comm_reducer takes two functions, such as `lambda a, b: a * b` and `lambda dtype: 1`"
        )

    def reduce(
        value: Any, axis: Expr | Sequence[Expr], where: Value | None = None, init: Any = None
    ) -> Any:
        several = isinstance(value, tuple | list)
        given = [expr.as_expr(each) for each in _listed(value)]
        if any(each.dtype == "float64" for each in given):  # the numbers among them follow
            given = [e.astype("float64") if isinstance(e._untyped, Real) else e for e in given]
        shown = [expr.unrounded(each).dtype for each in given]
        terms = [expr.unrounded(e.astype("int32") if e.dtype == "bool" else e) for e in given]
        dtypes = [each.dtype for each in terms]
        identity = [_start(*pair) for pair in _paired("identity", fidentity(*shown), dtypes)]
        starts = identity if init is None else [_start(*e) for e in _paired("init", init, dtypes)]
        # A condition is held as 0 or 1.
        earlier, later = (
            [Expr(var).astype(dtype) for var, dtype in zip(own, shown)] for own in operands(dtypes)
        )
        steps = fcombine(*((tuple(earlier), tuple(later)) if several else (*earlier, *later)))
        steps = [_typed(*pair) for pair in _paired("combination", steps, dtypes)]
        parts = [each._node for each in terms]
        if where is not None:
            held = expr.as_condition(where)
            parts = [nodes.op("select", held, *pair) for pair in zip(parts, identity)]
            in_any_order = custom_reducer(starts, steps, parts, 0).reorders
            if not (in_any_order and absorbs(steps, starts, identity)):
                starts, steps, parts = _skipping(starts, steps, parts, held)
        axes = reduced_axes(name, axis)
        found: list[Expr | Reduction] = []
        for place, own in enumerate(given):
            stored = own.dtype if own.dtype in (*HALVES, "bool") else None
            if axes:
                reducer = custom_reducer(starts, steps, parts, place)
                body = nodes.op("tuple", *parts, dtype=dtypes[place]) if parts[1:] else parts[0]
                found.append(Reduction(reducer, body, axes, stored=stored))
            else:
                found.append(Expr(_once(starts, parts, steps[place])).astype(own.dtype))
        return tuple(found) if several else found[0]

    return reduce


def _skipping(
    starts: list[Const], steps: list[Node], parts: list[Node], held: Node
) -> tuple[list[Const], list[Node], list[Node]]:
    """With one more part, which says whether a term counts: the identity may change a result."""
    absent = nodes.const(0, "int32")
    earlier, later = operands([each.dtype for each in (*starts, absent)])
    present = nodes.op("ne", later[-1], absent)
    steps = [nodes.op("select", present, *pair) for pair in zip([*steps, later[-1]], earlier)]
    return [*starts, absent], steps, [*parts, nodes.cast(held, "int32")]


def _once(starts: list[Const], parts: list[Node], step: Node) -> Node:
    """Over no axis there is one value to take in."""
    earlier, later = operands([each.dtype for each in starts])
    return nodes.substitute(step, dict(zip([*earlier, *later], [*starts, *parts])))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def _paired(what: str, values: Any, dtypes: list[str]) -> list[tuple[Any, str]]:
    if len(listed := _listed(values)) != len(dtypes) or not dtypes:
        raise WorkloadError(f"a reducer of {len(dtypes)} values has {len(listed)} in its {what}")
    return list(zip(listed, dtypes))


def _typed(value: Any, dtype: str) -> Node:
    node = expr.as_node(value, dtype)
    if nodes.is_float(node.dtype) and not nodes.is_float(dtype):
        raise WorkloadError(f"a reducer of {dtype} values cannot give {node.dtype}. Use .astype.")
    return nodes.cast(node, dtype)


def _start(value: Any, dtype: str) -> Const:
    node = _typed(value, dtype)
    if nodes.variables(node) or nodes.loads(node):
        raise WorkloadError(f"a reducer's identity is a constant, unlike {nodes.show(node)}")
    return nodes.const(value_of(node, {}).item(), dtype)
