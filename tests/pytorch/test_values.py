"""Eager PyTorch's values by both routes, where a rewrite or a naive formula would give others."""

import math

import pytest
import torch
from torch import tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves
from torch_routes import compiled, imported

import metaschedule as ms

NAN, INF = math.nan, math.inf
both_routes = pytest.mark.parametrize("route", [imported, compiled])


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def ramp(*shape):
    return torch.arange(float(math.prod(shape))).reshape(shape)


def attend(**options):
    return lambda q, k, v, *mask: F.scaled_dot_product_attention(q, k, v, *mask, **options)


def in_autocast(x, w):
    with torch.autocast("cpu"):
        y = x @ w
    return y, y.float() @ w


def through_views(x):
    y = x * 2
    y[:, 1] = 7
    y[1:].t()[::2] += x[1:].t()[::2]
    y[y > 12] = -1
    return y.relu_() + 0


_HEADS = noise(1, 2, 3, 4), noise(1, 2, 5, 4), noise(1, 2, 5, 6)
_SEEN = tensor([[True, False, True, True, False], [False] * 5, [True] * 5])
_HUGE = torch.full((1, 1, 2, 64), 140.0).half()
_DIVIDENDS = [2.0, -2.0, 1e20, 7.5, 3e38, 1e-40, -0.0, INF, 1.0, 5.0, 1.0]
_DIVISORS = [0.2, 0.2, 3.0, -2.5, 1e-7, 3e-42, 2.0, 2.0, -INF, 0.0, 0.1]

