"""The runs of a comparison, as curves and summaries."""

from __future__ import annotations

import functools
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from metaschedule.core.errors import ArgumentError, suggest
from metaschedule.research import estimates
from metaschedule.research.arm_runs import (
    ArmRuns,
    against_both_axes,
    arm_runs,
    common_seeds,
    scaled,
    usual_reference,
)
from metaschedule.research.estimates import expected_random, geometric_interval, interval, p_values
from metaschedule.research.runs import PHASES, Run

_AXES = ("strategy", "cost_model", "space")
_QUANTILES = {"p10": 0.1, "median": 0.5, "p90": 0.9}


class Curve(NamedTuple):
    """The best time so far against "trials" or "seconds": its geometric mean and 95% interval.

    `identity` is what the arm runs, whatever else is compared. `optimum` is the best time known.
    """

    workload: str
    arm: str
    axis: str
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    identity: str = ""
    optimum: float | None = None


class Sample(NamedTuple):
    """Times of a space on a workload, and bounds of those cut short, over the best known time.

    `sampled` says what they are of: "candidates" (all), "random samples" or "search trials".
    """

    workload: str
    space: str
    sampled: str
    best: float
    times: np.ndarray
    bounds: np.ndarray
    failed: int


@dataclass(frozen=True)
class Experiment:
    """Runs by any key, and the times of each replayed workload's candidates (None: no time)."""

    runs: dict[str, Run]
    replayed: dict[str, list[float | None]]
    threshold: float
    database: Path | None = None
    spaces: list[dict[str, Any]] = field(default_factory=list)

    def curves(self) -> list[Curve]:
        found = []
        for workload, arms in self._workloads.items():
            optimum = self._optimum(workload)
            for arm in arms:
                for axis, x, times in against_both_axes([arm]):
                    found.append(_curve(workload, arm, axis, x, times[0], optimum))
        return found

    def regret_curves(self) -> list[Curve]:
        """For each arm that has run on all workloads: its times over their optima, as one curve."""
        found = []
        for arms in self._everywhere():
            optima = np.array([self._optimum(each) for each in self._workloads])
            for axis, x, times in against_both_axes(arms):
                by_seed = np.exp(np.log(np.maximum(times / optima[:, None, None], 1)).mean(0))
                found.append(_curve("", arms[0], axis, x, by_seed, 1.0))
        return found

    def _everywhere(self) -> list[list[ArmRuns]]:
        """The arms that have some seed on every workload."""
        by_name: dict[str, list[ArmRuns]] = {}
        for arm in itertools.chain(*self._workloads.values()):
            by_name.setdefault(arm.name, []).append(arm)
        count = len(self._workloads)
        return [own for own in by_name.values() if len(own) == count and common_seeds(own)]

    def _optimum(self, workload: str) -> float:
        """The least time in a replayed table, or else of any run."""
        recorded = [each for each in self.replayed.get(workload, ()) if each is not None]
        finals = [arm.best[:, -1].min() for arm in self._workloads[workload]]
        return max(float(min(recorded or finals)), 1e-12)

    def _regret(self, arms: dict[str, ArmRuns]) -> dict[str, Any]:
        """The final time over the optimum, for one arm by workload. Each seed is one sample."""
        seeds = common_seeds(list(arms.values()))
        finals = {workload: arm.of_seeds(arm.logs, seeds)[:, -1] for workload, arm in arms.items()}
        logs = [each - np.log(self._optimum(workload)) for workload, each in finals.items()]
        band = _above(1.0, np.exp(interval(np.mean(logs, 0)))) if seeds else [None] * 3
        return dict(zip(("regret", "regret_low", "regret_high"), band))

    def summary(self) -> list[dict[str, Any]]:
        """A row for each workload and arm."""
        rows = []
        for workload, arms in self._workloads.items():
            finals = [arm.best[:, -1] for arm in arms]
            goal = self.threshold * self._optimum(workload)
            tests = [None, *p_values(finals[0], finals[1:])]
            pairs = _paired([[(arms[0], arm)] for arm in arms], 0)
            for arm, p_value, paired in zip(arms, tests, pairs):
                runs = arm.runs
                best, low, high = geometric_interval(arm.best[:, -1])
                spent = {p: statistics.fmean(sum(run.phases[p]) for run in runs) for p in PHASES}
                numbers = {
                    "trials": statistics.fmean(len(run.seconds) for run in runs),
                    "failed": statistics.fmean(run.failed for run in runs),
                    "best_seconds": best,
                    "best_low": low,
                    "best_high": high,
                    **self._regret({workload: arm}),
                    "p_value": p_value,
                    "ratio_p_value": paired.pop("p_value"),
                    **paired,
                    **_reaching(arm, goal),
                    "wall_seconds": arm.elapsed[:, -1].mean(),
                    **{f"{phase}_seconds": seconds for phase, seconds in spent.items()},
                    **_scores(arm.best, self.replayed.get(workload)),
                }
                rows.append(
                    {"workload": workload, "arm": arm.name}
                    | {axis: getattr(runs[0], axis) for axis in _AXES}
                    | {"seeds": len(runs), "pretrained_on": runs[0].pretrained_on}
                    | {"seen": runs[0].seen, "transfer": runs[0].transfer}
                    | {"options": runs[0].options}
                    | {name: _finite(value) for name, value in numbers.items()}
                )
        return rows

    def across(self, baseline: str | None = None) -> list[dict[str, Any]]:
        """A row for each arm, over all workloads."""
        from scipy.stats import rankdata

        grid = [{arm.name: arm for arm in arms} for arms in self._workloads.values()]
        names = list(dict.fromkeys(name for arms in grid for name in arms))
        if baseline is not None and baseline not in names:
            raise ArgumentError(f"there is no arm {baseline!r}. {suggest(str(baseline), names)}")
        if not names:
            return []
        base = baseline or names[0]
        # For each arm: the baseline and itself, on each workload that both have run.
        shared = [[(e[base], e[name]) for e in grid if {base, name} <= e.keys()] for name in names]
        leads = [np.array([_lead(*pair) for pair in pairs]) for pairs in shared]
        others = [place for place, name in enumerate(names) if name != base]
        tests = estimates.holm([estimates.signed_rank_p_value(leads[p]) for p in others])
        complete = [
            [_lead(e[base], e[name]) for name in names] for e in grid if len(e) == len(names)
        ]
        ranks = rankdata(complete, axis=1).mean(0) if complete else [None] * len(names)
        rows = []
        for place, paired in enumerate(_paired(shared, names.index(base))):
            pairs = zip(self._workloads, grid)
            by_workload = {key: arms[names[place]] for key, arms in pairs if names[place] in arms}
            own, numbers = list(by_workload.values()), self._regret(by_workload) | paired
            run, versus = own[0].runs[0], place in others
            rows.append(
                {"arm": names[place], **{axis: getattr(run, axis) for axis in _AXES}}
                | {"baseline": base, "workloads": len(shared[place])}
                | {"seeds": len(common_seeds(sum(shared[place], ())))}
                | {"pretrained_on": run.pretrained_on}
                | {"seen": sum(arm.runs[0].seen for arm in own)}
                | {"transfer": list(dict.fromkeys(e for arm in own for e in arm.runs[0].transfer))}
                | {name: _finite(value) for name, value in numbers.items()}
                | {
                    "mean_rank": _finite(ranks[place]),
                    "wins": int((leads[place] < 0).sum()) if versus else None,
                    "losses": int((leads[place] > 0).sum()) if versus else None,
                    "workloads_p_value": dict(zip(others, tests)).get(place),
                    "empty_runs": sum(int(np.isinf(arm.best[:, -1]).sum()) for arm in own),
                }
            )
        return rows

    def run_rows(self) -> list[dict[str, Any]]:
        return [
            {"workload": workload, "arm": arm.name, "seed": run.seed, "options": run.options}
            | {"decisions": run.decisions, "seconds": run.seconds, "elapsed": run.elapsed}
            for workload, arms in self._workloads.items()
            for arm in arms
            for run in arm.runs
        ]

    def samples(self, seed: int | None = None) -> list[Sample]:
        """Only random search samples a space as it is, so other arms serve only without it."""
        found = []
        for workload, arms in self._workloads.items():
            everyone = [run for arm in arms for run in arm.runs]
            usual, recorded = usual_reference(everyone), self.replayed.get(workload)
            best = self._optimum(workload)
            for space in dict.fromkeys(run.space for run in everyone):
                runs = [run for run in everyone if run.space == space and seed in (None, run.seed)]
                random = [run for run in runs if run.strategy == "random"]
                sampled, runs = ("random samples", random) if random else ("search trials", runs)
                times = np.concatenate([scaled(run.seconds, run, usual) for run in runs])
                bounds = np.concatenate([scaled(run.bounds, run, usual) for run in runs])
                failed = sum(run.failed for run in runs)
                if recorded:
                    times = np.array(recorded, float)
                    bounds = np.array(self._facts(workload, space).get("bounds", ()), float)
                    sampled, failed = "candidates", recorded.count(None) - len(bounds)
                times, bounds = (each[np.isfinite(each)] / best for each in (times, bounds))
                found.append(Sample(workload, space, sampled, best, times, bounds, failed))
        return found

    def space_rows(self) -> list[dict[str, Any]]:
        rows = []
        for workload, space, sampled, best, times, bounds, failed in self.samples():
            known, count = self._facts(workload, space), len(times) + len(bounds) + failed
            quantiles = {
                key: estimates.censored_quantile(times, bounds, share)
                for key, share in (_QUANTILES.items() if count > failed else ())
            }
            rows.append(
                {"workload": workload, "space": space}
                | {key: known.get(key) for key in ("size", "valid_share")}
                | {"sampled": sampled, "samples": count, "failed_share": failed / max(count, 1)}
                | {"slow_share": len(bounds) / max(count, 1), "best_seconds": _finite(best)}
                | dict.fromkeys(_QUANTILES)
                | {key: value for key, (value, _) in quantiles.items()}
                | {"lower_bounds": [key for key, (_, bound) in quantiles.items() if bound]}
            )
        return rows

    def _facts(self, workload: str, space: str) -> dict[str, Any]:
        facts = {(each.get("workload"), each.get("space")): each for each in self.spaces}
        return facts.get((workload, space), {})

    @functools.cached_property
    def _workloads(self) -> dict[str, list[ArmRuns]]:
        runs = list(self.runs.values())
        seen: dict[tuple[str, str, str], set[str]] = {}
        for run, axis in itertools.product(runs, _AXES):
            # Workloads that bring their own spaces along do not make an arm's space vary.
            within = run.workload if axis == "space" else ""
            seen.setdefault((run.arm, axis, within), set()).add(getattr(run, axis))
        differ = {key[:2] for key, values in seen.items() if len(values) > 1}
        varied = {run.arm: [a for a in _AXES if (run.arm, a) in differ] for run in runs}
        grouped: dict[str, dict[str, list[Run]]] = {}
        for run in runs:
            parts = [run.arm] * bool(run.arm) + [getattr(run, axis) for axis in varied[run.arm]]
            offset = f" (seeds + {run.seed_offset})" if run.seed_offset and not run.arm else ""
            transfer = " + transfer" if run.transfers and not run.arm else ""
            arm = "/".join(parts or [run.strategy]) + offset + transfer + run.mark
            grouped.setdefault(run.workload, {}).setdefault(arm, []).append(run)
        return {workload: arm_runs(arms) for workload, arms in grouped.items()}


