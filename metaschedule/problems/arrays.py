"""A split of a data set as arrays, for those who train networks."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from metaschedule.core.candidate import Candidate
from metaschedule.core.plugins import load_plugin
from metaschedule.core.record import Record

EXTRACTORS = {"features": "plan", "loops": "loop-tokens", "trace": "trace-tokens"}
_SEQUENCES = ("loops", "trace")


@dataclass(frozen=True, eq=False, repr=False)
class Arrays:
    """One row for each program. `arrays[i]` is a dict of its values, as a `DataLoader` needs.

    `features` are those named `plan`. `loops` and `trace` have a token for each loop and each
    instruction, and zeros from `loops_length` and `trace_length` on. `task` numbers the pairs of a
    workload and a target, and only rows of one task compare. `speed` is the task's best time over
    `seconds`. Where a row is `cut` short, `seconds` is a lower bound.
    """

    features: np.ndarray
    loops: np.ndarray
    loops_length: np.ndarray
    trace: np.ndarray
    trace_length: np.ndarray
    task: np.ndarray
    seconds: np.ndarray
    speed: np.ndarray
    cut: np.ndarray

    def __len__(self) -> int:
        return len(self.task)

    def __getitem__(self, index: Any) -> dict[str, Any]:
        return {each.name: getattr(self, each.name)[index] for each in fields(self)}


def inputs(candidates: Sequence[Candidate]) -> dict[str, np.ndarray]:
    """What a network is shown."""
    own = {name: load_plugin("features", each) for name, each in EXTRACTORS.items()}
    sequences = {name: own[name].tokens(candidates) for name in _SEQUENCES}
    return {"features": own["features"].extract(candidates), **sequences}


def assemble(tasks: Sequence[Sequence[Record]], chunks: Sequence[dict[str, np.ndarray]]) -> Arrays:
    """From the records of each task, and their `inputs` in the same order."""
    records = list(itertools.chain(*tasks))
    columns = {name: np.concatenate([each[name] for each in chunks]) for name in chunks[0]}
    for name in _SEQUENCES:
        lengths = columns[f"{name}_length"] = np.count_nonzero(columns[name][:, :, 0], axis=1)
        columns[name] = columns[name][:, : lengths.max()].copy()
    task = np.repeat(np.arange(len(tasks)), list(map(len, tasks)))
    seconds = np.array([(e.seconds or e.slower_than or 0.0) / e.drift for e in records], "float32")
    best = np.array([min(each.cost for each in own) for own in tasks], "float32")
    cut = np.array([each.status == "slow" for each in records])
    return Arrays(**columns, task=task, seconds=seconds, speed=best[task] / seconds, cut=cut)
