"""Trees that were fitted to the data sets that ship. They take the analytic estimate's place."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import metaschedule as ms
from cost_model.default_features import DefaultFeatures
from cost_model.learned import ESTIMATE, PRETRAINED
from cost_model.model_file import ModelFile
from cost_model.xgboost_model import XGBoostModel

TREES = Path(__file__).with_suffix(".zip")  # written by experiments/datasets/pretrain.py


class PretrainedFeatures(DefaultFeatures):
    """The default features, and for a plan on a CPU the pretrained trees' estimate of its time."""

    def __init__(self) -> None:
        super().__init__()
        self.trained_on: Mapping[str, int] = dict(_shipped().trained_on)

    def extract(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        matrix = super().extract(candidates)
        if ESTIMATE not in self.names or not set(_shipped().names) <= set(self.names):
            return matrix
        model, places = _shipped(), {name: place for place, name in enumerate(self.names)}
        learned = model.layers[0](matrix[:, [places[name] for name in model.names]])
        self.names = [*self.names, PRETRAINED]
        return np.column_stack([matrix, model.slope * matrix[:, places[ESTIMATE]] - learned])


@functools.cache
def _shipped() -> ModelFile:
    return ModelFile.read(TREES)


class _Pretrained(XGBoostModel):
    def _automatic(self, name: str) -> Any:
        covered = PRETRAINED in self._names  # a GPU and other tuners' records are not
        own = {"refiner": covered, "trees": "cautious" if covered else "standard"}
        return own[name] if name in own else super()._automatic(name)


def pretrained(seed: int = 0, path: Any = None, **options: Any) -> XGBoostModel:
    """XGBoost on the features `pretrained`, with a refiner and cautious trees where those apply.

    It ranks from the first trial, and goes on learning. The options are `XGBoostModel`'s.
    """
    return _Pretrained("pretrained", seed=seed, path=path, **options)
