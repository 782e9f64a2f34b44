import numpy as np
import pytest

import metaschedule as ms
from metaschedule.models.graph.quantization import rounded


def restored(matrix, bits, group):
    """What (k, n) weights become, read as ONNX Runtime documents its layout."""
    packed, scales = rounded(matrix.T, bits, group)
    codes = packed if bits == 8 else np.stack([packed & 15, packed >> 4], -1)
    values = (codes.reshape(*scales.shape, group) - 2.0 ** (bits - 1)) * scales[..., None]
    return values.reshape(len(scales), -1)[:, : len(matrix)].T


@pytest.mark.parametrize(("bits", "most"), [(4, 0.09), (8, 0.006)])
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
