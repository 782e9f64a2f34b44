"""From a group of stages to a workload, in a form that equal layers share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.arg_info import TensorInfo
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.nodes import Load, Node
from metaschedule.compiler.ir.samples import with_safe_indices
from metaschedule.compiler.ir.workload import Workload
from metaschedule.models.graph import tensors

Joint = tuple[Tensor, int]  # between a dimension and the one before it


class Step(NamedTuple):
    """A kernel call. Its tensors have the memory, not always the shapes, of the arguments."""

    label: str
    workload: Workload
    inputs: list[Tensor]
    output: Tensor

    def shapes(self, sizes: Mapping[str, int]) -> list[tuple[int, ...]]:
        """The shapes of the inputs, then of the output."""
        infos = self.workload.args_info
        return [each.shape_at(sizes) for each in infos if isinstance(each, TensorInfo)]

    def scalars(self, sizes: Mapping[str, int]) -> list[int]:
        """The sizes that follow the inputs as arguments."""
        return [sizes[each.name] for each in self.workload.args_info[len(self.inputs) : -1]]


class Network(NamedTuple):
    """A graph as kernel calls, in order."""

    steps: list[Step]
    outputs: list[Tensor]
    constants: tensors.Constants
    caches: list[tensors.Appended]


def principal(group: Sequence[Tensor]) -> Tensor:
    """The stage that a kernel is named after."""
    return next((each for each in group if tensors.reduced(each)), group[-1])


def make_step(group: Sequence[Tensor]) -> Step:
    workload, inputs = as_workload(group, flatten=True)
    return Step(principal(group).name.rpartition("@")[2], workload, inputs, group[-1])


def as_workload(group: Sequence[Tensor], flatten: bool = False) -> tuple[Workload, list[Tensor]]:
    """The workload that computes the last stage of `group`, and the tensors that it takes.

    With `flatten`, neighbouring dimensions that are only ever indexed together become one, so that
    a 1×1 convolution is a plain matrix product.
    """
    order = tensors.in_order(group[-1:], lambda each: tensors.reads(each) if each in group else ())
    inputs = [each for each in order if each not in group]
    joints = _joints(order, inputs) if flatten else set()
    new: dict[Tensor, Tensor] = {}

    def kept(tensor: Tensor, items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(each for p, each in enumerate(items) if (tensor, p) not in joints)

    def reload(load: Load) -> Node:
        return nodes.load(new[load.buffer], kept(load.buffer, load.args))

    for tensor in order:
        starts = [*kept(tensor, range(tensor.ndim)), tensor.ndim]
        extents = [linear(each) for each in tensor._shape]
        shape = [
            math.prod(extents[a + 1 : b], start=extents[a]) for a, b in itertools.pairwise(starts)
        ]
        if tensor in group:
            node = tensors.map_loads(tensors.term(tensor), reload)
            sizes = [Expr(each.node()) for each in shape]
            new[tensor] = tensors.restage(tensor, node, kept(tensor, tensor._axes), sizes)
            new[tensor].name = tensors.kind(tensor)
        else:
            letter = "w" if tensor.constant else "x"
            name = f"{letter}{inputs.index(tensor)}" if flatten else tensor.name
            dimensions = tuple(each.node() for each in shape)
            new[tensor] = Tensor(name, dimensions, tensor.dtype, tensor.constant)
    arguments: list[Any] = [new[each] for each in inputs]
    shown = {n.name for each in arguments for n in each._shape if isinstance(n, nodes.Var)}
    arguments += [Expr(size) for size in tensors.symbols(new.values()) if size.name not in shown]
    names = list(dict.fromkeys(map(tensors.kind, (principal(group), group[-1]))))
    if sum(map(tensors.is_product, group)) > 1:
        names = ["attention"]
    return with_safe_indices(Workload(arguments, [new[group[-1]]], "_".join(names))), inputs


def _joints(order: Sequence[Tensor], inputs: Sequence[Tensor]) -> set[Joint]:
    """The places where two dimensions can become one, in a tensor and in all that it meets."""
    joints = {(tensor, p) for tensor in order for p in range(1, tensor.ndim)}
    links: list[set[Joint]] = []
    for stage in (each for each in order if each not in inputs):
        pairs = {stage._axes[p - 1 : p + 1]: p for p in range(1, stage.ndim)}
        loose = tensors.outside_loads(tensors.term(stage))
        joints -= {(stage, p) for pair, p in pairs.items() if loose & {*pair}}
        for load in tensors.loads(stage):
            linked = {}
            for q in range(1, len(load.args)):
                p = pairs.get(load.args[q - 1 : q + 1], 0)  # type: ignore[arg-type]
                extents = load.buffer.shape[q - 1 : q + 1]
                if p and tensors.same_shape(extents, stage.shape[p - 1 : p + 1]):
                    links.append({(stage, p), (load.buffer, q)})
                    linked[p] = (q - 1, q)
                else:
                    joints.discard((load.buffer, q))
            for q, index in enumerate(load.args):
                used = tensors.outside_loads(index)
                joints -= {
                    (stage, p)
                    for pair, p in pairs.items()
                    if used & {*pair} and q not in linked.get(p, ())
                }
    while broken := {joint for link in links if not link <= joints for joint in link & joints}:
        joints -= broken
    return joints
