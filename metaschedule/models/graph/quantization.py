"""Round the weights of dense layers to a few bits, in the form of ONNX Runtime's `MatMulNBits`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.core.checks import whole
from metaschedule.core.errors import ArgumentError, WorkloadError
from metaschedule.models.graph import tensors, weights
from metaschedule.models.graph.tensors import Constants
from metaschedule.models.graph.weights import Layer
from metaschedule.ops import stages

_ROWS_AT_ONCE = 256  # which keeps the temporary arrays in a cache


def quantize(
    outputs: Sequence[Tensor], constants: Constants, bits: int, group: int
) -> list[Tensor]:
    if whole("bits", bits) not in (4, 8) or whole("group", group) % 2:
        raise ArgumentError(f"bits is 4 or 8, and a group is even, unlike {bits} and {group}")
    replacements = {}
    for layer in filter(_is_dense, weights.layers(outputs, constants)):
        product, (k,) = layer.product, tensors.reduced(layer.product)
        matrix = constants[layer.weight.buffer].T
        if not np.isfinite([matrix.min(), matrix.max()]).all():
            raise WorkloadError(f"the weights of {product.name} are not finite")
        w, scales = (tensors.add_constant(constants, e) for e in rounded(matrix, bits, group))
        axes = (*product._axes[:-1], nodes.Var("k"))
        row = nodes.substitute(layer.data, {k: axes[-1]})
        x = Tensor(product.name, (*product._shape[:-1], k.extent), "float32", False, axes, row)
        replacements[product] = stages.quantized_product(x, w, scales, bits)
        replacements[product].name = product.name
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


def rounded(matrix: np.ndarray, bits: int, group: int) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and the scales of (n, k) weights.

    The numbers reach one further below zero than above it, so a group's largest weight is given the
    lowest one. The scale is then fitted to the rounded numbers by least squares.
    """
    (n, k), middle = matrix.shape, 2 ** (bits - 1)
    groups = -(-k // group)
    packed = np.empty((n, groups, group * bits // 8), "uint8")
    scales = np.empty((n, groups), "float32")
    for start in range(0, n, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        values = np.zeros((len(matrix[rows]), groups * group), "float32")
        values[:, :k] = matrix[rows]
        values = values.reshape(-1, groups, group)
        largest = np.take_along_axis(values, np.abs(values).argmax(-1, keepdims=True), -1)
        numbers = np.rint(values / np.where(largest, largest, 1) * -middle).clip(max=middle - 1)
        squares = np.einsum("ngk,ngk->ng", numbers, numbers)
        scales[rows] = np.einsum("ngk,ngk->ng", numbers, values) / np.maximum(squares, 1)
        codes = (numbers + middle).astype("uint8")
        packed[rows] = codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4
    return packed, scales
