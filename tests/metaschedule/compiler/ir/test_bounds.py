"""An access is proved inside its tensor, refused when defined, or checked in the call."""

import itertools
import random

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import te
from metaschedule.compiler.ir import nodes, oracle
from metaschedule.compiler.ir.linear import Linear, linear
from metaschedule.compiler.ir.prove import contradictory

N = te.var("n", 1, 32)
X, Y = te.placeholder((10,), name="x"), te.placeholder((N,), name="y")
INDICES, OFFSET = te.placeholder((10,), "int64", "indices"), te.scalar("int64", "offset")
LARGEST = 2**63 - 1


def define(extent, body):
    return ms.Workload([X, Y, INDICES, OFFSET], te.compute((extent,), body, name="out"))


def padded(tensor, index):
    return te.if_then_else(te.all(index >= 0, index < tensor.shape[0]), tensor[index], 0)


@pytest.mark.parametrize(
    ("extent", "body"),
    [
        (10, lambda i: X[9 - i]),
        (20, lambda i: X[i // 2] + X[i % 10]),
        (4, lambda i: X[i * i]),
        (12, lambda i: padded(X, i - 1)),
        (N + 2, lambda i: padded(Y, i - 1)),
        (N, lambda i: padded(Y, i + OFFSET)),
        (N, lambda i: te.if_then_else(i == 0, 0, Y[te.max(i - 1, 0)])),
        (2 * N, lambda i: te.if_then_else(i < N, Y[i], Y[i - N])),
        ((N - 3) // 2 + 1, lambda i: Y[2 * i + 2]),
        (10, lambda i: padded(X, 3 * INDICES[i] + 1)),
        (10, lambda i: X[te.min(te.max(INDICES[i], 0), 9)]),
        (10, lambda i: X[INDICES[i] % 5 * 2 + 1]),
    ],
)
def test_an_access_that_is_provably_inside_costs_no_check(extent, body):
    assert not define(extent, body)._checked.messages


@pytest.mark.parametrize(
    ("extent", "body", "where"),
    [
        (11, lambda i: X[i], "i = 10"),
        (10, lambda i: X[i - 1], "i = 0"),
        (5, lambda i: X[i * i], "i = 4"),
        (3, lambda i: X[te.min(i * 2**62, 9)], "i = 2"),
        (1, lambda i: X[10], r"x\[10\]"),
        (12, lambda i: te.if_then_else(i >= 1, X[i - 1], 0), "i = 11"),
        (12, lambda i: te.if_then_else(te.any(i >= 1, i < 11), X[i - 1], 0), "i = 0"),
        (12, lambda i: te.if_then_else(i < 10, 0, X[i]), "i = 10"),
        (N, lambda i: Y[i + 1], "n = 32, i = 31"),
        (2**30, lambda i: X[i // 10**8], "outside the shape"),
    ],
)
def test_an_access_that_is_provably_outside_is_refused(extent, body, where):
    with pytest.raises(ms.WorkloadError, match=where):
        define(extent, body)


@pytest.mark.parametrize(
    ("extent", "body", "good", "bad"),
    [
        (N, lambda i: X[i], {"n": 10}, {"n": 11}),
        (3, lambda i: Y[i], {"n": 3}, {"n": 2}),
        (4, lambda i: X[i + OFFSET], {"offset": 6}, {"offset": 7}),
        (4, lambda i: X[i + OFFSET], {"offset": 0}, {"offset": LARGEST}),
        (4, lambda i: X[i * OFFSET], {"offset": 3}, {"offset": -1}),
        (10, lambda i: X[INDICES[i]], {"index": 9}, {"index": 10}),
        (10, lambda i: X[INDICES[i]], {"index": 0}, {"index": -(2**40)}),
        (10, lambda i: Y[i % N], {"n": 1}, {"n": 0}),
        # Both guards hold for the largest integer, since the sum wraps around.
        (
            10,
            lambda i: te.if_then_else((INDICES[i] >= 0) & (INDICES[i] + 1 < 10), X[INDICES[i]], 0),
            {"index": 8},
            {"index": LARGEST},
        ),
        (
            2,
            lambda i: te.if_then_else((OFFSET >= 0) & (OFFSET + 2 < 10), X[OFFSET + i], 0),
            {"offset": 7},
            {"offset": LARGEST - 1},
        ),
    ],
)
def test_an_access_that_depends_on_the_call_is_checked_there(extent, body, good, bad):
    def arguments(n=8, offset=0, index=0):
        data = np.arange(20, dtype="float32")
        return data[:10], data[:n], np.full(10, index), offset

    workload = define(extent, body)
    kernel = ms.build(workload)
    np.testing.assert_array_equal(kernel(*arguments(**good)), workload.evaluate(*arguments(**good)))
    for run in (kernel, workload.evaluate):
        with pytest.raises(ms.ArgumentError, match=r"outside the shape|overflow int64"):
            run(*arguments(**bad))


def random_index(rng, axes, depth):
    if not depth:
        return rng.choice([*axes, nodes.const(rng.randint(-9, 9))])
    name = rng.choice(("add", "add", "sub", "mul", "floordiv", "mod", "min", "max"))
    left, right = random_index(rng, axes, depth - 1), random_index(rng, axes, rng.randrange(depth))
    if name in ("mul", "floordiv", "mod") and rng.random() < 0.85:
        right = nodes.const(rng.choice((1, 2, 3, 4, 6, 8, 12, -2)))
    return nodes.op(name, left, right)


def test_a_linear_form_has_the_value_of_its_expression_and_stays_in_its_interval():
    rng = random.Random(0)
    for _ in range(1000):
        axes = [nodes.Var(name, count=rng.randint(1, 7)) for name in "ij"]
        values = dict(zip("ij", np.ix_(*(range(axis.count) for axis in axes))))
        index = random_index(rng, axes, 4)
        right, form = oracle.value_of(index, values), linear(index)
        assert (oracle.value_of(form.node(), values) == right).all(), nodes.show(index)
        low, high = form.interval()
        assert low <= right.min() and right.max() <= high, nodes.show(index)


def test_the_prover_never_rules_out_a_solution():
    rng, proofs = random.Random(0), 0
    axes = [nodes.named(name) for name in "ij"]
    box = [each for axis in axes for each in (linear(axis) + 4, Linear(4) - linear(axis))]
    for _ in range(400):
        facts = [linear(random_index(rng, axes, 2)) - rng.randint(0, 6) for _ in range(2)]
        if contradictory(box + facts):
            proofs += 1
            for i, j in itertools.product(range(-4, 5), repeat=2):
                assert min(fact.evaluate({"i": i, "j": j}) for fact in facts) < 0, facts
    assert proofs > 100
