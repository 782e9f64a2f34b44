"""A call of `compare` as its folder keeps it, and the one experiment that several calls make."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from metaschedule.core.digest import digest
from metaschedule.core.errors import FormatError
from metaschedule.research.experiment import Experiment
from metaschedule.research.folder import DATABASE, INDEX, Folder
from metaschedule.research.runs import Run

_Key = TypeVar("_Key")
_SHOWN = ("workload", "budget", "winner", "playoff")  # what an old index says of each run


@dataclass(frozen=True)
class Subject:
    """A workload or a replayed space. `key` is its identity, with all that it is measured under.

    Its first label is the call's own. The others can tell it from a namesake of another call.
    """

    labels: list[str]
    key: str
    source: dict[str, Any] = field(default_factory=dict)
    space: str = ""  # the name of the space that it brings along, in place of an arm's

    def table_file(self) -> str:
        return f"spaces/{self.key}.json"

    def finals(self, seed: int, trials: int, runs: str = "*") -> str:
        return f"finals/{self.key}-{seed}-{trials}-{runs}.json"


@dataclass(frozen=True)
class StoredArm:
    """`key` is the identity of its plug-ins, and `space_key` that of its space alone.

    `sources` can restore the plug-ins, and `transfer` the tables that it may learn from.
    """

    name: str
    names: dict[str, str]
    seed_offset: int
    key: str
    space_key: str
    sources: dict[str, Any] = field(default_factory=dict)
    transfer: list[dict[str, Any]] = field(default_factory=list)

    @property
    def label(self) -> tuple[Any, ...]:
        label = self.name, *self.names.values(), self.seed_offset
        return (*label, "transfer") if self.transfer else label

    @property
    def series(self) -> tuple[str, int]:
        """Which runs are its own, whatever it is called."""
        return self.key, self.seed_offset

    def run_file(self, subject: Subject, seed: int, trials: int | str) -> str:
        return f"runs/{digest([subject.key, self.key, seed + self.seed_offset])}-{trials}.json"

    def space_file(self, subject: Subject) -> str:
        return f"spaces/{digest([subject.key, self.space_key])}.json"


@dataclass(frozen=True)
class Call:
    """`settings` are the other arguments that it needs to run again. It ran `first` and `last`."""

    subjects: list[Subject]
    arms: list[StoredArm]
    seeds: list[int]
    trials: int
    threshold: float
    settings: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, Any] = field(default_factory=dict)
    first: float = 0.0
    last: float = 0.0

    def save(self, folder: Folder) -> None:
        asked = [[[e.labels, e.key] for e in self.subjects], [[e.label, e.key] for e in self.arms]]
        name = f"calls/{digest([asked, self.seeds, self.trials])}.json"
        before = folder.read(name) or {}
        folder.write(name, dataclasses.asdict(self) | {"first": before.get("first", self.first)})


class _Cell(NamedTuple):
    subject: str
    trials: int
    series: tuple[str, int]
    seed: int


def stored_calls(folder: Folder) -> list[Call]:
    """The latest comes last."""
    found = []
    for name in folder.names("calls/*.json"):
        with folder.reading(name):
            data = dict(folder.read(name) or {})
            subjects = [Subject(**each) for each in data.pop("subjects")]
            arms = [StoredArm(**each) for each in data.pop("arms")]
            found.append(Call(subjects, arms, **data))
    return sorted(found, key=lambda call: call.last)


def load(path: str | os.PathLike[str]) -> Experiment:
    """Every run in the folder at `path`."""
    folder = Folder(path)
    if (index := folder.read(INDEX)) is None:
        raise FormatError(f"{path} holds no comparison: it has no {INDEX}")
    with folder.reading(INDEX):
        old = [] if "format" in index else [_migrated(index, folder)]
    experiment = assemble([*old, *stored_calls(folder)], folder)
    if not experiment.runs:
        raise FormatError(f"{path} holds no finished run. Run the comparison again to go on.")
    return experiment


def assemble(calls: Sequence[Call], folder: Folder) -> Experiment:
    """The finished runs of these calls, under the labels that were given last.

    Nothing is hidden but a run that a later call has extended. What has lost its label to another
    configuration is marked as earlier, and another number of trials counts as another workload.
    """
    cells: dict[_Cell, Run] = {}
    budgets: dict[tuple[Any, ...], set[int]] = {}
    subjects: dict[tuple[str, int], Subject] = {}
    series: dict[tuple[str, int], list[StoredArm]] = {}
    for call in calls:
        for subject, seed in itertools.product(call.subjects, call.seeds):
            winners = _winners(folder, subject, seed, call.trials)
            for arm in call.arms:
                if run := folder.run(file := arm.run_file(subject, seed, call.trials)):
                    known = budgets.setdefault((subject.key, arm.series, seed), set())
                    for trials in (each for each in known if each < call.trials):
                        cells.pop(_Cell(subject.key, trials, arm.series, seed), None)
                    known.add(call.trials)
                    timed = dict(zip(("winner", "playoff"), winners.get(file, ())))
                    cell = _Cell(subject.key, call.trials, arm.series, seed)
                    cells[cell] = dataclasses.replace(run, seed=seed, **timed)
                    _put_last(subjects, cell[:2], subject)
                    _put_last(series, arm.series, [e for e in call.arms if e.series == arm.series])
    present = {cell[:2] for cell in cells}
    labels = _labels({key: each for key, each in subjects.items() if key in present})
    in_order = sorted(calls, key=lambda call: call.first)
    places = list(dict.fromkeys(each.key for call in in_order for each in call.subjects))
    arms = list(_marked(series, in_order))
    runs, replayed = {}, {}
    spaces: dict[tuple[str, str], dict[str, Any]] = {}
    for key, label in sorted(labels.items(), key=lambda pair: places.index(pair[0][0])):
        seeds = list(dict.fromkeys(cell.seed for cell in cells if cell[:2] == key))
        if table := folder.read(subjects[key].table_file()):
            replayed[label] = table["seconds"]
        for (arm, mark), seed in itertools.product(arms, seeds):
            if run := cells.get(_Cell(*key, arm.series, seed)):
                named: dict[str, Any] = {"arm": arm.name, "seed_offset": arm.seed_offset}
                named |= {"workload": label, "mark": mark, **arm.names}
                named["transfers"] = bool(arm.transfer)
                named["space"] = subjects[key].space or named["space"]
                runs[digest([named, seed])] = dataclasses.replace(run, **named)
                facts = folder.read(arm.space_file(subjects[key])) or {}
                spaces.setdefault((label, named["space"]), facts)
    listed = [{**facts, "workload": at[0], "space": at[1]} for at, facts in spaces.items()]
    database = folder.path and folder.path / DATABASE
    database = database if database and database.exists() else None
    return Experiment(runs, replayed, calls[-1].threshold if calls else 1.0, database, listed)


def _put_last(known: dict[_Key, Any], key: _Key, value: Any) -> None:
    known.pop(key, None)
    known[key] = value


def _winners(folder: Folder, subject: Subject, seed: int, trials: int) -> dict[str, Any]:
    """By run: its winner, and that one's time beside as many of the others as have been timed."""
    timings = []
    for name in folder.names(subject.finals(seed, trials)):
        with folder.reading(name):
            timings.append(dict((folder.read(name) or {})["winners"]))
    winners = (pair for each in sorted(timings, key=len) for pair in each.items())
    return {file: (winner, times or None) for file, (winner, *times) in winners}


