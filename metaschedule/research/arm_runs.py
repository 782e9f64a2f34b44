"""The runs of one arm on one workload, as matrices of the best time so far."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from metaschedule.research.runs import Run

_TIME_STEPS = 200


class ArmRuns(NamedTuple):
    """The runs of an arm on a workload. The matrices have a row for each seed.

    `best` is the best time so far, and `logs` its logarithm. There, a run that has no time yet
    counts as the workload's slowest trial, so that it loses without making a mean infinite.
    """

    name: str
    runs: list[Run]
    best: np.ndarray
    logs: np.ndarray
    elapsed: np.ndarray

    def of_seeds(self, matrix: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
        places = {run.seed: place for place, run in enumerate(self.runs)}
        return matrix[[places[seed] for seed in seeds]]


def usual_reference(runs: Sequence[Run]) -> float:
    """The reference time of the machine at its usual speed. All times are scaled to that."""
    return statistics.median([t for run in runs for t in run.references if t] or [1.0])


def scaled(times: Sequence[float | None], run: Run, usual: float) -> np.ndarray:
    scales = np.array([usual / (reference or usual) for reference in run.references])
    return np.array([math.inf if each is None else each for each in times]) * scales  # type: ignore[no-any-return]


def arm_runs(grouped: dict[str, list[Run]]) -> list[ArmRuns]:
    """A run that ended early keeps its best and its clock for the remaining trials."""
    everyone = [run for runs in grouped.values() for run in runs]
    usual, length = usual_reference(everyone), max(1, *(len(run.seconds) for run in everyone))
    seen = np.concatenate([scaled(t, r, usual) for r in everyone for t in (r.seconds, r.bounds)])
    slowest = seen[np.isfinite(seen)].max(initial=0.0) or math.nan
    arms = []
    for name, runs in grouped.items():
        costs, elapsed = np.full((len(runs), length), np.inf), np.zeros((len(runs), length))
        for row, run in enumerate(runs):
            costs[row, : len(run.seconds)] = scaled(run.seconds, run, usual)
            if run.winner is not None:  # a single measurement that seems faster still was lucky
                own = costs[row, run.winner]
                costs[row] = np.maximum(costs[row], own)
                if run.playoff and own:  # the whole curve moves with its end
                    seconds, reference = run.playoff
                    costs[row] *= max(seconds, 1e-12) * usual / (reference or usual) / own
            elapsed[row, : len(run.elapsed)] = run.elapsed
        best = np.minimum.accumulate(costs, 1)
        logs = np.log(np.maximum(np.where(np.isinf(best), slowest, best), 1e-12))
        arms.append(ArmRuns(name, runs, best, logs, np.maximum.accumulate(elapsed, 1)))
    return arms


def against_both_axes(arms: Sequence[ArmRuns]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """An axis, its points, and the best time there by arm and seed. A run keeps its last best."""
    seeds = common_seeds(arms)
    runs = [(arm.of_seeds(arm.best, seeds), arm.of_seeds(arm.elapsed, seeds)) for arm in arms]
    trials = np.arange(max(best.shape[1] for best, _ in runs))
    yield "trials", trials + 1, np.array([best.take(trials, 1, mode="clip") for best, _ in runs])
    clock = np.linspace(0, max(elapsed.max() for _, elapsed in runs), _TIME_STEPS + 1)[1:]
    found = []
    for best, elapsed in runs:
        done = np.array([np.searchsorted(row, clock, "right") for row in elapsed])
        found.append(np.where(done > 0, np.take_along_axis(best, done - 1, 1), np.inf))
    yield "seconds", clock, np.array(found)


def common_seeds(arms: Sequence[ArmRuns]) -> list[int]:
    seeds = [{run.seed for run in arm.runs} for arm in arms]
    return sorted(set.intersection(*seeds)) if seeds else []
