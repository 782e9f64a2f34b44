"""Gradient-boosted trees that correct the analytic estimate.

Fitting every row after every batch would cost more and more per trial. So the trees come in two
layers: one fits all rows, again whenever they have grown by half, and a small one fits what that
gets wrong on the newest rows and on the fastest of their tasks.
"""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import metaschedule as ms
from cost_model.learned import Examples, LearnedModel

if TYPE_CHECKING:
    from xgboost import Booster

FORMAT_VERSION = 1
_OBJECTIVES: dict[str, dict[str, Any]] = {
    "regression": {"objective": "reg:squarederror"},
    "ranking": {
        "objective": "rank:ndcg",
        "ndcg_exp_gain": False,
        "lambdarank_pair_method": "mean",
        "lambdarank_num_pair_per_sample": 4,
        "lambdarank_normalization": False,
        "min_child_weight": 0.0,
        "lambda": 0.01,
    },
}
_LOG_ODDS = 4.0  # of winning a pair, for each unit of log speed: keeps both objectives in one unit
_SMALL = 320  # rows that are cheap enough to fit after every batch
_GROWTH = 1.5
_ROUNDS_PER_STAGE = 10
_FOREST_ROWS = 2048
_FOREST_TREES = 12
_LEAST_UNCERTAINTY = 0.02
_MAX_FILE_BYTES = 2**31


@dataclass(frozen=True)
class _Layer:
    """Trees over some of the columns, whose output is in log speed once divided by `scale`."""

    booster: Booster
    columns: np.ndarray
    scale: float

    def __call__(self, features: np.ndarray) -> np.ndarray:
        chosen = np.ascontiguousarray(features[:, self.columns])
        found = self.booster.inplace_predict(chosen, predict_type="margin", validate_features=False)
        return np.asarray(found, float) / self.scale


