"""The figures of a table of cost models, each with an interval and a test over the workloads."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.research import estimates
from metaschedule.research.cross_validation import Tally
from metaschedule.research.score_table import CEILING

_BASELINE = "analytic"  # or else the first model
Terms = Mapping[Any, Sequence[float]]  # by workload: one for each fold, target and size


def figures(tallies: Sequence[Tally], weights: Mapping[str, float]) -> list[dict[str, Any]]:
    """For each of these rows, which differ only in their model: each figure, its bounds and its p.

    Workloads are the independent units. The tests are paired with the baseline's, and corrected for
    the number of models.
    """
    names = [each.head["model"] for each in tallies]
    baseline = names.index(_BASELINE) if _BASELINE in names else 0
    terms = [each.terms(weights) for each in tallies]
    rows: list[dict[str, Any]] = [{"baseline": names[baseline]} for _ in tallies]
    for figure in terms[0]:
        undo = math.exp if figure == "regret" else float
        for row, own in zip(rows, terms):
            values = (None if math.isnan(e) else undo(e) for e in _interval(own[figure]))
            row |= dict(zip((figure, f"{figure}_low", f"{figure}_high"), values))
            row[f"{figure}_p"] = None
        tested = [
            (row, _differences(own[figure], terms[baseline][figure]))
            for row, own, name in zip(rows, terms, names)
            if name not in (names[baseline], CEILING) and len(own[figure]) > 1
        ]
        p_values = estimates.holm([estimates.signed_rank_p_value(each) for _, each in tested])
        for (row, _), p_value in zip(tested, p_values):
            row[f"{figure}_p"] = p_value
    return rows


def _interval(terms: Terms) -> tuple[float, float, float]:
    if not terms:
        return math.nan, math.nan, math.nan
    mean = statistics.fmean(itertools.chain(*terms.values()))
    centre, low, _ = estimates.interval(np.array(list(map(statistics.fmean, terms.values()))))
    return mean, mean - float(centre - low), mean + float(centre - low)


def _differences(own: Terms, other: Terms) -> np.ndarray:
    return np.array([statistics.fmean(own[key]) - statistics.fmean(other[key]) for key in own])
