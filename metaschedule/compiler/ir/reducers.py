"""What a reduction does with its values. A stage names one of `REDUCERS`, or has a user's own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import Const, Node, Var


@dataclass(frozen=True)
class Reducer:
    """`define(dtype)` gives the first value, and the next as an expression of `operands`.

    Both have several parts where the body is a tuple, and the result is then part `pick`.
    Unless it `reorders`, a schedule must feed it the values in the order of the program. Unless it
    `resumes`, its accumulator must stay in registers. `operations` counts those of one step.
    """

    name: str
    define: Callable[[str], tuple[Sequence[Const], Sequence[Node]]]
    reorders: bool
    operations: int
    pick: int = 0
    resumes: bool = True

    def __str__(self) -> str:
        return self.name


def operands(dtypes: Sequence[str]) -> tuple[list[Var], list[Var]]:
    """The parts of the earlier and of the later value that a step combines."""
    earlier, later = (
        [nodes.named(f"<{side} {place}>", dtype) for place, dtype in enumerate(dtypes)]
        for side in ("earlier", "later")
    )
    return earlier, later


def _of_operation(name: str, operation: str, operations: int) -> Reducer:
    @functools.cache
    def define(dtype: str) -> tuple[list[Const], list[Node]]:
        earlier, later = operands([dtype])
        return [nodes.identity(name, dtype)], [nodes.op(operation, *later, *earlier)]

    return Reducer(name, define, True, operations)


SUM = _of_operation("sum", "add", 1)
REDUCERS = {
    each.name: each
    for each in (SUM, _of_operation("max", "max", 2), _of_operation("min", "min", 2))
}


def reducer_of(given: str | Reducer | None) -> Reducer | None:
    return REDUCERS[given] if isinstance(given, str) else given