class XGBoostModel(LearnedModel):
    """The default cost model. `objective` is "regression" or "ranking".

    Until it has data it ranks by the analytic estimate. `params` go to XGBoost as they are.
    """

    def __init__(
        self,
        features: Any = None,
        objective: str = "regression",
        seed: int = 0,
        params: dict[str, Any] | None = None,
    ) -> None:
        if objective not in _OBJECTIVES:
            raise ms.ArgumentError(f'objective is "regression" or "ranking", not {objective!r}')
        super().__init__(features)
        self._objective, self._seed, self._params = objective, seed, dict(params or {})
        self._slope = 1.0
        self._layers: list[_Layer] = []
        self._settled = 0  # rows that the first layer was fitted to
        self._forest: _Forest | None = None

    def uncertainty(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        """A standard deviation for each score, from a small random forest fitted on demand."""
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
            for name, gain in layer.booster.get_score(importance_type="total_gain").items():
                gains[layer.columns[int(name[1:])]] += gain
        order = np.argsort(-gains, kind="stable")
        return {self._names[i]: float(gains[i] / gains.sum()) for i in order if gains[i] > 0}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trees and the rows they came from, as NumPy arrays and JSON in a zip file."""
        self._ready()
        header = {
            "version": FORMAT_VERSION,
            "objective": self._objective,
            "seed": self._seed,
            "params": self._params,
            "features": self._names,
            "tasks": list(self._task_numbers),
            "slope": self._slope,
            "settled": self._settled,
            "layers": [[layer.columns.tolist(), layer.scale] for layer in self._layers],
        }
        arrays: dict[str, Any] = {
            "header": np.frombuffer(json.dumps(header).encode(), "uint8"),
            "rows": np.array(self._rows, "float32"),
            "seconds": np.array(self._seconds, "float64"),
            "tasks": np.array(self._tasks, "int64"),
        }
        for number, layer in enumerate(self._layers):
            arrays[f"trees{number}"] = np.frombuffer(layer.booster.save_raw("json"), "uint8")
        partial = Path(f"{os.fspath(path)}.partial")
        try:
            with partial.open("wb") as file:
                np.savez_compressed(file, **arrays)
            partial.replace(path)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise ms.ArgumentError(f"cannot write the model to {path}: {error.strerror}") from None

    def load(self, path: str | os.PathLike[str]) -> XGBoostModel:
        """Become the model saved at `path`, ready to learn more. It needs the same `features`."""
        fresh = XGBoostModel(self.features)
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MAX_FILE_BYTES:
                    raise ms.FormatError(f"{path} unpacks to more than a model's limit of 2 GiB")
            with np.load(path, allow_pickle=False) as arrays:
                fresh._restore(arrays, path)
        except OSError as error:
            raise ms.FormatError(f"cannot read the model {path}: {error.strerror}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
            raise ms.FormatError(f"{path} is not a saved model: {error!s:.100}") from None
        vars(self).update(vars(fresh))
        return self

    def _restore(self, arrays: Any, path: str | os.PathLike[str]) -> None:
        import xgboost

        header = json.loads(arrays["header"].tobytes())
        if header["version"] != FORMAT_VERSION:
            raise ms.FormatError(f"{path} has format {header['version']}. Upgrade metaschedule.")
        self._objective, self._seed = header["objective"], int(header["seed"])
        self._params, self._slope = dict(header["params"]), float(header["slope"])
        self._names = [str(name) for name in header["features"]]
        self._task_numbers = {task: number for number, task in enumerate(header["tasks"])}
        self._rows = array("f", arrays["rows"].astype("float32").tobytes())
        self._seconds = array("d", arrays["seconds"].astype("float64").tobytes())
        self._tasks = array("q", arrays["tasks"].astype("int64").tobytes())
        for number, (columns, scale) in enumerate(header["layers"]):
            booster = xgboost.Booster({"nthread": 1})
            booster.load_model(bytearray(arrays[f"trees{number}"].tobytes()))
            self._layers.append(_Layer(booster, np.array(columns, int), float(scale)))
        self._seen, self._settled = len(self._seconds), int(header["settled"])
        self._trained = bool(self._layers)
        if not (
            self._objective in _OBJECTIVES
            and len(self._rows) == self._seen * len(self._names)
            and len(self._tasks) == self._seen
            and set(self._tasks) == set(self._task_numbers.values())
            and all(set(each.columns) <= set(range(len(self._names))) for each in self._layers)
        ):
            raise ValueError("its parts do not fit together")

    def _scores(self, features: np.ndarray) -> np.ndarray:
        scores = self._slope * self._prior(features)
        for layer in self._layers:
            scores += layer(features)
        return scores

    def _fit(self, examples: Examples) -> None:
        self._forest = None
        if len(examples) <= _SMALL or len(examples) >= _GROWTH * self._settled:
            self._slope = examples.slope(self._prior(examples.features))
            self._layers, self._settled = [], len(examples)
        else:
            newest = min(len(examples) - self._settled, _SMALL * 2 // 3)
            examples = examples.take(_relevant(examples, newest, _SMALL))
            del self._layers[1:]
        if len(examples.varying()):
            self._layers.append(self._boost(examples))

    def _boost(self, examples: Examples) -> _Layer:
        """Trees for what the present layers get wrong."""
        import xgboost

        examples = examples.take(np.argsort(examples.tasks, kind="stable"))
        before, columns = self._scores(examples.features), examples.varying()
        rounds = int(np.clip(3 * (len(examples) / _SMALL) ** 0.65, 3, 50)) * _ROUNDS_PER_STAGE
        params = {
            "nthread": 1,
            "seed": self._seed,
            "base_score": 0.0,
            "tree_method": "hist",
            "max_bin": 32 if len(examples) < 4 * _SMALL else 64,
            "max_depth": 5 if len(examples) < 4 * _SMALL else 7,
            "eta": max(6 / rounds, 0.05),
            "min_child_weight": 1.0,
            "colsample_bytree": 1.0 if len(columns) < 24 else 0.5,
            "disable_default_eval_metric": True,
        } | (_OBJECTIVES[self._objective] | self._params)
        matrix = xgboost.DMatrix(examples.features[:, columns], nthread=1)
        if self._objective == "ranking":
            matrix.set_label(np.exp(-examples.behind(examples.speed)))
            matrix.set_group(np.bincount(examples.tasks))
            matrix.set_base_margin(_LOG_ODDS * before)
            return _Layer(xgboost.train(params, matrix, rounds), columns, _LOG_ODDS)
        booster = xgboost.Booster(params, [matrix])
        weights, learned = examples.weights(examples.speed), np.zeros(len(examples))
        for turn in range(rounds):
            if turn % _ROUNDS_PER_STAGE == 0:
                # Each task's level is free, so it is estimated again as the trees improve. A row
                # counts if it is fast, or if the trees wrongly think so.
                if turn:
                    learned = booster.predict(matrix, output_margin=True, validate_features=False)
                errors = examples.centred(examples.speed - before - learned, weights)
                if turn:
                    weights = examples.weights(examples.speed - np.minimum(errors, 0))
                matrix.set_label(learned + errors)
                matrix.set_weight(weights)
            booster.update(matrix, turn)
        return _Layer(booster.copy(), columns, 1.0)  # a copy lets go of the training buffers


def ranking(features: Any = None, seed: int = 0) -> XGBoostModel:
    """XGBoost with the LambdaMART objective, as TenSet's best models are trained."""
    return XGBoostModel(features, "ranking", seed)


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
        params = {
            "nthread": 1,
            "seed": seed,
            "base_score": 0.0,
            "num_parallel_tree": _FOREST_TREES,
            "subsample": 0.63,
            "colsample_bynode": 0.5,
            "max_depth": 7,
            "max_bin": 32,
            "lambda": 0.0,
        }
        self._columns = np.union1d(examples.varying(), [0])
        matrix = xgboost.DMatrix(examples.features[:, self._columns], labels, nthread=1)
        self._booster = xgboost.Booster(params, [matrix])
        self._booster.update(matrix, 0)
        leaves = self._leaves(examples.features).ravel()
        labels = np.repeat(labels, _FOREST_TREES)
        counts = np.maximum(np.bincount(leaves), 1)
        self._means = np.bincount(leaves, labels) / counts
        self._variances = np.bincount(leaves, (labels - self._means[leaves]) ** 2) / counts

    def _leaves(self, features: np.ndarray) -> np.ndarray:
        """For each row and tree, a number that is its leaf's alone."""
        import xgboost

        matrix = xgboost.DMatrix(features[:, self._columns], nthread=1)
        leaves = self._booster.predict(matrix, pred_leaf=True).reshape(len(features), -1)
        return np.asarray(leaves.astype(int) * _FOREST_TREES + np.arange(_FOREST_TREES))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        leaves = self._leaves(features)
        variance = self._means[leaves].var(axis=1) + self._variances[leaves].mean(axis=1)
        return np.asarray(np.sqrt(variance + _LEAST_UNCERTAINTY**2))
