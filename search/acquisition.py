"""What a cost model makes of candidates: at one tuple of sizes or, for None, over all of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

import metaschedule as ms

Sizes: TypeAlias = tuple[int, ...] | None


def predict(model: ms.CostModel, sizes: Sizes, candidates: Sequence[ms.Candidate]) -> np.ndarray:
    scores = np.asarray(model.predict(_at(sizes, candidates)), float)
    if scores.shape != (len(candidates),) or not np.isfinite(scores).all():
        name = type(model).__name__
        raise ms.PluginError(f"{name}.predict must give one finite score for each candidate")
    return scores


def expected_improvement(
    model: ms.CostModel,
    sizes: Sizes,
    candidates: Sequence[ms.Candidate],
    leaders: Sequence[ms.Candidate],
) -> np.ndarray:
    """Scores have the model's own units, so its scores of the `leaders` are what there is to beat.

    A model that gives no uncertainty is certain, which orders candidates by their lead.
    """
    means = predict(model, sizes, [*candidates, *leaders])
    lead = means[: len(candidates)] - means[len(candidates) :].max()
    if (uncertainty := getattr(model, "uncertainty", None)) is None:
        return np.asarray(lead)
    from scipy.special import ndtr

    spread = np.maximum(uncertainty(_at(sizes, candidates)), 1e-9)
    z = lead / spread
    return np.asarray(lead * ndtr(z) + spread * np.exp(-z * z / 2) / np.sqrt(2 * np.pi))


def _at(sizes: Sizes, candidates: Sequence[ms.Candidate]) -> list[ms.Candidate]:
    if sizes is None:
        return list(candidates)
    return [each.at(**dict(zip(each.workload.size_names, sizes))) for each in candidates]
