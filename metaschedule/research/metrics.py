"""How well scores rank measured times. Higher scores claim lower times."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.core.errors import PluginError

TOP = (1, 5)
MEANS = ("contenders", "ndcg", "pairwise", "spearman", "kendall", *(f"top{k}" for k in TOP))
CONTENDER = 2.0  # times the best
_FEWEST_CONTENDERS = 5
_NDCG_DEPTH = 16  # as many as a search measures at a time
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


def ranking(scores: np.ndarray, seconds: np.ndarray) -> dict[str, Any]:
    """The metrics of one workload. Tied scores keep their order, so give it at random.

    `pairwise` is the share of pairs with unequal times that are ranked right; a tie counts half.
    `contenders` is None where there are too few of them.
    """
    from scipy.stats import kendalltau

    first, speeds = np.argsort(-scores, kind="stable"), seconds.min() / seconds
    found: dict[str, Any] = {f"top{k}": float(speeds[first[:k]].max()) for k in TOP}
    found["best_seconds"] = float(seconds.min())
    found["ndcg"] = _discounted(speeds[first]) / _discounted(np.sort(speeds)[::-1])
    near = seconds <= CONTENDER * seconds.min()
    enough = near.sum() >= _FEWEST_CONTENDERS
    found["contenders"] = _spearman(scores[near], seconds[near]) if enough else None
    found["spearman"] = _spearman(scores, seconds)
    by_score, by_time = _unequal_pairs(scores), _unequal_pairs(seconds)
    if not by_score or not by_time:
        return found | {"pairwise": 0.5, "kendall": 0.0}
    tau = float(kendalltau(scores, -seconds, method="asymptotic").statistic)
    return found | {"pairwise": 0.5 + tau * math.sqrt(by_score / by_time) / 2, "kendall": tau}


def _spearman(scores: np.ndarray, seconds: np.ndarray) -> float:
    from scipy.stats import spearmanr

    varied = np.ptp(scores) and np.ptp(seconds)
    return float(spearmanr(scores, -seconds).statistic) if varied else 0.0


def _discounted(gains: np.ndarray) -> float:
    first = gains[:_NDCG_DEPTH]
    return float(np.sum(first / np.log2(np.arange(len(first)) + 2)))


def _unequal_pairs(values: np.ndarray) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return (len(values) ** 2 - int((counts**2).sum())) // 2


def terms(each: Sequence[Mapping[str, Any]], weights: Sequence[float]) -> dict[str, np.ndarray]:
    """For each figure, a term for each workload, or NaN. The figure is their mean.

    TenSet's top-k is Σ weight × best / Σ weight × best of k. Its terms are that ratio's linear
    approximation, so that they also tell its error.
    """
    found = {name: np.array([one[name] for one in each], float) for name in MEANS}
    best = np.array([one["best_seconds"] for one in each]) * weights
    for k in TOP:
        chosen = best / found[f"top{k}"]
        ratio = best.sum() / chosen.sum()
        found[f"tenset_top{k}"] = ratio + (best - ratio * chosen) / chosen.mean()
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
