"""Records as ranking problems, and their division into training and test sets."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from metaschedule.core.digest import digest
from metaschedule.core.errors import ArgumentError, suggest
from metaschedule.core.record import Record
from metaschedule.database.datasets import space_of

HOLD_OUTS = ("records", "workloads", "families", "targets", "sizes")
MIN_RECORDS = 20
Note = Callable[[str], object]
_T = TypeVar("_T")


def _configuration(record: Record) -> str:
    """Times compare only where this is equal: the target, hardware, runtime and lowering."""
    hardware, runtime = (record.environment.get(part) for part in ("hardware", "runtime"))
    if isinstance(hardware, Mapping):  # the like machines of a cluster differ by a few pages
        hardware = {key: value for key, value in hardware.items() if key != "memory_bytes"}
    parts = {"target": record.candidate.target.key, "hardware": hardware, "runtime": runtime}
    return json.dumps(parts | {"lowering": record.lowering}, sort_keys=True, default=str)


class Group(NamedTuple):
    """One ranking problem. `sizes` are those that its candidates are bound to, if any.

    `space` is known only in a data set that ships.
    """

    workload: str
    target: str
    configuration: str
    sizes: tuple[int, ...] = ()
    space: str = ""


class Item(NamedTuple):
    """A program in its group: its first record, and a second if it was measured twice.

    `place` orders programs at random, whatever order the records came in.
    """

    group: Group
    place: str
    record: Record
    twin: Record | None = None

    @property
    def label(self) -> str:
        return f"{self.record.candidate.workload.name} ({self.group.workload:.8})"

    @property
    def timed(self) -> bool:
        return self.record.status == "ok" and self.record.cost > 0

    @property
    def ranked(self) -> bool:
        return self.timed or self.record.status == "slow"


class Fold(NamedTuple):
    held_out: list[str]
    train: list[Item]
    test: list[Item]

    def without(self, workloads: set[str], most: int | None) -> Fold:
        """The fold that tests none of these workloads, and trains on at `most` so many."""
        test = [each for each in self.test if each.group.workload not in workloads]
        return Fold(self.held_out, self.train[:most], test)


class _RecordAt(Record):
    """A record of a candidate that is bound to one size, with the timings of no other."""

    def _mean_over_sizes(self) -> float:
        return self.seconds_at(next(iter(self.timings)))


def by_configuration(records: Sequence[Record]) -> dict[str, list[Record]]:
    """A trial that never ran has no configuration of its own, and goes with its run's."""

    def source(record: Record) -> tuple[int, str, int]:
        return id(record.environment), record.candidate.target.key, record.lowering

    texts = {key: _configuration(each) for key, each in {source(r): r for r in records}.items()}
    of_run = {(r.run, *source(r)[1:]): texts[source(r)] for r in records if r.environment}

    def configuration(record: Record) -> str:
        own = texts[source(record)]
        ran = record.environment or record.status == "ok"
        return own if ran else of_run.get((record.run, *source(record)[1:]), own)

    return grouped(records, configuration)


def gather(records: Iterable[Record], seed: int, note: Note, by_space: bool = False) -> list[Item]:
    """An item for each program of each group that has enough of them."""
    groups: dict[Group, dict[str, list[Record]]] = {}
    for key, alike in by_configuration(list(records)).items():
        for record in alike:
            task = record.candidate.workload.key, record.candidate.target.key
            group = Group(*task, key, space=space_of(record) if by_space else "")
            groups.setdefault(group, {}).setdefault(record.candidate.key, []).append(record)
    items: list[Item] = []
    for group, programs in groups.items():
        own = [
            Item(group, digest([seed, group.workload, key]), *_first_two(copies))
            for key, copies in programs.items()
        ]
        if (count := sum(each.timed for each in own)) >= MIN_RECORDS:
            items += own
        else:
            why = f"{count} timed programs, and it takes {MIN_RECORDS}"
            note(f"skipped {own[0].label} on {group.target}: {why}")
    if not items:
        raise ArgumentError(
            f"no workload has {MIN_RECORDS} timed programs. Make more with metaschedule collect."
        )
    return sorted(items, key=lambda each: (each.place, each.group))


def _first_two(copies: list[Record]) -> tuple[Record, Record | None]:
    """The same record may come from two databases, and is then no second measurement."""
    first, *rest = sorted(copies, key=lambda r: (r.failed, r.timestamp, -len(r.run_secs)))
    again = (r for r in rest if not r.failed and not _is_copy(r, first))
    return first, next(again, None)


def _is_copy(one: Record, other: Record) -> bool:
    """A copy may date from before the last pass or the finals, which add times and reorder them.

    Two bounds may be equal, but were not found at one moment.
    """
    if one.timestamp == other.timestamp != 0 and (one.run, one.order) == (other.run, other.order):
        return True
    return one.status == other.status == "ok" and one.run_secs[:1] == other.run_secs[:1]


