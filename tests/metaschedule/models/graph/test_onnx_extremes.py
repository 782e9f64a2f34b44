"""Operators whose plain formula, or whose body in ONNX, overflows though the result does not."""

import math

import numpy as np
import pytest

import metaschedule as ms

INF, F16, F32 = math.inf, np.float16, np.float32
ROWS = [[800, 800], [-800, -800], [INF, 0], [-INF, -INF], [np.nan, INF], [0, -40]]
SUMS = [800 + math.log(2), -800 + math.log(2), INF, -INF, np.nan, math.exp(-40)]
LARGE = np.full((1, 1, 1, 64), 140, F16)
CASES = {
    "log-sum-exp": ("ReduceLogSumExp", [F32(ROWS)], {"axes": [1], "keepdims": 0}, F32(SUMS)),
    "in float64": ("ReduceLogSumExp", [np.array(ROWS)], {"axes": [1], "keepdims": 0}, SUMS),
    "log-sum": ("ReduceLogSum", [F16([6e4, 6e4])], {}, F16([math.log(12e4)])),
    "mean": ("MeanVarianceNormalization", [F32([1e4, 1e4 + 1])], {"axes": [0]}, F32([-1, 1])),
    "variance": ("MeanVarianceNormalization", [F16([300, -300])], {"axes": [0]}, F16([1, -1])),
    "celu": ("Celu", [F32([-1e-9, 3e38, -INF])], {"alpha": 0.5}, F32([-1e-9, 3e38, -0.5])),
    "selu": ("Selu", [F32([-1e-9, 100])], {"alpha": 2.0, "gamma": 3.0}, F32([-6e-9, 300])),
    "shrink": ("Shrink", [np.int8([-128, 127])], {"lambd": 200.0}, np.int8([0, 0])),
    "loss": ("SoftmaxCrossEntropyLoss", [F16([[0, 99]] * 999), np.zeros(999, int)], {}, F16(99)),
    "attention": ("Attention", [LARGE] * 3 + [None] + [LARGE] * 2, {}, LARGE),
    "conv": ("Conv", [F16([[[300]]])] * 2 + [F16([-6e4])], {}, F16([[[3e4]]])),
    "transposed": ("ConvTranspose", [F16([[[300]]])] * 2 + [F16([-6e4])], {}, F16([[[3e4]]])),
    "scatter": (
        "ScatterElements", [F16([-6e4]), np.array([0, 0]), F16([6e4, 6e4])], {"reduction": "add"},
        F16([6e4]),
    ),
}  # fmt: skip


@pytest.mark.parametrize(("operator", "arrays", "attributes", "wanted"), CASES.values(), ids=CASES)
def test_extreme_inputs(model, untuned, operator, arrays, attributes, wanted):
    m = model(opset=23 if operator == "Attention" else 17)
    feed = {f"x{n}": each for n, each in enumerate(arrays) if each is not None}
    for name, each in feed.items():
        m.input(name, *each.shape, dtype=each.dtype)
    names = ["" if each is None else f"x{n}" for n, each in enumerate(arrays)]
    y = getattr(m, operator)(*names, outputs=3 if "" in names else 1, **attributes)
    graph = ms.from_onnx(m.finish(y[0] if "" in names else y))
    for run in (graph.evaluate, untuned(graph)):
        np.testing.assert_allclose(run(**feed)[0], np.asarray(wanted), 1e-6, strict=True)


def test_a_negative_scale_is_refused_where_its_root_would_be_taken(model):
    m = model(opset=23)
    x = m.input("x", 1, 1, 2, 4)
    with pytest.raises(ms.WorkloadError, match="a negative scale"):
        ms.from_onnx(m.finish(m.Attention(x, x, x, scale=-1.0, softcap=5.0)))


def test_a_decoder_of_halves_keeps_its_cache_in_halves(model, untuned):
    m = model(opset=23)
    x = m.input("x", 1, 1, 1, 64, dtype="float16")
    past = [m.input(name, 1, 1, "old", 64, dtype="float16") for name in "kv"]
    proto = m.finish(*m.Attention(x, x, x, "", *past, outputs=3))
    run = untuned(ms.from_onnx(proto, past=(0, 8)))
    cache = run.new_cache()
    for x in (LARGE, LARGE / 2):  # the second query attends to the first, larger key
        np.testing.assert_array_equal(run(cache, x=x)[0], LARGE, strict=True)
