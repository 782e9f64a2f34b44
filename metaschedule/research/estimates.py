"""The statistics of a comparison."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

_TIE = 1e-9  # logarithms that differ by less differ by rounding


def interval(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean over the first axis, and its 95% Student interval: NaN from a single sample."""
    from scipy.stats import t

    count, mean = len(samples), samples.mean(axis=0)
    if count < 2:
        return mean, mean * np.nan, mean * np.nan
    half = t.ppf(0.975, count - 1) * samples.std(axis=0, ddof=1) / np.sqrt(count)
    return mean, mean - half, mean + half


def geometric_interval(samples: np.ndarray) -> tuple[np.ndarray, ...]:
    """`interval` for times, whose noise is a ratio. It is NaN where a time is infinite."""
    logs = np.log(np.maximum(np.where(np.isinf(samples), np.nan, samples), 1e-12))
    return tuple(np.exp(each) for each in interval(logs))


def censored_quantile(times: np.ndarray, bounds: np.ndarray, share: float) -> tuple[float, bool]:
    """A quantile of `times` and of others known to exceed `bounds`, and if it is a bound itself."""
    low, high = (
        float(np.quantile([*times, *others], share, method="inverted_cdf"))
        for others in (bounds, np.full(len(bounds), np.inf))
    )
    return low, high > low


def expected_random(costs: Sequence[float], trials: int) -> np.ndarray:
    """The exact expected least of 1, 2, ... `trials` draws from `costs` without replacement."""
    ordered = np.sort(costs)
    steps, count = np.diff(ordered), len(ordered)
    slower = np.arange(count - 1, 0, -1)  # how many lie above each step
    all_slower = np.ones(count - 1)
    expected = np.full(trials, ordered[0])
    for drawn in range(min(trials, count)):
        all_slower *= np.maximum(slower - drawn, 0) / (count - drawn)
        expected[drawn] += steps @ all_slower
    return expected


def p_values(baseline: np.ndarray, others: Sequence[np.ndarray]) -> list[float]:
    """Two-sided Mann-Whitney tests of `others` against `baseline`, with Holm's correction."""
    from scipy.stats import mannwhitneyu

    return holm([np.nan_to_num(mannwhitneyu(baseline, each).pvalue, nan=1.0) for each in others])


def paired_p_value(differences: np.ndarray) -> float:
    """A two-sided Student test that the mean is zero. NaN from a single difference."""
    from scipy.stats import t

    count, mean = len(differences), float(differences.mean())
    if count < 2 or np.isnan(mean):
        return np.nan
    error = differences.std(ddof=1) / np.sqrt(count)
    if error < _TIE:  # in a small space, a few seeds can agree exactly by chance
        return 1.0 if abs(mean) < _TIE else 2.0 ** (1 - count)
    return float(2 * t.sf(abs(mean) / error, count - 1))


def signed_rank_p_value(differences: np.ndarray) -> float:
    """A two-sided Wilcoxon test. Ties count for neither side."""
    from scipy.stats import wilcoxon

    decided = differences[~(np.abs(differences) < _TIE)]
    return float(wilcoxon(decided).pvalue) if len(decided) > 1 else 1.0


def pareto_front(points: np.ndarray) -> np.ndarray:
    """The rows of two numbers that no other row is below in both, by rising first number."""
    order = np.lexsort((points[:, 1], points[:, 0]))
    least = np.minimum.accumulate(points[order, 1])
    return np.asarray(order[np.concatenate([[True], least[1:] < least[:-1]])])


def holm(tests: Sequence[float]) -> list[float]:
    """The p-values, corrected for their number. One that is NaN stays so."""
    raw = np.array(tests, float)
    order = np.argsort(raw)
    corrected = np.empty(len(raw))
    corrected[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return [min(float(each), 1.0) for each in corrected]
