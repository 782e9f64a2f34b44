"""Judge a user's reducer by trying it: whether it is associative, and whether order matters."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import Const, Node
from metaschedule.compiler.ir.oracle import combined
from metaschedule.compiler.ir.reducers import Reducer, operands
from metaschedule.core.errors import WorkloadError

MAX_PARTS = 8
_TRIES = 2048
_PLAIN = (1, 2, 3, 5, 8)
_FRACTIONS, _SCALES = np.array([-2.7, -1.3, -0.6, 0.3, 0.45, 1.1, 1.2, 2.9]), (1, 1e3, 1e5, 1e9)
_LENGTHS = (0, 1, 1, 2, 3, 7, 100, 100_000)  # of the runs that a drawn total stands for
_Values = Sequence[np.ndarray]
_Counts = tuple[tuple[int, float], ...]


def custom_reducer(
    starts: Sequence[Const], steps: Sequence[Node], terms: Sequence[Node], pick: int
) -> Reducer:
    """It may be reordered only if no try tells one order from another, ties and NaN included."""
    return _judged(tuple(starts), tuple(steps), _counts(starts, steps, terms), pick)


def _counts(starts: Sequence[Const], steps: Sequence[Node], terms: Sequence[Node]) -> _Counts:
    """The parts that add a positive constant for each term, with that constant."""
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
        and term.value > start.value == 0
        and nodes.is_op(step, "add")
        and set(step.args) == set(own)
    )


@functools.lru_cache(maxsize=256)
def _judged(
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
    rng, step = np.random.default_rng(0), functools.partial(combined, steps)
    parts = {part for each in steps for part in nodes.walk(each)}
    start = [np.full(_TRIES, each.value, each.dtype) for each in starts]

    def draw(pool: ArrayLike, lengths: Sequence[int] = _LENGTHS) -> list[np.ndarray]:
        """A count is one that a run of terms can have, and an empty run is the start."""
        drawn = [_typed(rng.choice(np.asarray(pool), _TRIES), each.dtype) for each in starts]
        if not counts:
            return drawn
        length = rng.choice(lengths, _TRIES)
        for place, unit in counts:
            drawn[place] = _typed(length * unit, starts[place].dtype)
        return [np.where(length > 0, *pair) for pair in zip(drawn, start)]

    def regroups(a: _Values, b: _Values, c: _Values) -> np.ndarray:
        return _agree(step(step(a, b), c), step(a, step(b, c)))

    # Counts and weights are positive, so only such values can show that it is not associative.
    plain = [draw(_PLAIN, _PLAIN) for _ in range(3)]
    if not (alike := regroups(*plain)).all():
        a, b, c = ([each[alike.argmin()].item() for each in own] for own in plain)
        raise WorkloadError(
            f"the reducer is not associative: how {a}, {b} and {c} are grouped changes the result"
        )
    marks = sorted({float(e.value) for e in parts if isinstance(e, Const) and abs(e.value) < 2**31})
    usual = [-100, -3, -1, 0, 1, 2, 7, 100, *(mark + by for mark in marks for by in (-1, 0, 1))]
    tries = [_agree(step(start, start), start), regroups(start, *plain[:2])]
    tries.append(regroups(draw(usual), draw(usual), draw(usual)))
    for pool in (usual, [*usual, np.nan, np.inf, -np.inf]):
        a, b = draw(pool), draw(pool)
        tries.append(_agree(step(a, b), step(b, a), exactly=pool is usual))
    for scale in _SCALES:  # small whole numbers do not show that a step rounds or saturates
        a, b, c = (draw(_FRACTIONS * scale) for _ in range(3))
        tries.append(_agree(step(step(a, b), c), step(a, step(b, c)), scaled=True))
        tries.append(_agree(step(a, b), step(b, a), scaled=True))
    if not any(nodes.is_op(each, "add", "sub", "mul", "div") for each in parts):
        odd = [*usual, np.nan, np.inf, -np.inf]  # a mere choice must hold for every value
        tries.append(regroups(draw(odd), draw(odd), draw(odd)))
    operations = sum(isinstance(each, nodes.Op) for each in parts)
    reorders = bool(np.all(tries))
    resumes = reorders and len(starts) == 1
    return Reducer("reducer", lambda _: (starts, steps), reorders, operations, pick, resumes)


def _typed(values: np.ndarray, dtype: str) -> np.ndarray:
    if not nodes.is_float(dtype):
        values = np.nan_to_num(values, posinf=0, neginf=0).astype("int64")
    return values.astype(dtype)


def _agree(
    first: _Values, second: _Values, exactly: bool = True, scaled: bool = False
) -> np.ndarray:
    """Up to rounding, which if `scaled` is that of the largest result.

    Unless `exactly`, arithmetic may spoil a result as NaN or as infinity.
    """
    alike = np.ones(_TRIES, bool)
    for a, b in zip(first, second):
        if a.dtype.kind != "f":
            alike &= a == b
            continue
        slack = 1e-6 * abs(a[np.isfinite(a)]).max(initial=0) if scaled else 1e-4
        close = np.isclose(a, b, 1e-4, slack, equal_nan=True)
        alike &= close if exactly else close | ~(np.isfinite(a) | np.isfinite(b))
    return alike
