"""Winograd's form of a 3×3 convolution, which needs 4 or 2.25 times fewer multiplications.

A tile of m×m outputs is `Aᵀ ((G w Gᵀ) ⊙ (Bᵀ d B)) A`, where d holds its (m + 2)² inputs. The
weights are transformed ahead of time. The other two transforms are written as products with one
constant matrix each: that multiplies some zeros, but any schedule of a product suits them.

The transforms mix a tile's inputs, so one infinity would spoil the whole tile. A compiled model
therefore watches the products, and repeats a call with plain convolutions if one is not finite.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from metaschedule import te
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import LARGEST
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.models.graph import steps, tensors, weights
from metaschedule.models.graph.steps import Network
from metaschedule.models.graph.tensors import Alias, Appended, Constants
from metaschedule.models.graph.weights import Layer
from metaschedule.ops.stages import Indices, stage

_POINTS = {4: (0, 1, -1, 2, -2), 2: (0, 1, -1)}  # and infinity
_MIN_CHANNELS = 64  # with fewer, the transforms cost what the product saves
_MIN_TILES = 36  # with fewer, reading the larger weights does
_MOST_GAIN = 1024  # the last transform gives less than this many times its largest input


def matrices(m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Aᵀ, G and Bᵀ. Polynomials are evaluated at the points, multiplied, and interpolated."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[m], terms, increasing=True), np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(m + 2)).T.round(12)
    return evaluation(m).T, evaluation(3), interpolation


def use_winograd(outputs: Sequence[Tensor], constants: Constants) -> list[Tensor]:
    """A decoder is left alone: its cache could not be shared with the plain form."""
    if any(isinstance(each, Appended) for each in tensors.in_order(outputs)):
        return list(outputs)
    replacements: dict[Tensor, Tensor] = {}
    for layer in weights.layers(outputs, constants):
        if m := _tile(layer):
            result = nodes.load(_transformed(layer, m, constants), layer.after._axes)
            layer.replace_head(replacements, layer.heads[0], result)
    return tensors.substitute(outputs, replacements)


def watched(network: Network) -> Network:
    """The network with further outputs: the greatest magnitudes in each Winograd product."""
    made, peaks = [], []
    for step in network.steps:
        made.append(step)
        if tensors.kind(step.output) == "winograd" and step.output.ndim > 1:
            peaks.append(_peaks(step.output))
            made.append(steps.make_step(peaks[-1:]))
    return network._replace(steps=made, outputs=[*network.outputs, *peaks])


def _peaks(product: Tensor) -> Tensor:
    rows, *others = product.shape
    flat = Alias(product, [rows, math.prod(others)])
    k = te.reduce_axis(flat.shape[1], "k")
    return stage([rows], lambda i: te.max(abs(flat[i[0], k]), axis=k), "winograd_check")


def are_safe(peaks: Sequence[np.ndarray]) -> bool:
    """Whether the further outputs of `watched` show that nothing was NaN or overflowed."""
    return all((each <= LARGEST[each.dtype.name] / _MOST_GAIN).all() for each in peaks)


def _tile(layer: Layer) -> int | None:
    """The tile's side, if the layer is a dense 3×3 convolution of stride 1 that gains from one."""
    product, loops = layer.product, tensors.reduced(layer.product)
    if len(loops) != 3 or product.ndim not in (3, 4) or not nodes.is_float(layer.weight.dtype):
        return None
    *batch, h, w, co = map(linear, product._axes)
    rh, rw, rc = map(linear, loops)
    shape: Any = layer.weight.buffer.shape
    height, width = product.shape[-3:-1]
    if (
        list(map(linear, layer.data.args)) != [*batch, h + rh, w + rw, rc]
        or list(map(linear, layer.weight.args)) != [rh, rw, rc, co]
        or not layer.data.dtype == layer.weight.dtype == product.dtype
        or [(linear(a.start), linear(a.extent).static) for a in loops]
        != [(h * 0, extent) for extent in (3, 3, shape[2])]
        or shape[:2] != (3, 3)
        or min(shape[2:]) < _MIN_CHANNELS
        or not (isinstance(height, int) and isinstance(width, int))
    ):
        return None
    fitting = [m for m in _POINTS if height % m == width % m == 0]
    return next((m for m in fitting if height * width >= _MIN_TILES * m * m), None)


def _transformed(layer: Layer, m: int, constants: Constants) -> Tensor:
    """The layer's product, with the work per channel that follows it."""
    product, data, side = layer.product, layer.data.buffer, m + 2
    a, g, b = matrices(m)
    kernel = constants[layer.weight.buffer]
    *batch, height, width, outputs = product.shape
    tiles, inputs = [*batch, height // m, width // m], kernel.shape[2]

    def constant(array: np.ndarray, *shape: Any) -> Tensor:
        return tensors.add_constant(constants, array.astype(product.dtype).reshape(shape))

    spread = constant(np.kron(b, b), side**2, side, side)
    weight = constant(np.kron(g, g) @ kernel.reshape(9, -1), side**2, inputs, outputs)
    gather = constant(np.kron(a, a), m, m, side**2)
    u, v = te.reduce_axis(side, "u"), te.reduce_axis(side, "v")
    c, e = te.reduce_axis(inputs, "c"), te.reduce_axis(side**2, "e")

    def into(i: Indices) -> Any:
        point, *n, y, x, channel = i
        return te.sum(spread[point, u, v] * data[*n, m * y + u, m * x + v, channel], [u, v])

    def multiply(i: Indices) -> Any:
        return te.sum(before[*i[:-1], c] * weight[i[0], c, i[-1]], c)

    def back(i: Indices) -> Any:
        *n, y, p, x, q, channel = i
        return te.sum(gather[p, q, e] * middle[e, *n, y, x, channel], e)

    place = "".join(product.name.partition("@")[1:])
    split = [*batch, tiles[-2], m, tiles[-1], m, outputs]
    before = stage([side**2, *tiles, inputs], into, f"winograd_in{place}")
    middle = stage([side**2, *tiles, outputs], multiply, f"winograd{place}")
    result = stage(split, back, f"winograd_out{place}")
    moved = {
        nodes.load(product, layer.after._axes): nodes.load(result, result._axes),
        layer.after._axes[-1]: result._axes[-1],
    }
    head = nodes.substitute(layer.heads[0], moved)
    return Alias(tensors.restage(layer.after, head, result._axes, split), product.shape)
