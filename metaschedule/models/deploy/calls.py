"""A model's kernel calls, with the cells that depend on a call's sizes filled in all at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.runtime.kernel import Kernel
from metaschedule.models.graph import tensors
from metaschedule.models.graph.steps import Step


class Calls:
    """`variables` are the tensors whose addresses `fill` takes, and the names of the sizes.

    A decoder has new sizes at each step, and checking each kernel's arguments in Python would take
    longer than the step. They are right by construction: the workloads come from the same tensors.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        kernels: Sequence[Kernel],
        variables: Sequence[Tensor | str],
        kind: type[Kernel],
    ) -> None:
        rows: list[list[Any]] = []
        for step, kernel in zip(steps, kernels):
            given = [tensors.storage(each) for each in step.inputs]
            given += [info.name for info in step.workload.args_info[len(given) : -1]]  # type: ignore[misc]
            row: list[Any] = list(kernel._cells)
            for position, *_ in kernel._open:
                row[position] = given[position]
            rows.append([*row, step.output, *step.workload.size_names, *kernel._last_cells])
        cells = [each for row in rows for each in row]
        number = {each: place for place, each in enumerate(variables)}
        self._places = np.flatnonzero([not isinstance(each, int) for each in cells])
        self._sources = np.array([number[cells[place]] for place in self._places], "int64")
        self._cells = np.array([each if isinstance(each, int) else 0 for each in cells], "int64")
        slots = np.split(self._cells, np.cumsum([len(row) for row in rows[:-1]], dtype=int))
        self.list = kind._call_list(kernels, slots)

    def fill(self, values: np.ndarray) -> None:
        self._cells[self._places] = values[self._sources]
