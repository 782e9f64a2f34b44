"""Sizes and indices that count from the end of a symbolic axis."""

import builtins
import json
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import metaschedule as ms
from metaschedule import te


def from_end(n, count):
    return te.min(te.max(n + (-count), 0), n)


CASES = {
    "x[:-2]": (lambda n: from_end(n, 2), lambda n, i: i, lambda x: x[:-2]),
    "x[-2:]": (lambda n: n - from_end(n, 2), lambda n, i: from_end(n, 2) + i, lambda x: x[-2:]),
    "x[-3:]": (lambda n: -te.max(-n, -3), lambda n, i: te.max(n + -3, 0) + i, lambda x: x[-3:]),
    "x[::-1]": (lambda n: n, lambda n, i: -i + n - 1, lambda x: x[::-1]),
    "x[::-2]": (lambda n: -(n // -2), lambda n, i: n - 1 + i * -2, lambda x: x[::-2]),
    "x[::3]": (lambda n: -(-n // 3), lambda n, i: 3 * i, lambda x: x[::3]),
    "roll": (lambda n: n, lambda n, i: (i + -2) % n, lambda x: np.roll(x, 2)),
    "flip and roll": (lambda n: n, lambda n, i: -i % n, lambda x: np.roll(x[::-1], 1)),
    "mirror": (
        lambda n: 2 * n - 1,
        lambda n, i: n - 1 - te.abs(n - 1 - i),
        lambda x: np.concatenate([x, x[:-1][::-1]]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_view_of_a_symbolic_axis(name):
    length, index, reference = CASES[name]
    n = te.var("n", 4, 32)
    x = te.placeholder((n,), name="x")
    written = ms.Workload([x], [te.compute((length(n),), lambda i: x[index(n, i)])])
    workload = ms.Workload.from_json(json.loads(json.dumps(written.as_json())))
    kernel = ms.build(workload)
    for size in (0, 1, 2, 3, 4, 17, 41):
        values = np.arange(size, dtype="float32")
        assert_array_equal(workload.evaluate(values), reference(values), strict=True)
        assert_array_equal(kernel(values), reference(values), strict=True)


def draw_size(rng, depth):
    """A function of `n`, and of the module that has `min` and `max` for it."""
    if not depth:
        number = rng.randint(-5, 5)
        return rng.choice([lambda n, m: n, lambda n, m: n, lambda n, m: n * 0 + number])
    a, b = draw_size(rng, depth - 1), draw_size(rng, rng.randrange(depth))
    c = rng.choice([-3, -2, -1, 2, 5])
    return rng.choice(
        [
            lambda n, m: -a(n, m),
            lambda n, m: abs(a(n, m)),
            lambda n, m: a(n, m) + c,
            lambda n, m: a(n, m) - b(n, m),
            lambda n, m: a(n, m) * b(n, m),
            lambda n, m: a(n, m) // c,
            lambda n, m: a(n, m) % c,
            lambda n, m: m.min(a(n, m), b(n, m)),
            lambda n, m: m.max(c, a(n, m)),
        ]
    )


@pytest.mark.parametrize("dtype", ["int64", "int8"])
def test_a_dimension_reads_back_from_its_text(dtype):

    rng, n = random.Random(0), te.scalar(dtype, "n")
    for _ in range(200):
        size = draw_size(rng, 3)
        workload = ms.Workload([n], te.compute((abs(size(n, te)),), lambda i: i))
        info = workload.args_info[-1]
        assert ms.ArgInfo.from_json(info.as_json()) == info
        for value in (0, 1, 3):
            shape = (abs(size(value, builtins)),)
            assert info.shape_at({"n": value}) == workload.evaluate(value).shape == shape, info
