import itertools
import math

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te


def inputs(workload, **sizes):
    rng = np.random.default_rng(0)
    return [
        rng.uniform(-2, 2, info.shape_at(sizes)).astype(info.dtype)
        for info in workload.args_info[:-1]
    ]


def check(workload, reference, **sizes):
    arrays = inputs(workload, **sizes)
    result, expected = workload.evaluate(*arrays), reference(*arrays)
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)


def windows(x, kernel, stride, padding, dilation=1, fill=0.0):
    """(n, outputs..., c, taps...)"""
    rank = x.ndim - 2
    kernel, stride, padding = (np.broadcast_to(v, rank) for v in (kernel, stride, padding))
    x = np.pad(x, [(0, 0), *[(p, p) for p in padding], (0, 0)], constant_values=fill)
    reach = tuple((kernel - 1) * dilation + 1)
    view = np.lib.stride_tricks.sliding_window_view(x, reach, tuple(range(1, rank + 1)))
    steps = [1, *stride, 1] + [dilation] * rank
    return view[tuple(slice(None, None, step) for step in steps)]


def convolve(x, w, stride=1, padding=0, dilation=1, groups=1):
    rank = x.ndim - 2
    parts = [
        np.tensordot(
            windows(a, w.shape[:rank], stride, padding, dilation), np.moveaxis(b, -2, 0), rank + 1
        )
        for a, b in zip(np.split(x, groups, -1), np.split(w, groups, -1))
    ]
    return np.concatenate(parts, -1)


def softmax(x):
    exp = np.exp(x - x.max(-1, keepdims=True))
    return exp / exp.sum(-1, keepdims=True)


@pytest.mark.parametrize(("a_t", "b_t"), list(itertools.product([False, True], repeat=2)))
def test_products(a_t, b_t):
    def reference(a, b):
        return (a.mT if a_t else a) @ (b.mT if b_t else b)

    check(ops.matmul(3, 5, 7, a_t, b_t), reference)
    check(ops.batch_matmul(2, te.var("m"), 5, 7, a_t, b_t), reference, m=4)


def test_bytes_accumulate_in_int32():
    a = np.full((1, 3), 100, "int8")
    assert ops.matmul(1, 1, 3, b_t=True, dtype="int8").evaluate(a, a).tolist() == [[30000]]


def test_dense():
    erf = np.vectorize(math.erf)
    check(ops.dense(3, 4, 5, bias=False), np.matmul)
    check(ops.dense(3, 4, 5, activation="ReLU"), lambda x, w, b: np.maximum(x @ w + b, 0))
    check(
        ops.dense(3, 4, 5, activation="gelu"),
        lambda x, w, b: (x @ w + b) * (1 + erf((x @ w + b) / 2**0.5)) / 2,
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"stride": 2, "padding": 1}, {"dilation": 2, "padding": 3}, {"groups": 2}, {"groups": 4}],
)
def test_convolutions(options):
    def reference(x, w):
        return convolve(x, w, **options)

    check(ops.conv1d(2, te.var("w", 8, 32), 4, 8, 3, **options), reference, w=9)
    check(ops.conv2d(1, 6, 7, 4, 4, (1, 3), **options), reference)
    check(ops.conv3d(1, 4, 5, 3, 4, 8, 2, **options), reference)


def test_depthwise_and_fused_convolutions():
    check(
        ops.depthwise_conv2d(1, 6, 5, 3, 3, 2, 1),
        lambda x, w: convolve(x, w[0][:, :, None], 2, 1, groups=3),
    )
    check(
        ops.conv2d_bn_relu(1, 6, 5, 2, 3, 3, 2, 1),
        lambda x, w, b, offset, scale: np.maximum((convolve(x, w, 2, 1) + b) * scale + offset, 0),
    )


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation"),
    [
        (4, 2, 1, 1),
        (3, 2, 0, 1),
        (3, 1, 1, 1),
        (2, 3, 0, 1),
        (5, 3, 4, 1),
        (3, 2, 2, 2),
        (1, 2, 1, 1),
    ],
)
def test_transposed_convolution_scatters(kernel, stride, padding, dilation):
    def reference(x, w):
        height, width = ((n - 1) * stride + (kernel - 1) * dilation + 1 for n in x.shape[1:3])
        out = np.zeros((1, height, width, 3))
        for i, j, a, b in np.ndindex(*x.shape[1:3], kernel, kernel):
            out[:, i * stride + a * dilation, j * stride + b * dilation] += x[:, i, j] @ w[a, b]
        return out[:, padding : height - padding, padding : width - padding]

    workload = ops.conv2d_transpose(
        1, te.var("h", 3, 9), 5, 2, 3, kernel, stride, padding, dilation
    )
    check(workload, reference, h=4)


