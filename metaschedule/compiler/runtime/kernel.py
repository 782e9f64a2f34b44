"""A compiled workload, called with arrays."""

from __future__ import annotations

import copy
import ctypes
import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from metaschedule.compiler.codegen.frame import DRIVER_ERROR, EMULATOR_FAULT, TOO_MANY_BLOCKS
from metaschedule.compiler.codegen.objects import assembly
from metaschedule.compiler.gpu import driver
from metaschedule.compiler.ir.arg_info import ArgInfo, TensorInfo
from metaschedule.compiler.ir.signature import as_array, as_scalar, check_array
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.runtime import pool
from metaschedule.compiler.runtime.arrays import (
    Memory,
    address,
    aligned_empty,
    allocator,
    require_memory,
)
from metaschedule.compiler.target import Target, require_features
from metaschedule.core import affinity
from metaschedule.core.checks import whole
from metaschedule.core.errors import ArgumentError, BuildError, DeviceError, suggest
from metaschedule.core.runtime import Runtime

if TYPE_CHECKING:
    from metaschedule.core.record import Record

_REMEMBERED_SHAPES = 1024
_SAMPLE_SECONDS = 250e-6


class Code(NamedTuple):
    """A kernel's two entry points, null if this machine cannot run them, and their `owner`.

    `prepared` has the bytes and the constant inputs of each buffer that can be filled in advance.
    `direct` names the inputs that are still read once all are. The emulator describes a fault in
    the C string at `report`. The code needs a CPU with the `features`.
    """

    entry: int
    prepare: int
    owner: object
    prepared: Sequence[tuple[int, Sequence[str]]]
    direct: frozenset[str]
    text: str | None = None
    report: int = 0
    features: Sequence[str] = ()


class _Frozen(NamedTuple):
    """A constant input: what goes in its cell, what to check calls against, and its memory."""

    cell: int | float
    outline: Any
    array: np.ndarray | None = None


class _Layout(NamedTuple):
    """What follows from the shapes of a call. With a `form`, native code can check the next.

    `allocate` gives its output, if that is small enough to make before the inputs are checked.
    """

    sizes: tuple[int, ...]
    outputs: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]
    form: bytes
    allocate: Callable[[], np.ndarray] | None = None


class CallList:
    """Calls that run one after another, with no Python between them. Nothing checks the slots."""

    def __init__(self, kernels: Sequence[Kernel], slots: Sequence[np.ndarray]) -> None:
        self._calls = list(zip(kernels, slots))
        self._table = np.zeros((len(self._calls), 4), "int64")  # the last column is for results
        for row, (kernel, cells) in zip(self._table, self._calls):
            row[:3] = kernel._code.entry, address(cells), kernel._options_at

    def run(self) -> None:
        done = pool.native().run(address(self._table), len(self._calls))
        if done < len(self._calls):
            raise self._calls[done][0]._failure(-int(self._table[done, 3]))

    def time_each(self, repeats: int = 5) -> list[float]:
        """The median seconds of each call, with the caches as the calls before it leave them."""
        rounds = []
        for _ in range(repeats + 1):
            self.run()
            rounds.append(self._table[:, 3] * 1e-9)
        return [float(each) for each in np.median(rounds[1:], axis=0)]


