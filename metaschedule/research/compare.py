"""`ms.compare`: run strategies × models × spaces × workloads × seeds."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import numbers
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from metaschedule.compiler.target import Runtime, TargetLike, as_runtime
from metaschedule.core.checks import whole
from metaschedule.core.digest import digest
from metaschedule.core.errors import ArgumentError, TuningError
from metaschedule.core.plugins import load_plugin, new_plugin, resolve
from metaschedule.core.record import Record, best_of
from metaschedule.core.space import Space
from metaschedule.database.database import Database
from metaschedule.measurement.trials import load_runner, measured_on
from metaschedule.research.arms import KINDS, Arm, expand, fingerprint, labelled
from metaschedule.research.comparison import Comparison
from metaschedule.research.experiment import DATABASE, KEPT, RUNS, Experiment
from metaschedule.research.replay import ReplaySpace
from metaschedule.research.runs import PHASES, Run, read, write
from metaschedule.research.winners import time_winners
from metaschedule.tuning.tune import tune
from metaschedule.version import LOWERING, __version__


class _Case(NamedTuple):
    """An arm on a workload: all of a run but its seed. `options` are those of `tune`.

    `setting` digests what it is measured on, and `identity` that and its plug-ins. A stored run is
    this case's only if that matches too.
    """

    arm: Arm
    label: str
    workload: Any
    options: dict[str, Any]
    setting: str
    identity: str

    def run_name(self, seed: int) -> str:
        parts = [self.arm.name, *self.arm.names.values(), self.identity[:12]]
        offset = f"+{self.arm.seed_offset}" if self.arm.seed_offset else ""
        return "/".join([*filter(None, parts), f"seed={seed}{offset}"])

    def file(self, seed: int) -> str:
        return f"{digest(self.run_name(seed))}.json"


def compare(
    workloads: Any,
    strategies: Any = ("random", "evolutionary"),
    cost_models: Any = "xgboost",
    spaces: Any = "default",
    *,
    arms: Any = None,
    seeds: int | Iterable[int] = 5,
    trials: int = 256,
    out: str | os.PathLike[str] | None = None,
    threshold: float = 1.05,
    batch_size: int = 16,
    target: TargetLike = None,
    runtime: Runtime | None = None,
    builder: Any = "local",
    runner: Any = "local",
    progress: Callable[[int, int], object] | None = None,
) -> Comparison:
    """Tune each workload with each strategy, model and space, and give a row for each such arm.

    Each of the four is one item, a list, or a dict that names its items. A `ReplaySpace` in place
    of a workload is replayed. `arms` lists or names the combinations to run, each as (strategy,
    model), or a dict of `strategy`, `cost_model`, `space` and `seed_offset`; the arguments fill in
    the rest. The first arm is the baseline of the significance tests. `seeds` is a count or a list.
    With the folder `out`, the same call resumes. `progress(done, total)` is told of each run.
    """
    seeds = _check_settings(seeds, threshold)
    trials, batch_size = whole("trials", trials), whole("batch_size", batch_size)
    chosen = expand(arms, (strategies, cost_models, spaces), seeds)
    for arm, key in itertools.product(chosen, ("strategy", "cost_model")):
        # A wrong name or option is told now, not hours later.
        (load_plugin if isinstance(arm.specs[key], str) else resolve)(KINDS[key], arm.specs[key])
    subjects = labelled(workloads)
    replayed = {
        label: [each.cost if each.status == "ok" else None for each in space.records]
        for label, space in subjects.items()
        if isinstance(space, ReplaySpace)
    }
    live: dict[str, Any] = {}
    if len(replayed) < len(subjects):
        live = {"builder": load_plugin("builder", builder), "runner": load_runner(runner, runtime)}
        live["target"] = measured_on(
            target or getattr(live["runner"], "target", None), live["runner"]
        )
    groups = [
        [_case(arm, label, each, live, replayed.get(label), runtime, batch_size) for arm in chosen]
        for label, each in subjects.items()
    ]
    by_space = {(case.label, case.arm.names["space"]): case for own in groups for case in own}
    made = {
        key: load_plugin("space", case.options["space"], case.workload, case.options["target"])
        for key, case in by_space.items()
    }

    folder = None if out is None else Path(out)
    if folder is not None and folder.exists() and not folder.is_dir():
        raise ArgumentError(f"out names the folder of a comparison, and {str(out)!r} is a file")
    with contextlib.ExitStack() as stack:
        database = None
        if folder is not None:
            (folder / RUNS).mkdir(parents=True, exist_ok=True)
            database = stack.enter_context(Database(folder / DATABASE)) if live else None
        total = len(groups) * len(chosen) * len(seeds)
        study = _Study(trials, folder, database, lambda done: progress and progress(done, total))
        # Every arm runs once before any runs twice, and in another order each time.
        for turn, seed in enumerate(seeds):
            for place, cases in enumerate(groups):
                first = (turn + place) % len(cases)
                study.run_block([*cases[first:], *cases[:first]], seed)
    files = [case.file(seed) for cases in groups for case in cases for seed in seeds]
    facts = [study.survey(by_space[key], space) for key, space in made.items()]
    runs = {file: study.runs[file] for file in files}
    experiment = Experiment(runs, replayed, float(threshold), spaces=facts)
    if folder is not None:
        experiment.save(folder)
    return Comparison(experiment)


def _case(
    arm: Arm,
    label: str,
    subject: Any,
    live: dict[str, Any],
    recorded: list[float | None] | None,
    runtime: Runtime | None,
    batch_size: int,
) -> _Case:
    workload = subject
    options: dict[str, Any] = {**arm.specs, **live, "batch_size": batch_size}
    if isinstance(options["space"], ReplaySpace):
        raise ArgumentError("give a replayed space in place of its workload, not among the spaces")
    if isinstance(subject, ReplaySpace):
        if arm.names["space"] != "default":
            raise ArgumentError(f"{label} is replayed, so it has no other space than its records")
        workload = subject.workload
        options |= {"space": subject, "builder": subject.builder, "runner": subject.runner}
    space = options["space"]
    if isinstance(space, Space):
        options["target"] = space.target
        if space.workload.key != workload.key:
            raise ArgumentError(f"the space {arm.names['space']} is not one of {label}")
    timing = recorded or as_runtime(getattr(options["runner"], "runtime", runtime)).as_json()
    code = __version__ if recorded else [__version__, LOWERING]
    setting = digest(
        [code, workload.key, options["target"].key, timing, fingerprint(space), batch_size]
    )
    identity = digest([setting, *(fingerprint(options[key]) for key in ("strategy", "cost_model"))])
    return _Case(arm, label, workload, options, setting, identity)


@dataclass
class _Study:
    """Makes the parts of a comparison, or reads those that its folder has."""

    trials: int
    folder: Path | None
    database: Database | None
    progress: Callable[[int], object]
    runs: dict[str, Run] = field(default_factory=dict)

    def run_block(self, cases: Sequence[_Case], seed: int) -> None:
        """Run the arms of one workload with one seed, and time their winners side by side."""
        records: dict[str, list[Record]] = {}
        for case in cases:
            run, records[case.file(seed)] = self._run(case, seed)
            self.runs[case.file(seed)] = run
            self.progress(len(self.runs))
        builder, runner = cases[0].options["builder"], cases[0].options["runner"]
        if getattr(runner, "exact", False):
            return

        def measure() -> dict[str, Any]:
            for case in cases:
                if not records[case.file(seed)] and self.database is not None:
                    task = case.workload, case.options["target"], case.run_name(seed)
                    records[case.file(seed)] = self.database.records(*task)[: self.trials]
            _forget(runner)
            return {"winners": time_winners(records, builder, runner)}

        # A run that is made again has other times, and so its block another playoff.
        key = digest([[file, self.runs[file].seconds] for file in sorted(records)])
        for file, (winner, *times) in self._kept(f"playoff-{key}", measure)["winners"].items():
            self.runs[file] = dataclasses.replace(self.runs[file], winner=winner, playoff=times)

    def survey(self, case: _Case, space: Space) -> dict[str, Any]:
        def measure() -> dict[str, Any]:
            # A plug-in need only sample and mutate.
            found = {key: getattr(space, key, None) for key in ("size", "valid_share")}
            return {key: each() if callable(each) else None for key, each in found.items()}

        facts = self._kept(f"space-{case.setting}", measure)
        if isinstance(space, ReplaySpace):
            slow = [(each.slower_than, each.drift) for each in space.records]
            facts["bounds"] = [bound / drift for bound, drift in slow if bound]
        return {"workload": case.label, "space": case.arm.names["space"], **facts}

    def _kept(self, name: str, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        if self.folder is None:
            return make()
        path = self.folder / KEPT / f"{name}.json"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            write(path, make())
        return read(path)

    def _run(self, case: _Case, seed: int) -> tuple[Run, list[Record]]:
        """A run, read if it has finished, and else made or resumed; then also its records."""
        arm, trials, options = case.arm, self.trials, dict(case.options)
        path = None if self.folder is None else self.folder / RUNS / case.file(seed)
        run = Run.load(path) if path is not None and path.exists() else None
        replay = isinstance(options["space"], ReplaySpace)
        records: list[Record] = []
        # A strategy may plan by its budget, so a cheap replay is not cut from a longer one.
        if run is None or run.budget < trials or (replay and run.budget > trials):
            options["strategy"] = new_plugin("strategy", options["strategy"])
            options["cost_model"] = new_plugin("cost model", options["cost_model"])
            options |= {"seed": seed + arm.seed_offset, "run": case.run_name(seed)}
            options["warm_start"] = False
            known = set(getattr(options["cost_model"], "trained_on", ()))  # before it learns more
            if replay:
                options["callbacks"] = [lambda _, record: records.append(record)]
                # Drawing only failures is bad luck here, and counts against the arm.
                with contextlib.suppress(TuningError):
                    tune(case.workload, trials, **options)
            else:
                _forget(options["runner"])
                records = tune(case.workload, trials, self.database, **options).records
            own: dict[str, Any] = {"arm": arm.name, "seed_offset": arm.seed_offset, **arm.names}
            own |= {"pretrained_on": len(known), "seen": case.workload.key in known}
            run = Run(case.label, seed=seed, budget=trials, **own, **_columns(records, replay))
            if path is not None:
                run.save(path)
        return dataclasses.replace(run.first(trials), workload=case.label), records[:trials]


def _forget(runner: Any) -> None:
    """Our runners time a candidate by how it stands to the best, which must be the run's own."""
    getattr(runner, "_forget", lambda: None)()


