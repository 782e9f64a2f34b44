"""Check a user's reducer, and decide whether schedules may reorder it."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import Const, Node
from metaschedule.compiler.ir.oracle import step_function
from metaschedule.compiler.ir.reducers import Reducer, operands
from metaschedule.compiler.ir.reordering import reorders
from metaschedule.core.errors import WorkloadError

MAX_PARTS = 8
_TRIES = 2048
_PLAIN = (1, 2, 3, 5, 8)  # positive, as counts and weights are
_Counts = tuple[tuple[int, float], ...]


def custom_reducer(
    starts: Sequence[Const], steps: Sequence[Node], terms: Sequence[Node], pick: int
) -> Reducer:
    """It may be reordered only where that is proved to keep its result."""
    return _checked(tuple(starts), tuple(steps), _counts(starts, steps, terms), pick)


def _counts(starts: Sequence[Const], steps: Sequence[Node], terms: Sequence[Node]) -> _Counts:
    """The parts that add a small positive constant for each term, with that constant."""
    first = terms[0]
    if all(
        nodes.is_op(term, "select") and term.args[::2] == (first.args[0], start)
        for term, start in zip(terms, starts)
    ):
        terms = [term.args[1] for term in terms]
    sides = zip(*operands([each.dtype for each in starts]))
    return tuple(
        (place, term.value)
        for place, (start, step, term, own) in enumerate(zip(starts, steps, terms, sides))
        if isinstance(term, Const)
        and 16 >= term.value > start.value == 0
        and nodes.ITEM_BYTES[term.dtype] >= 4
        and nodes.is_op(step, "add")
        and set(step.args) == set(own)
    )


@functools.lru_cache(maxsize=256)
def _checked(
    starts: tuple[Const, ...], steps: tuple[Node, ...], counts: _Counts, pick: int
) -> Reducer:
    if len(starts) > MAX_PARTS:
        raise WorkloadError(f"a reducer has at most {MAX_PARTS} values")
    earlier, later = operands([each.dtype for each in starts])
    for each in steps:
        if nodes.loads(each) or not {*earlier, *later}.issuperset(nodes.variables(each)):
            raise WorkloadError(
                f"a reducer may use only its two arguments, unlike {nodes.show(each)}"
            )
    in_any_order = reorders(starts, steps, dict(counts))
    if not in_any_order:
        _refuse_if_not_associative(starts, steps)
    operations = len({e for each in steps for e in nodes.walk(each) if isinstance(e, nodes.Op)})
    resumes = in_any_order and len(starts) == 1
    return Reducer("reducer", lambda _: (starts, steps), in_any_order, operations, pick, resumes)


def _refuse_if_not_associative(starts: Sequence[Const], steps: Sequence[Node]) -> None:
    """Catch a mistake by an example. A reducer that passes is still folded in order."""
    rng, step = np.random.default_rng(0), step_function(steps)
    a, b, c = ([rng.choice(_PLAIN, _TRIES).astype(e.dtype) for e in starts] for _ in range(3))
    alike = np.ones(_TRIES, bool)
    with np.errstate(all="ignore"):
        for left, right in zip(step(step(a, b), c), step(a, step(b, c))):
            slack = 1e-4 if left.dtype.kind == "f" else 0
            alike &= np.isclose(left, right, slack, slack, equal_nan=True)
    if not alike.all():
        x, y, z = ([each[alike.argmin()].item() for each in own] for own in (a, b, c))
        raise WorkloadError(
            f"the reducer is not associative: how {x}, {y} and {z} are grouped changes the result"
        )
