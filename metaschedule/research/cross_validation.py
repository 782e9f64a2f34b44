"""Train a cost model on one fold, and tally how it ranks what was held out."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metaschedule.core.plugins import new_plugin
from metaschedule.core.record import copies
from metaschedule.research import metrics
from metaschedule.research.score_table import Scores
from metaschedule.research.splits import Fold, Group, Item, costs, grouped

LEAST_TESTED = 3
_PLOTTED_POINTS = 3000


@dataclass
class Tally:
    """What goes into one row: the results of each group, and the costs of each fold."""

    groups: list[tuple[Item, int, dict[str, float]]] = field(default_factory=list)
    reliability: list[np.ndarray] = field(default_factory=list)
    points: list[np.ndarray] = field(default_factory=list)
    trained: list[int] = field(default_factory=list)
    fit_seconds: list[float] = field(default_factory=list)
    predict_seconds: float = 0.0

    def rank(self, items: Sequence[Item], scores: np.ndarray, seconds: np.ndarray) -> None:
        self.groups.append((items[0], len(items), metrics.ranking(scores, seconds)))
        self.points.append(metrics.points(scores, seconds))

    def add_to(self, scores: Scores, head: dict[str, Any], weights: Mapping[str, float]) -> None:
        firsts, counts, results = zip(*self.groups)
        fitted = bool(self.trained)
        first = fitted and not head["fine_tune"]  # asked again, a model may have kept its features
        totals = np.sum(self.reliability, axis=0) if self.reliability else None
        scores.rows.append(
            head
            | metrics.average(results, [weights.get(i.group.workload, 1.0) for i in firsts])
            | {
                "calibration_error": None if totals is None else metrics.calibration_error(totals),
                "workloads": len({each.group.workload for each in firsts}),
                "train_records": round(statistics.fmean(self.trained)) if fitted else None,
                "test_records": sum(counts),
                "fit_seconds": statistics.fmean(self.fit_seconds) if fitted else None,
                "predict_seconds": self.predict_seconds / sum(counts) if first else None,
            }
        )
        if head["limit"] is not None:
            return
        for item, count, result in self.groups:
            scores.workloads.append(
                head
                | {"workload": item.record.candidate.workload.name, "key": item.group.workload}
                | {"target": item.group.target, "sizes": item.group.sizes, "records": count}
                | result
            )
        if first:
            points = np.concatenate(self.points)
            points = points[:: -(-len(points) // _PLOTTED_POINTS)]
            reliability = None if totals is None else totals.tolist()
            scores.plots.append(head | {"points": points.tolist(), "reliability": reliability})


class FoldTest:
    """A fold. The first `reserved` programs of each held-out group are kept for fine-tuning.

    They are never tested, so that scores before and after fine-tuning are of the same programs.
    """

    def __init__(self, fold: Fold, reserved: int, note: Callable[[str], object]) -> None:
        self.fold = fold
        self.groups: dict[Group, list[Item]] = {}
        held = grouped(fold.test, lambda each: each.group)
        self.reserve = [items[:reserved] for items in held.values()]
        seen = {each.place for items in self.reserve for each in items}
        for group, items in held.items():
            left = [each for each in items if each.place not in seen]
            if len(left) >= LEAST_TESTED:
                self.groups[group] = left
            else:
                name = items[0].record.candidate.workload.name
                note(f"skipped {name} ({group.workload:.8}) in a fold: {len(left)} left to rank")

    def as_json(self) -> dict[str, Any]:
        def listed(groups: Iterable[list[Item]]) -> list[dict[str, Any]]:
            return [
                items[0].group._asdict() | {"programs": [i.record.candidate.key for i in items]}
                for items in groups
                if items
            ]

        return {
            "held_out": self.fold.held_out,
            "train": listed(grouped(self.fold.train, lambda each: each.group).values()),
            "fine_tune": listed(self.reserve),
            "test": listed(self.groups.values()),
        }

    def run(
        self, spec: Any, name: str, limit: int | None, tallies: dict[int, dict[str, Tally]]
    ) -> None:
        model = new_plugin("cost model", spec)
        known = getattr(model, "trained_on", {})
        items = [each for each in self.fold.train[:limit] if each.group.workload not in known]
        seen, trained, fitting = 0, sum(known.values()), 0.0
        for count, by_space in tallies.items():
            items = items + [each for group in self.reserve for each in group[seen:count]]
            records = copies(each.record for each in items)
            began = time.perf_counter()
            model.update(records)
            # A model may put off fitting until it is asked.
            model.predict([next(iter(self.groups.values()))[0].record.candidate])
            fitting += time.perf_counter() - began
            items, seen, trained = [], count, trained + len(items)
            for tally in by_space.values():
                tally.trained.append(trained)
                tally.fit_seconds.append(fitting)
            for key, group in self.groups.items():
                tally = by_space[key.space]
                candidates = [each.record.candidate for each in group]
                seconds = costs([each.record for each in group])
                began = time.perf_counter()
                scores = metrics.ask(model, "predict", name, candidates)
                tally.predict_seconds += time.perf_counter() - began
                tally.rank(group, scores, seconds)
                if hasattr(model, "uncertainty"):
                    spreads = metrics.ask(model, "uncertainty", name, candidates)
                    tally.reliability.append(metrics.reliability(scores, spreads, seconds))