def _marked(
    series: dict[tuple[str, int], list[StoredArm]], calls: Sequence[Call]
) -> Iterator[tuple[StoredArm, str]]:
    """Each arm and what is added to its label: the current ones first, as they first came."""
    by_label: dict[tuple[Any, ...], list[StoredArm]] = {}
    for arms in reversed(series.values()):
        for arm in arms:
            by_label.setdefault(arm.label, []).append(arm)
    asked = [arm for call in calls for arm in call.arms]

    def first_asked(label: tuple[Any, ...]) -> tuple[int, int]:
        own = {each.series for each in by_label[label]}
        places = (n for n, each in enumerate(asked) if each.series in own)
        return next(places), [each.label for each in asked].index(label)

    ordered = [by_label[label] for label in sorted(by_label, key=first_asked)]
    for age, peers in enumerate(itertools.zip_longest(*ordered)):
        yield from ((arm, _earlier(age)) for arm in filter(None, peers))


def _earlier(age: int) -> str:
    return "" if age == 0 else " (earlier)" if age == 1 else f" (earlier {age})"


def _labels(subjects: dict[tuple[str, int], Subject]) -> dict[tuple[str, int], str]:
    """A label of its own for each subject and number of trials. The latest comes last."""
    latest = {key: each.labels for (key, _), each in subjects.items()}
    names: dict[str, str] = {}
    for label in {own[0] for own in latest.values()}:
        namesakes = [key for key in reversed(latest) if latest[key][0] == label]
        choices = [*zip(*(latest[key] for key in namesakes))]
        choices.append(tuple(label + _earlier(age) for age in range(len(namesakes))))
        names |= dict(zip(namesakes, next(e for e in choices if len(set(e)) == len(e))))
    last = dict(subjects.keys())
    return {(k, n): names[k] + f" ({n} trials)" * (n != last[k]) for k, n in subjects}


def _migrated(index: dict[str, Any], folder: Folder) -> Call:
    """The one call that a folder of version 1 or 2 lists, with its files renamed in memory."""
    runs = []
    for name in index["runs"]:
        if (run := folder.run(f"runs/{os.path.basename(name)}")) is None:
            raise FormatError(f"{folder.path} lacks the run {name}. Run the comparison again.")
        shown = dict(zip(_SHOWN, index.get("shown", {}).get(name, ())))
        runs.append(dataclasses.replace(run.first(shown.get("budget", run.budget)), **shown))
    subjects = {run.workload: Subject([run.workload], digest(run.workload)) for run in runs}
    arms, trials = {}, max(run.budget for run in runs)
    for run in runs:
        names = {"strategy": run.strategy, "cost_model": run.cost_model, "space": run.space}
        key = digest([run.arm, names, run.seed_offset])
        arms[key] = StoredArm(run.arm, names, run.seed_offset, key, run.space)
        folder.remember(arms[key].run_file(subjects[run.workload], run.seed, trials), vars(run))
    for label, seconds in index["replayed"].items():
        folder.remember(subjects[label].table_file(), {"seconds": seconds})
    for facts, arm in itertools.product(index.get("spaces", ()), arms.values()):
        if facts["space"] == arm.space_key:
            folder.remember(arm.space_file(subjects[facts["workload"]]), facts)
    seeds = list(dict.fromkeys(run.seed for run in runs))
    return Call([*subjects.values()], [*arms.values()], seeds, trials, float(index["threshold"]))
