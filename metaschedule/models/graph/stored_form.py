"""How a graph's parallel operators are combined, kept in the database so that compiling agrees."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from metaschedule.compiler.ir.expr import Tensor
from metaschedule.core.checks import whole
from metaschedule.core.digest import digest
from metaschedule.core.errors import ArgumentError, FormatError, MetaScheduleError, suggest
from metaschedule.models.graph import fusion, layout
from metaschedule.models.graph.parallel_branches import join_dense, join_kernels
from metaschedule.models.graph.tensors import Constants

FORMS = ("concat", "batch", "none")
_AUTO_TRIALS = 32  # for each workload that is not in all forms


class Combination(NamedTuple):
    """The form of parallel dense layers, and the other kinds to batch with their least branches."""

    dense: str = "concat"
    min_branches: int = 3
    kinds: tuple[tuple[str | None, int], ...] = ()

    def for_dense(self, mode: str, min_branches: int) -> Combination:
        if mode not in (*FORMS, "auto"):
            raise ArgumentError(f"unknown mode {mode!r}. {suggest(mode, (*FORMS, 'auto'))}")
        return self._replace(dense=mode, min_branches=whole("min_branches", min_branches, 2))

    def for_kind(self, kind: str | None, min_branches: int) -> Combination:
        return self._replace(kinds=(*self.kinds, (kind, whole("min_branches", min_branches, 2))))

    def apply(self, outputs: Sequence[Tensor], constants: Constants) -> list[Tensor]:
        """The combined network. Until it is measured, "auto" concatenates."""

        def tidied(joined: list[Tensor]) -> list[Tensor]:
            return result if joined == result else fusion.inline(layout.arrange(joined, constants))

        result = list(outputs)
        for kind, least in self.kinds:
            result = tidied(join_kernels(result, constants, kind, least))
        if self.dense != "none":
            result = tidied(join_dense(result, constants, self.min_branches, self.dense == "batch"))
        return result


def _read(stored: Any) -> Combination:
    try:
        dense, min_branches, kinds = stored
        chosen = Combination().for_dense(dense, min_branches)
        return functools.reduce(lambda c, each: c.for_kind(*each), kinds, chosen)
    except (TypeError, ValueError, MetaScheduleError):
        raise FormatError(f"the database's way to combine is unknown: {stored!r:.80}") from None


def resolve(graph: Any, database: Any, target: Any, tune: Any) -> Combination:
    """The graph's own choice, else the one last tuned with. `tune` is None when compiling."""
    settings: dict[str, Any] = {}
    read = settings.get if database is None else database._setting
    write = settings.__setitem__ if database is None else database._set_setting
    apart = graph._with(Combination("none"))._network.steps
    key = f"combine/{digest([step.workload.key for step in apart])}/{target.key}"
    chosen = graph._choice or _read(read(key) or Combination())
    if chosen.dense == "auto":
        measured = f"{key}/{digest(chosen)}"
        if stored := read(measured):
            chosen = _read(stored)
        elif tune is not None and (fastest := _fastest(graph, chosen, tune)):
            chosen = chosen._replace(dense=fastest)
            write(measured, chosen)
    if tune is not None:
        write(key, chosen)
    return chosen


def _fastest(graph: Any, chosen: Combination, tune: Any) -> str | None:
    """Tune what differs between the forms, readers included. None if the time ran out first."""
    forms = {name: graph._with(chosen._replace(dense=name)).tasks() for name in FORMS}
    counts = {w: {tasks.get(w, 0) for tasks in forms.values()} for f in forms.values() for w in f}
    differing = {workload: max(each) for workload, each in counts.items() if len(each) > 1}
    seconds = {}
    for task in tune(differing, _AUTO_TRIALS * len(differing)).tasks if differing else ():
        if task.best is None:
            return None
        seconds[task.workload] = task.best.seconds
    return min(FORMS, key=lambda name: sum(n * seconds.get(w, 0) for w, n in forms[name].items()))
