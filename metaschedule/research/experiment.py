"""The results of a comparison, as stored in a folder and as curves and a summary.

experiment.json   the threshold, the runs that belong, and the times of each replayed space
runs/*.json       one finished run each
records.db        the records of live runs, finished or not
"""

from __future__ import annotations

import dataclasses
import json
import math
import os
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from metaschedule.errors import FormatError
from metaschedule.research.estimates import expected_random, geometric_interval, interval, p_values

FORMAT_VERSION = 1
INDEX, RUNS, DATABASE = "experiment.json", "runs", "records.db"
PHASES = ("search", "model", "build", "run")
_AXES = ("strategy", "cost_model", "space")
_TIME_STEPS = 200


@dataclass(frozen=True)
class Run:
    """One arm on one workload with one seed. `budget` is the trials that it was allowed.

    Each list has an entry for each trial. `seconds` is None for a failure, and `references` is the
    untuned kernel's time at the same moment, if the runner took it. `winner` is the trial that won
    when the finalists were measured again, if they were.
    """

    workload: str
    strategy: str
    cost_model: str
    space: str
    seed: int
    budget: int
    seconds: list[float | None]
    references: list[float | None]
    elapsed: list[float]
    phases: dict[str, list[float]]
    winner: int | None = None

    def __post_init__(self) -> None:
        times = [self.seconds, self.references, self.elapsed, *(self.phases[p] for p in PHASES)]
        if np.array(times, float).ndim != 2 or not isinstance(self.budget, int):
            raise ValueError("a run has one number for each trial")
        if self.winner not in (None, *range(len(self.seconds))):
            raise ValueError("its winner is none of its trials")

    def save(self, path: Path) -> None:
        _write(path, vars(self))

    @staticmethod
    def load(path: Path) -> Run:
        try:
            return Run(**_read(path))
        except (TypeError, ValueError, KeyError) as error:
            raise FormatError(f"{path} is damaged ({error}). Delete it to run it again.") from None

    def first(self, trials: int) -> Run:
        return dataclasses.replace(
            self,
            budget=trials,
            seconds=self.seconds[:trials],
            references=self.references[:trials],
            elapsed=self.elapsed[:trials],
            phases={name: each[:trials] for name, each in self.phases.items()},
            winner=self.winner if self.winner in range(trials) else None,
        )


class Curve(NamedTuple):
    """The best time so far against "trials" or "seconds": its geometric mean and 95% interval."""

    workload: str
    arm: str
    axis: str
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class _Arm(NamedTuple):
    """The runs of an arm on a workload. The matrices have a row for each seed."""

    name: str
    runs: list[Run]
    best: np.ndarray
    elapsed: np.ndarray


@dataclass(frozen=True)
class Experiment:
    """Runs by file name, and the times of each replayed workload's candidates (None: failed)."""

    runs: dict[str, Run]
    replayed: dict[str, list[float | None]]
    threshold: float
    database: Path | None = None

    def save(self, folder: Path) -> None:
        """Write the index. The runs were saved as they finished."""
        index = {"threshold": self.threshold, "runs": list(self.runs), "replayed": self.replayed}
        _write(folder / INDEX, index)

    @staticmethod
    def load(folder: str | Path) -> Experiment:
        folder = Path(folder)
        if not (folder / INDEX).is_file():
            raise FormatError(f"{folder} holds no finished comparison: it has no {INDEX}")
        match _read(folder / INDEX):
            case {"threshold": float(threshold), "runs": list(names), "replayed": dict(replayed)}:
                runs = {str(name): Run.load(folder / RUNS / Path(str(name)).name) for name in names}
                database = folder / DATABASE
                return Experiment(
                    runs, replayed, threshold, database if database.exists() else None
                )
        raise FormatError(f"{folder / INDEX} is damaged. Run the comparison again to rewrite it.")

    def curves(self) -> list[Curve]:
        found = []
        for workload, arms in self._workloads():
            for name, _, best, elapsed in arms:
                trials = np.arange(1, best.shape[1] + 1)
                found.append(Curve(workload, name, "trials", trials, *geometric_interval(best)))
                clock = np.linspace(0, elapsed.max(), _TIME_STEPS + 1)[1:]
                done = np.array([np.searchsorted(row, clock, "right") for row in elapsed])
                then = np.where(done > 0, np.take_along_axis(best, done - 1, 1), np.inf)
                found.append(Curve(workload, name, "seconds", clock, *geometric_interval(then)))
        return found

    def summary(self) -> list[dict[str, Any]]:
        """A row for each workload and arm."""
        rows = []
        for workload, arms in self._workloads():
            finals = [arm.best[:, -1] for arm in arms]
            recorded = [each for each in self.replayed.get(workload, ()) if each is not None]
            goal = self.threshold * min(recorded or np.concatenate(finals))
            for arm, p_value in zip(arms, [None, *p_values(finals[0], finals[1:])]):
                runs = arm.runs
                best, low, high = geometric_interval(arm.best[:, -1])
                spent = {p: statistics.fmean(sum(run.phases[p]) for run in runs) for p in PHASES}
                numbers = {
                    "trials": statistics.fmean(len(run.seconds) for run in runs),
                    "failed": statistics.fmean(run.seconds.count(None) for run in runs),
                    "best_seconds": best,
                    "best_low": low,
                    "best_high": high,
                    "p_value": p_value,
                    **_reaching(arm, goal),
                    "wall_seconds": arm.elapsed[:, -1].mean(),
                    **{f"{phase}_seconds": seconds for phase, seconds in spent.items()},
                    **_scores(arm.best, self.replayed.get(workload)),
                }
                rows.append(
                    {"workload": workload, "arm": arm.name}
                    | {axis: getattr(runs[0], axis) for axis in _AXES}
                    | {"seeds": len(runs)}
                    | {name: _finite(value) for name, value in numbers.items()}
                )
        return rows

    def table(self) -> tuple[list[str], list[list[str]]]:
        return table(self.summary(), self.threshold)

    def _workloads(self) -> Iterator[tuple[str, list[_Arm]]]:
        runs = list(self.runs.values())
        varied = [axis for axis in _AXES if len({getattr(run, axis) for run in runs}) > 1]
        grouped: dict[str, dict[str, list[Run]]] = {}
        for run in runs:
            arm = "/".join(getattr(run, axis) for axis in varied or _AXES[:1])
            grouped.setdefault(run.workload, {}).setdefault(arm, []).append(run)
        for workload, arms in grouped.items():
            own = [run for each in arms.values() for run in each]
            # Scale every time to the machine's usual speed, so that all runs compare.
            usual = statistics.median([t for run in own for t in run.references if t] or [1.0])
            length = max(1, *(len(run.seconds) for run in own))
            yield workload, [_arm(name, each, usual, length) for name, each in arms.items()]


