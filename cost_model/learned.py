"""What the learned models share: a row of features and a label for each record and size."""

from __future__ import annotations

import itertools
import math
import re
from abc import abstractmethod
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import metaschedule as ms
from cost_model.decision_features import is_by_parameter
from cost_model.default_features import DefaultFeatures

ESTIMATE, PRETRAINED = "log_estimate", "log_pretrained"
PRIORS = {"pretrained": PRETRAINED, "analytic": ESTIMATE}  # and their columns, the better first
# What each option of the models can be, besides "auto".
OPTIONS: dict[str, tuple[Any, ...]] = {
    "prior": (*PRIORS, "none"),
    "head_start": (*PRIORS, "none"),
    "process": (True, "always", False),
    "refiner": (True, False),
    "trees": ("standard", "cautious"),
}
_LOWERING = " lowering "
# In a task's name: a hash, after which the target's key may have spaces, or else all but one word.
_WORKLOAD = re.compile(r"[0-9a-f]{12,}(?= )|.*(?= \S+ \()|.*")
_CACHED_ROWS = 8192
_TRANSFERRED = 256  # more of another table would drown the first trials, and slow each fit
_CHUNK = 512  # records whose features are extracted at once
_SCORED_SIZES = 3
_FAILURE_PENALTY = math.log(2)  # beyond the slowest success of the task
_CUT_PENALTY = math.log(2)  # how far beyond its bound a run that was cut short is first put
_LEAST_WEIGHT = 0.05

