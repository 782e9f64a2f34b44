"""Samples for a workload that nobody wrote by hand, such as a model's task."""

from __future__ import annotations

import functools

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.arg_info import TensorInfo
from metaschedule.compiler.ir.workload import Workload


def with_safe_indices(workload: Workload) -> Workload:
    """If it gathers, it is measured with zeros as its integers: random ones could be outside."""
    reads = [each for stage in workload._program.stages for each in nodes.loads(stage.body)]
    if any(nodes.loads(index) for each in reads for index in each.args):
        workload.samples = {
            info.name: functools.partial(_zeros, info)
            for info in workload._signature.inputs
            if isinstance(info, TensorInfo) and not nodes.is_float(info.dtype)
        }
    return workload


def _zeros(info: TensorInfo, /, **sizes: int) -> np.ndarray:
    return np.zeros(info.shape_at(sizes), info.dtype)
