"""Inputs to check and time a workload with.

Floats are odd multiples of 1/32. None is zero, so every term of a sum counts; and sums of their
products are exact in any order, so a check need forgive next to nothing.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.arg_info import ArgInfo, TensorInfo
from metaschedule.compiler.ir.dtypes import DTYPES, limits
from metaschedule.compiler.ir.oracle import value_of
from metaschedule.compiler.ir.signature import as_array, as_scalar
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.runtime.arrays import aligned_empty, require_memory
from metaschedule.core.errors import ArgumentError

GRID = 1 / 32
_INTEGER_SCALARS = (3, 1, 0)  # tried in turn, since one that is an offset must stay in range
_LARGEST_INTEGER = 1000
_PROBES = 16


def make_inputs(
    workload: Workload, sizes: Sequence[int] | Mapping[str, int] = (), seed: int = 0
) -> list[Any]:
    """Arguments for a call: the workload's `samples`, and random values for the other inputs."""
    named = dict(sizes if isinstance(sizes, Mapping) else zip(workload.size_names, sizes))
    workload._check_sizes(named)
    return inputs_with(workload, named, samples_at(workload, named), seed)


def samples_at(workload: Workload, sizes: Mapping[str, int]) -> dict[str, Any]:
    """The workload's samples as arrays and numbers."""
    found = {}
    for info in workload._signature.inputs:
        if info.name in workload.samples and info.name not in sizes:
            given = workload.samples[info.name]
            found[info.name] = _as_sample(given(**sizes) if callable(given) else given, info)
    return found


def inputs_with(
    workload: Workload, sizes: Mapping[str, int], samples: Mapping[str, Any], seed: int = 0
) -> list[Any]:
    require_memory(argument_bytes(workload, sizes), f"the arguments of {workload.name}")
    fixed = {**samples, **sizes}
    fixed |= _integer_scalars(workload, fixed)
    limit, extents = largest_numerator(workload, sizes), _indexed_extents(workload, sizes)

    def draw(positive: bool) -> list[Any]:
        values = []
        for position, info in enumerate(workload._signature.inputs):
            rng = np.random.default_rng([seed, position])
            if info.name in fixed:
                values.append(fixed[info.name])
            elif not isinstance(info, TensorInfo):
                values.append(GRID * (2 * int(rng.integers(8, 16)) + 1))
            else:
                values.append(array := aligned_empty(info.shape_at(sizes), info.dtype))
                if nodes.is_float(info.dtype):
                    _fill_floats(array, rng, limit, positive)
                else:
                    _fill_integers(array, rng, extents.get(info.name), positive)
        return values

    signed = draw(positive=False)
    if workload._signature.infer(signed) != sizes:
        raise ArgumentError(f"the samples of {workload.name} do not have the sizes {dict(sizes)}")
    return draw(positive=True) if _often_nan(workload, sizes, signed) else signed


def argument_bytes(workload: Workload, sizes: Mapping[str, int]) -> int:
    return sum(
        math.prod(info.shape_at(sizes)) * nodes.ITEM_BYTES[info.dtype]
        for info in workload.args_info
        if isinstance(info, TensorInfo)
    )


def tuning_points(workload: Workload) -> list[dict[str, int]]:
    """Each tuple of tuning sizes, by name."""
    return [dict(zip(workload.size_names, at)) for at in workload.tuning_sizes]


def require_room(workload: Workload) -> int:
    """The bytes that measuring takes at all tuning sizes, if this machine has them free."""
    nbytes = 2 * sum(argument_bytes(workload, sizes) for sizes in tuning_points(workload))
    require_memory(nbytes, f"measuring {workload.name}")
    return nbytes


def largest_numerator(workload: Workload, sizes: Mapping[str, int]) -> int:
    """At most 31, and small enough that the longest sum of products is exact in float32."""
    longest = max(
        math.prod(max(extent.evaluate(sizes), 1) for extent in stage.reduced.values())
        for stage in workload._program.stages
    )
    limit = min(math.isqrt(2**24 // longest), 31)
    return max(limit if limit % 2 else limit - 1, 1)


def _as_sample(value: Any, info: ArgInfo) -> Any:
    if not isinstance(info, TensorInfo):
        return as_scalar(value, info)
    array = np.asarray(value) if isinstance(value, list | tuple) else as_array(value, info.name)
    if not np.can_cast(array.dtype, DTYPES[info.dtype].compute, "same_kind"):
        raise ArgumentError(f"the sample of {info.name!r} must be {info.dtype}, not {array.dtype}")
    return np.asarray(array, info.dtype, order="C")


def _fill_floats(array: np.ndarray, rng: np.random.Generator, limit: int, positive: bool) -> None:
    """With odd multiples of `GRID`, up to `limit` times it."""
    half = (limit + 1) // 2
    array[...] = rng.integers(0 if positive else -half, half, array.shape, "int8")
    array *= array.dtype.type(2 * GRID)
    array += array.dtype.type(GRID)


def _fill_integers(
    array: np.ndarray, rng: np.random.Generator, extent: int | None, positive: bool
) -> None:
    """With indices below `extent`, if there is one."""
    least, most = limits(array.dtype.name)
    low, high = (-_LARGEST_INTEGER, _LARGEST_INTEGER) if extent is None else (0, max(extent - 1, 0))
    low, high = max(low, least, 0 if positive else low), min(high, most)
    array[...] = rng.integers(low, high, array.shape, array.dtype, endpoint=True)


def _indexed_extents(workload: Workload, sizes: Mapping[str, int]) -> dict[str, int]:
    """For each tensor that is used as an index, the smallest dimension that it indexes."""
    extents: dict[str, int] = {}
    for stage in workload._program.stages:
        for access in nodes.loads(stage.body):
            for index, extent in zip(access.args, access.buffer.shape_at(sizes)):
                for name in (each.buffer.name for each in nodes.loads(index)):
                    extents[name] = min(extents.get(name, extent), extent)
    return extents


def _integer_scalars(workload: Workload, fixed: Mapping[str, Any]) -> dict[str, int]:
    """Values for the integer scalars without a sample, that keep every linear access in range."""
    names = [
        info.name
        for info in workload._signature.inputs
        if not (isinstance(info, TensorInfo) or nodes.is_float(info.dtype) or info.name in fixed)
    ]
    flags = {info.name for info in workload.args_info if info.dtype == "bool"}
    options = [(1, 0) if name in flags else _INTEGER_SCALARS for name in names]
    choices = itertools.islice(itertools.product(*options), 100)
    for values in choices:
        found = dict(zip(names, values))
        known = dict.fromkeys((info.name for info in workload.args_info), 0) | dict(fixed) | found
        if all(value_of(each, known) for each in workload._checked.requirements.values()):
            return found
    return dict.fromkeys(names, 0)


def _often_nan(workload: Workload, sizes: Mapping[str, int], inputs: list[Any]) -> bool:
    parts = [part for stage in workload._program.stages for part in nodes.walk(stage.body)]
    if not any(nodes.is_op(part, "sqrt", "log", "log1p", "pow") for part in parts):
        return False
    oracle, rng = workload._oracle(inputs), np.random.default_rng(0)
    for info in workload._signature.outputs:
        count = math.prod(info.shape_at(sizes))
        if count and np.isnan(oracle.at(info.name, rng.integers(count, size=_PROBES))).mean() > 0.1:
            return True
    return False