class Kernel:
    """Native code for a workload, from `ms.build`, `ms.compile` or `ms.load`.

    `records` are those that it was compiled from, and `rule` says which runs at which sizes.
    Any number of threads may call it at once.
    """

    _memory = Memory()
    _call_list = CallList
    _repeat: Callable[..., int]

    def __init__(
        self,
        workload: Workload,
        target: Target,
        runtime: Runtime,
        code: Code,
        records: Iterable[Record] = (),
        rule: str = "",
    ) -> None:
        self.workload, self.target, self.runtime = workload, target, runtime
        self.records, self.rule = tuple(records), rule
        self._code = code
        self._signature = workload._signature
        self._format = pool.slots_format(workload, len(code.prepared))
        self._options = pool.Options.of(runtime)
        self._options_at = ctypes.addressof(self._options)
        self._hold({}, [None] * len(code.prepared))

    def _hold(self, frozen: dict[str, _Frozen], prepared: list[np.ndarray | None]) -> None:
        self._frozen, self._prepared = frozen, prepared
        inputs = self._signature.inputs
        checked = {*self._signature.sizes, *self.workload._overflow_check.scalars}
        self._open = [
            (position, info, isinstance(info, TensorInfo), info.name in checked)
            for position, info in enumerate(inputs)
            if info.name not in frozen
        ]
        self._cells = [frozen[info.name].cell if info.name in frozen else 0 for info in inputs]
        self._last_cells = [0 if each is None else address(each) for each in prepared]
        self._layouts: dict[tuple[Any, ...], _Layout] = {}
        self._latest = _Layout((), (), b"")

    @property
    def args_info(self) -> list[ArgInfo]:
        """The inputs that are not frozen, then the outputs."""
        return [info for info in self.workload.args_info if info.name not in self._frozen]

    @property
    def llvm(self) -> str:
        """Its LLVM text."""
        if self._code.text is None:
            raise BuildError("an export holds no LLVM text. Use ms.compile on its database.")
        return self._code.text

    @property
    def assembly(self) -> str:
        """Its machine code as text; on a GPU, its PTX."""
        return assembly(self.llvm, self.target)

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """The output, or a tuple of several. Only an input that is not contiguous is copied."""
        _, _, form, allocate = self._latest
        if form and (out is not None or allocate):
            result = allocate() if allocate and out is None else out
            if not (status := self._repeat(form, result, *inputs)):
                return result
            if status > 0:
                raise self._failure(status)
        slots, arrays = self._arrange(inputs, out)
        self._run(self._code.entry, slots)
        return delivered(arrays[-len(self._signature.outputs) :], out)

    def time(
        self, *inputs: Any, out: Any = None, seconds: float = 0.05, number: int | None = None
    ) -> float:
        """The seconds of a call in a native loop.

        It is the median of samples taken for about `seconds`, or the mean of `number` calls.
        """
        slots, _arrays = self._arrange(inputs, out)
        return self._sampled(slots, seconds, number)

    def _run(self, entry: int, slots: bytes) -> None:
        if status := pool.native().call(entry, slots, self._options_at):
            raise self._failure(status)

    def _mean(self, slots: bytes, count: int) -> float:
        taken = pool.native().time(self._code.entry, slots, self._options_at, count)
        if taken < 0:
            raise self._failure(-taken)
        return max(taken, 1) / count * 1e-9

    def _sampled(self, slots: bytes, seconds: float, number: int | None) -> float:
        if number is not None:
            return self._mean(slots, whole("number", number))
        deadline, times = time.perf_counter() + seconds, [self._mean(slots, 1)]
        while len(times) < 4 or time.perf_counter() < deadline:
            times.append(self._mean(slots, math.ceil(_SAMPLE_SECONDS / times[-1])))
        return statistics.median(times[1:])

    def freeze(self, /, **constants: Any) -> Kernel:
        """A kernel without these inputs. Each is packed or copied now, and never read again."""
        self._get_ready()
        frozen = dict(self._frozen)
        infos = {info.name: info for _, info, _, _ in self._open}
        for name, value in constants.items():
            if name not in infos:
                hint = suggest(name, infos) if infos else ""
                raise ArgumentError(f"there is no input {name!r} to freeze. {hint}")
            frozen[name] = _freeze(infos[name], value)

        # One prepared buffer may be made from another, so all that can be are filled together.
        held = {name for name, each in frozen.items() if each.array is not None}
        prepared, wanted, read = list(self._prepared), [], set(self._code.direct)
        for index, (nbytes, sources) in enumerate(self._code.prepared):
            wanted.append(0)
            if held.issuperset(sources):
                prepared[index] = buffer = self._memory.empty((nbytes,), "uint8")
                wanted[index] = address(buffer)
            elif prepared[index] is None:
                read.update(sources)
        if any(wanted):
            cells = [
                frozen[i.name].cell if i.name in frozen else 0 for i in self.workload.args_info
            ]
            slots = self._format.pack(*cells, *[0] * len(self._signature.sizes), *wanted)
            self._run(self._code.prepare, slots)

        for name, (_, outline, array) in frozen.items():
            if array is not None and name not in read:
                frozen[name] = _Frozen(0, outline)
            elif array is not None and name in constants:
                own = self._memory.copy(array)
                frozen[name] = _Frozen(address(own), outline, own)
        result = copy.copy(self)
        result._hold(frozen, prepared)
        return result

    def _arrange(
        self, inputs: Sequence[Any], out: Any, empty: Callable[..., np.ndarray] = aligned_empty
    ) -> tuple[bytes, list[np.ndarray]]:
        """The slots of a call, and the arrays that they point to, outputs last.

        What depends only on shapes is looked up, not worked out.
        """
        if len(inputs) != len(self._open):
            names = ", ".join(info.name for _, info, _, _ in self._open)
            raise ArgumentError(
                f"expected {len(self._open)} arguments ({names}), not {len(inputs)}"
            )
        cells = self._cells.copy()
        key: list[Any] = []
        arrays, spans, copied = [], [], []
        for (position, info, is_tensor, is_checked), value in zip(self._open, inputs):
            if not is_tensor:
                cells[position] = value = as_scalar(value, info)
                if is_checked:
                    key.append(value)
                continue
            if type(value) is not np.ndarray:
                value = as_array(value, info.name)
            key += value.shape, value.dtype
            flags = value.flags
            if not (flags.c_contiguous and flags.aligned):
                copied.append((info.name, value))
                value = Memory().copy(value)
            cells[position] = start = address(value)
            arrays.append(value)
            spans.append((start, start + value.nbytes, info.name))
        layout = self._layouts.get(tuple(key)) or self._lay_out(tuple(key), inputs)
        self._latest = layout

        if out is None:
            total = sum([math.prod(shape) * dtype.itemsize for shape, dtype in layout.outputs])
            require_memory(total, "the output")
            for shape, dtype in layout.outputs:
                arrays.append(empty(shape, dtype))
                cells.append(address(arrays[-1]))
            return self._format.pack(*cells, *layout.sizes, *self._last_cells), arrays

        given = out if isinstance(out, (tuple, list)) else (out,)
        if len(given) != len(layout.outputs):
            raise ArgumentError(f"out= must have {len(layout.outputs)} arrays, not {len(given)}")
        for info, (shape, dtype), value in zip(self._signature.outputs, layout.outputs, given):
            if type(value) is not np.ndarray or not (
                value.shape == shape and value.dtype == dtype and value.flags.carray
            ):
                value = _as_output(info, value, dict(zip(self._signature.sizes, layout.sizes)))
            start = address(value)
            end = start + value.nbytes
            for low, high, name in spans:
                if low < end and start < high and low < high and start < end:
                    raise _overlap(info.name, name)
            for name, original in copied:
                if np.shares_memory(original, value):
                    raise _overlap(info.name, name)
            cells.append(start)
            arrays.append(value)
            spans.append((start, end, info.name))
        return self._format.pack(*cells, *layout.sizes, *self._last_cells), arrays

    def _lay_out(self, key: tuple[Any, ...], inputs: Sequence[Any]) -> _Layout:
        self._get_ready()
        values = {name: each.outline for name, each in self._frozen.items()}
        for (_, info, is_tensor, _), value in zip(self._open, inputs):
            values[info.name] = as_array(value, info.name) if is_tensor else as_scalar(value, info)
        sizes = self.workload._infer_sizes(values)
        outputs = [(info.shape_at(sizes), np.dtype(info.dtype)) for info in self._signature.outputs]
        form, allocate = b"", None
        if len(outputs) == 1 and all(isinstance(e, TensorInfo) for e in self._signature.inputs):
            arrays = [(len(self._cells), *outputs[0])]
            arrays += [(at, values[e.name].shape, values[e.name].dtype) for at, e, *_ in self._open]
            cells = [*map(int, self._cells), 0, *sizes.values(), *self._last_cells]
            form = pool.form(self._code.entry, self._options_at, cells, arrays)
            allocate, self._repeat = allocator(*outputs[0]), pool.native().repeat
        if len(self._layouts) >= _REMEMBERED_SHAPES:
            self._layouts = {}
        layout = self._layouts[key] = _Layout(tuple(sizes.values()), tuple(outputs), form, allocate)
        return layout

    def _get_ready(self) -> None:
        if not self._code.entry:
            self.target._require_runnable()
            require_features(self._code.features)
        affinity.reclaim()  # the pool's threads start with the cores of their first caller

    def _failure(self, status: int) -> Exception:
        return failure(self.workload, status, self._code.report)

    def __copy__(self) -> Kernel:
        result = object.__new__(type(self))
        vars(result).update(vars(self))
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArgumentError("a kernel holds addresses, and cannot be pickled. Use ms.export.")

    def __repr__(self) -> str:
        frozen = f", frozen={list(self._frozen)}" if self._frozen else ""
        return f"Kernel({self.workload!r}{frozen})"