CASES = {
    "a small constant in a sum": (lambda x: x / (x.abs().sum() + 1e-8), torch.zeros(3)),
    "a small constant in a norm": (lambda x: x / (x.norm() + 1e-8), torch.zeros(3)),
    "a small constant in a logarithm": (lambda x: torch.log(x + 1e-10), torch.zeros(3)),
    "a factor near 1": (lambda x: x * 1.000001 - x, tensor([1e6], dtype=torch.float64)),
    "two clamps": (lambda x: x.clamp(-1, 1).clamp(2, 5), tensor([0.0, 3.0, NAN])),
    "crossed bounds": (lambda x: x.clamp(3, 1), tensor([0.0, 2.0, 4.0])),
    "index_put that accumulates": (
        lambda x, i, v: x.index_put((i,), v, accumulate=True),
        tensor([1.0, 2.0]), tensor([0, 1, -1]), tensor([10.0, 20.0, 5.0]),
    ),
    "changes through views": (through_views, ramp(3, 4)),
    "nearest by 0.7": (lambda x: F.interpolate(x, scale_factor=0.7), ramp(1, 1, 10)),
    "nearest by 1.05": (lambda x: F.interpolate(x, scale_factor=(1.05, 2.04)), ramp(1, 2, 10, 13)),
    "bicubic by 0.9": (
        lambda x: F.interpolate(x, scale_factor=0.9, mode="bicubic", antialias=True),
        1 + ramp(1, 1, 10, 7),
    ),
    "a fractional range": (lambda x: x + torch.arange(0, 0.6, 0.1), tensor(1.0)),
    "a row that is all masked": (attend(), *_HEADS, _SEEN),
    "a row of minus infinity": (attend(), *_HEADS, _SEEN.float().log()),
    "attention past float16": (attend(), _HUGE, _HUGE, noise(1, 1, 2, 64, dtype=torch.float16)),
    "a negative scale": (attend(scale=-0.5, is_causal=True), *_HEADS),
    "divisor_override": (
        lambda x: F.avg_pool2d(x, 2, divisor_override=3), torch.full((1, 1, 2, 2), 6.0)
    ),
    "a scatter's mean": (
        lambda x, i, v: [x.scatter_reduce(0, i, v, "mean", include_self=e) for e in (False, True)],
        tensor([5.0, 9.0]), tensor([0, 0]), tensor([1.0, 3.0]),
    ),
    "label_smoothing": (
        lambda x, y: F.cross_entropy(x, y, label_smoothing=0.3), noise(3, 4), tensor([0, 3, -100])
    ),
    "softmax's dtype": (lambda x: x.softmax(-1, dtype=torch.float64), noise(2, 5).half()),
    "a beta of 0": (
        lambda c, a, b: torch.baddbmm(c, a, b, beta=0, alpha=2),
        torch.full((1, 2, 2), NAN), ramp(1, 2, 3), ramp(1, 3, 2),
    ),
    "a norm's keepdim": (lambda x: torch.linalg.vector_norm(x, keepdim=True), noise(2, 3)),
    "strides of a transposed tensor": (lambda x: x.t().as_strided((2, 2), (1, 2)) + 1, ramp(2, 3)),
    "strides of an input": (lambda x: x.as_strided((2, 2), (1, 2), 1) + 1, ramp(2, 3).t()),
    "logaddexp": (torch.logaddexp, tensor([95.0, -INF, INF]), tensor([94.0, -INF, INF])),
    "logsigmoid": (F.logsigmoid, tensor([-110.0, 30.0, 0.0])),
    "near 0": (
        lambda x: [f(x) for f in (torch.log1p, torch.expm1, torch.sinh, torch.atanh, F.elu)],
        tensor([1e-9, -1e-9, 0.5]),
    ),
    "softplus": (lambda x: F.softplus(x, 2.0, 5.0), tensor([-30.0, 2.4, 2.6, 100.0])),
    "logsumexp": (lambda x: x.logsumexp(1), tensor([[1000.0, 999.0], [-INF, -INF], [INF, 1.0]])),
    "a huge deviation": (lambda x: x.std(), tensor([1e25, -1e25, 0.0])),
    "log2 of powers of 2": (lambda x: x.log2().floor(), 2.0 ** torch.arange(-40, 40).double()),
    "large integers divided": (
        lambda x: [x // 10, x % -10, x.div(10, rounding_mode="trunc"), x.fmod(10)],
        tensor([1700000019, -1700000019, 2**62 + 19]),
    ),
    "floats divided": (
        lambda a, b: [a[:4] // b[:4], a[5:] % b[5:], a[:4].fmod(b[:4])],
        tensor(_DIVIDENDS), tensor(_DIVISORS),
    ),
    "doubles divided": (
        lambda a, b: [a // b, a % b, a.fmod(b)],
        tensor([*_DIVIDENDS, 1e300, 1e-310], dtype=torch.float64),
        tensor([*_DIVISORS, 7e-5, 3e-320], dtype=torch.float64),
    ),
    "a divisor past float16": (lambda x: [x / 100000.0, x * 1e-8], tensor([50000.0]).half()),
    "a threshold in float16": (lambda x: x == 0.1, tensor([0.1, 0.2]).half()),
    "a constant in float64": (lambda x: x + math.pi, torch.zeros(2, dtype=torch.float64)),
    "layer_norm in float64": (
        lambda x: F.layer_norm(x, (8,)).float(), 3e7 + noise(2, 8, dtype=torch.float64)
    ),
    "a bias in float16": (
        F.linear, tensor([[300.0]]).half(), tensor([[300.0]]).half(), tensor([-60000.0]).half()
    ),
    "a sum of conditions": (lambda x: (x > 0) + (x > 1), tensor([3.0, 0.5, -1.0])),
    "promotion": (
        lambda i, h: [i * 0.5, i + h, i.sum(), h * tensor(2.0).double(), i + 300, i.bool().byte()],
        tensor([3, 200], dtype=torch.uint8), tensor([0.5, 2.0]).half(),
    ),
    "floats to narrow integers": (lambda x: [x.byte(), x.char(), x.long()], tensor([-1.5, 300.0])),
}  # fmt: skip
_RELATIVE = {torch.float64: 1e-13, torch.float16: 1e-3}


def assert_same(found, wanted):
    """By relative error alone, so that small results count."""
    for ours, theirs in zip(found, tree_leaves(wanted), strict=True):
        rtol = _RELATIVE.get(theirs.dtype, 1e-5) if theirs.is_floating_point() else 0
        torch.testing.assert_close(ours, theirs, rtol=rtol, atol=0, equal_nan=True)


@both_routes
@pytest.mark.parametrize("name", CASES)
def test_the_values_are_eagers(name, route):
    function, *inputs = CASES[name]
    assert_same(route(function, inputs)(*inputs), function(*inputs))


SIZES = {
    "a negative size divided": lambda x: x + -(-x.shape[0] // 4) + (3 - x.shape[0]) % 4,
    "a size as a float": lambda x: x / x.shape[0] ** 0.5 + x.shape[0] ** -0.5,
    "a size rounded": lambda x: x[: math.ceil(x.shape[0] / 4)] + 1,
    "slices past the end": lambda x: [x[:3] + 1, x[-3:] + 1, x[1::2] + 1],
    "the greater of two sizes": lambda x: x * max(x.shape[0] - 1, 1),
    "a roll and a pad": lambda x: F.pad(x.roll(3), (2, 1)) + 1,
}


@both_routes
@pytest.mark.parametrize("name", SIZES)
def test_arithmetic_on_a_symbolic_size(name, route):
    run = route(SIZES[name], [ramp(8)], {"x_0": {0: (1, 16)}})
    for size in (9, 16, 5):
        assert_same(run(ramp(size)), SIZES[name](ramp(size)))


@pytest.mark.parametrize("name", SIZES)
def test_small_sizes_are_right_or_refused(name):
    run = imported(SIZES[name], [ramp(8)], {"x_0": {0: (1, 16)}})
    for size in (1, 2, 3):
        try:
            assert_same(run(ramp(size)), SIZES[name](ramp(size)))
        except ms.ArgumentError:
            assert name == "a roll and a pad"


@both_routes
def test_an_outer_autocast_applies(route):
    module, x = torch.nn.Linear(4, 3), ramp(2, 4)
    with torch.no_grad(), torch.autocast("cpu"):
        (found,), wanted = route(module, [x])(x), module(x)
    assert found.dtype == torch.bfloat16
    torch.testing.assert_close(found, wanted)


def test_an_inner_autocast_applies():
    inputs = ramp(2, 2) + 0.01, ramp(2, 2)
    for run in (imported(in_autocast, inputs), compiled(in_autocast, inputs, whole=False)):
        assert_same(run(*inputs), in_autocast(*inputs))


LEFT_TO_PYTORCH = {
    "dropout": (attend(dropout_p=0.5), *_HEADS),
    "complex": (lambda x: torch.complex(x, x * 2), ramp(3)),
    "depends on data": (lambda x: x[x > 1] * 2, ramp(3)),
    "part of its memory": (lambda x: (x + 1)[1:].as_strided((2,), (1,), 0) * 2, ramp(4)),
    "view": (lambda x: x.view(torch.int32) + 1, ramp(3)),
    "changes an input": (lambda x: x.mul_(1) + 1, ramp(3)),
}


@pytest.mark.parametrize("reason", LEFT_TO_PYTORCH)
def test_what_we_do_not_know_is_refused_or_runs_in_pytorch(reason):
    function, *inputs = LEFT_TO_PYTORCH[reason]
    with pytest.raises(ms.WorkloadError, match=reason):
        imported(function, inputs)
    results = []
    for each in (compiled(function, inputs, whole=False), function):
        torch.manual_seed(0)
        results.append(each(*inputs))
    assert_same(*results)


BAD_INDICES = {
    "embedding": (lambda x, i: F.embedding(i, x), -1),
    "index_add": (lambda x, i: x.index_add(0, i, x[:1]), 7),
    "index_add from the end": (lambda x, i: x.index_add(0, i, x[:1]), -1),
    "index_select": (lambda x, i: x.index_select(0, i), -1),
    "gather": (lambda x, i: x.gather(0, i[None]), -1),
    "scatter": (lambda x, i: x.scatter(0, i[None], 1.0), 3),
    "index_put": (lambda x, i: x.index_put((i, i * 0), x[0, :1]), -4),
    "one_hot": (lambda x, i: F.one_hot(i, 3), 3),
    "nll_loss": (lambda x, i: F.nll_loss(x[:1], i), -1),
    "a division by zero": (lambda x, i: 7 // (i - 2), 2),
}


@pytest.mark.parametrize(
    ("route", "error"), [(imported, ms.ArgumentError), (compiled, (IndexError, RuntimeError))]
)
@pytest.mark.parametrize("name", BAD_INDICES)
def test_a_bad_index_is_an_error(name, route, error):
    (function, bad), good = BAD_INDICES[name], (ramp(3, 2), tensor([1]))
    run = route(function, good)
    assert_same(run(*good), function(*good))
    with pytest.raises(error):
        run(good[0], tensor([bad]))


def test_strides_are_those_of_the_example():
    run = imported(lambda x: x.as_strided((2,), (1,)), [ramp(2, 2)])
    with pytest.raises(ms.ArgumentError, match="strides"):
        run(ramp(2, 2).t())
