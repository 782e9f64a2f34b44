"""Turn parallel branches of a network into one wider operator, and views of its result."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.nodes import Load, Node, Var
from metaschedule.models.graph import fusion, steps, tensors, weights
from metaschedule.models.graph.tensors import Constants
from metaschedule.models.graph.weights import Layer


def join_dense(
    outputs: Sequence[Tensor], constants: Constants, min_branches: int, to_batch: bool
) -> list[Tensor]:
    """Concatenate or stack the weights of products that read the same data in the same way."""
    siblings: dict[Hashable, list[Layer]] = {}
    for layer in weights.layers(outputs, constants):
        product = layer.product
        if product._axes[-1] in nodes.variables(layer.data):
            continue
        loops = tensors.reduced(product)
        names = {axis: nodes.named(f"i{p}") for p, axis in enumerate((*product._axes, *loops))}
        extents = [*product._shape[:-1], *[n for axis in loops for n in (axis.start, axis.extent)]]
        key = (
            nodes.substitute(layer.data, names),
            tuple(nodes.substitute(index, names) for index in layer.weight.args),
            tuple(map(linear, extents)),
            layer.weight.buffer.shape[: None if to_batch else -1],
            (layer.weight.dtype, product.dtype),
        )
        siblings.setdefault(key, []).append(layer)

    replacements: dict[Tensor, Tensor] = {}
    for branches in siblings.values():
        if len(branches) < min_branches:
            continue
        forms = [{_form(layer, head): head for head in layer.heads} for layer in branches]
        shared = next(form for form in forms[0] if all(form in each for each in forms))
        heads = [each[shared] for each in forms]
        joined = _joined(branches, heads, constants, to_batch)
        offset = 0
        for position, (layer, head) in enumerate(zip(branches, heads)):
            *rows, channel = layer.after._axes
            index: tuple[Node, ...] = (*rows, (linear(channel) + offset).node())
            if to_batch:
                index = (nodes.const(position), *rows, channel)
            layer.replace_head(replacements, head, nodes.load(joined, index))
            offset += linear(layer.product._shape[-1]).offset
    return tensors.substitute(outputs, replacements)


def _form(layer: Layer, head: Node) -> Node:
    """`head` with its loads numbered, which is the same for heads of one kind."""
    names = {
        each: nodes.named("y" if each.buffer is layer.product else f"c{p}", each.dtype)
        for p, each in enumerate(nodes.loads(head))
    }
    return nodes.substitute(head, names)


def _joined(branches: list[Layer], heads: list[Node], constants: Constants, stack: bool) -> Tensor:
    first, batch = branches[0], (Var("branch"),) * stack

    def join(loads: Sequence[Load]) -> Load:
        arrays = [constants[each.buffer] for each in loads]
        array = np.stack(arrays) if stack else np.concatenate(arrays, -1)
        return nodes.load(tensors.add_constant(constants, array), (*batch, *loads[0].args))

    weight = join([layer.weight for layer in branches])
    shape = [len(branches)] * stack + [*first.product.shape[:-1], weight.buffer.shape[-1]]
    node = nodes.substitute(tensors.term(first.product), {first.weight: weight})
    product = tensors.restage(first.product, node, (*batch, *first.product._axes), shape)
    if isinstance(heads[0], Load):
        return product
    axes = (*batch, *first.after._axes)
    values = {
        loads[0]: nodes.load(product, axes) if loads[0].buffer is first.product else join(loads)
        for loads in zip(*map(nodes.loads, heads))
    }
    return tensors.restage(first.after, nodes.substitute(heads[0], values), axes, shape)


def join_kernels(
    outputs: Sequence[Tensor], constants: Constants, kind: str | None, min_branches: int
) -> list[Tensor]:
    """Batch kernels that compute the same, share an input, and do not depend on each other."""
    level: dict[Tensor, int] = {}
    siblings: dict[Hashable, list[tuple[list[Tensor], list[Tensor]]]] = {}
    for group in fusion.groups(outputs):
        workload, inputs = steps.as_workload(group)
        level[group[-1]] = 1 + max((level.get(tensors.producer(e), 0) for e in inputs), default=0)
        if kind is None or kind in map(tensors.kind, group):
            for position, tensor in enumerate(inputs):
                if tensor not in constants:
                    key = (workload, workload.size_names, level[group[-1]], position, tensor)
                    siblings.setdefault(key, []).append((group, inputs))

    replacements: dict[Tensor, Tensor] = {}
    for members in sorted(siblings.values(), key=len, reverse=True):
        members = [each for each in members if each[0][-1] not in replacements]
        if len(members) >= min_branches:
            batched = _batched(members[0][0], [inputs for _, inputs in members], constants)
            for position, (group, _) in enumerate(members):
                end = group[-1]
                index = (nodes.const(position),) * (batched.ndim - end.ndim) + end._axes
                body = nodes.load(batched, index)
                replacements[end] = Tensor(end.name, end._shape, end.dtype, False, end._axes, body)
    return tensors.substitute(outputs, replacements)


def _batched(group: list[Tensor], inputs: list[list[Tensor]], constants: Constants) -> Tensor:
    """The output of `group` for each list of inputs. What is the same for all is computed once."""
    branch = Var("branch")
    varied = {each[0]: each for each in zip(*inputs) if len(set(each)) > 1}
    stacked: dict[Tensor, Tensor] = {}
    shared = {each: each for each in inputs[0]}
    for tensor, choices in varied.items():
        if tensor in constants:
            array = np.stack([constants[each] for each in choices])
            stacked[tensor] = tensors.add_constant(constants, array)
            continue
        axes = tuple(Var(f"i{p}") for p in range(tensor.ndim))
        body: Node = nodes.load(choices[-1], axes)
        for position in reversed(range(len(choices) - 1)):
            chosen: Any = Expr(branch) == position
            body = nodes.op("select", chosen._node, nodes.load(choices[position], axes), body)
        shape = (nodes.const(len(inputs)), *tensor._shape)
        stacked[tensor] = Tensor("stack", shape, tensor.dtype, False, (branch, *axes), body)

    def reload(load: Load) -> Node:
        if load.buffer in stacked:
            return nodes.load(stacked[load.buffer], (branch, *load.args))
        return nodes.load(shared[load.buffer], load.args)

    for stage in group:
        node = tensors.map_loads(tensors.term(stage), reload)
        if branch in nodes.variables(node):
            extents = [len(inputs), *stage.shape]
            stacked[stage] = tensors.restage(stage, node, (branch, *stage._axes), extents)
        else:
            shared[stage] = tensors.restage(stage, node)
    return (shared | stacked)[group[-1]]