Sizes = tuple[int, ...]
Point = tuple[ms.Candidate, Sizes]
_OfRows = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Examples:
    """Rows to fit. `speed` is minus the log of the time, and `tasks` numbers them from 0.

    A task is a workload, target, size, lowering and conditions. Only differences within one are
    learned, so tasks of any length share a model, and one whose best is poor does not mislead it.
    Where a row is `cut`, its speed is a guess below its bound, and any lower speed is as right.
    """

    features: np.ndarray
    speed: np.ndarray
    tasks: np.ndarray
    cut: np.ndarray

    def __len__(self) -> int:
        return len(self.speed)

    def take(self, rows: np.ndarray) -> Examples:
        tasks = np.unique(self.tasks[rows], return_inverse=True)[1]
        return Examples(self.features[rows], self.speed[rows], tasks, self.cut[rows])

    def behind(self, values: np.ndarray) -> np.ndarray:
        """How far each value is below the highest of its task."""
        return np.asarray(_highest(values, self.tasks) - values)

    def weights(self, speed: np.ndarray) -> np.ndarray:
        """It is the fast end that must be ranked well. The weights average 1."""
        weights = _LEAST_WEIGHT + np.exp(-self.behind(speed))
        return np.asarray(weights / weights.mean())

    def centred(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`values` less the weighted mean of their task."""
        means = np.bincount(self.tasks, values * weights) / np.bincount(self.tasks, weights)
        return np.asarray(values - means[self.tasks])

    def errors(self, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What `scores` lack, but for their task's level. A cut row is never scored too low."""
        errors = self.centred(self.speed - scores, weights)
        if not self.cut.any():
            return errors
        # Cut rows do not set the level, unless their task has no others.
        errors = self.centred(errors, np.where(self.cut, 1e-6, 1) * weights)
        return np.where(self.cut, np.minimum(errors, 0), errors)

    def slope(self, prior: np.ndarray) -> float:
        """How far to trust `prior`: the slope of speed on it, which starts from 1."""
        weights = self.weights(self.speed)
        x, y = self.centred(prior, weights), self.centred(self.speed, weights)
        return float(np.clip((np.sum(weights * x * y) + 1) / (np.sum(weights * x * x) + 1), 0, 1.5))

    def varying(self) -> np.ndarray:
        """The columns that are not constant."""
        return np.flatnonzero((self.features != self.features[0]).any(axis=0))


class LearnedModel(ms.CostModel):
    """A model of the log of speed, which fits when it is first asked after an update.

    `features` is the name of an extractor, an extractor or a factory. `prior` is the estimate that
    the model learns to correct: "pretrained", "analytic", "none", or with "auto" the first of those
    that the features hold. `head_start` is the one that ranks until there is data, and with "auto"
    the prior. `trained_on` counts, by workload, the records that the model or its features have
    learned from. A subclass gives `_fit` and `_scores`.
    """

    def __init__(self, features: Any = None, prior: str = "auto", head_start: str = "auto") -> None:
        self.features = DefaultFeatures if features in (None, "auto") else features
        self._asked: dict[str, Any] = {}
        self._add_option("prior", prior)
        self._add_option("head_start", head_start)
        self._forget()

    def _add_option(self, name: str, value: Any) -> None:
        if value not in (choices := ("auto", *OPTIONS[name])):
            listed = ", ".join(str(each).lower() for each in choices)
            raise ms.ArgumentError(f"the option {name} must be one of {listed}, not {value!r:.60}")
        self._asked[name] = value

    def _option(self, name: str) -> Any:
        """As it was given, or else as a loaded model had it, or else as suits the problem."""
        given = self._given(name)
        return self._automatic(name) if given == "auto" else given

    def _given(self, name: str) -> Any:
        return self._loaded.get(name, "auto") if self._asked[name] == "auto" else self._asked[name]

    def _automatic(self, name: str) -> Any:
        if name == "head_start":
            return self._option("prior")
        return next((each for each, column in PRIORS.items() if column in self._names), "none")

    def resolved(self) -> dict[str, Any]:
        """Every option, with what "auto" came to. That is known once it has seen a record."""
        features = self.features
        if features is DefaultFeatures:
            features = getattr(self._extractor, "chosen", "auto")
        elif not isinstance(features, str):
            features = type(self._extractor).__name__
        return {"features": features, **self._options()}

    def _options(self) -> dict[str, Any]:
        return {name: (self._option if self._names else self._given)(name) for name in self._asked}

    def _forget(self) -> None:
        self._extractor: ms.FeatureExtractor = ms.load_plugin("features", self.features)
        self.trained_on: Mapping[str, int] = dict(getattr(self._extractor, "trained_on", {}))
        self._loaded: dict[str, Any] = {}
        self._plain_parameters = False
        self._cache: dict[tuple[Any, ...], np.ndarray] = {}
        self._names: list[str] = []
        self._task_numbers: dict[str, int] = {}
        self._rows = np.zeros((0, 0), "float32")  # with room to spare
        self._seconds, self._tasks, self._cut = array("d"), array("q"), array("B")
        self._seen = 0  # rows at the last fit
        self._trained = False

    def transfer_limit(self, source: ms.Source) -> int:
        return _TRANSFERRED

    def update(self, records: Sequence[ms.Record]) -> None:
        counts = Counter(self.trained_on)
        counts.update(each.candidate.workload.key for each in records)
        self.trained_on = dict(counts)
        for first in range(0, len(records), _CHUNK):
            chunk = records[first : first + _CHUNK]
            points = [(r, sizes) for r in chunk for sizes in _all_sizes(r.candidate)]
            self._remember(
                self._extract([(r.candidate, sizes) for r, sizes in points]),
                [math.inf if r.failed else r.cost_at(at) for r, at in points],
                [r.status == "slow" for r, _ in points],
                [_task(record, at) for record, at in points],
            )

    def _remember(
        self, rows: np.ndarray, seconds: Iterable[float], cut: Iterable[bool], tasks: Iterable[str]
    ) -> None:
        count, needed = len(self._seconds), len(self._seconds) + len(rows)
        if needed > len(self._rows):
            self._rows = np.resize(self._rows, (needed * 3 // 2, rows.shape[1]))
        if len(rows):
            self._rows[count:needed] = rows
        self._seconds.extend(seconds)
        self._cut.extend(map(int, cut))
        numbers = self._task_numbers
        self._tasks.extend(numbers.setdefault(task, len(numbers)) for task in tasks)

    def predict(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        """The log of speed, up to a constant for each workload."""
        if self._ready():
            return self._mean_over_points(candidates, self._scores_at)
        if (
            self.features is DefaultFeatures
            and self._given("prior") == self._given("head_start") == "auto"
        ):
            return np.array([_analytic(each) for each in candidates])  # needs no features
        if not self._names:  # the columns tell which estimates there are
            self._mean_over_sizes(candidates[:1], lambda features: features[:, 0])
        if (estimate := self._option("head_start")) == "analytic":
            return np.array([_analytic(each) for each in candidates])
        return self._mean_over_sizes(candidates, lambda rows: self._estimate(estimate, rows))

    @abstractmethod
    def _fit(self, examples: Examples) -> None:
        """Learn from all rows so far, of which the first `_seen` were there the last time."""

    @abstractmethod
    def _scores(self, features: np.ndarray) -> np.ndarray: ...

    def _scores_at(self, points: Sequence[Point]) -> np.ndarray:
        return self._scores(self._extract(points))

    def _tasks_at(self, points: Sequence[Point]) -> np.ndarray:
        """The number of each point's latest task, or -1 if it has no rows."""
        latest = {name.partition(_LOWERING)[0]: n for name, n in self._task_numbers.items()}
        return np.array([latest.get(_problem(*point), -1) for point in points], int)

    def _prior(self, features: np.ndarray) -> np.ndarray:
        return self._estimate(self._option("prior"), features)

    def _estimate(self, name: str, features: np.ndarray) -> np.ndarray:
        if name == "none":
            return np.zeros(len(features))
        if PRIORS[name] not in self._names:
            raise ms.ArgumentError(
                f"the {name} estimate is the feature {PRIORS[name]}, which these features lack. "
                'Use the features "plan" or "pretrained" on a problem that has them, or "auto".'
            )
        return -features[:, self._names.index(PRIORS[name])].astype(float)

    def _ready(self) -> bool:
        """Fit if there are new rows. False while no two of one task differ in speed."""
        if len(self._seconds) > self._seen:
            examples = self._examples()
            differ = examples.behind(examples.speed).any()
            if differ and (self._trained or len(examples.varying())):
                self._fit(examples)
                self._trained = True
            self._seen = len(examples)
        return self._trained

    def _examples(self) -> Examples:
        seconds, tasks = np.array(self._seconds), np.array(self._tasks)
        timed = np.isfinite(seconds) & (seconds > 0)
        cut = np.array(self._cut, bool)
        speed = -np.log(np.where(timed, seconds, 1.0))
        if cut.any():
            # Bounds follow the best time of their moment. All take their task's highest, or a
            # model would learn from them when a program was measured.
            lowest = -_highest(np.where(cut & timed, -speed, -np.inf), tasks)
            speed = np.where(cut & timed, lowest - _CUT_PENALTY, speed)
        fastest = np.nan_to_num(_highest(np.where(timed, speed, -np.inf), tasks), neginf=0)
        slowest = -np.nan_to_num(_highest(np.where(timed, -speed, -np.inf), tasks), neginf=0)
        # A time of zero is below the clock's resolution: as fast as any, not infinitely faster.
        untimed = np.where(seconds == 0, fastest, slowest - _FAILURE_PENALTY)
        return Examples(self._rows[: len(seconds)], np.where(timed, speed, untimed), tasks, cut)

    def _mean_over_sizes(self, candidates: Sequence[ms.Candidate], function: _OfRows) -> np.ndarray:
        return self._mean_over_points(candidates, lambda points: function(self._extract(points)))

    def _mean_over_points(
        self, candidates: Sequence[ms.Candidate], function: Callable[[Sequence[Point]], np.ndarray]
    ) -> np.ndarray:
        if not len(candidates):
            return np.zeros(0)
        if not any(each.workload.size_names for each in candidates):
            return np.asarray(function([(each, ()) for each in candidates]), float)
        scored = [_scored_sizes(each) for each in candidates]
        points = [(each, at) for each, sizes in zip(candidates, scored) for at in sizes]
        weights = np.array([weight for sizes in scored for weight in sizes.values()])
        owners = np.repeat(np.arange(len(scored)), [len(sizes) for sizes in scored])
        return np.bincount(owners, weights * function(points))

    def _extract(self, points: Sequence[Point]) -> np.ndarray:
        """A row for each candidate at its sizes. The latest are kept, since most return."""
        keys = [(c.key, c.workload.key, _machine(c.target), sizes) for c, sizes in points]
        cache = self._cache
        if missing := {key: point for key, point in zip(keys, points) if key not in cache}:
            matrix = self._compute([_bound(*point) for point in missing.values()])
            cache.update(zip(missing, map(np.copy, matrix)))
        rows = np.array([cache[key] for key in keys])
        for key in list(itertools.islice(cache, max(len(cache) - _CACHED_ROWS, 0))):
            del cache[key]
        return rows

    def _compute(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        self._plain_parameters = candidates[0].workload.features == "decisions"
        matrix = np.asarray(self._extractor.extract(candidates), "float32")
        kind = type(self._extractor).__name__
        if matrix.ndim != 2 or len(matrix) != len(candidates) or not matrix.size:
            raise ms.PluginError(
                f"{kind}.extract must give a row for each of {len(candidates)} candidates, "
                f"not an array of shape {matrix.shape}"
            )
        names = [str(name) for name in getattr(self._extractor, "names", ())]
        if len(names) != matrix.shape[1]:
            names = [f"feature_{column}" for column in range(matrix.shape[1])]
        if self._names and names != self._names:
            related = not set(names).isdisjoint(self._names)
            if related and is_by_parameter(names) and is_by_parameter(self._names):
                return self._by_parameter(_finite(matrix), names)
            # A saved model outlives the adding of features.
            if names[0] != "feature_0" and set(self._names) <= set(names):
                return _finite(matrix[:, [names.index(name) for name in self._names]])
            raise ms.PluginError(
                f"{kind} gives {len(names)} features ({names[0]}, ...) that are not the "
                f"{len(self._names)} this model learned from ({self._names[0]}, ...). "
                "Use the same extractor, or train a new model."
            )
        self._names = names
        return _finite(matrix)

    def _by_parameter(self, matrix: np.ndarray, names: list[str]) -> np.ndarray:
        """Another problem's rows. Its new parameters come last, so what was fitted still holds."""
        if new := [name for name in names if name not in self._names]:
            self._names = [*self._names, *new]
            self._rows = np.pad(self._rows, ((0, 0), (0, len(new))))
            self._cache |= {key: np.pad(row, (0, len(new))) for key, row in self._cache.items()}
        rows = np.zeros((len(matrix), len(self._names)), "float32")
        rows[:, [self._names.index(name) for name in names]] = matrix
        return rows


def _highest(values: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """For each row, the highest value of its task."""
    highest = np.full(tasks.max() + 1, -np.inf)
    np.maximum.at(highest, tasks, values)
    return np.asarray(highest[tasks])


def _machine(target: Any) -> Any:
    """Targets with one key may differ in their caches, and so in their features."""
    return target.key, *(getattr(target, f"l{level}_bytes", 0) for level in (1, 2, 3))


def _finite(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(np.clip(np.nan_to_num(matrix), -1e30, 1e30))


def _bound(candidate: ms.Candidate, sizes: Sizes) -> ms.Candidate:
    wanted = dict(zip(candidate.workload.size_names, sizes))
    return candidate.at(**wanted) if wanted and wanted != candidate.sizes else candidate


def _problem(candidate: ms.Candidate, sizes: Sizes) -> str:
    return f"{candidate.workload.key} {candidate.target.key} {sizes}"


def _task(record: ms.Record, sizes: Sizes) -> str:
    """Models saved before there were lowerings have the names of the first."""
    name = _problem(record.candidate, sizes)
    if record.lowering == 1 and not record.conditions:
        return name
    return f"{name}{_LOWERING}{record.lowering} {record.conditions}".rstrip()


def records_by_workload(task_names: Sequence[str], tasks: np.ndarray) -> dict[str, int]:
    """How many records of each workload some rows came from. A record has a row for each size."""
    rows: Counter[str] = Counter()
    sizes: dict[str, set[str]] = {}
    for name, count in zip(task_names, np.bincount(tasks).tolist()):
        workload = _WORKLOAD.match(name)[0]  # type: ignore[index]
        rows[workload] += count
        sizes.setdefault(workload, set()).add(name.partition(_LOWERING)[0].rpartition("(")[2])
    return {key: math.ceil(count / len(sizes[key])) for key, count in rows.items()}


def _all_sizes(candidate: ms.Candidate) -> dict[Sizes, float]:
    """The tuning sizes with their weights, overridden by those that the candidate is bound to."""
    names = candidate.workload.size_names
    if not names:
        return {(): 1.0}
    points: dict[Sizes, float] = {}
    for point, weight in candidate.workload.tuning_sizes.items():
        sizes = tuple(candidate.sizes.get(*pair) for pair in zip(names, point))
        points[sizes] = points.get(sizes, 0.0) + weight
    return points


def _scored_sizes(candidate: ms.Candidate) -> dict[Sizes, float]:
    """A few of the sizes: one from the middle of each equal share of their weight."""
    points = _all_sizes(candidate)
    if len(points) <= _SCORED_SIZES:
        return points
    ordered = sorted(points, key=math.prod)
    shares = np.cumsum([points[each] for each in ordered])
    middles = (np.arange(_SCORED_SIZES) + 0.5) / _SCORED_SIZES * shares[-1]
    counts = Counter(ordered[i] for i in np.searchsorted(shares, middles))
    return {sizes: count / _SCORED_SIZES for sizes, count in counts.items()}


def _analytic(candidate: ms.Candidate) -> float:
    if candidate.workload.features != "plan":
        return 0.0
    return -sum(
        weight * math.log(max(_bound(candidate, sizes).plan.estimate(), 1e-12))
        for sizes, weight in _scored_sizes(candidate).items()
    )