def test_transposed_convolution_multiplies_no_inserted_zero():
    assert ops.T2D().flops() == 2 * (4 * 4 * 512) * (4 * 4 * 256)


def test_pooling_ignores_the_padding():
    check(ops.max_pool2d(1, 5, 6, 2, 3, 2, 1), lambda x: windows(x, 3, 2, 1, fill=-9).max((-1, -2)))
    check(ops.avg_pool2d(1, 5, 6, 2, 2), lambda x: windows(x, 2, 2, 0).mean((-1, -2)))
    check(
        ops.avg_pool2d(1, 5, 6, 2, 3, 2, 1),
        lambda x: np.nanmean(windows(x, 3, 2, 1, fill=np.nan), (-1, -2)),
    )


def test_normalizations():
    def layer_norm(x, scale, bias):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(
            x.var(1, keepdims=True) + 1e-5
        ) * scale + bias

    check(ops.softmax(3, 7), softmax)
    check(ops.layer_norm(3, te.var("n")), layer_norm, n=7)
    check(ops.norm(3, 4, batch=2), lambda x: np.linalg.norm(x, axis=(1, 2)))


@pytest.mark.parametrize("causal", [False, True])
def test_attention(causal):
    mask = np.triu(np.full((5, 5), -np.inf), 1) if causal else 0
    workload = ops.attention(2, te.var("t", 1, 16), 4, causal)
    check(workload, lambda q, k, v: softmax(q @ k.mT / 2 + mask) @ v, t=5)
    check(ops.transpose_batch_matmul(1, 3, 2, 4), lambda q, k: np.einsum("bihd,bjhd->bhij", q, k))


IMAGE, KERNEL, FEATURES = (1, 224, 224, 3), (7, 7, 3, 64), (1, 112, 112, 64)
SHAPES = {
    "C1D": [(1, 256, 64), (3, 64, 128), (1, 128, 128)],
    "C2D": [IMAGE, KERNEL, FEATURES],
    "C3D": [(1, 16, 224, 224, 3), (7, *KERNEL), (1, 8, 112, 112, 64)],
    "DEP": [(1, 112, 112, 32), (1, 3, 3, 32), (1, 112, 112, 32)],
    "DIL": [IMAGE, KERNEL, (1, 109, 109, 64)],
    "GMM": [(1, 128, 128)] * 3,
    "GRP": [(1, 56, 56, 64), (3, 3, 16, 128), (1, 28, 28, 128)],
    "T2D": [(1, 4, 4, 512), (4, 4, 512, 256), (1, 8, 8, 256)],
    "CBR": [IMAGE, KERNEL, (64,), (64,), (64,), FEATURES],
    "TBG": [(1, 128, 12, 64), (1, 128, 12, 64), (1, 12, 128, 128)],
    "NRM": [(1, 256, 256), (1,)],
    "SFM": [(256, 256)] * 2,
}


def test_benchmarks_have_the_published_shapes():
    assert list(ops.BENCHMARKS) == list(SHAPES)
    for name, shapes in SHAPES.items():
        workload = ops.by_name(name.lower())()
        assert (workload.name, [info.shape for info in workload.args_info]) == (name, shapes)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.by_name("matmull"), "Did you mean 'matmul'"),
        (lambda: ops.matmul(-1, 2, 2), "m must be a whole number"),
        (lambda: ops.matmul(2, "2", 2), "n must be a whole number"),
        (lambda: ops.matmul(2, 2, 2, a_t="false"), "a_t must be true or false"),
        (lambda: ops.dense(2, 2, 2, activation="rlu"), "Did you mean 'relu'"),
        (lambda: ops.conv2d(1, 2, 8, 4, 4, 3), "h=2 with padding 0 leaves no output"),
        (lambda: ops.conv2d(1, 8, 8, 4, 6, 3, groups=4), "groups=4 must divide co=6"),
        (lambda: ops.conv2d(1, 8, 8, 4, 4, 3, stride=0), "stride must be a whole number"),
        (lambda: ops.conv2d(1, 8, 8, 4, 4, (3, 3, 3)), "one number or 2"),
        (lambda: ops.max_pool2d(1, 8, 8, 4, 2, padding=2), "a window is empty"),
        (lambda: ops.softmax(2, 2, "int32"), "float32 or float64"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(ms.WorkloadError, match=message):
        make()
