"""Check a call's arguments against their `ArgInfo`, and infer its sizes from them."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.compiler.ir.arg_info import ArgInfo, ScalarInfo, TensorInfo, dimension
from metaschedule.compiler.ir.dlpack import from_dlpack
from metaschedule.compiler.ir.dtypes import DTYPES, limits
from metaschedule.compiler.ir.nodes import Var, is_float
from metaschedule.compiler.ir.program import MAX_EXTENT
from metaschedule.core.errors import ArgumentError, WorkloadError


def as_array(value: Any, name: str) -> np.ndarray:
    """A NumPy view of an array or of any DLPack tensor on the CPU."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise ArgumentError(f"{name!r} must be an array, not {type(value).__name__}")
    check_not_lazy(value, name)
    try:
        return from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"cannot read {name!r} as a CPU array: {error}") from None


def check_not_lazy(value: Any, name: str) -> None:
    for pending in ("neg", "conj"):  # PyTorch keeps these as flags, which DLPack drops
        if getattr(value, f"is_{pending}", bool)():
            raise ArgumentError(
                f"{name!r} is a lazy view (is_{pending}), whose memory does not hold its values. "
                f"Pass its .resolve_{pending}()."
            )


def as_scalar(value: Any, info: ArgInfo) -> Any:
    if isinstance(value, np.ndarray | np.bool_) and value.ndim == 0:
        value = value.item()
    if is_float(info.dtype):
        if isinstance(value, float) or (isinstance(value, numbers.Real) and _fits_double(value)):
            return float(value)
    elif isinstance(value, int | numbers.Integral):
        low, high = _RANGES[info.dtype]
        if low <= int(value) <= high:
            return int(value)
    raise ArgumentError(f"{info.name!r} must be a number that fits {info.dtype}, not {value!r:.60}")


def _fits_double(value: Any) -> bool:
    return not isinstance(value, int) or value.bit_length() < 1024


_RANGES = {dtype: limits(dtype) for dtype in DTYPES if not is_float(dtype)}


class Signature:
    """The inputs, outputs and sizes of a kernel."""

    def __init__(
        self, inputs: Sequence[ArgInfo], outputs: Sequence[TensorInfo], sizes: Sequence[str]
    ) -> None:
        self.inputs, self.outputs, self.sizes = tuple(inputs), tuple(outputs), tuple(sizes)
        # Each step (size, input, dimension) solves for a size, given those solved before it.
        self.steps: list[tuple[str, int, int]] = []
        known = {info.name for info in inputs if isinstance(info, ScalarInfo)}
        dimensions = [
            (position, axis, dimension(each))
            for position, info in enumerate(inputs)
            if isinstance(info, TensorInfo)
            for axis, each in enumerate(info.shape)
        ]
        dimensions.sort(key=lambda entry: entry[2].offset < 0)  # those may be clamped to zero
        for position, axis, form in dimensions * len(sizes):
            match [var for var in form.variables() if var.name not in known]:
                case [Var() as size] if size in form.terms:
                    self.steps.append((size.name, position, axis))
                    known.add(size.name)
        for name in sizes:
            if name not in known:
                raise WorkloadError(
                    f"size {name!r} cannot be inferred from the shapes of the inputs. "
                    "List it among the inputs, to pass it in each call."
                )

    def check_count(self, count: int) -> None:
        if count != len(self.inputs):
            names = ", ".join(info.name for info in self.inputs)
            raise ArgumentError(f"expected {len(self.inputs)} arguments ({names}), not {count}")

    def infer(self, arguments: Sequence[Any]) -> dict[str, int]:
        """The sizes of a call. Of an array, only `.dtype` and `.shape` are read."""
        sizes: dict[str, int] = {}
        sources: dict[str, str] = {}
        for info, value in zip(self.inputs, arguments):
            if isinstance(info, TensorInfo):
                _check_kind(info, value)
            elif info.name in self.sizes:
                sizes[info.name], sources[info.name] = value, "the argument"
        for size, position, axis in self.steps:
            info, shape = self.inputs[position], arguments[position].shape
            assert isinstance(info, TensorInfo)
            form = dimension(info.shape[axis])
            base = form.evaluate(sizes | {size: 0})
            sizes[size], rest = divmod(shape[axis] - base, form.evaluate(sizes | {size: 1}) - base)
            sources[size] = f"{info.name!r}, of shape {shape},"
            if rest or sizes[size] < 0:
                raise ArgumentError(
                    f"dimension {axis} of {info.name!r} is {shape[axis]}, "
                    f"which is not {form} for any {size}"
                )
        for name, value in sizes.items():
            if not 0 <= value <= MAX_EXTENT:
                raise ArgumentError(f"size {name!r} must be within 0..2**40, not {value}")
        for info, value in zip(self.inputs, arguments):
            if isinstance(info, TensorInfo):
                check_array(info, value, sizes, sources)
        return {name: sizes[name] for name in self.sizes}


def _check_kind(info: TensorInfo, array: Any) -> None:
    if array.dtype != info.dtype:
        raise ArgumentError(f"{info.name!r} must be {info.dtype}, not {array.dtype}")
    if len(array.shape) != len(info.shape):
        raise ArgumentError(
            f"{info.name!r} must have {len(info.shape)} dimensions {info.shape}, "
            f"not the shape {array.shape}"
        )


def check_array(
    info: TensorInfo, array: Any, sizes: Mapping[str, int], sources: Mapping[str, str]
) -> None:
    _check_kind(info, array)
    expected = info.shape_at(sizes)
    if array.shape != expected:
        wrong = [each for each, a, b in zip(info.shape, expected, array.shape) if a != b]
        names = dict.fromkeys(var.name for each in wrong for var in dimension(each).variables())
        reasons = [f"{sources.get(n, 'the input')} gives {n} = {sizes[n]}" for n in names]
        raise ArgumentError(
            f"{info.name!r} has the shape {array.shape}, but must have {expected}"
            + (f", since {' and '.join(reasons)}" if reasons else "")
        )
