"""ONNX's integer products keep their weights narrow, and get a dot-product instruction."""

import numpy as np
import pytest

import metaschedule as ms

ICELAKE = "llvm -mcpu=icelake-server -num-cores=2"
RNG = np.random.default_rng(0)


def assembly_of(graph):
    return "".join(ms.build(each, target=ICELAKE).assembly for each in graph.tasks())


@pytest.mark.parametrize(
    ("zeros", "instruction"),
    [
        ((), "vpdpbusd"),
        ((np.uint8(255), np.zeros(96, "int8")), "vpdpbusd"),
        ((np.uint8(3), RNG.integers(-128, 128, 96, "int8")), "vpmaddwd"),
        ((RNG.integers(0, 256, (64, 1), "uint8"), np.int8(-128)), "vpmaddwd"),
    ],
)
def test_matmul_integer(model, untuned, zeros, instruction):
    m, w = model(), RNG.integers(-128, 128, (256, 96), "int8")
    graph = ms.from_onnx(m.finish(m.MatMulInteger(m.input("x", 64, 256, dtype="uint8"), w, *zeros)))
    x, (a, b) = RNG.integers(0, 256, (64, 256), "uint8"), zeros or (0, 0)
    (found,) = untuned(graph)(x=x)
    np.testing.assert_array_equal(
        found, (x.astype("int32") - a) @ (w.astype("int32") - b), strict=True
    )
    assert instruction in assembly_of(graph)


@pytest.mark.parametrize(
    ("zeros", "instruction"), [((), "vpdpbusd"), ((np.uint8(200),), "vpmaddwd")]
)
def test_conv_integer(model, untuned, zeros, instruction):
    m, w = model(), RNG.integers(-128, 128, (32, 32, 3, 3), "int8")
    x = m.input("x", 1, 32, 14, 14, dtype="uint8")
    proto = m.finish(m.ConvInteger(x, w, *zeros, pads=[1] * 4))
    graph, x = ms.from_onnx(proto), RNG.integers(0, 256, (1, 32, 14, 14), "uint8")
    padded = np.pad(x[0].astype("int32") - (*zeros, 0)[0], [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    (found,) = untuned(graph)(x=x)
    np.testing.assert_array_equal(
        found[0], np.einsum("chwij,ocij->ohw", windows, w.astype("int32"))
    )
    assert instruction in assembly_of(graph)
