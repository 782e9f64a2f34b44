"""Round the weights of dense layers to a few bits, and perhaps their inputs to bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import numpy_type
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.nodes import Load, Node
from metaschedule.core.checks import whole
from metaschedule.core.errors import ArgumentError, WorkloadError
from metaschedule.models.graph import tensors, weights
from metaschedule.models.graph.tensors import Constants
from metaschedule.models.graph.weights import Layer
from metaschedule.ops import quantized

_AT_ONCE = 1 << 16  # weights, which keeps the temporary arrays in a cache
# The roundings to try: by how many steps a group's largest weight lies beyond the lowest number.
_REACHES = (0.0, -1.0, -0.6, -0.3, 0.3, 0.6, 1.0)
_LEAST_IMPORTANCE = 1e-4


def quantize(
    outputs: Sequence[Tensor], constants: Constants, bits: int, group: int, activations: str
) -> list[Tensor]:
    if reason := quantized.refusal(whole("bits", bits), whole("group", group), activations):
        raise ArgumentError(reason)
    replacements = {}
    as_bytes: dict[tuple[Node, ...], quantized.Activations] = {}  # layers may share an input
    for layer in filter(_is_dense, weights.layers(outputs, constants)):
        product, (k,) = layer.product, tensors.reduced(layer.product)
        matrix = constants[layer.weight.buffer].T
        if not np.isfinite([matrix.min(), matrix.max()]).all():
            raise WorkloadError(f"the weights of {product.name} are not finite")
        codes, scales = rounded(matrix, bits, group, _importance(layer, constants))
        axes = tuple([nodes.named(f"<{place}>") for place in range(product.ndim)])
        row = nodes.substitute(layer.data, dict(zip((*product._axes[:-1], k), axes)))
        own = (*product._axes[:-1], nodes.Var("k"))
        shape, body = (*product._shape[:-1], k.extent), nodes.substitute(row, dict(zip(axes, own)))
        x = Tensor(product.name, shape, "float32", False, own, body)
        if activations == "int8":
            if (row, *shape) not in as_bytes:
                as_bytes[row, *shape] = quantized.to_bytes(x, bits, group)
            arrays = _words(codes, bits), scales
            words, factors = (tensors.add_constant(constants, each) for each in arrays)
            result = quantized.integer_product(as_bytes[row, *shape], words, factors)
        else:
            packed = codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4
            w, factors = (tensors.add_constant(constants, e) for e in (packed, scales.astype("f4")))
            result = quantized.quantized_product(x, w, factors, bits)
        replacements[product], result.name = result, product.name
    if not replacements:
        raise WorkloadError("the graph has no dense layer with float32 weights to quantise")
    return tensors.substitute(outputs, replacements)


def _is_dense(layer: Layer) -> bool:
    loops, channel = tensors.reduced(layer.product), layer.product._axes[-1]
    return (
        len(loops) == 1
        and layer.weight.args == (loops[0], channel)
        and linear(loops[0].extent).static == layer.weight.buffer.shape[0] > 0
        and channel not in nodes.variables(layer.data)
        and layer.data.dtype == layer.weight.dtype == layer.product.dtype == "float32"
    )


def _importance(layer: Layer, constants: Constants) -> np.ndarray:
    """How much an error counts for each input: the square of its gain, if a norm gives it one."""
    source, count = layer.data.buffer, layer.weight.buffer.shape[0]
    if isinstance(source._body, Node) and layer.data.args[-1:] == layer.weight.args[:1]:
        products = (each for each in nodes.walk(source._body) if nodes.is_op(each, "mul"))
        for factor in (each for product in products for each in product.args):
            gains = constants.get(factor.buffer) if isinstance(factor, Load) else None
            if gains is not None and gains.shape == (count,) and factor.args == source._axes[-1:]:
                sizes = np.abs(gains.astype("float64"))
                if 0 < sizes.max() < math.inf:
                    return np.asarray((sizes / sizes.max()) ** 2 + _LEAST_IMPORTANCE)
    return np.ones(count)


def rounded(
    matrix: np.ndarray, bits: int, group: int, importance: np.ndarray | float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """A code for each of (n, k) weights, as (n, groups, group), and each group's bfloat16 scale.

    The numbers reach one further below zero than above it, so a group's largest weight is given
    about the lowest one. Each of a few such roundings gets the scale that fits it by weighted least
    squares, and the one with the least error is kept.
    """
    (n, k), middle = matrix.shape, 2 ** (bits - 1)
    groups, padding = -(-k // group), (0, -k % group)
    codes = np.empty((n, groups, group), "uint8")
    scales = np.empty((n, groups), numpy_type("bfloat16"))
    weight = np.pad(np.full(k, importance, "float32"), padding).reshape(groups, group)
    count = max(_AT_ONCE // k, 1)
    for rows in (slice(start, start + count) for start in range(0, n, count)):
        values = np.pad(matrix[rows], [(0, 0), padding]).reshape(-1, groups, group)
        largest = np.take_along_axis(values, np.abs(values).argmax(-1, keepdims=True), -1)
        shares = values / np.where(largest, largest, 1)
        best, most = np.zeros((2, *values.shape[:2]), "float32")
        for reach in _REACHES:
            numbers = np.rint(shares * (-middle - reach)).clip(-middle, middle - 1)
            weighted = numbers * weight
            agreement = np.einsum("ngk,ngk->ng", weighted, shares)
            fit = agreement / np.maximum(np.einsum("ngk,ngk->ng", weighted, numbers), 1e-30)
            best = np.where(fit * agreement > most, fit, best)
            most = np.maximum(fit * agreement, most)
        scales[rows] = best * largest[..., 0]
        steps = scales[rows, :, None].astype("float32")
        codes[rows] = np.rint(values / np.where(steps, steps, 1)).clip(-middle, middle - 1) + middle
    return codes, scales


def _words(codes: np.ndarray, bits: int) -> np.ndarray:
    """What `quantized.to_words` computes."""
    n, _, group = codes.shape
    parts = codes.reshape(n, -1, 8 // bits, 4)
    packed = parts[:, :, 0] if bits == 8 else parts[:, :, 0] | parts[:, :, 1] << 4
    words = np.ascontiguousarray(packed).view("<u4")
    return words.reshape(n, -1, math.gcd(group, quantized.RUN) * bits // 32)
