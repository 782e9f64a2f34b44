import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import metaschedule as ms
from metaschedule import te, topi

RNG = np.random.default_rng(0)
IMAGE = RNG.normal(size=(2, 3, 9, 8)).astype("float32")


def run(function, *arrays):
    inputs = [te.placeholder(e.shape, str(e.dtype), f"x{n}") for n, e in enumerate(arrays)]
    kernel = ms.build(ms.Workload(inputs, function(*inputs)))
    return kernel(*map(np.ascontiguousarray, arrays))


def windows(fill):
    """Of a 3 × 2 kernel at strides (2, 1), dilation (1, 2) and padding (1, 0, 2, 3)."""
    padded = np.pad(IMAGE, [(0, 0), (0, 0), (1, 2), (0, 3)], constant_values=fill)
    return sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, :, :, ::2]


def test_convolutions_in_both_layouts():
    kernel = RNG.normal(size=(5, 3, 3, 2)).astype("float32")
    right, how = np.einsum("nchwyx,ocyx->nohw", windows(0), kernel), ((2, 1), (1, 0, 2, 3), (1, 2))
    first = run(lambda x, w: topi.nn.conv2d_nchw(x, w, *how), IMAGE, kernel)
    turned = IMAGE.transpose(0, 2, 3, 1), kernel.transpose(2, 3, 1, 0)
    last = run(lambda x, w: topi.nn.conv2d_nhwc(x, w, *how), *turned)
    np.testing.assert_allclose(first, right, atol=1e-5)
    np.testing.assert_allclose(last.transpose(0, 3, 1, 2), right, atol=1e-5)


def test_bytes_add_up_in_the_type_that_is_named():
    x, w = np.full((1, 4, 2, 2), -128, "int8"), np.full((1, 4, 1, 1), -128, "int8")
    assert (run(lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 0, 1, "int32"), x, w) == 65536).all()


@pytest.mark.parametrize(("kind", "fill", "whole"), [("max", -np.inf, np.max), ("avg", 0, np.mean)])
@pytest.mark.parametrize(("layout", "order"), [("NCHW", (0, 1, 2, 3)), ("NHWC", (0, 2, 3, 1))])
def test_pools(kind, fill, whole, layout, order):
    how = (3, 2), (2, 1), (1, 2), (1, 0, 2, 3), kind
    found = run(lambda x: topi.nn.pool2d(x, *how, layout=layout), IMAGE.transpose(order))
    np.testing.assert_allclose(found, whole(windows(fill), (4, 5)).transpose(order), atol=1e-6)


def test_pad_relu_and_softmax():
    x = IMAGE[0, 0]
    padded = np.pad(x, [(1, 1), (2, 2)], constant_values=0.5)
    found = run(lambda x: topi.nn.relu(topi.nn.pad(x, [1, 2], pad_value=0.5)), x)
    assert np.array_equal(found, np.maximum(padded, 0))
    right = np.exp(x) / np.exp(x).sum(0)
    np.testing.assert_allclose(run(lambda x: topi.nn.softmax(x, -2), x), right, rtol=1e-5)


def test_a_pad_of_nothing_is_still_a_stage():
    assert topi.nn.pad(te.placeholder((4,)), [0]).name == "PadInput"


def test_sizes():
    forms = 1, (1, 2), [1, 2, 3, 4], "SAME", "VALID"
    right = [(1, 1, 1, 1), (1, 2, 1, 2), (1, 2, 3, 4), (2, 1, 1, 1), (0, 0, 0, 0)]
    assert [topi.nn.get_pad_tuple(each, (4, 3)) for each in forms] == right
    n = te.var("n", 1, 8)
    assert topi.utils.simplify(n + 3 - n) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: topi.nn.pad(x, [1, 1]), "all 4 dimensions"),
        (lambda x: topi.nn.softmax(x, 4), "no axis 4"),
        (lambda x: topi.nn.conv2d_nchw(x, x, 1, "FULL", 1), "VALID"),
        (lambda x: topi.nn.conv2d_nhwc(x, x, 1, 0, 1), "input channels"),
        (lambda x: topi.nn.pool2d(x, 2, 1, 1, 0, "max", ceil_mode=True), "ceil_mode=False"),
        (lambda x: topi.nn.pool2d(x, 2, 1, 1, 0, "min"), '"max" or "avg"'),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ms.WorkloadError, match=message):
        call(te.placeholder(IMAGE.shape))
