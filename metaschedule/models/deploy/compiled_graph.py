"""A graph as native kernels, with its weights packed and its buffers planned."""

from __future__ import annotations

import copy
import functools
import os
import threading
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from metaschedule.compiler.gpu.architectures import VECTOR_BYTES
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.runtime.arrays import address
from metaschedule.compiler.runtime.gpu.kernel import kernel_class
from metaschedule.compiler.runtime.kernel import Kernel
from metaschedule.compiler.target import Target
from metaschedule.core.errors import ArgumentError
from metaschedule.core.runtime import Runtime
from metaschedule.database.database import DatabaseLike, opened
from metaschedule.models.deploy import residency
from metaschedule.models.deploy.cache import Cache
from metaschedule.models.deploy.calls import Calls
from metaschedule.models.deploy.selection import compile_workload
from metaschedule.models.graph import memory, tensors, winograd
from metaschedule.models.graph.graph import Graph
from metaschedule.models.graph.steps import Network, Step

_REMEMBERED_SIZES = 256
_NAMED_IN_WARNING = 12


def compile_graph(
    graph: Graph, database: DatabaseLike, goal: Target, options: Runtime, max_kernels: int | None
) -> CompiledGraph:
    cold = goal._runs_cold(graph._weight_bytes)
    with opened(database, create=False) as store:
        graph = graph._resolve(store, goal)
        kernels = {
            each: compile_workload(
                each, store, goal, options, max_kernels, one_copy=True, cold=cold
            )
            for each in graph.tasks()
        }
    for kernel in kernels.values():  # nothing can ask a model for it
        kernel._code = kernel._code._replace(text=None)
    model = CompiledGraph(graph, kernels, kernel_class(goal, options))
    residency.return_compiler_pages()
    residency.return_pages_after([*graph._constants.values(), *graph._network.constants.values()])
    if model.untuned:
        lines = [f"  {each!r}" for each in model.untuned[:_NAMED_IN_WARNING]]
        lines += ["  and more: see .untuned"] * (len(model.untuned) > _NAMED_IN_WARNING)
        warnings.warn(
            f"{len(model.untuned)} of the {len(kernels)} tasks of {graph.name} have no successful "
            f"record for {goal}, so they run untuned:\n" + "\n".join(lines),
            stacklevel=3,
        )
    return model


class OperatorTime(NamedTuple):
    """The `seconds` of one kernel call, with its `name` and `workload`."""

    name: str
    workload: Workload
    seconds: float


class OperatorTimes(list[OperatorTime]):
    """The time of each kernel call, in order. It prints as a table."""

    def __str__(self) -> str:
        total = sum(row.seconds for row in self)
        lines = [
            f"{row.seconds * 1e6:10.1f} µs {row.seconds / (total or 1):6.1%}  "
            f"{row.name}: {row.workload!r}"
            for row in self
        ]
        return "\n".join([*lines, f"{total * 1e6:10.1f} µs in all"])


class _Layout(NamedTuple):
    """For one set of sizes: the values that `Calls` takes, and the inputs' and outputs' memory."""

    values: np.ndarray
    arrays: dict[Tensor, np.ndarray]


