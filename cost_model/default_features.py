"""The features of a model that was given none."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import metaschedule as ms

_SHARED = ("decisions", "sequence")  # the poorest first. A plan's candidate has a sequence too.


class DefaultFeatures(ms.FeatureExtractor):
    """The richest features that the first candidates all have. `chosen` is their name."""

    def __init__(self) -> None:
        self.chosen = "auto"
        self._extractor: ms.FeatureExtractor | None = None

    def extract(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        needed = {each.workload.features for each in candidates}
        if self._extractor is None:
            self.chosen = next((e for e in _SHARED if e in needed), min(needed, default="plan"))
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