def costs(records: Sequence[Record]) -> np.ndarray:
    """What programs are ranked by. Those that were cut short tie, behind all the others."""
    known = np.array([(each.slower_than or each.seconds or 0) / each.drift for each in records])
    return np.where([each.status == "slow" for each in records], known.max() * (1 + 1e-9), known)


def grouped(items: Iterable[_T], key: Callable[[_T], Any]) -> dict[Any, list[_T]]:
    groups: dict[Any, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def split(items: Sequence[Item], hold_out: str, folds: int, seed: int) -> list[Fold]:
    """Cross-validation: every unit is held out once, and no program is on both sides of a fold."""
    if hold_out not in HOLD_OUTS:
        raise ArgumentError(f"cannot hold out {hold_out!r:.40}. {suggest(hold_out, HOLD_OUTS)}")
    if hold_out == "sizes":
        items = [bound for item in items for bound in _at_each_size(item)]
    units = _units(items, hold_out)
    # Assigned in turn, workload by workload, so that the folds get even shares of each.
    listed = {unit for unit in units if unit is not None}
    ordered = sorted(listed, key=lambda unit: (unit[0], digest([seed, unit])))
    if len(ordered) < 2:
        have = "no dynamic workload with two sizes" if hold_out == "sizes" else "only one"
        raise ArgumentError(
            f"cannot hold out {hold_out}: the records have {have}. Hold out records instead."
        )
    count, result = min(folds, len(ordered)), []
    for number in range(count):
        held = set(ordered[number::count])
        train = [item for item, unit in zip(items, units) if unit not in held]
        test = [item for item, unit in zip(items, units) if unit in held]
        # A program measured on both sides, at two sizes or on two targets, goes to one of them.
        shared = sorted({each.place for each in train} & {each.place for each in test})
        trained, tested = set(shared[number % 2 :: 2]), set(shared[1 - number % 2 :: 2])
        names = [] if hold_out == "records" else sorted(" ".join(u).strip() for u in held)
        train = [each for each in train if each.place not in tested]
        test = [each for each in test if each.place not in trained and each.ranked]
        result.append(Fold(names, train, test))
    return result


def fixed_split(items: Sequence[Item], *sides: Sequence[tuple[Any, Any]]) -> Fold:
    """The one fold that trains and tests on these pairs of a workload and a target."""
    keys = [{(workload.key, target.key) for workload, target in tasks} for tasks in sides]
    train, test = ([each for each in items if each.group[:2] in own] for own in keys)
    names = sorted({workload.name for workload, _ in sides[1]})
    return Fold(names, train, [each for each in test if each.ranked])


def _units(items: Sequence[Item], hold_out: str) -> list[tuple[str, str] | None]:
    """For each item, its stratum and what it is held out with. None always trains."""
    groups = [each.group for each in items]
    if hold_out == "records":
        return [(each.group.workload, each.place) for each in items]
    if hold_out == "sizes":
        return [(each.workload, str(each.sizes)) if each.sizes else None for each in groups]
    if hold_out == "families":
        family = families(each.record.candidate.workload for each in items)
        return [("", family[each.workload]) for each in groups]
    return [("", each.target if hold_out == "targets" else each.workload) for each in groups]


def families(workloads: Iterable[Any]) -> dict[str, str]:
    """The family of each workload, by key: those that share a structure or an operator's name.

    A convolution with padding has another structure than one without, and is no stranger to it.
    """
    from scipy.cluster.hierarchy import DisjointSet

    distinct = list(dict.fromkeys(workloads))
    kin = DisjointSet(each.family for each in distinct)
    by_name = {each.name: each.family for each in distinct if each.name != "main"}
    for each in distinct:
        kin.merge(each.family, by_name.get(each.name, each.family))
    labels: dict[str, str] = {}
    for members in grouped(distinct, lambda each: kin[each.family]).values():
        names = sorted({each.name for each in members} - {"main"})
        label = "+".join(names) or f"main {members[0].family}"
        labels |= {each.key: label for each in members}
    return labels


def _at_each_size(item: Item) -> list[Item]:
    workload = item.record.candidate.workload
    if len(workload.tuning_sizes) < 2:
        return [item]

    def bound(record: Record, sizes: tuple[int, ...]) -> Record:
        own = _RecordAt(**vars(record))
        own.candidate = record.candidate.at(**dict(zip(workload.size_names, sizes)))
        own.timings = {} if record.failed else {sizes: record.timings[sizes]}
        return own

    def at(sizes: tuple[int, ...]) -> Item:
        records = [bound(each, sizes) for each in (item.record, item.twin) if each]
        return Item(item.group._replace(sizes=sizes), item.place, *records)

    return list(map(at, workload.tuning_sizes))
