"""Sums inside an operator are wider than its narrow inputs."""

import ml_dtypes
import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te, topi

N = te.var("n", 1, 64)


def from_topi(function, dtype, *shapes):
    inputs = [te.placeholder(shape, dtype, f"x{n}") for n, shape in enumerate(shapes)]
    return ms.Workload(inputs, [function(*inputs)])


def pool(x):
    return topi.nn.pool2d(x, 32, 1, 1, 0, "avg")


# A workload of a type, the values that fill its inputs, and those that fill its result.
HALVES = {
    "layer_norm": (lambda t: ops.layer_norm(1, 768, dtype=t), [[10, -10], 1, 0], [1, -1]),
    "a large mean": (lambda t: ops.layer_norm(1, 768, dtype=t), [[256, 258], 1, 0], [-1, 1]),
    "norm": (lambda t: ops.norm(256, 256, dtype=t), [1], 256),
    "avg_pool2d": (lambda t: ops.avg_pool2d(1, 32, 32, 1, 32, dtype=t), [100], 100),
    "softmax": (lambda t: ops.softmax(1, 65536, t), [0], 2**-16),
    "attention": (lambda t: ops.attention(1, 2, 64, dtype=t), [32] * 3, 32),
    "causal": (lambda t: ops.attention(2, 40, 64, True, t, kv_heads=1), [256] * 3, 256),
    "dense": (lambda t: ops.dense(1, 1, 2, dtype=t), [[256, 1], 256, -65280], 512),
    "gelu": (lambda t: ops.dense(1, 1, 2, False, "gelu", t), [256, -256], 0),
    "bn": (lambda t: ops.conv2d_bn_relu(1, 1, 1, 2, 1, 1, dtype=t), [256, 256, 0, 0, 2**-9], 256),
    "topi.pool2d": (lambda t: from_topi(pool, t, (1, 1, 32, 32)), [100], 100),
    "topi.softmax": (lambda t: from_topi(topi.nn.softmax, t, (1, 65536)), [0], 2**-16),
}  # fmt: skip


def check(workload, values, wanted, dtype, **sizes):
    inputs = workload.args_info[:-1]
    arrays = [np.resize(v, e.shape_at(sizes)).astype(e.dtype) for v, e in zip(values, inputs)]
    for run in (workload.evaluate, ms.build(workload)):
        result = run(*arrays)
        assert result.dtype == dtype
        np.testing.assert_array_equal(result.astype(float), np.resize(wanted, result.shape))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("make", "values", "wanted"), HALVES.values(), ids=HALVES)
def test_only_the_result_of_halves_is_rounded(make, values, wanted, dtype):
    check(make(np.dtype(dtype).name), values, wanted, dtype)


def test_a_symbolic_count_is_not_rounded():
    check(ops.layer_norm(1, N, dtype="float16"), [[10, -10], 1, 0], [1, -1], "float16", n=70000)


def test_attention_of_halves_does_not_store_its_scores():
    workload = ops.attention(4, 4096, 32, causal=True, dtype="float16")
    assert ms.design_space(workload, "llvm -num-cores=2").default().plan.at().scratch_bytes < 16e6


def test_narrow_integers_do_not_wrap():
    check(ops.matmul(1, 1, 3, dtype="uint16"), [65535] * 2, 3 * 65535**2, "int64")
    check(ops.cumsum(1, 300, "int8"), [-128], -128 * np.arange(1, 301), "int32")
    check(ops.cumsum(1, 3, "uint16"), [65535], 65535 * np.arange(1, 4), "int64")
    conv = from_topi(lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 0, 1), "int8", *[(1, 4, 1, 1)] * 2)
    check(conv, [-128] * 2, 65536, "int32")
