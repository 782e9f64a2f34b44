"""Gradient-boosted trees that correct the analytic estimate.

Fitting every row after every batch would cost more and more per trial. So the trees come in two
layers: one fits all rows, again whenever they have grown by half, and a small one fits what that
gets wrong on the newest rows and on the fastest of their tasks.

Trees learn little from a few dozen rows, and are sure of themselves where they have seen nothing.
So while a task has few rows, a Gaussian process over plain parameters takes their place, or a
`Refiner` of the prior joins them.
"""

from __future__ import annotations

import itertools
import json
import os
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import metaschedule as ms
from cost_model.decision_features import is_by_parameter, pairs
from cost_model.learned import Examples, LearnedModel, Point
from cost_model.model_file import ModelFile
from cost_model.refiner import Refiner
from cost_model.trees import Trees

if TYPE_CHECKING:
    from cost_model.gaussian import Process

# One thread, since OpenMP's idle threads spin on the cores where kernels are timed.
_FIXED: dict[str, Any] = {"nthread": 1, "booster": "gbtree", "base_score": 0.0}
_OBJECTIVES: dict[str, dict[str, Any]] = {
    "regression": {"objective": "reg:squarederror"},
    "ranking": {
        "objective": "rank:pairwise",
        "lambdarank_pair_method": "mean",
        "lambdarank_num_pair_per_sample": 4,
        "lambdarank_normalization": False,
        "lambdarank_score_normalization": False,
        "min_child_weight": 0.5,
    },
}
_TREES: dict[str, dict[str, Any]] = {
    "standard": {},
    # For a prior so good that its errors are mostly noise: a few rows must not be memorised.
    "cautious": {"eta": 0.08, "subsample": 0.6, "colsample_bynode": 0.3},
}
_LOG_ODDS = 4.0  # of winning a pair, for each unit of log speed: keeps both objectives in one unit
_SMALL = 320  # rows that are cheap enough to fit after every batch
_GROWTH = 1.5
_ROUNDS_PER_STAGE = 10
_FOREST_ROWS = 2048
_FOREST_TREES = 12
_LEAST_UNCERTAINTY = 0.02
_PROCESS_ROWS = 400
_PROCESS_HALF = 50  # beside other tasks, a process of so many rows gives half of the score
_REFINER_ROWS, _REFINER_SHARE = 128, 0.5


