"""Share the last rows of a symbolic axis evenly between its last two register tiles.

A tile of one row waits for each of its sums in turn, so 7 rows run faster as 4 + 3 than as 6 + 1.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from metaschedule.compiler.codegen.expressions import Expressions
from metaschedule.compiler.codegen.frame import Counters
from metaschedule.compiler.codegen.function import Value, as_value
from metaschedule.compiler.ir.linear import Linear, atom
from metaschedule.compiler.ir.nodes import Var
from metaschedule.compiler.plan.nest import UNBOUNDED, Level, Nest, Storage

_FEWEST_ROWS = 4


class Balance(NamedTuple):
    """The tile's unrolled `rows` then begin at `start`, and there are `height` of them."""

    nest: Nest
    rows: Level
    start: Var
    height: Var

    def shifted(self) -> Nest:
        """The nest as its micro-kernel sees it."""
        value = atom(self.start) + atom(self.rows.var)
        return dataclasses.replace(self.nest, values=self.nest.values | {self.rows.axis: value})

    def place(self, e: Expressions, guards: list[Linear]) -> tuple[Counters, list[Linear]]:
        """The counters and the guards of the tile that `e` has reached."""
        fn, rows, size = e.fn, self.rows, self.rows.steps
        extent = e.frame.size(e.bind(self.nest.block.extents[rows.axis]))
        last = e.number((self.nest.block.extents[rows.axis] - 1) // size * size)
        spare = fn.fold("sub", fn.fold("add", last, size), extent)
        half = spare // 2 if isinstance(spare, int) else fn.binary("ashr", spare, 1)
        earlier = fn.fold("sub", last, fn.fold("smax", fn.fold("smin", half, last), 0))

        def boundary(form: Linear) -> Value | int:
            usual = fn.fold("smin", place := e.number(form), extent)
            if isinstance(place, int) and isinstance(last, int):
                return earlier if place == last else usual
            is_last = fn.compare("eq", as_value(place), last)
            return fn.select(is_last, as_value(earlier), as_value(usual))

        first = self.nest.values[rows.axis] - atom(rows.var)
        start = boundary(first)
        found = {self.start: start, self.height: fn.fold("sub", boundary(first + size), start)}
        others = [each for each in guards if rows.var not in each.terms]
        return e.counters | found, [*others, atom(self.height) - 1 - atom(rows.var)]


def find(nest: Nest, storages: dict[str, Storage]) -> Balance | None:
    """The rows to balance. They cannot move if another block is computed for each tile of them."""
    block = nest.block
    if not block.reducer or nest.host or nest.after or nest.predicates or nest.needed:
        return None
    touched = [storages[name] for name in (*block.sources, block.buffer.name)]
    for rows in nest.levels[nest.tile :]:
        axis, extent = rows.axis, block.extents[rows.axis]
        own = [level for level in nest.levels if level.axis is axis and level is not rows]
        counters = {level.var for level in (rows, *own)}
        if (
            (rows.kind, rows.reduces, rows.stride) == ("unrolled", False, 1)
            and rows.steps >= _FEWEST_ROWS
            and extent.terms
            and not any(e.stride % rows.steps or e in nest.levels[nest.kernel :] for e in own)
            and [g for g in nest.guards[axis] if rows.var in g.terms]
            == [extent - 1 - nest.values[axis]]
            and all(counters.isdisjoint(_bound_to(each)) for each in touched)
        ):
            return Balance(
                nest, rows, Var("<start>", count=UNBOUNDED), Var("<height>", count=rows.steps + 1)
            )
    return None


def _bound_to(storage: Storage) -> set[Var]:
    """The counters that its place or its layout depends on."""
    coarse = [getattr(each, "of", atom(each)) for each in storage.counters or ()]
    return {var for form in (*storage.origin, *coarse) for var in form.variables()}
