"""TVM MetaSchedule's per-store features, as one row for each candidate."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from metaschedule.core.candidate import Candidate
from metaschedule.core.errors import ArgumentError, TuningError
from metaschedule.measurement.worker import Failure
from metaschedule.problems.tvm.link import ask
from metaschedule.problems.tvm.problem import TvmProblem
from metaschedule.problems.tvm.space import path_of
from metaschedule.tuning.interfaces import FeatureExtractor

_WIDTH = 164
_RUNS = -3  # the column with the product of the loops around a store


class PerStoreFeatures(FeatureExtractor):
    """TVM describes each store. Here are the one that runs most often, and the sum over all."""

    names = tuple(f"{part}_{n}" for part in ("main_store", "all_stores") for n in range(_WIDTH))

    def extract(self, candidates: Sequence[Candidate]) -> np.ndarray:
        rows = []
        for problem, own in itertools.groupby(candidates, lambda each: each.workload):
            if not isinstance(problem, TvmProblem):
                raise ArgumentError(
                    f"TVM's features need the function of {problem.name}. Use them on a problem of "
                    'ms.from_tvm, or on Database.records(problem). Else use features="sequence".'
                )
            try:
                found = ask(problem._program, "features", [path_of(e.decisions) for e in own])
            except Failure as failure:
                raise TuningError(f"TVM cannot extract its features: {failure}") from None
            rows += [[stores[stores[:, _RUNS].argmax()], stores.sum(axis=0)] for stores in found]
        return np.array(rows, "float32").reshape(len(rows), len(self.names))