class XGBoostModel(LearnedModel):
    """The default cost model. `objective` is "regression" or "ranking".

    `trees` are "standard" or "cautious", and `params` go to XGBoost as they are. `process` uses a
    Gaussian process for a task of few rows: on plain parameters, or with "always" wherever the
    features are `decisions`.
    `refiner` adds a kernel regression for each task. `path` is a saved model to start from, whose
    options stand in for "auto". For the rest, see `LearnedModel`.
    """

    def __init__(
        self,
        features: Any = None,
        objective: str = "regression",
        seed: int = 0,
        params: dict[str, Any] | None = None,
        path: str | os.PathLike[str] | None = None,
        process: bool | str = True,
        *,
        prior: str = "auto",
        head_start: str = "auto",
        refiner: bool | str = "auto",
        trees: str = "auto",
    ) -> None:
        if objective not in _OBJECTIVES:
            raise ms.ArgumentError(f'objective is "regression" or "ranking", not {objective!r}')
        if not isinstance(seed, int) or not isinstance(params, dict | None):
            raise ms.ArgumentError("seed is a whole number, and params a dict of XGBoost's options")
        super().__init__(features, prior, head_start)
        self._add_option("process", "auto" if process is True else process)
        self._add_option("refiner", refiner)
        self._add_option("trees", trees)
        self._path: str | None = None
        self._objective, self._seed, self._params = objective, seed, dict(params or {})
        self._slope = 1.0
        self._layers: list[Trees] = []
        self._settled = 0  # rows that the first layer was fitted to
        self._forest: _Forest | None = None
        self._processes: dict[int, Process] = {}  # by task, fitted on demand
        self._refiners: dict[int, Refiner | None] = {}  # by task, fitted on demand
        if path is not None:
            self.load(path)

    def resolved(self) -> dict[str, Any]:
        params = json.loads(json.dumps(self._params, default=repr))
        own = {"objective": self._objective, "seed": self._seed, "path": self._path}
        return super().resolved() | own | {"params": params}

    def _automatic(self, name: str) -> Any:
        own = {"process": self._plain_parameters, "refiner": False, "trees": "standard"}
        return own[name] if name in own else super()._automatic(name)

    def _option(self, name: str) -> Any:
        value = super()._option(name)
        return is_by_parameter(self._names) and value if name == "process" and value else value

    def transfer_limit(self, source: ms.Source) -> int:
        """Plain parameters are left to the strategy, which can drop a table that misleads."""
        is_plain = source.workload.features == "decisions" and self._given("process")
        return 0 if is_plain else super().transfer_limit(source)

    def predict(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        own, shares = self._of_processes(candidates, "mean")
        if len(candidates) and (shares == 1).all():  # then the trees are not even fitted
            return np.asarray(own)
        return np.asarray(shares * own + (1 - shares) * super().predict(candidates))

    def uncertainty(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        """A standard deviation for each score: the process's, or a small random forest's."""
        own, shares = self._of_processes(candidates, "deviation")
        return own if shares.all() else np.where(shares, own, self._forest_deviation(candidates))

    def _of_processes(self, candidates: Sequence[ms.Candidate], method: str) -> np.ndarray:
        """What that method of each candidate's process gives, and its share of the score.

        Only the trees learn from other tasks. Where there are any, the share grows with the rows.
        """
        found = np.zeros((2, len(candidates)))
        if self._names and self._option("process"):
            points: list[Point] = [(each, ()) for each in candidates]
            for task in np.unique(tasks := self._tasks_at(points)).tolist():
                if process := self._process(task):
                    own, count = tasks == task, process.count
                    features = self._extract(list(itertools.compress(points, own)))
                    found[0, own] = getattr(process, method)(features)
                    found[1, own] = count / (count + _PROCESS_HALF * (count < len(self._tasks)))
        return found

    def _process(self, task: int) -> Process | None:
        rows, last = np.flatnonzero(np.array(self._tasks) == task), self._processes.get(task)
        if not 1 < len(rows) <= _PROCESS_ROWS:
            return None
        if last is None or last.count != len(rows):
            from cost_model.gaussian import Process  # SciPy takes a while to load

            own = self._examples().take(rows)
            if not np.ptp(own.speed) or not len(own.varying()):
                return None
            self._processes[task] = Process(own.features, own.speed, pairs(self._names), last)
        return self._processes[task]

    def _forest_deviation(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        if not self._ready():
            return np.ones(len(candidates))
        if self._forest is None:
            examples = self._examples()
            examples = examples.take(_relevant(examples, _FOREST_ROWS // 2, _FOREST_ROWS))
            prior = self._slope * self._prior(examples.features)
            self._forest = _Forest(examples, prior, self._seed)
        return self._mean_over_sizes(candidates, self._forest)

    def importances(self) -> dict[str, float]:
        """Each feature's share of the gain of all splits, largest first."""
        self._ready()
        gains = np.zeros(len(self._names))
        for layer in self._layers:
            nodes = np.concatenate(layer.nodes())
            splits = nodes[nodes["column"] >= 0]
            np.add.at(gains, splits["column"], splits["gain"])
        order = np.argsort(-gains, kind="stable")
        return {self._names[i]: float(gains[i] / gains.sum()) for i in order if gains[i] > 0}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trees and the rows that they came from, as numbers and JSON in a zip file."""
        self._ready()
        ModelFile(
            self._objective,
            self._slope,
            self._settled,
            self._names,
            list(self._task_numbers),
            self._layers,
            self._rows[: len(self._seconds)],
            np.array(self._seconds),
            np.array(self._tasks),
            np.array(self._cut),
            self._options(),
            dict(self.trained_on),
        ).write(path)

    def load(self, path: str | os.PathLike[str]) -> XGBoostModel:
        """Become the model saved at `path`, ready to learn more. It needs the same `features`."""
        saved = ModelFile.read(path)
        if saved.objective not in _OBJECTIVES:
            raise ms.FormatError(f"{path} has the unknown objective {saved.objective!r:.40}")
        priors = {self._asked["prior"], saved.options["prior"]} - {"auto"}
        if saved.layers and len(priors) > 1:
            raise ms.ArgumentError(
                f"the trees of {path} correct the prior {saved.options['prior']}. "
                "Leave the option prior out, or train a new model."
            )
        self._forget()
        self._path, self._loaded = os.fspath(path), saved.options
        self.trained_on = dict(Counter(self.trained_on) | Counter(saved.trained_on))
        self._objective, self._slope, self._settled = saved.objective, saved.slope, saved.settled
        self._names, self._layers, self._forest = saved.names, saved.layers, None
        tasks = [saved.task_names[i] for i in saved.tasks]
        self._remember(saved.features, saved.seconds, saved.cut, tasks)
        self._seen, self._trained = len(saved.seconds), bool(saved.layers)
        self._processes, self._refiners = {}, {}
        return self

    def _scores_at(self, points: Sequence[Point]) -> np.ndarray:
        features = self._extract(points)
        scores = self._scores(features)
        if self._option("refiner"):
            tasks = self._tasks_at(points)
            if new := set(tasks.tolist()) - set(self._refiners):
                examples = self._examples()
                self._refiners |= {task: self._refiner(examples, task) for task in new}
            for task in np.unique(tasks).tolist():
                if refiner := self._refiners[task]:
                    own = features[rows := tasks == task]
                    refined = self._slope * self._prior(own) + refiner(own)
                    scores[rows] += _REFINER_SHARE * (refined - scores[rows])
        return scores

    def _refiner(self, examples: Examples, task: int) -> Refiner | None:
        if not 1 < len(rows := np.flatnonzero(examples.tasks == task)) <= _REFINER_ROWS:
            return None
        own = examples.take(rows)
        errors = own.errors(self._slope * self._prior(own.features), np.ones(len(own)))
        return Refiner(own.features, errors)

    def _scores(self, features: np.ndarray) -> np.ndarray:
        scores = self._slope * self._prior(features)
        for layer in self._layers:
            scores += layer(features)
        return np.asarray(scores)

    def _fit(self, examples: Examples) -> None:
        self._forest, self._refiners = None, {}
        if len(examples) <= _SMALL or len(examples) >= _GROWTH * self._settled:
            self._slope = examples.slope(self._prior(examples.features))
            self._layers, self._settled = [], len(examples)
        else:
            limit = max(_SMALL, (len(examples) - self._seen) * 3 // 2)
            newest = min(len(examples) - self._settled, limit * 2 // 3)
            examples = examples.take(_relevant(examples, newest, limit))
            del self._layers[1:]
        if len(examples.varying()):
            self._layers.append(self._boost(examples))

    def _boost(self, examples: Examples) -> Trees:
        """Trees for what the present layers get wrong."""
        import xgboost

        examples = examples.take(np.argsort(examples.tasks, kind="stable"))
        before, columns = self._scores(examples.features), examples.varying()
        rounds = int(np.clip(3 * (len(examples) / _SMALL) ** 0.65, 3, 50)) * _ROUNDS_PER_STAGE
        params = {
            "seed": self._seed,
            "tree_method": "hist",
            "max_bin": 32 if len(examples) < 4 * _SMALL else 64,
            "max_depth": 5 if len(examples) < 4 * _SMALL else 7,
            "eta": max(6 / rounds, 0.05),
            "min_child_weight": 1.0,
            "colsample_bytree": 1.0 if len(columns) < 24 else 0.5,
            "disable_default_eval_metric": True,
        }
        params |= _TREES[self._option("trees")]
        params |= _OBJECTIVES[self._objective] | self._params | _FIXED
        matrix = xgboost.DMatrix(examples.features[:, columns], nthread=1)
        if self._objective == "ranking":
            matrix.set_label(np.exp(-examples.behind(examples.speed)))
            matrix.set_group(np.bincount(examples.tasks))
            matrix.set_base_margin(_LOG_ODDS * before)
            return Trees(xgboost.train(params, matrix, rounds), columns, _LOG_ODDS)
        booster = xgboost.Booster(params, [matrix])
        weights, learned = examples.weights(examples.speed), np.zeros(len(examples))
        for turn in range(rounds):
            if turn % _ROUNDS_PER_STAGE == 0:
                # Each task's level is free, so it is estimated again as the trees improve. A row
                # counts if it is fast, or if the trees wrongly think so.
                if turn:
                    learned = booster.predict(matrix, output_margin=True, validate_features=False)
                errors = examples.errors(before + learned, weights)
                if turn:
                    weights = examples.weights(examples.speed - np.minimum(errors, 0))
                matrix.set_label(learned + errors)
                matrix.set_weight(weights)
            booster.update(matrix, turn)
        return Trees(booster.reset(), columns)  # lets go of the training buffers


def ranking(features: Any = None, seed: int = 0, **options: Any) -> XGBoostModel:
    """XGBoost trained on which of two programs is the faster, and not on by how much."""
    return XGBoostModel(features, "ranking", seed, **options)


def _relevant(examples: Examples, newest: int, limit: int) -> np.ndarray:
    """The `newest` rows, then the fastest of their tasks, then others: at most `limit`."""
    first = max(len(examples) - newest, 0)
    elsewhere = ~np.isin(examples.tasks[:first], examples.tasks[first:])
    older = np.lexsort((examples.behind(examples.speed)[:first], elsewhere))
    return np.concatenate([older[: limit - newest], np.arange(first, len(examples))])


class _Forest:
    """The variance between the trees of a forest, plus that within their leaves, as in SMAC."""

    def __init__(self, examples: Examples, prior: np.ndarray, seed: int) -> None:
        import xgboost

        weights = examples.weights(examples.speed)
        labels = examples.centred(examples.speed - prior, weights)
        params = _FIXED | {
            "seed": seed,
            "num_parallel_tree": _FOREST_TREES,
            "subsample": 0.63,
            "colsample_bynode": 0.5,
            "max_depth": 7,
            "max_bin": 32,
            "lambda": 0.0,
        }
        columns = np.union1d(examples.varying(), [0])
        matrix = xgboost.DMatrix(examples.features[:, columns], labels, nthread=1)
        self._trees = Trees(xgboost.train(params, matrix, 1), columns)
        leaves = self._leaves(examples.features).ravel()
        labels = np.repeat(labels, _FOREST_TREES)
        counts = np.maximum(np.bincount(leaves), 1)
        self._means = np.bincount(leaves, labels) / counts
        self._variances = np.bincount(leaves, (labels - self._means[leaves]) ** 2) / counts

    def _leaves(self, features: np.ndarray) -> np.ndarray:
        """For each row and tree, a number that is its leaf's alone."""
        import xgboost

        matrix = xgboost.DMatrix(features[:, self._trees.columns], nthread=1)
        leaves = self._trees.booster.predict(matrix, pred_leaf=True).reshape(len(features), -1)
        return np.asarray(leaves.astype(int) * _FOREST_TREES + np.arange(_FOREST_TREES))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        leaves = self._leaves(features)
        variance = self._means[leaves].var(axis=1) + self._variances[leaves].mean(axis=1)
        return np.asarray(np.sqrt(variance + _LEAST_UNCERTAINTY**2))