def delivered(outputs: Sequence[Any], out: Any) -> Any:
    """What a call gives back: the objects in `out` themselves, if it has any."""
    if out is not None:
        outputs = out if isinstance(out, list | tuple) else [out]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def failure(workload: Workload, status: int, report: int = 0) -> Exception:
    if status == EMULATOR_FAULT:
        return DeviceError(
            f"the emulator found {ctypes.string_at(report).decode(errors='replace')}"
        )
    if status == TOO_MANY_BLOCKS:
        return ArgumentError("at these sizes, the kernel has more blocks than a GPU can launch")
    if status & DRIVER_ERROR:
        return driver.error(status - DRIVER_ERROR)
    return ArgumentError(status_messages(workload).get(status, f"status {status}"))


def status_messages(workload: Workload) -> dict[int, str]:
    """What each status of a failed call means."""
    own = {1: "not enough memory for the kernel's scratch space", 2: "a size is negative"}
    return own | workload._checked.messages


def _is_plain(array: np.ndarray) -> bool:
    return array.flags.c_contiguous and array.flags.aligned


def _freeze(info: ArgInfo, value: Any) -> _Frozen:
    if not isinstance(info, TensorInfo):
        number = as_scalar(value, info)
        return _Frozen(number, number)
    array = as_array(value, info.name)
    # Symbolic dimensions are checked in each call, against the other inputs.
    shape = list(info.shape)
    if array.ndim == len(shape):
        shape = [own if isinstance(each, str) else each for each, own in zip(shape, array.shape)]
    check_array(TensorInfo(info.dtype, shape, info.name), array, {}, {})
    array = array if _is_plain(array) else Memory().copy(array)
    return _Frozen(address(array), np.broadcast_to(np.zeros((), array.dtype), array.shape), array)


def _as_output(info: TensorInfo, value: Any, sizes: dict[str, int]) -> np.ndarray:
    if isinstance(value, np.generic):
        raise ArgumentError(f"the output {info.name!r} must be an array, not a number")
    array = as_array(value, info.name)
    check_array(info, array, sizes, {})
    if not array.flags.writeable:
        raise ArgumentError(f"the output {info.name!r} is read-only")
    if not _is_plain(array):
        raise ArgumentError(f"the output {info.name!r} must be C-contiguous and aligned")
    return array


def _overlap(output: str, other: str) -> ArgumentError:
    return ArgumentError(f"the output {output!r} overlaps {other!r}. Give it memory of its own.")
