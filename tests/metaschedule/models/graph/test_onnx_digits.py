"""Small results keep their digits, and each type its precision."""

import math

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import metaschedule as ms


def tanh_gelu(x):
    return x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))


FUNCTIONS = [
    ("Softplus", {}, lambda x: np.logaddexp(x, 0)),
    ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ("Elu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
    ("Gelu", {}, np.vectorize(lambda x: x * math.erfc(-x / math.sqrt(2)) / 2)),
    ("Gelu", {"approximate": "tanh"}, tanh_gelu),
    ("Sigmoid", {}, lambda x: 1 / (1 + np.exp(-x))),
    ("Swish", {}, lambda x: x / (1 + np.exp(-x))),
    ("Tanh", {}, np.tanh),
    ("Erf", {}, np.vectorize(math.erf)),
]


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.parametrize(("operator", "attributes", "exact"), FUNCTIONS)
def test_small_results_keep_their_digits(model, untuned, dtype, rtol, operator, attributes, exact):
    sizes = np.r_[np.geomspace(1e-20, 1, 41), np.arange(0, 20, 0.125), 30, 80, 1e4, 1e30]
    x = np.r_[sizes, -sizes, np.nan].astype(dtype)
    m = model(opset=24)
    y = getattr(m, operator)(m.input("x", len(x), dtype=dtype), **attributes)
    graph = ms.from_onnx(m.finish(y))
    with np.errstate(all="ignore"):
        wanted = exact(x.astype("float64"))
    for run in (graph.evaluate, untuned(graph)):
        np.testing.assert_allclose(run(x=x)[0], wanted, rtol, 100 * np.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_infinities_give_the_limits(model, untuned, dtype):
    m = model(opset=20)
    x = m.input("x", 2, dtype=dtype)
    run = untuned(ms.from_onnx(m.finish(m.Softplus(x), m.Elu(x), m.Gelu(x))))
    results = run(x=np.array([-np.inf, np.inf], dtype))
    assert np.array(results).tolist() == [[0, np.inf], [-1, np.inf], [0, np.inf]]


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 2e-6), ("float64", 1e-14)])
def test_the_log_of_a_share_near_one(model, untuned, dtype, rtol):
    rows = [[0, -17, -20], [-45, 5, -np.inf], [3, 3, -1], [2, 2, 2], [1, np.nan, 0], [-np.inf] * 3]
    m = model()
    graph = ms.from_onnx(m.finish(m.LogSoftmax(m.input("x", 6, 3, dtype=dtype))))
    with np.errstate(all="ignore"):
        gaps = rows - np.max(rows, 1, keepdims=True)
        wanted = gaps - np.logaddexp.reduce(gaps, 1, keepdims=True)
    for run in (graph.evaluate, untuned(graph)):
        np.testing.assert_allclose(run(x=np.array(rows, dtype))[0], wanted, rtol)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_missing_bound_of_the_old_clip_is_the_end_of_float32(model, dtype):
    m = model(opset=7)
    x = m.input("x", 3, dtype=dtype)
    graph = ms.from_onnx(m.finish(m.Clip(x, min=0.0), m.Clip(x, max=0.0), m.Clip(x)))
    results, most = graph.evaluate(x=np.array([-np.inf, 1, np.inf], dtype)), np.finfo("f4").max
    assert np.array(results).tolist() == [[0, 1, most], [-most, 0, 0], [-most, 1, most]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("stash_type", "stash"), [(1, "float32"), (11, "float64")])
def test_norms_standardise_in_the_wider_of_their_types(model, untuned, dtype, stash_type, stash):
    m = model(opset=23)
    x, scale = m.input("x", 1, 4, dtype=dtype), np.full(4, 1 / 3, dtype)
    options = {"stash_type": stash_type, "epsilon": 0.25}
    outputs = m.LayerNormalization(x, scale, outputs=3, **options)
    outputs.append(m.GroupNormalization(x, scale, 0 * scale, num_groups=1, **options))
    outputs.append(m.RMSNormalization(x, scale, **options))
    data = (2**22 + np.array([[0, 0.5, 1.5, 2]]) + 2**-4).astype(dtype)  # float32 rounds these
    data = data - 2**22 if dtype == stash == "float32" else data
    seen = data.astype("float64")
    mean, inverse = seen.mean(keepdims=True), (seen.var(keepdims=True) + 0.25) ** -0.5
    y, rms = (seen - mean) * inverse * scale, seen * ((seen**2).mean() + 0.25) ** -0.5 * scale
    results = untuned(ms.from_onnx(m.finish(*outputs)))(x=data)
    assert [each.dtype for each in results] == [dtype, stash, stash, dtype, dtype]
    for result, wanted in zip(results, (y, mean, inverse, y, rms)):
        np.testing.assert_allclose(result, wanted, 1e-14 if dtype == stash == "float64" else 1e-6)


def test_a_graph_of_float64_keeps_its_precision(model, untuned):
    m = model(opset=23)
    x, some = m.input("x", 1, 3, 4, 4, dtype="float64"), m.rng.uniform(0.5, 1, 3)
    outputs = [m.LeakyRelu(x), m.HardSigmoid(x), m.Mean(x, x, x), m.Softmax(x), m.ReduceL2(x)]
    outputs += [m.Pow(m.Abs(x), np.array(0.3)), m.Pad(x, [0, 1] * 4, np.array(0.1))]
    outputs += [m.InstanceNormalization(x, some, some), m.Where(m.Less(x, m.Neg(x)), x, some[:1])]
    outputs += [m.BatchNormalization(m.Conv(x, m.rng.random((3, 3, 1, 1))), *[some] * 4)]
    outputs += [m.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4), m.Attention(x, x, x)]
    outputs += [m.Gemm(m.Flatten(x), m.rng.random((48, 3)), some, alpha=0.1, beta=0.3)]
    proto, data = m.finish(*outputs), m.rng.uniform(-1, 1, (1, 3, 4, 4))
    expected = ReferenceEvaluator(proto).run(None, {"x": data})
    for name, result, wanted in zip(outputs, untuned(ms.from_onnx(proto))(x=data), expected):
        np.testing.assert_allclose(result, wanted, 1e-12, 1e-14, err_msg=name, strict=True)


def test_integers_do_not_pass_through_float32(model):
    m, big = model(), 2**24 + 1
    x, one = m.input("x", 1, 1, dtype="int64"), np.ones((1, 1), "int64")
    outputs = [m.Gemm(x, one, alpha=3.0), m.Gemm(x, one, x, alpha=0.5, beta=0.5), m.ReduceL2(x)]
    results = ms.from_onnx(m.finish(*outputs)).evaluate(x=big * one)
    np.testing.assert_array_equal(results, np.array([[[3 * big]], [[big]], [[big]]]), strict=True)


def test_statistics_of_another_type_leave_the_result_its_own(model):
    m = model()
    y = m.BatchNormalization(m.input("x", 1, 2), *[np.full(2, 4.0)] * 4, epsilon=0.0)
    (result,) = ms.from_onnx(m.finish(y)).evaluate(x=np.float32([[4, 5]]))
    np.testing.assert_array_equal(result, np.float32([[4, 6]]), strict=True)