def _lead(baseline: ArmRuns, arm: ArmRuns) -> float:
    """The log of the ratio of their final times. Rounded, so that arms with one winner tie."""
    return round(float(arm.logs[:, -1].mean() - baseline.logs[:, -1].mean()), 9)


def _above(optimum: float, band: Any) -> list[Any]:
    """No run can beat the optimum, so no interval reaches below it."""
    return [np.maximum(each, optimum) for each in band]


def _curve(
    workload: str, arm: ArmRuns, axis: str, x: np.ndarray, by_seed: np.ndarray, optimum: float
) -> Curve:
    run, (mean, low, high) = arm.runs[0], _above(optimum, geometric_interval(by_seed))
    plugins = run.arm or "/".join(getattr(run, each) for each in _AXES)
    identity = f"{plugins}+{run.seed_offset}{run.mark}" + " + transfer" * run.transfers
    return Curve(workload, arm.name, axis, x, mean, low, high, identity, optimum)


def _paired(shared: Sequence[Sequence[tuple[ArmRuns, ArmRuns]]], base: int) -> list[dict[str, Any]]:
    """Each arm's times over those of arm `base`: at the end, and over the whole curve.

    A run is paired with the baseline's of the same workload and seed, for the seeds that both have
    everywhere. A seed's differences are averaged over the workloads into one sample, so runs that
    share a seed, or a slow spell of the machine, are never counted as independent.
    """

    def logs(arm: ArmRuns, seeds: list[int], part: slice) -> np.ndarray:
        return np.asarray(arm.of_seeds(arm.logs, seeds)[:, part].mean(1))

    rows: list[dict[str, Any]] = [{} for _ in shared]
    seeds = {n: common_seeds(sum(pairs, ())) for n, pairs in enumerate(shared) if n != base}
    for prefix, part in (("", slice(-1, None)), ("curve_", slice(None))):
        keys = [f"{prefix}{key}" for key in ("ratio", "ratio_low", "ratio_high", "p_value")]
        for place, row in enumerate(rows):
            row |= dict.fromkeys(keys) | ({keys[0]: 1.0} if place == base else {})
        leads = {
            place: np.mean([logs(b, own, part) - logs(a, own, part) for a, b in shared[place]], 0)
            for place, own in seeds.items()
            if own
        }
        tests = estimates.holm([estimates.paired_p_value(each) for each in leads.values()])
        for (place, lead), test in zip(leads.items(), tests):
            rows[place] |= dict(zip(keys, [*np.exp(interval(lead)), test]))
    return rows


def _reaching(arm: ArmRuns, goal: float) -> dict[str, Any]:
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
