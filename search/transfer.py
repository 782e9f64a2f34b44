"""Which candidates other devices and shapes recommend, and how far to believe each of them.

Only ranks carry over between machines. A source's weight is how well its ranks agree with those of
the trials so far, so one that misleads is dropped, and returns if it proves right after all.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import metaschedule as ms

_PRIOR, _PRIOR_TRIALS = 0.5, 5  # the correlation assumed at first, and how many trials it is worth
_DROPPED_AT = 0.1  # the correlation at which a source is dropped
_LEADERS = 0.1  # the share of a source that it can recommend
_FEWEST_LEADERS = 4  # but at least so many
_POOL = 50  # recommendations for the cost model to choose among


class Guide:
    """Ranks the members of `space` by the sources. It ignores those of other computations."""

    def __init__(self, space: Any, sources: Sequence[ms.Source]) -> None:
        self._space, workload = space, space.workload
        sources = [
            e for e in sources if workload.parameters or e.workload.family == workload.family
        ]
        # A row for each point that any source has. The matrices have a column for each source.
        self._rows: dict[tuple[Any, ...], int] = {}
        self._originals: dict[int, ms.Candidate] = {}
        places = [list(map(self._add, each.candidates)) for each in sources]
        self._scores = np.full((len(self._rows), len(sources)), np.nan)
        self._leads = np.zeros(self._scores.shape, bool)
        for column, (source, rows) in enumerate(zip(sources, places)):
            costs = np.array(source.costs)
            self._scores[rows, column] = _normal_scores(costs)
            count = min(max(int(_LEADERS * len(rows)), _FEWEST_LEADERS), np.isfinite(costs).sum())
            self._leads[rows[:count], column] = True
        self._members: dict[int, ms.Candidate | None] = {}
        self._tried: dict[int, float] = {}  # the costs here, by row

    def __bool__(self) -> bool:
        return bool(self._rows)

    def _point(self, candidate: ms.Candidate) -> tuple[Any, ...]:
        """Its decisions, in the order of this problem's parameters if it has others."""
        theirs, ours = candidate.workload.parameters, self._space.workload.parameters
        if theirs is ours or list(theirs) == list(ours):
            return candidate.decisions
        return tuple(map(dict(zip(theirs, candidate.decisions)).get, ours))

    def _add(self, candidate: ms.Candidate) -> int:
        row = self._rows.setdefault(self._point(candidate), len(self._rows))
        self._originals.setdefault(row, candidate)
        return row

    def tell(self, records: Sequence[ms.Record]) -> None:
        for each in records:
            if (row := self._rows.get(each.candidate.decisions)) is not None:
                self._tried[row] = each.cost

    def weights(self) -> np.ndarray:
        scores, costs = self._scores[list(self._tried)], np.array(list(self._tried.values()))
        agreement = []
        for column in scores.T:
            known = ~np.isnan(column)
            count, found = known.sum(), _rank_correlation(column[known], -costs[known])
            agreement.append((count * found + _PRIOR_TRIALS * _PRIOR) / (count + _PRIOR_TRIALS))
        return np.asarray(np.maximum(np.array(agreement) - _DROPPED_AT, 0) ** 2)

    def favourites(self, is_new: Callable[[ms.Candidate], bool]) -> list[ms.Candidate]:
        """The new members of the space that the weighted sources rank first, best first."""
        weights = self.weights()
        rows = np.flatnonzero(self._leads[:, weights > 0].any(axis=1))
        merit = np.nan_to_num(self._scores[rows]) @ weights
        members = map(self._member, rows[np.argsort(-merit, kind="stable")].tolist())
        new = (each for each in members if each is not None and is_new(each))
        return list(dict.fromkeys(itertools.islice(new, _POOL)))

    def _member(self, row: int) -> ms.Candidate | None:
        if row not in self._members:
            member = self._members[row] = self._space.adopt(self._originals[row])
            if member is not None:  # at another shape its decisions may be others
                self._rows.setdefault(member.decisions, row)
        return self._members[row]


def _normal_scores(costs: np.ndarray) -> np.ndarray:
    """Higher is faster."""
    from scipy.special import ndtri
    from scipy.stats import rankdata

    return np.asarray(ndtri((rankdata(-costs) - 0.5) / len(costs)))


def _rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's, or 0 where that is not defined."""
    from scipy.stats import rankdata

    if len(set(first)) < 2 or len(set(second)) < 2:
        return 0.0
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1])
