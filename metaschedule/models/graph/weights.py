"""Products with constant weights, and the work per output channel that follows them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.nodes import Const, Load, Node, Op
from metaschedule.models.graph import tensors
from metaschedule.models.graph.tensors import Constants


class Layer(NamedTuple):
    """A product whose last axis, the channel, is the last axis of a constant weight.

    `after` is the one stage that continues it, or else a copy of it that stands in for it as `end`.
    `heads` are the parts of that stage which hold all its uses of the product, and beside those
    only constants per channel, such as `y + bias[c]`. The largest is first, the bare product last.
    """

    product: Tensor
    data: Load
    weight: Load
    after: Tensor
    end: Tensor
    heads: list[Node]

    def replace_head(self, replacements: dict[Tensor, Tensor], head: Node, value: Node) -> None:
        """Add to `replacements` the stage `after`, with `value` in place of `head`."""
        stage = replacements.get(self.end, self.after)  # it may continue two products
        replacements[self.end] = tensors.edited(stage, {head: value})


def layers(outputs: Sequence[Tensor], constants: Constants) -> list[Layer]:
    found = []
    for product, readers in tensors.consumers(outputs).items():
        operands = sorted(tensors.factors(product), key=lambda each: each.buffer in constants)
        if not operands or not product.ndim or operands[1].buffer not in constants:
            continue
        (data, weight), channel = operands, product._axes[-1]
        if (
            weight.args[-1:] != (channel,)
            or not tensors.same_shape(weight.buffer.shape[-1:], product.shape[-1:])
            or any(channel in nodes.variables(index) for index in weight.args[:-1])
        ):
            continue
        after = end = readers[0]
        if len(readers) > 1 or after is None or end is None or not _continues(after, product):
            whole = nodes.load(product, product._axes)
            after = Tensor(product.name, product._shape, product.dtype, False, product._axes, whole)
            end = product
        found.append(Layer(product, data, weight, after, end, _heads(after, product, constants)))
    return found


def _continues(stage: Tensor, product: Tensor) -> bool:
    uses = [each for each in tensors.loads(stage) if each.buffer is product]
    return isinstance(stage._body, Node) and all(tensors.is_aligned(e, stage) for e in uses)


def _heads(stage: Tensor, product: Tensor, constants: Constants) -> list[Node]:
    whole, result = tensors.term(stage), nodes.load(product, stage._axes)

    def per_channel(load: Load) -> bool:
        fits = tensors.same_shape(load.buffer.shape, stage.shape[-1:])
        return load.buffer in constants and load.args == stage._axes[-1:] and fits

    found = [
        part
        for part in nodes.walk(whole)
        if part.dtype != "bool"
        and result in nodes.loads(part)
        and all(each is result or per_channel(each) for each in nodes.loads(part))
        and not tensors.outside_loads(part)
        and result not in nodes.loads(nodes.substitute(whole, {part: nodes.const(0, part.dtype)}))
    ]
    return sorted(found, key=lambda part: -part.size)


def fold_scales(outputs: Sequence[Tensor], constants: Constants) -> list[Tensor]:
    """Move scales, batch norm among them, into the weights, and add up the biases that remain."""
    replacements: dict[Tensor, Tensor] = {}
    for layer in layers(outputs, constants):
        product, weight, dtype = layer.product, layer.weight, layer.product.dtype
        if not nodes.is_float(dtype) or weight.dtype != dtype:
            continue
        head, (scale, shift) = next(
            (head, form) for head in layer.heads if (form := _affine(head, product, constants))
        )
        if isinstance(head, Load):
            continue
        if np.any(scale != 1):
            scaled = constants[weight.buffer] * np.asarray(scale, dtype)
            other = nodes.load(tensors.add_constant(constants, scaled), weight.args)
            product = tensors.edited(product, {weight: other})
        axes = layer.after._axes
        value: Node = nodes.load(product, axes)
        if shift is not None:
            width = linear(product._shape[-1]).offset
            bias = tensors.add_constant(constants, np.full(width, shift, dtype))
            value = nodes.op("add", value, nodes.load(bias, axes[-1:]))
        layer.replace_head(replacements, head, value)
    return tensors.substitute(outputs, replacements)


def _affine(node: Node, product: Tensor, constants: Constants) -> tuple[Any, Any] | None:
    """`node` as `scale * product + shift`, both finite. A part that is absent is None."""
    if node.dtype != product.dtype:
        return None
    if isinstance(node, Load) and node.buffer is product:
        return 1.0, None
    if isinstance(node, Const | Load):
        value = node.value if isinstance(node, Const) else constants[node.buffer]
        return (None, np.asarray(value, "float64")) if np.isfinite(value).all() else None
    parts = [part for arg in node.args if (part := _affine(arg, product, constants))]
    if not isinstance(node, Op) or len(node.args) != 2 or len(parts) != 2:
        return None
    left, right = parts
    if node.name in ("add", "sub"):
        sign = 1 if node.name == "add" else -1
        scale, shift = (
            a if b is None else sign * b + (0 if a is None else a) for a, b in zip(left, right)
        )
        return scale, shift
    if node.name == "mul" and left[0] is None:
        left, right = right, left
    if right[0] is not None or not (node.name == "mul" or (node.name == "div" and right[1].all())):
        return None
    factor = right[1] if node.name == "mul" else 1 / right[1]
    if np.abs(factor).max(initial=0) > 1e12:  # the weights could overflow where the sum does not
        return None
    scale, shift = (None if each is None else each * factor for each in left)
    return scale, shift
