"""Make the runs of one call of `compare`, or find them in its folder."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from metaschedule import version
from metaschedule.core import host, plugins
from metaschedule.core.checks import whole
from metaschedule.core.digest import digest
from metaschedule.core.errors import ArgumentError
from metaschedule.core.identity import Identity
from metaschedule.core.record import Record
from metaschedule.core.runtime import as_runtime
from metaschedule.core.space import Space
from metaschedule.core.tunable import Tunable
from metaschedule.database.database import Database
from metaschedule.measurement.cluster import DaskRunner
from metaschedule.measurement.trials import check_not_all_failed, load_runner, measured_on
from metaschedule.problems.replay import ReplaySpace
from metaschedule.research import calls, searches, sources
from metaschedule.research.arms import KINDS, Arm, other_labels
from metaschedule.research.calls import Call, StoredArm, Subject
from metaschedule.research.experiment import Experiment
from metaschedule.research.folder import DATABASE, Folder
from metaschedule.research.runs import Run
from metaschedule.research.transfer import Tables, TransferTable
from metaschedule.research.winners import time_winners
from metaschedule.tuning.interfaces import Task
from metaschedule.tuning.tuner import Tuner


class _Case(NamedTuple):
    """An arm on a workload: all of a run but its seed."""

    subject: Subject
    arm: StoredArm
    workload: Any
    target: Any
    tuner: Tuner


class Study:
    """Every argument is checked when it is made, before anything is run or written."""

    def __init__(
        self,
        subjects: Mapping[str, Any],
        arms: Sequence[Arm],
        seeds: list[int],
        trials: int,
        threshold: float,
        batch_size: int,
        *,
        target: Any,
        runtime: Any,
        builder: Any,
        runner: Any,
    ) -> None:
        if not isinstance(threshold, int | float) or not 1 <= threshold < math.inf:
            raise ArgumentError(
                f"threshold is a multiple of the best time, such as 1.05, not {threshold!r:.60}"
            )
        self._tables = Tables()
        arms = [arm._replace(transfer=self._tables.load(arm.transfer)) for arm in arms]
        self._subjects, self._arms, self._seeds = subjects, arms, seeds
        self._trials, self._threshold = whole("trials", trials), float(threshold)
        self._batch_size = whole("batch_size", batch_size)
        self._given = {"builder": builder, "runner": runner}
        self._settings: dict[str, Any] = dict.fromkeys(("target", "runtime"))
        self._identities: list[Identity] = []
        self._scope = tuple(subjects)
        if not all(isinstance(each, ReplaySpace) for each in subjects.values()):
            self._live = plugins.load_plugin("builder", builder), load_runner(runner, runtime)
            self._target = target
            self._settings |= {"target": target.as_json() if hasattr(target, "key") else target}
            self._settings |= {"runtime": runtime and as_runtime(runtime).as_json()}
        stored = [(self._stored_arm(arm), _pinned(arm), arm.transfer) for arm in arms]
        self._cases = [list(self._cases_of(*pair, stored)) for pair in subjects.items()]
        self._tables.require_use(subjects)
        by_space = {case.arm.space_file(case.subject): case for own in self._cases for case in own}
        self._spaces = {
            file: plugins.load_plugin("space", case.tuner.space, case.workload, case.target)
            for file, case in by_space.items()
        }

    def _identity(self, *ingredients: Any) -> str:
        self._identities.append(Identity(*ingredients, scope=self._scope))
        return self._identities[-1].key

    def _stored_arm(self, arm: Arm) -> StoredArm:
        space = self._identity(*plugins.ingredients("space", arm.specs["space"], None, None))
        search = [plugins.ingredients(KINDS[k], arm.specs[k]) for k in ("strategy", "cost_model")]
        key = self._identity(*itertools.chain(*search), space, self._batch_size, *arm.transfer)
        return StoredArm(arm.name, arm.names, arm.seed_offset, key, space)

    def _cases_of(
        self,
        label: str,
        given: Any,
        arms: Sequence[tuple[StoredArm, dict[str, Any], list[TransferTable]]],
    ) -> Iterator[_Case]:
        own = given if isinstance(given, Space) else None
        workload = (own.workload if own else given)._current()
        if isinstance(own, ReplaySpace):
            target, tools, key = own.target, (own.builder, own.runner), self._identity(own)
        else:
            tools = self._live
            target = own.target if own else measured_on(workload._kind, self._target, tools[1])
            here = None if getattr(tools[1], "remote", False) else _machine()
            key = self._identity(*tools, own or workload, target.key, here, version.LOWERING)
        if own is None and not workload._kind.has_compiler:
            workload._kind.prepare(workload)
        fixed = _own_space(given)
        subject = Subject([label, *other_labels(label, workload, target)], key, space=fixed)
        for arm, specs, tables in arms:
            space, name = specs["space"], arm.names["space"]
            if isinstance(space, ReplaySpace):
                raise ArgumentError(
                    "give a replayed space in place of its workload, not among the spaces"
                )
            if isinstance(space, Space) and space.workload.key == workload.key and not own:
                subject, target = dataclasses.replace(subject, space=""), space.target
            elif fixed:
                # One space for all arms is that of the other workloads, if there are any.
                others = not all(map(_own_space, self._subjects.values()))
                if name != "default" and not (others and len({e[0].space_key for e in arms}) == 1):
                    raise ArgumentError(f"{label} has no other space than its own")
                space = own or "default"
            elif isinstance(space, Space):
                raise ArgumentError(f"the space {name} is not one of {label}")
            tuner = Tuner(specs["strategy"], specs["cost_model"], space, *tools)
            transfer = self._tables.sources(tables, workload, target, own)
            tuner = dataclasses.replace(tuner, batch_size=self._batch_size, transfer=transfer)
            yield _Case(subject, arm, workload, target, tuner)

    def run(
        self, folder: Folder, progress: Callable[[int, int], object] | None, jobs: int | None = 1
    ) -> Experiment:
        jobs = host.usable_cores() if jobs in (None, -1) else whole("jobs", jobs)
        self._folder, self._database = folder, None
        self._records: dict[str, list[Record]] = {}
        folder.create()
        call = self._call()
        with contextlib.ExitStack() as stack:
            for cases in self._cases:
                stack.enter_context(cases[0].workload._running())
            if folder.path is not None:
                call.save(folder)
                for each in self._identities:
                    each.warn_of_doubt()
                    stack.enter_context(each.running())
                if hasattr(self, "_live"):
                    self._database = stack.enter_context(Database(folder.path / DATABASE))
            self._keep_tables()
            total = len(self._cases) * len(self._arms) * len(self._seeds)
            for done, _ in enumerate(itertools.chain(self._replays(jobs), self._live_runs()), 1):
                if progress is not None:
                    progress(done, total)
            self._survey()
        return calls.assemble([call], folder)

    def _call(self) -> Call:
        def keep(value: Any) -> dict[str, Any]:
            return {} if self._folder.path is None else sources.keep(value, self._folder.path)

        subjects = [
            dataclasses.replace(cases[0].subject, source=keep(given))
            for cases, given in zip(self._cases, self._subjects.values())
        ]
        arms = [
            dataclasses.replace(
                case.arm,
                sources={key: keep(each) for key, each in arm.specs.items()},
                transfer=list(map(keep, arm.transfer)),
            )
            for case, arm in zip(self._cases[0], self._arms)
        ]
        settings = self._settings | {key: keep(each) for key, each in self._given.items()}
        settings["batch_size"] = self._batch_size
        asked = subjects, arms, self._seeds, self._trials, self._threshold
        return Call(*asked, settings, _versions(), time.time(), time.time())

    def _keep_tables(self) -> None:
        for cases, given in zip(self._cases, self._subjects.values()):
            file = cases[0].subject.table_file()
            if isinstance(given, ReplaySpace) and not self._folder.read(file):
                seconds = [each.cost if each.status == "ok" else None for each in given.records]
                self._folder.write(file, {"seconds": seconds})

    def _survey(self) -> None:
        for file, space in self._spaces.items():
            if self._folder.read(file) is None:
                # A plug-in need only sample and mutate.
                found = {key: getattr(space, key, None) for key in ("size", "valid_share")}
                facts = {key: each() if callable(each) else None for key, each in found.items()}
                if isinstance(space, ReplaySpace):
                    slow = [(each.slower_than, each.drift) for each in space.records]
                    facts["bounds"] = [bound / drift for bound, drift in slow if bound]
                self._folder.write(file, facts)

    def _replays(self, jobs: int) -> Iterator[str]:
        """Make those that have not finished. Gives the file of each run when it is there."""
        missing: dict[str, tuple[_Case, int]] = {}
        replayed = [own for own in self._cases if isinstance(own[0].tuner.space, ReplaySpace)]
        for cases in replayed:
            for seed, case in itertools.product(self._seeds, cases):
                file = case.arm.run_file(case.subject, seed, self._trials)
                if file in missing or self._folder.run(file) is not None:
                    yield file
                else:
                    missing[file] = case, seed
        wanted = [
            searches.Replay(file, case.tuner, seed + case.arm.seed_offset, self._trials)
            for file, (case, seed) in missing.items()
        ]
        runner = self._given["runner"]
        cluster = runner._cluster if isinstance(runner, DaskRunner) else None
        for file, fields in zip(missing, searches.replay(wanted, jobs, cluster), strict=True):
            self._add(file, *missing[file], fields)
            yield file

    def _live_runs(self) -> Iterator[str]:
        """Every arm runs once before any runs twice, and in another order each time."""
        live = [own for own in self._cases if not isinstance(own[0].tuner.space, ReplaySpace)]
        for (turn, seed), (place, cases) in itertools.product(
            enumerate(self._seeds), enumerate(live)
        ):
            first = (turn + place) % len(cases)
            for case in (*cases[first:], *cases[:first]):
                file = case.arm.run_file(case.subject, seed, self._trials)
                if self._folder.run(file) is None:
                    self._measure(file, case, seed)
                yield file
            self._finish_block(cases, seed)

    def _measure(self, file: str, case: _Case, seed: int) -> None:
        """Make or resume a live run, unless another process finishes it first."""
        with self._folder.claimed(case.arm.run_file(case.subject, seed, "any")):
            if self._folder.run(file) is None:
                _forget(case.tuner.runner)
                task, name = Task(case.workload, case.target), self._name_in_database(case, seed)
                own_seed = seed + case.arm.seed_offset
                self._records[file], fields = searches.search(
                    case.tuner, task, own_seed, self._trials, self._database, name
                )
                self._add(file, case, seed, fields)

    def _name_in_database(self, case: _Case, seed: int) -> str:
        """A live run is extended or cut to another budget only if it did not plan by its own."""
        for file in self._folder.names(case.arm.run_file(case.subject, seed, "*")):
            if (other := self._folder.run(file)) and not other.planned:
                return other.records
        key = digest(case.arm.run_file(case.subject, seed, self._trials))
        return f"{key[:12]}/seed={seed + case.arm.seed_offset}"

    def _add(self, file: str, case: _Case, seed: int, fields: searches.Fields) -> None:
        own: dict[str, Any] = {"arm": case.arm.name, "seed_offset": case.arm.seed_offset}
        own |= fields | case.arm.names
        run = Run(case.subject.labels[0], seed=seed, budget=self._trials, **own)
        self._folder.add_run(file, run)

    def _finish_block(self, cases: Sequence[_Case], seed: int) -> None:
        """Time the winners of one workload and seed side by side, with those of earlier calls."""
        subject, tuner, made = cases[0].subject, cases[0].tuner, self._records
        self._records = {}
        if len(made) == len(cases):  # one arm may be hopeless, but all of them point at a fault
            check_not_all_failed(subject.labels[0], list(itertools.chain(*made.values())))
        if getattr(tuner.runner, "exact", False) or cases[0].workload._timed_by_user:
            return
        earlier = [arm for call in calls.stored_calls(self._folder) for arm in call.arms]
        files = {
            e.run_file(subject, seed, self._trials) for e in (*earlier, *(c.arm for c in cases))
        }
        runs = {file: run for file in sorted(files) if (run := self._folder.run(file))}
        name = subject.finals(seed, self._trials, digest([[f, e.seconds] for f, e in runs.items()]))
        if self._folder.read(name) is None:
            for file, run in runs.items():
                if file not in made and self._database is not None:
                    stored = self._database.records(cases[0].workload, None, run.records)
                    made[file] = stored[: self._trials]
            _forget(tuner.runner)
            self._folder.write(name, {"winners": time_winners(made, tuner.builder, tuner.runner)})


def _pinned(arm: Arm) -> dict[str, Any]:
    specs = {"space": plugins.pinned("space", arm.specs["space"], None, None)}
    specs |= {key: plugins.pinned(KINDS[key], arm.specs[key]) for key in ("strategy", "cost_model")}
    if isinstance(arm.specs["strategy"], str):  # a wrong option is told now, not hours later
        plugins.load_plugin("strategy", specs["strategy"])
    return specs | {"cost_model": plugins.unshared(specs["cost_model"])}


def _own_space(given: Any) -> str:
    """The name of the space that a subject brings along, if it leaves the arms no choice."""
    if isinstance(given, Space) and not isinstance(given, ReplaySpace):
        return str(getattr(given, "name", "given"))
    return "" if isinstance(given, Tunable) and given._kind.has_compiler else "default"


def _forget(runner: Any) -> None:
    """Our runners time a candidate by how it stands to the best, which must be the run's own."""
    getattr(runner, "_forget", lambda: None)()


def _machine() -> list[Any]:
    """A folder may be handed on to a machine of the same target, whose times are still others."""
    return [host.describe()["hardware"][part] for part in ("cpu", "cache_bytes")]


def _versions() -> dict[str, Any]:
    described = host.describe()
    described["software"] |= host.library_versions()
    return described | {"lowering": version.LOWERING}
