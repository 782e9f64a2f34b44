"""The features of a model that was given none."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import metaschedule as ms
from cost_model.problem_kind import kind_of

_FEATURES = {"parameters": "decisions", "trace": "sequence", "plan": "plan"}  # the poorest first


class DefaultFeatures(ms.FeatureExtractor):
    """The richest features that the first candidates all have. `chosen` is their name."""

    def __init__(self) -> None:
        self.chosen = "auto"
        self._extractor: ms.FeatureExtractor | None = None

    def extract(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        needed = {_FEATURES[kind_of(each)] for each in candidates}
        if self._extractor is None:
            self.chosen = next((name for name in _FEATURES.values() if name in needed), "plan")
            self._extractor = ms.load_plugin("features", self.chosen)
        if needed - {self.chosen, "plan"} or (self.chosen == "decisions" and "plan" in needed):
            found = " and ".join(sorted(needed | {self.chosen}))
            raise ms.ArgumentError(
                f"these records call for different features: {found}. Learn from them apart, or "
                'mix our own with logs of TVM and Ansor by giving the model features="sequence".'
            )
        matrix = np.asarray(self._extractor.extract(candidates))
        self.names = self._extractor.names
        return matrix
