"""A fully measured space, standing in for the hardware that measured it."""

from __future__ import annotations

import functools
import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from metaschedule.core.candidate import Candidate
from metaschedule.core.choice import Choice, Chooser
from metaschedule.core.digest import digest
from metaschedule.core.errors import ArgumentError, InvalidCandidate
from metaschedule.core.record import Record, comparable
from metaschedule.core.space import Space
from metaschedule.measurement.interfaces import Build, Builder, Measurement, Runner
from metaschedule.problems import tables
from metaschedule.problems.foreign import ForeignTarget, ForeignWorkload, foreign_candidate

_TICK = 1e-12  # another tuner's time of zero was below its clock's resolution
_UNUSED = "unused"  # in place of a decision that only other candidates have
_ENDED = object()  # the same, but unlike any decision


class _Fork:
    """The decision at `depth` among `members`. Its branches are made when they are first taken."""

    def __init__(self, members: list[Candidate], depth: int, names: Sequence[str]) -> None:
        self._depth, self._names = depth, names
        groups = itertools.groupby(members, lambda each: each.decisions[depth])
        self._branches: dict[Any, Any] = {value: list(group) for value, group in groups}
        prior = tuple(len(group) / len(members) for group in self._branches.values())
        self.choice = Choice(names[depth], tuple(self._branches), prior)

    def branch(self, value: Any) -> _Fork | Candidate:
        try:
            found = self._branches[value]
        except (KeyError, TypeError):
            name, options, _ = self.choice
            raise InvalidCandidate(f"{name} must be one of {options} here, not {value!r}") from None
        if type(found) is list:
            found = self._branches[value] = _node(found, self._depth + 1, self._names)
        return found  # type: ignore[no-any-return]


def _node(members: list[Candidate], depth: int, names: Sequence[str]) -> _Fork | Candidate:
    return members[0] if len(members[0].decisions) == depth else _Fork(members, depth, names)