def table(rows: list[dict[str, Any]], threshold: float) -> tuple[list[str], list[list[str]]]:
    """A summary as a header and rows of text."""

    def show(value: float | None, form: str, scale: float = 1.0) -> str:
        return "-" if value is None else format(value * scale, form)

    def spanned(row: dict[str, Any], middle: str, prefix: str, form: str, scale: float) -> str:
        low, high = (show(row[f"{prefix}_{end}"], form, scale) for end in ("low", "high"))
        return show(row[middle], form, scale) + ("" if low == "-" else f" ({low} to {high})")

    within = f"Within {threshold - 1:.0%}"
    lines = [
        {
            "Workload": row["workload"],
            "Arm": row["arm"],
            "Best, µs": spanned(row, "best_seconds", "best", ",.1f", 1e6),
            "Score": spanned(row, "score", "score", ".2f", 1.0),
            "p": show(row["p_value"], ".2g"),
            within: show(row["reached"], ".0%"),
            "At trial": show(row["trials_to_threshold"], ".0f"),
            "At s": show(row["seconds_to_threshold"], ",.1f"),
            "Wall, s": show(row["wall_seconds"], ",.1f"),
            "Search + model + build + run, s": " + ".join(
                show(row[f"{phase}_seconds"], ",.1f") for phase in PHASES
            ),
        }
        for row in rows
    ]
    scored = any(row["score"] is not None for row in rows)
    header = [name for name in lines[0] if scored or name != "Score"] if lines else []
    return header, [[line[name] for name in header] for line in lines]


def _arm(name: str, runs: list[Run], usual: float, length: int) -> _Arm:
    """A run that ended early keeps its best and its clock for the remaining trials."""
    costs, elapsed = np.full((len(runs), length), np.inf), np.zeros((len(runs), length))
    for row, run in enumerate(runs):
        costs[row, : len(run.seconds)] = [
            math.inf if seconds is None else seconds * (usual / reference if reference else 1.0)
            for seconds, reference in zip(run.seconds, run.references)
        ]
        if run.winner is not None:  # a single measurement that seems faster still was lucky
            costs[row] = np.maximum(costs[row], costs[row, run.winner])
        elapsed[row, : len(run.elapsed)] = run.elapsed
    return _Arm(name, runs, np.minimum.accumulate(costs, 1), np.maximum.accumulate(elapsed, 1))


def _reaching(arm: _Arm, goal: float) -> dict[str, Any]:
    """Medians count a seed that never got there as infinitely late."""
    there = (arm.best <= goal) & np.isfinite(arm.best)
    trials = np.where(there, np.arange(1, there.shape[1] + 1), np.inf)
    return {
        "reached": there[:, -1].mean(),
        "trials_to_threshold": np.median(trials.min(1)),
        "seconds_to_threshold": np.median(np.where(there, arm.elapsed, np.inf).min(1)),
    }


def _scores(best: np.ndarray, recorded: list[float | None] | None) -> dict[str, Any]:
    """(strategy - random) / (optimum - random). A failure counts as the slowest that works."""
    scores = dict.fromkeys(("score", "score_low", "score_high", "mean_score"))
    if recorded is None:
        return scores
    valid = [each for each in recorded if each is not None]
    optimum, worst = min(valid), max(valid)
    random = expected_random([worst if each is None else each for each in recorded], best.shape[1])
    defined = random > optimum  # not once random search is sure to have found it
    each = (np.minimum(best, worst) - random)[:, defined] / (optimum - random[defined])
    if defined[-1]:
        scores |= dict(zip(scores, interval(each[:, -1])))
    return scores | {"mean_score": each.mean() if each.size else None}


def _finite(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _write(path: Path, data: dict[str, Any]) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}.part")
    partial.write_text(json.dumps({"version": FORMAT_VERSION, **data}))
    partial.replace(path)


def _read(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError, FileNotFoundError) as error:
        raise FormatError(f"cannot read {path} ({error}). Delete it and compare again.") from None
    if not isinstance(data, dict) or data.pop("version", None) != FORMAT_VERSION:
        raise FormatError(f"{path} is not of format {FORMAT_VERSION}. Upgrade metaschedule.")
    return data