def _columns(records: Sequence[Record], replay: bool) -> dict[str, Any]:
    phases = {phase: [each.phases.get(phase, 0.0) for each in records] for phase in PHASES}
    charged = itertools.accumulate(map(sum, zip(phases["build"], phases["run"])))
    winner = best_of(records)
    return {
        "winner": records.index(winner) if winner and winner.final else None,
        "seconds": [each.seconds for each in records],
        "slower_than": [each.slower_than for each in records],
        "references": [each.reference for each in records],
        "elapsed": [each.elapsed + replay * charge for each, charge in zip(records, charged)],
        "phases": phases,
    }


def _check_settings(seeds: Any, threshold: Any) -> list[int]:
    if isinstance(seeds, numbers.Integral) and not isinstance(seeds, bool):
        seeds = range(whole("seeds", seeds))
    listed = (
        [whole("each of the seeds", s, 0) for s in seeds] if isinstance(seeds, Iterable) else []
    )
    if not listed or len(set(listed)) < len(listed):
        raise ArgumentError(f"seeds is a count, or distinct whole numbers, not {seeds!r:.60}")
    if not isinstance(threshold, int | float) or not 1 <= threshold < math.inf:
        raise ArgumentError(
            f"threshold is a multiple of the best time, such as 1.05, not {threshold!r:.60}"
        )
    return listed