class ReplaySpace(Space):
    """The candidates of `records`, with a `builder` and a `runner` that repeat what they hold.

    `records` are those of one workload, target and space, the path of a database or of a file that
    `metaschedule import` reads, or one of `replay_spaces()`. Sampling is uniform over the
    candidates, failed ones included. If it is `blind`, its candidates have only their decisions: no
    plan, no trace, and so no analytic estimate.

    ```text
    ms.tune(space.workload, space=space, builder=space.builder, runner=space.runner)
    ```
    """

    def __init__(
        self, records: Iterable[Record] | str | os.PathLike[str], blind: bool = False
    ) -> None:
        if not isinstance(blind, bool):
            raise ArgumentError(f"blind is True or False, not {blind!r:.60}")
        self._source: str | Path | None = None  # its name in a group, or its file
        self._blind = blind
        if isinstance(records, str | os.PathLike):
            self._source, records = tables.named_or_read(records)
        found = list(records)
        if not all(isinstance(each, Record) for each in found):
            raise ArgumentError("a replayed space is made of records, as ms.measure gives them")
        if not any(each.status == "ok" for each in found):
            raise ArgumentError("there is nothing to replay: no record was measured successfully")
        tasks = {(each.candidate.workload.key, each.candidate.target.key) for each in found}
        if len(tasks) > 1:
            raise ArgumentError(
                f"a replayed space has one workload and target, and these records have {len(tasks)}"
                ". Select one with Database.records(workload, target)."
            )
        found = self._unblinded = comparable(found)
        if found[0].candidate.workload._imported and not found[0].candidate.workload.parameters:
            raise ArgumentError(
                "a search log of another tuner covers too little of its space to be replayed. "
                "Use it with `metaschedule score`."
            )
        if blind and found[0].candidate.workload.features != "decisions":
            found = blinded(found)
        self.name = "replay"
        self.workload, self.target = found[0].candidate.workload, found[0].candidate.target
        found.sort(key=lambda each: each.status == "slow")  # a time says more than a bound
        by_key = {each.candidate.key: each for each in reversed(found)}  # the first of repeats
        points = (each.candidate.decisions for each in by_key.values())
        self._codes = [
            {value: code for code, value in enumerate(sorted({*column} - {_ENDED}, key=_order))}
            for column in itertools.zip_longest(*points, fillvalue=_ENDED)
        ]
        self.records = sorted(by_key.values(), key=lambda each: self._coded(each.candidate))
        members = [record.candidate for record in self.records]
        for first, second in itertools.pairwise(each.decisions for each in members):
            if first == second[: len(first)]:
                raise ArgumentError(
                    "these records are not of one space: their decisions do not tell them apart. "
                    "Measure `list(space)` into a database of its own."
                )
        table = _Table(self.records)
        self.builder: Builder = _ReplayBuilder(table)
        self.runner: Runner = _ReplayRunner(table)
        numbered = (f"decision {place}" for place in range(len(self._codes)))
        self._root = _node(members, 0, list(self.workload.parameters or numbered))

    def _coded(self, candidate: Candidate) -> list[int]:
        return list(map(operator.getitem, self._codes, candidate.decisions))

    def sample(self, rng: np.random.Generator, choose: Chooser | None = None) -> Candidate:
        if choose is None:
            return self.records[int(rng.random() * len(self.records))].candidate
        node = self._root
        while isinstance(node, _Fork):
            value = choose(node.choice)
            node = node.branch(node.choice.draw(rng) if value is None else value)
        return node

    def choices(self, candidate: Candidate) -> list[Choice]:
        node, found = self._root, []
        for value in candidate.decisions:
            if not isinstance(node, _Fork):
                raise InvalidCandidate(f"{candidate} has too many decisions for this space")
            found.append(node.choice)
            node = node.branch(value)
        return found

    def adopt(self, candidate: Candidate) -> Candidate | None:
        """A table of schedules has no names for its decisions, so they carry over by position."""
        other = candidate.workload
        if other != self.workload and other.family == self.workload.family and not other.parameters:
            return self._follow({f"decision {n}": e for n, e in enumerate(candidate.decisions)})
        return super().adopt(candidate)

    def encode(self, candidate: Candidate) -> np.ndarray:
        codes = self._coded(candidate)
        return np.array(codes + [-1] * (len(self._codes) - len(codes)), "float32")

    def ingredients(self) -> list[Any]:
        return [self.workload.key, self.target.key, self.runner]

    def size(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[Candidate]:
        return (record.candidate for record in self.records)


def blinded(records: Sequence[Record]) -> list[Record]:
    """The same decisions and costs, of a workload that is known only by its parameters."""
    points = [each.candidate.decisions for each in records]
    columns = list(itertools.zip_longest(*points, fillvalue=_UNUSED))
    parameters = {
        f"decision {place}": tuple(sorted(set(values), key=_order))
        for place, values in enumerate(columns)
    }
    seen, target = records[0].candidate.workload, ForeignTarget(records[0].candidate.target.key)
    key = digest(["blind", seen.key, parameters])
    workload = ForeignWorkload(key, f"{seen.name} (blind)", seen.family, "ReplaySpace", parameters)
    found = []
    for record, decisions in zip(records, zip(*columns)):
        candidate = foreign_candidate(workload, target, decisions)
        candidate.key = record.candidate.key  # other decisions may give the same program
        seconds = record.seconds or record.slower_than or 0.0
        timings: dict[Any, Any] = {} if record.failed else {(): (seconds,)}
        found.append(replace(record, candidate=candidate, timings=timings, final=0, counted={}))
    return found


class _Table:
    """A copy of what each candidate gave, so that a plug-in that edits a record edits no time."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._rows = {
            each.candidate.key: (each.phases.get("build", 0.0), _measurement(each))
            for each in records
        }
        self._decisions = [each.candidate.decisions for each in records]

    def __getitem__(self, candidate: Candidate) -> tuple[float, Measurement]:
        if candidate.key not in self._rows:
            raise InvalidCandidate(f"{candidate} was never measured, so it cannot be replayed")
        return self._rows[candidate.key]

    @functools.cached_property
    def _digest(self) -> str:
        return digest(repr([self._rows, self._decisions]))

    def ingredients(self) -> list[Any]:
        return [self._digest]


def _measurement(record: Record) -> Measurement:
    sizes = () if record.failed else record.timings
    timings = {at: (record.seconds_at(at) / record.drift or _TICK,) for at in sizes}
    seconds, metrics = record.phases.get("run", 0.0), dict(record.metrics)
    return Measurement(timings, record.status, record.error, seconds=seconds, metrics=metrics)


@dataclass
class _ReplayBuilder(Builder):
    table: _Table

    def build(self, candidates: Sequence[Candidate]) -> Iterator[Build]:
        for candidate in candidates:
            seconds, found = self.table[candidate]
            error = (found.error or found.status) if found.status == "build_error" else None
            yield Build(candidate, error=error, seconds=seconds)


@dataclass
class _ReplayRunner(Runner):
    table: _Table
    exact = True

    def run(self, builds: Sequence[Build]) -> Iterator[Measurement]:
        return (self.table[build.candidate][1] for build in builds)


def _order(value: Any) -> tuple[int, Any]:
    """A sort key for decisions of any type."""
    if isinstance(value, tuple):
        return 2, tuple(map(_order, value))
    return (0, value) if isinstance(value, int | float) else (1, str(value))
