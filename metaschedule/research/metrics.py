"""How well scores rank measured times. Higher scores claim lower times."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.core.errors import PluginError

TOP = (1, 5)
_CALIBRATED_PROGRAMS = 512
_BINS = 10


def ask(model: Any, method: str, name: str, candidates: Sequence[Any]) -> np.ndarray:
    """What a model's `predict` or `uncertainty` gives, checked."""
    values = np.asarray(getattr(model, method)(candidates))
    if values.shape != (len(candidates),) or values.dtype.kind not in "fiu":
        raise PluginError(f"{name}.{method} must give one number for each candidate")
    if not np.isfinite(values).all():
        raise PluginError(f"{name}.{method} gave NaN or infinity")
    return values.astype(float)


def points(scores: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Scores and speeds relative to the best of each, so that workloads can share a plot."""
    return np.column_stack([scores - scores.max(), seconds.min() / seconds])


def ranking(scores: np.ndarray, seconds: np.ndarray) -> dict[str, float]:
    """The metrics of one workload. Tied scores keep their order, so give it at random.

    `pairwise` is the share of pairs with unequal times that are ranked right; a tie counts half.
    """
    from scipy.stats import kendalltau, spearmanr

    first = np.argsort(-scores, kind="stable")
    found = {f"top{k}": float(seconds.min() / seconds[first[:k]].min()) for k in TOP}
    found["best_seconds"] = float(seconds.min())
    by_score, by_time = _unequal_pairs(scores), _unequal_pairs(seconds)
    if not by_score or not by_time:
        return found | {"pairwise": 0.5, "spearman": 0.0, "kendall": 0.0}
    tau = float(kendalltau(scores, -seconds, method="asymptotic").statistic)
    return found | {
        "pairwise": 0.5 + tau * math.sqrt(by_score / by_time) / 2,
        "spearman": float(spearmanr(scores, -seconds).statistic),
        "kendall": tau,
    }


def _unequal_pairs(values: np.ndarray) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return (len(values) ** 2 - int((counts**2).sum())) // 2


def average(each: Sequence[Mapping[str, float]], weights: Sequence[float]) -> dict[str, float]:
    """Plain means over workloads, and TenSet's top-k: Σ weight × best / Σ weight × best of k."""
    names = ["pairwise", "spearman", "kendall", *(f"top{k}" for k in TOP)]
    found = {name: statistics.fmean(one[name] for one in each) for name in names}
    best = np.array([one["best_seconds"] for one in each]) * weights
    for k in TOP:
        chosen = best / [one[f"top{k}"] for one in each]
        found[f"tenset_top{k}"] = float(best.sum() / chosen.sum())
    return found


def reliability(scores: np.ndarray, spreads: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Rows of weight, claimed wins and real wins, with a column for each bin of confidence.

    Two scores and their uncertainties claim a probability that the favourite is the faster.
    Testing that claim needs no knowledge of the scores' units.
    """
    from scipy.special import ndtr

    a, b = np.triu_indices(min(len(scores), _CALIBRATED_PROGRAMS), 1)
    lead = scores[a] - scores[b]
    claimed = ndtr(np.abs(lead) / np.maximum(np.hypot(spreads[a], spreads[b]), 1e-12))
    won = (1 + np.sign(lead) * np.sign(seconds[b] - seconds[a])) / 2
    bins = np.minimum(((claimed - 0.5) * 2 * _BINS).astype(int), _BINS - 1)
    return np.array([np.bincount(bins, each, _BINS) for each in (None, claimed, won)]) / len(lead)


def calibration_error(totals: np.ndarray) -> float:
    """The mean gap between claimed and real chances, from a sum of `reliability` tables."""
    weight, claimed, won = totals
    return float(np.abs(claimed - won).sum() / weight.sum())
