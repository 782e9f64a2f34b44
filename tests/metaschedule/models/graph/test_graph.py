import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te

rng = np.random.default_rng(0)


def test_a_graph_of_workloads_and_expressions():
    m = te.var("m", 1, 16)
    x, w, b = te.placeholder((m, 4), name="x"), te.placeholder((4, 6)), te.placeholder((6,))
    values = {each: rng.standard_normal(each.shape, "float32") for each in (w, b)}
    y = ms.Graph.apply(ops.dense(te.var("rows"), 6, 4, activation="relu"), x, w, b)
    doubled = te.compute((m, 6), lambda i, j: 2 * y[i, j], name="doubled")
    graph = ms.Graph([x], ms.Graph.apply(ops.softmax(m, 6), doubled), values)
    data = rng.standard_normal((3, 4), "float32")
    exp = np.exp(2 * np.maximum(data @ values[w] + values[b], 0))
    np.testing.assert_allclose(graph.evaluate(x=data)[0], exp / exp.sum(1)[:, None], rtol=1e-5)
    assert repr(graph) == "model(x: float32[m, 4]) -> softmax: float32[m, 6]"
    dense, _ = graph.tasks()
    assert dense._program.constants == {"w1", "w2"}
    assert len(dense._program.stages) == 2


def test_a_long_chain_is_split_and_needs_no_recursion():
    x = y = te.placeholder((3,), name="x")
    for _ in range(1100):
        y = te.compute((3,), lambda i, y=y: y[i] + 1)
    (result,) = ms.Graph([x], y).evaluate(x=np.zeros(3, "float32"))
    assert result.tolist() == [1100] * 3


def test_mistakes_are_named():
    x, w = te.placeholder((4,), name="x"), te.placeholder((4,), name="w")
    y = te.compute((4,), lambda i: x[i] * w[i])
    half = te.compute((2,), lambda i: x[i])
    with pytest.raises(ms.WorkloadError, match="'w' is neither"):
        ms.Graph([x], y)
    with pytest.raises(ms.ArgumentError, match=r"'w' must be float32 of shape \(4,\)"):
        ms.Graph([x], y, {w: np.ones(4)})
    with pytest.raises(ms.WorkloadError, match="outside the shape"):
        ms.Graph([x], te.compute((4,), lambda i: half[i]))
    with pytest.raises(ms.WorkloadError, match=r"cannot take .* as 'x'"):
        ms.Graph.apply(ops.softmax(2, 2), te.placeholder((2, 3)))
    graph = ms.Graph([x, w], y)
    with pytest.raises(ms.ArgumentError, match="missing inputs: w"):
        graph.evaluate(x=np.ones(4, "float32"))
    with pytest.raises(ms.ArgumentError, match="Did you mean 'w'"):
        graph.evaluate(ww=np.ones(4, "float32"))


def test_a_gather_is_checked_against_the_slice_that_it_reads(model):
    m = model()
    picked = m.Gather(m.Slice(m.input("x", 8), [0], [4]), m.input("at", 1, dtype="int64"))
    graph = ms.from_onnx(m.finish(picked))
    assert graph.evaluate(x=np.arange(8, dtype="float32"), at=np.array([-1]))[0] == 3
    with pytest.raises(ms.ArgumentError, match="outside"):
        graph.evaluate(x=m.random(8), at=np.array([5]))


@pytest.mark.parametrize(("height", "width", "points"), [(12, 48, 36), (12, 14, 16), (13, 14, 0)])
def test_winograd(model, untuned, height, width, points):
    m = model()
    x = m.input("x", "n", 64, height, width)
    proto = m.finish(m.Add(m.Relu(m.conv_bn(x, 64, 64, 3)), x))
    graph = ms.from_onnx(proto, {"n": (1, 2)})
    products = [w.args_info[1].shape for w in graph.tasks() if w.name == "winograd"]
    assert products == [(points, 64, 64)] * bool(points)
    assert "winograd" not in str(ms.from_onnx(proto, {"n": 1}, winograd=False))
    model.check(proto, untuned(graph), x=m.random(2, 64, height, width))


@pytest.mark.parametrize(("height", "width"), [(12, 48), (12, 14)])
def test_winograds_form_keeps_what_is_not_finite_to_its_window(height, width):
    rng = np.random.default_rng(0)
    x, w = te.placeholder((height + 2, width + 2, 64), name="x"), te.placeholder((3, 3, 64, 64))
    u, weight = te.placeholder((64, 8)), rng.standard_normal(w.shape, "float32") / 24
    p, q, c = (te.reduce_axis(n) for n in (3, 3, 64))
    y = te.compute(
        (height, width, 64), lambda i, j, o: te.sum(x[i + p, j + q, c] * w[p, q, c, o], [p, q, c])
    )
    relu = te.compute(y.shape, lambda *at: te.if_then_else(y[at] > 0, y[at], 0))
    outputs = [relu, te.einsum("ijc,co->ijo", relu, u)]
    graph = ms.Graph([x], outputs, {w: weight, u: np.ones((64, 8), "float32")})
    assert "winograd" in str(graph)
    with pytest.warns(UserWarning, match="untuned"):
        model = ms.compile(graph)
    for value in (np.inf, -np.inf, np.nan, 3e38, 1):
        image = rng.standard_normal(x.shape, "float32")
        image[5, 6, 7] = value
        windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (0, 1))
        right = np.einsum("ijcpq,pqco->ijo", windows, weight)
        right = np.where(right > 0, right, 0)
        found, total = model(x=image)
        np.testing.assert_allclose(found, right, rtol=1e-4, atol=1e-4)
        assert np.isfinite(total).all(2).sum() >= height * width - 9
        if value == np.inf and width == 14:
            np.testing.assert_allclose(graph.evaluate(x=image)[0], right, rtol=1e-4, atol=1e-4)
