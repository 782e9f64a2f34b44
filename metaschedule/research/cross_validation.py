"""Train a cost model on one fold, and tally how it ranks what was held out."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.core.plugins import new_plugin
from metaschedule.core.record import copies
from metaschedule.research import metrics
from metaschedule.research.score_table import Scores
from metaschedule.research.splits import Fold, Group, Item, Note, costs, grouped

LEAST_TESTED = 3
_PLOTTED_POINTS = 3000


class Tally:
    """What goes into one row: the results of each group, and the costs of each fold."""

    def __init__(self, kind: str, space: str, model: str, limit: Any = None, count: int = 0):
        self.limit, self.fine_tune = limit, count
        self.head: dict[str, Any] = {"hold_out": kind, "space": space or None, "model": model}
        self.head |= {"limit": limit, "fine_tune": count}
        self.groups: list[dict[str, Any]] = []
        self.reliability: list[np.ndarray] = []
        self.points: list[np.ndarray] = []
        self.fits: list[tuple[int, float]] = []  # records and seconds
        self.predict_seconds = 0.0
        self.regrets: list[np.ndarray] = []  # of each fold, by space

    def rank(self, items: Sequence[Item], scores: np.ndarray) -> None:
        seconds = costs([each.record for each in items])
        key, target, _, sizes, _ = items[0].group
        name = items[0].record.candidate.workload.name
        own = {"workload": name, "key": key, "target": target, "sizes": sizes}
        self.groups.append(own | {"records": len(items)} | metrics.ranking(scores, seconds))
        self.points.append(metrics.points(scores, seconds))

    def terms(self, weights: Mapping[str, float]) -> dict[str, dict[Any, list[float]]]:
        """For each figure, what it is the mean of, by workload. Regrets are logarithms."""
        found: dict[str, dict[Any, list[float]]] = {}
        keys = [each["key"] for each in self.groups]
        for name, values in metrics.terms(self.groups, [weights.get(e, 1.0) for e in keys]).items():
            pairs = [pair for pair in zip(keys, values.tolist()) if not math.isnan(pair[1])]
            own = grouped(pairs, lambda pair: pair[0])
            found[name] = {key: [value for _, value in each] for key, each in own.items()}
        return found | {"regret": dict(enumerate(np.log(self.regrets).T.tolist()))}

    def add_to(self, scores: Scores, figures: Mapping[str, Any]) -> None:
        first = self.fits and not self.fine_tune  # asked again, a model may have kept its features
        totals = np.sum(self.reliability, axis=0) if self.reliability else None
        trained, fitting = np.mean(self.fits, axis=0).tolist() if self.fits else (None, None)
        tested = sum(each["records"] for each in self.groups)
        row = {
            "calibration_error": None if totals is None else metrics.calibration_error(totals),
            "workloads": len({each["key"] for each in self.groups}),
            "train_records": None if trained is None else round(trained),
            "test_records": tested,
            "fit_seconds": fitting,
            "predict_seconds": self.predict_seconds / tested if first else None,
        }
        scores.rows.append({**self.head, **figures, **row})
        if self.limit is None:
            scores.workloads += [self.head | each for each in self.groups]
        if self.limit is None and first:
            points = np.concatenate(self.points)[:: -(-tested // _PLOTTED_POINTS)].tolist()
            reliability = None if totals is None else totals.tolist()
            scores.plots.append(self.head | {"points": points, "reliability": reliability})


class FoldTest:
    """A fold. The first `reserved` programs of each held-out group are kept for fine-tuning.

    They are never tested, so that scores before and after fine-tuning are of the same programs.
    """

    def __init__(self, fold: Fold, reserved: int, note: Note) -> None:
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
                note(f"skipped {items[0].label} in a fold: {len(left)} left to rank")

    def as_json(self) -> dict[str, Any]:
        train = grouped(self.fold.train, lambda each: each.group).values()
        sides = {"train": train, "fine_tune": self.reserve, "test": self.groups.values()}
        return {"held_out": self.fold.held_out} | {
            side: [
                items[0].group._asdict() | {"programs": [i.record.candidate.key for i in items]}
                for items in filter(None, groups)
            ]
            for side, groups in sides.items()
        }

    def run(
        self,
        spec: Any,
        name: str,
        limit: int | None,
        tallies: dict[int, dict[str, Tally]],
        trained_model: Callable[[Any], object],
    ) -> None:
        """`trained_model` is given the model before any fine-tuning."""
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
                tally.fits.append((trained, fitting))
            for key, group in self.groups.items():
                tally = by_space[key.space]
                candidates = [each.record.candidate for each in group]
                began = time.perf_counter()
                scores = metrics.ask(model, "predict", name, candidates)
                tally.predict_seconds += time.perf_counter() - began
                tally.rank(group, scores)
                if hasattr(model, "uncertainty"):
                    spreads = metrics.ask(model, "uncertainty", name, candidates)
                    seconds = costs([each.record for each in group])
                    tally.reliability.append(metrics.reliability(scores, spreads, seconds))
            if not count:
                trained_model(model)
