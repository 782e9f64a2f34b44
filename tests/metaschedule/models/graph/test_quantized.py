import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import metaschedule as ms
from metaschedule.models.graph.quantization import rounded


def restored(matrix, bits, group, importance=1.0):
    """What (k, n) weights become."""
    codes, scales = rounded(matrix.T, bits, group, importance)
    values = (codes - 2.0 ** (bits - 1)) * scales[..., None].astype(float)
    return values.reshape(len(scales), -1)[:, : len(matrix)].T


@pytest.mark.parametrize(("bits", "most"), [(4, 0.082), (8, 0.006)])
def test_weights_are_rounded_closely(bits, most):
    matrix = np.random.default_rng(0).standard_normal((70, 300), "float32")
    matrix[:, 5] = 0
    error = restored(matrix, bits, 32) - matrix
    assert np.linalg.norm(error) < most * np.linalg.norm(matrix)
    assert not error[:, 5].any()


@pytest.mark.parametrize(("bits", "group"), [(4, 32), (8, 16)])
def test_a_quantised_graph_computes_with_the_rounded_weights(model, untuned, bits, group):
    m = model()
    x, first, last = m.input("x", "n", 64), [m.random(64, 24) for _ in range(3)], m.random(24, 5)
    hidden = m.Relu(m.Sum(*[m.MatMul(x, each) for each in first]))
    graph = ms.from_onnx(m.finish(m.Softmax(m.MatMul(hidden, last))), {"n": (1, 8)})
    narrow, data = graph.quantized(bits, group), m.random(3, 64, scale=0.1)
    # The three are combined, and no product shares a kernel with another, or with the softmax.
    assert len(narrow.tasks()) == len(graph.tasks()) == 3
    hidden = np.maximum(sum(data @ restored(each, bits, group) for each in first), 0)
    right = np.exp(hidden @ restored(last, bits, group))
    np.testing.assert_allclose(untuned(narrow)(x=data)[0], right / right.sum(1)[:, None], 1e-4)
    assert not np.allclose(graph.evaluate(x=data)[0], narrow.evaluate(x=data)[0], 1e-5)


def test_the_inputs_that_a_norm_magnifies_are_rounded_best(model):
    m = model()
    gains, weight = np.where(np.arange(64) % 8, 1, 20).astype("float32"), m.random(64, 200)
    normal = m.LayerNormalization(m.input("x", 50, 64), gains, 0 * gains)
    graph, x = ms.from_onnx(m.finish(normal, m.MatMul(normal, weight))), m.random(50, 64)
    (inputs, right), (_, found) = graph.evaluate(x=x), graph.quantized().evaluate(x=x)
    blind = inputs @ restored(weight, 4, 32)
    assert np.linalg.norm(found - right) < 0.8 * np.linalg.norm(blind - right)


@pytest.mark.parametrize(("bits", "group"), [(4, 32), (4, 64), (8, 8)])
def test_int8_activations_add_a_small_error(model, untuned, bits, group):
    m = model()
    x, weights = m.input("x", 2, "n", 70), [m.random(70, 24), m.random(70, 5)]
    graph = ms.from_onnx(m.finish(*[m.MatMul(x, each) for each in weights]), {"n": (1, 8)})
    narrow, data = graph.quantized(bits, group, activations="int8"), m.random(2, 7, 70)
    # The two layers share their input's bytes.
    assert [n for task, n in narrow.tasks().items() if task.name == "x_bytes"] == [1]
    for found, weight in zip(untuned(narrow)(x=data), weights, strict=True):
        right = data @ restored(weight, bits, group)
        assert 1e-4 < np.linalg.norm(found - right) / np.linalg.norm(right) < 0.006


def test_bfloat16_rounds_the_operands_of_products_and_sums_in_float32(model, untuned):
    m = model()
    weight, kernel = m.random(64, 40), m.random(16, 8, 3, 3)
    x, image = m.input("x", "n", 64), m.input("image", 1, 8, 6, 6)
    proto = m.finish(m.Relu(m.MatMul(x, weight)), m.Conv(image, kernel, pads=[1] * 4))
    graph = ms.from_onnx(proto, {"n": (1, 8)})
    inputs = {"x": m.random(5, 64), "image": m.random(1, 8, 6, 6)}
    half = graph.with_precision("bfloat16")
    for task in half.tasks():
        if task.name.startswith(("matmul", "conv")):
            assert "vdpbf16ps" in ms.build(task, target="llvm -mcpu=znver4").assembly
    found = untuned(half)(**inputs)

    def narrow(array):
        return array.astype(ml_dtypes.bfloat16).astype("float32")

    for each in proto.graph.initializer:
        each.CopyFrom(numpy_helper.from_array(narrow(numpy_helper.to_array(each)), each.name))
    m.check(proto, lambda **_: found, **{key: narrow(each) for key, each in inputs.items()})
    assert not np.allclose(found[0], graph.evaluate(**inputs)[0], atol=1e-4)
    assert graph.with_precision("float32") is graph
    with pytest.raises(ms.ArgumentError, match="bfloat16"):
        graph.with_precision("float16")


def test_what_cannot_be_quantised_is_refused(model):
    m = model()
    x = m.input("x", 2, 4)
    with pytest.raises(ms.WorkloadError, match="no dense layer"):
        ms.from_onnx(m.finish(m.Neg(x))).quantized()
    graph = ms.from_onnx(m.finish(m.MatMul(x, np.full((4, 3), np.inf, "float32"))))
    with pytest.raises(ms.WorkloadError, match="not finite"):
        graph.quantized()
    with pytest.raises(ms.ArgumentError, match="4 or 8"):
        graph.quantized(bits=3)
    with pytest.raises(ms.ArgumentError, match="multiple of 8"):
        graph.quantized(group=6, activations="int8")
    with pytest.raises(ms.ArgumentError, match="int8"):
        graph.quantized(activations="int4")
