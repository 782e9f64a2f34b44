"""Products with weights of a few bits, which have a scale for each group."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

from metaschedule import te
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.core.errors import suggest
from metaschedule.ops.stages import Indices, pad, same, stage

ACTIVATIONS = ("float32", "int8")
RUN = 32  # values of an input that share a scale, at most


def refusal(bits: Any, group: int, activations: Any) -> str | None:
    """Why these options cannot be used, if so."""
    if activations not in ACTIVATIONS:
        return f"unknown activations {activations!r:.60}. {suggest(activations, ACTIVATIONS)}"
    if bits not in (4, 8) or group % 2:
        return f"bits is 4 or 8, and a group is even, unlike {bits!r:.60} and {group}"
    if activations == "int8" and group % 8:
        return f"with int8 activations a group is a multiple of 8, unlike {group}"
    return None


def quantized_product(
    x: Tensor, w: Tensor, scales: Tensor, bits: int, zeros: Tensor | None = None
) -> Tensor:
    """x (..., k) times weights in bytes (n, groups, bytes), with scales (n, groups).

    `zeros` are packed like the weights. Without them, the middle number stands for zero.
    """
    n, groups, width = w.shape
    k, each = x.shape[-1], 8 // bits
    g, r = te.reduce_axis(groups, "g"), te.reduce_axis(width, "r")

    def element(index: Indices) -> Any:
        *row, j = index
        zero: Any = 2 ** (bits - 1)
        if zeros is not None:
            zero = zeros[j, g // each].astype("int32") >> g % each * bits & 2**bits - 1
        byte, terms = w[j, g, r].astype("int32"), []
        for part in range(each):
            at = (g * width + r) * each + part
            value = (
                x[*row, at]
                if same(k, groups * width * each)
                else te.if_then_else(at < k, x[*row, at], 0)
            )
            terms.append(value * ((byte if bits == 8 else byte >> 4 if part else byte & 15) - zero))
        return te.sum(sum(terms[1:], terms[0]) * scales[j, g], [g, r])

    return stage((*x.shape[:-1], n), element, "y")


class Activations(NamedTuple):
    """An input as bytes (..., runs, run), with a scale and an offset for each run.

    The weights are held without a sign. `offsets` is each step's share of what that adds to a sum.
    """

    values: Tensor
    scales: Tensor
    offsets: Tensor


def to_bytes(x: Tensor, bits: int, group: int) -> Activations:
    """x (..., k), with each run of values rounded so that its largest is 127."""
    *rows, k = x.shape
    run, extra = math.gcd(group, RUN), -k % group
    x, shape = pad(x, [(0, 0)] * len(rows) + [(0, extra)]), (*rows, (k + extra) // run)
    r, s = te.reduce_axis(run, "r"), te.reduce_axis(run, "s")

    def read(index: Indices, place: Any) -> Any:
        return x[*index[:-1], index[-1] * run + place].astype("float32")

    def byte(index: Indices) -> Any:
        # Zero over zero is NaN, which becomes the integer 0.
        return te.round(read(index[:-1], index[-1]) * (1 / scales[index[:-1]])).astype("int8")

    peaks = stage(shape, lambda i: te.max(abs(read(i, r)), axis=r), "peaks")
    scales = stage(shape, lambda i: peaks[i] * (1 / 127), "x_scales")
    values = stage((*shape, run), byte, "x_bytes")
    sums = stage(shape, lambda i: te.sum(values[*i, s].astype("int32"), s), "x_sums")
    share = 2 ** (bits - 1) // (run * bits // 32)
    return Activations(values, scales, stage(shape, lambda i: sums[i] * -share, "x_offsets"))


def shifts(bits: int) -> list[int]:
    """Where each weight of a 32-bit word lies. Four in a row are one part of its four bytes."""
    return [8 * byte + part for part in range(0, 8, bits) for byte in range(4)]


def to_words(w: Tensor, bits: int) -> Tensor:
    """The bytes of `quantized_product` as the words of `integer_product`."""
    n, groups, width = w.shape
    each, runs = 8 // bits, width * 8 // bits // math.gcd(width * 8 // bits, RUN)

    def word(index: Indices) -> Any:
        j, run, r = index
        g, first = (run, 4 * r) if runs == 1 else (run // runs, run % runs * width // runs + 4 * r)
        fields = (
            (w[j, g, first + place // each].astype("uint32") >> place % each * bits & 2**bits - 1)
            << shift
            for place, shift in enumerate(shifts(bits))
        )
        return functools.reduce(operator.or_, fields)

    return stage((n, groups * runs, width // runs // 4), word, "words")


def integer_product(
    x: Activations, words: Tensor, scales: Tensor, dtype: str = "float32"
) -> Tensor:
    """x times weights in words (n, runs, words of a run), with scales (n, groups)."""
    n, runs, count = words.shape
    each, shared = x.values.shape[-1] // count, runs // scales.shape[1]
    bits, g = 32 // each, te.reduce_axis(runs, "g")
    r = te.reduce_axis(count, "r")

    def element(index: Indices) -> Any:
        *row, j = index
        products = [
            (words[j, g, r] >> shift & 2**bits - 1).astype("int32")
            * x.values[*row, g, r * each + place].astype("int32")
            for place, shift in enumerate(shifts(bits))
        ]
        scale = x.scales[*row, g] * scales[j, g if shared == 1 else g // shared].astype("float32")
        return te.sum(sum(products, x.offsets[*row, g]).astype("float32") * scale, [g, r])

    y = stage((*x.scales.shape[:-1], n), element, "y")
    return y if dtype == y.dtype else stage(y.shape, lambda i: y[i].astype(dtype), "result")