class CompiledGraph:
    """Call it with the inputs by name, to get a list of the outputs.

    It has its graph's `name`, `inputs` and `outputs`.
    `untuned` lists the workloads that had no records. Of the graph's own weights it keeps only
    those of convolutions in Winograd's form, for calls whose values are not finite.
    Calls from several threads take turns, since they share the buffers.
    """

    def __init__(
        self, graph: Graph, kernels: Mapping[Workload, Kernel], kind: type[Kernel] = Kernel
    ) -> None:
        self._memory = kind._memory
        self.name, self.inputs, self.outputs = graph.name, graph.inputs, graph.outputs
        self.untuned = [workload for workload, kernel in kernels.items() if not kernel.records]
        self._interface, self._kind = graph._interface, kind
        network = graph._network
        self._result_count = len(network.outputs)
        self._kernels = dict(kernels)
        self._frozen: dict[object, Kernel] = {}  # by workload and weights
        self._bind(winograd.watched(network) if graph._plain else network)
        if graph._plain:
            plain = graph._plain._network
            steps = [step for step in plain.steps if _key(step) not in self._frozen]
            needed = {*_unpacked(plain), *(each for step in steps for each in step.inputs)}
            kept = {each: plain.constants[each].copy() for each in needed if each.constant}
            self._plain_network = plain._replace(constants=kept)

    @functools.cached_property
    def _plain(self) -> CompiledGraph:
        """The model without Winograd's form. It shares the other kernels and their weights."""
        other = copy.copy(self)
        other._bind(self._plain_network)
        return other

    def _freeze(self, step: Step, network: Network) -> Kernel:
        if step.workload not in self._kernels:  # no task, so it has no records
            any_other = next(iter(self._kernels.values()))
            self._kernels[step.workload] = compile_workload(
                step.workload, None, any_other.target, any_other.runtime, max_kernels=1
            )
        if (key := _key(step)) not in self._frozen:
            kernel = self._kernels[step.workload]
            infos: Any = kernel.args_info
            weights = {
                info.name: network.constants[tensor].reshape(info.shape)
                for info, tensor in zip(infos, step.inputs)
                if tensor.constant
            }
            self._frozen[key] = kernel.freeze(**weights)
        return self._frozen[key]

    def _bind(self, network: Network) -> None:
        """Pack the weights, and plan the calls and their memory."""
        self._caches = network.caches
        self._steps = [(step.label, step.workload) for step in network.steps]
        self._results = [tensors.storage(each) for each in network.outputs]
        frozen = [self._freeze(step, network) for step in network.steps]
        self._constants = {
            each: self._memory.copy(network.constants[each]) for each in _unpacked(network)
        }
        whole_run = range(len(network.steps) + 1)
        self._borrowed = dict.fromkeys(self._interface.borrowed if self._kind is Kernel else ())
        copied = [each for each in self._interface.inputs.values() if each not in self._borrowed]
        lives = dict.fromkeys(copied, whole_run)
        self._planner = memory.Planner(lives | memory.lifetimes(network))
        self._row_sizes = memory.Sizes([(e._shape[1:], e.dtype) for e in self._caches])
        variables: list[Tensor | str] = [
            *self._caches,
            *[each.source for each in self._caches],
            *self._planner.lives,
            *self._constants,
            *self._interface.signature.sizes,
            *self._borrowed,
        ]
        self._calls = Calls(network.steps, frozen, variables, self._kind)
        self._alignment = VECTOR_BYTES if any(k.target.kind == "cuda" for k in frozen) else 1
        self._arena = self._memory.empty((0,), "uint8")
        self._layouts: dict[tuple[int, ...], _Layout] = {}
        self._lock = threading.Lock()
        _alive.add(self)

    def new_cache(self) -> Cache:
        """An empty cache. A call that is given it continues its sequence, and adds to it."""
        if not self._caches:
            raise ArgumentError(f"{self.name} has no cache. Import a decoder with past=(0, 1024).")
        return Cache(self._calls, self._memory)

    def __call__(self, cache: Cache | None = None, /, **inputs: Any) -> list[np.ndarray]:
        with self._lock:
            cache = self._checked(cache)
            given, sizes = self._interface.accept(inputs, len(cache or ()))
            results = self._run(given, sizes, cache)
            if not winograd.are_safe(results[self._result_count :]):
                results = self._plain._run(given, sizes, cache)
            outputs = self._interface.deliver(results[: self._result_count], sizes)
            if cache is not None:
                cache._length = self._length(sizes)
            return outputs

    def _run(
        self, given: Mapping[Tensor, np.ndarray], sizes: dict[str, int], cache: Cache | None
    ) -> list[np.ndarray]:
        arrays = self._load(given, sizes, cache)
        self._calls.list.run()
        return [self._memory.read(arrays[each]) for each in self._results]

    def profile(self, cache: Cache | None = None, /, **inputs: Any) -> OperatorTimes:
        """Time each operator on these inputs, with the CPU's caches as the model leaves them.

        A decoder's cache stays as it is.
        """
        with self._lock:
            cache = self._checked(cache)
            _held = self._load(*self._interface.accept(inputs, len(cache or ())), cache)
            times = self._calls.list.time_each()
        return OperatorTimes(OperatorTime(*step, time) for step, time in zip(self._steps, times))

    def _checked(self, cache: Any) -> Cache | None:
        if cache is None:
            return self.new_cache() if self._caches else None
        if not isinstance(cache, Cache):
            raise ArgumentError(f"give the inputs of {self.name} by name")
        if cache._owner is not self._calls:
            raise ArgumentError("the cache is another model's. Use this one's new_cache().")
        return cache

    def _length(self, sizes: Mapping[str, int]) -> int:
        return linear(self._caches[0]._shape[0]).evaluate(sizes)

    def _load(
        self, given: Mapping[Tensor, np.ndarray], sizes: dict[str, int], cache: Cache | None
    ) -> dict[Tensor, np.ndarray]:
        """Get the calls ready to run, and give the memory of the inputs and outputs."""
        key = tuple(sizes.values())
        if key not in self._layouts:
            if len(self._layouts) >= _REMEMBERED_SIZES:
                del self._layouts[next(iter(self._layouts))]
            self._layouts[key] = self._lay_out(sizes)
        values, arrays = self._layouts[key]
        if cache is not None:
            row_bytes = self._row_sizes.nbytes(sizes)
            if np.any(row_bytes % self._alignment):
                raise ArgumentError(
                    f"on a GPU, the rows of a cache must be multiples of {VECTOR_BYTES} bytes"
                )
            cache._reserve(self._length(sizes), row_bytes.tolist())
            ends = cache._starts + len(cache) * row_bytes
            values = np.concatenate([cache._starts, ends, values])
            arrays = arrays | {
                tensor: self._array(tensor, sizes, buffer, start)
                for whole, buffer, row in zip(self._caches, cache._buffers, cache._row_bytes)
                for tensor, start in ((whole, 0), (whole.source, len(cache) * row))
                if tensor in self._results
            }
        if self._borrowed:
            lent = {each: np.require(given[each], None, ("C", "A")) for each in self._borrowed}
            values, arrays = np.append(values, list(map(address, lent.values()))), arrays | lent
        self._calls.fill(values)
        for tensor, array in given.items():
            if tensor not in self._borrowed:
                self._memory.write(arrays[tensor], array)
        return arrays

    def _lay_out(self, sizes: dict[str, int]) -> _Layout:
        offsets, total = self._planner.place(sizes)
        if total > self._arena.size:  # all sizes share one block
            self._layouts.clear()
            residency.return_freed_pages()
            self._arena = self._memory.empty((total,), "uint8")
        arrays = self._constants | {
            each: self._array(each, sizes, self._arena, offsets[self._planner.numbers[each]])
            for each in (*self._interface.inputs.values(), *self._results)
            if each in self._planner.numbers
        }
        rest = np.array([*map(address, self._constants.values()), *sizes.values()], "int64")
        return _Layout(np.concatenate([offsets + address(self._arena), rest]), arrays)

    def _array(
        self, tensor: Tensor, sizes: Mapping[str, int], block: np.ndarray, start: int
    ) -> np.ndarray:
        shape = [max(linear(each).evaluate(sizes), 0) for each in tensor._shape]
        return np.ndarray(shape, tensor.dtype, block, start)

    def __repr__(self) -> str:
        return f"CompiledGraph({self.name!r}, {len(self._steps)} kernel calls)"


def _key(step: Step) -> object:
    """The same for steps that can share one kernel with its packed weights."""
    weights = [each if each.constant else None for each in step.inputs]
    return step.workload, step.workload.size_names, *weights


def _unpacked(network: Network) -> Sequence[Tensor]:
    """The constants that are outputs, or that kernels read as plain inputs, under another shape."""
    read = [each for step in network.steps for each in step.inputs if not each.constant]
    return [each for each in map(tensors.storage, [*network.outputs, *read]) if each.constant]


def _unlock_all() -> None:
    """A forked child has buffers of its own, but not the thread that would release them."""
    for each in _alive:
        each._lock = threading.Lock()


_alive: weakref.WeakSet[CompiledGraph] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)
