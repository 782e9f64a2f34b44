"""Calling a graph with arrays, and calling a workload inside a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.arg_info import ScalarInfo, TensorInfo
from metaschedule.compiler.ir.expr import ReduceAxis, Reduction, Tensor, as_node
from metaschedule.compiler.ir.linear import Linear, linear
from metaschedule.compiler.ir.nodes import Node, Var
from metaschedule.compiler.ir.program import Buffer
from metaschedule.compiler.ir.signature import Signature, as_array
from metaschedule.compiler.ir.workload import Workload
from metaschedule.core.errors import ArgumentError, WorkloadError, suggest
from metaschedule.models.graph import folding, tensors

PAST = "past"


class Interface:
    """What a graph takes and gives.

    `booleans` names the inputs and outputs that are bool outside and uint8 inside. `requirements`
    are expressions in the sizes that must not be negative, each with what it means. A decoder
    had the inputs `caches`, and has the size `PAST` in their place. After its outputs, a network
    gives a flag for each of `checks`, which is set if the call is to be refused.
    """

    def __init__(
        self,
        inputs: Mapping[str, Tensor],
        outputs: Sequence[Tensor],
        booleans: Collection[str] = (),
        requirements: Mapping[Linear, str] | None = None,
        caches: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.inputs, self.booleans, self.caches = dict(inputs), booleans, dict(caches or {})
        self.requirements = dict(requirements or {})
        self.conditions: Callable[[Mapping[str, int]], None] | None = None  # on the sizes
        self.checks: list[str] = []
        self.strides: dict[str, tuple[int, ...]] = {}  # in elements, if the model depends on them
        self.borrowed: list[Tensor] = []  # large inputs, which kernels read where they lie
        self.infos = [TensorInfo(each.dtype, each.shape, name) for name, each in inputs.items()]
        self.signature = Signature(
            [*self.infos, *[ScalarInfo(nodes.INDEX, PAST)] * bool(caches)],
            [TensorInfo(each.dtype, each.shape, each.name) for each in outputs],
            [each.name for each in tensors.symbols([*inputs.values(), *tensors.in_order(outputs)])],
        )

    def accept(
        self, given: Mapping[str, Any], past: int = 0
    ) -> tuple[dict[Tensor, np.ndarray], dict[str, int]]:
        """The array for each input, and the sizes that they imply."""
        for name in given.keys() - self.inputs.keys():
            raise ArgumentError(f"no input is named {name!r}. {suggest(name, self.inputs)}")
        if missing := [name for name in self.inputs if name not in given]:
            raise ArgumentError(f"missing inputs: {', '.join(missing)}")
        arrays = {}
        for name, tensor in self.inputs.items():
            array = as_array(given[name], name)
            if name in self.booleans and array.dtype != bool:
                raise ArgumentError(f"{name!r} must be bool, not {array.dtype}")
            if name in self.strides:
                _check_strides(name, given[name], array, self.strides[name])
            arrays[tensor] = array.astype("uint8") if name in self.booleans else array
        sizes = self.signature.infer([*arrays.values(), *[past] * bool(self.caches)])
        for slack, meaning in self.requirements.items():
            if slack.evaluate(sizes) < 0:
                values = ", ".join(f"{name} = {value}" for name, value in sizes.items())
                raise ArgumentError(f"the model cannot run at {values}: {meaning}")
        if self.conditions:
            self.conditions(sizes)
        return arrays, sizes

    def deliver(self, arrays: Sequence[np.ndarray], sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Copies of the outputs, in their declared shapes and types."""
        for meaning, flag in zip(self.checks, arrays[len(self.signature.outputs) :]):
            if flag.any():
                raise ArgumentError(f"the model cannot run on these inputs: {meaning}")
        return [
            np.array(array, bool if info.name in self.booleans else None, order="C").reshape(
                info.shape_at(sizes)
            )
            for array, info in zip(arrays, self.signature.outputs)
        ]


def _check_strides(name: str, given: Any, array: np.ndarray, strides: Sequence[int]) -> None:
    steps = zip(array.shape, array.strides, strides)
    moved = getattr(given, "storage_offset", int)()
    if moved or any(n > 1 and own != each * array.itemsize for n, own, each in steps):
        raise ArgumentError(
            f"the model reads memory by strides, so {name!r} must start its storage and have the "
            f"strides {strides}"
        )


def apply(workload: Workload, *arguments: Any) -> Any:
    """The output of `workload`, or a tuple of several, as computed from these tensors and numbers.

    y = ms.Graph.apply(ops.dense(m, 64, 32, activation="relu"), x, w, bias)
    """
    if not isinstance(workload, Workload):
        raise ArgumentError(f"apply takes a workload and its inputs, not {workload!r:.60}")
    workload._signature.check_count(len(arguments))
    program = workload._program
    values: dict[Any, Node] = {}
    made: dict[Buffer, Tensor] = {}
    for parameter, argument in zip(program.inputs, arguments):
        if isinstance(parameter, Var):
            values[parameter] = nodes.cast(as_node(argument, parameter.dtype), parameter.dtype)
        elif isinstance(argument, Tensor) and argument.ndim == len(parameter.shape):
            made[parameter] = argument
            for form, extent in zip(parameter.shape, argument._shape):
                if isinstance(form.node(), Var):
                    values.setdefault(form.node(), extent)
        else:
            raise WorkloadError(f"{workload!r} cannot take {argument!r:.80} as {parameter.name!r}")
    for size in program.sizes.keys() - values.keys():
        raise WorkloadError(f"size {size.name!r} of {workload!r} is no dimension of an input")

    def bound(form: Linear) -> Node:
        return folding.tidy(nodes.substitute(form.node(), values))

    for buffer, tensor in made.items():
        expected = [linear(bound(each)) for each in buffer.shape]
        if tensor.dtype != buffer.dtype or expected != list(map(linear, tensor._shape)):
            raise WorkloadError(f"{workload!r} cannot take {tensor!r} as {buffer.name!r}")
    for stage in program.stages:
        axes = tuple(Var(axis.name) for axis in stage.axes)
        loops = tuple(
            ReduceAxis(a.name, nodes.const(0), bound(n)) for a, n in stage.reduced.items()
        )
        node = nodes.substitute(stage.body, values | dict(zip(stage.extents, (*axes, *loops))))
        node = tensors.map_loads(node, lambda each: nodes.load(made[each.buffer], each.args))
        body = Reduction(stage.reducer, node, loops) if stage.reducer else node
        shape = tuple(map(bound, stage.buffer.shape))
        made[stage.buffer] = Tensor(stage.buffer.name, shape, node.dtype, False, axes, body)
    results = tuple(made[each] for each in program.outputs)
    return results[0] if len(results) == 1 else results
