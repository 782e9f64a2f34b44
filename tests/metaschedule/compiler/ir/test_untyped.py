"""Python numbers keep their digits until they meet a type."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import metaschedule as ms
from metaschedule import te

X = np.array([-3.0, -1.0, 0.5, 2.0, 7.0])
COUNTS = np.array([2, 3, 5, 16777217, 11], "int32")


class NumPy:
    if_then_else, max, min = np.where, np.maximum, np.minimum
    sqrt, exp, log, tanh, abs, const = np.sqrt, np.exp, np.log, np.tanh, np.abs, np.asarray
    erf = np.vectorize(math.erf)


PROGRAMS = [
    lambda m, x, n, i: x * m.if_then_else(x > 0, 1.0, 0.1),
    lambda m, x, n, i: x + m.if_then_else(x > 0, 0.0, -1e300),
    lambda m, x, n, i: x * m.if_then_else(x > 0, 16777217, 0.5),
    lambda m, x, n, i: m.if_then_else(x > 1, x, m.if_then_else(i < 1, 1e-60, 0.3)),
    lambda m, x, n, i: x / m.sqrt(2.0),
    lambda m, x, n, i: m.sqrt(2) * x,
    lambda m, x, n, i: x * (1 / m.exp(0.1) - m.log(3) * m.tanh(0.2) + m.erf(0.3)),
    lambda m, x, n, i: m.max(0.1, 0.05) * x - m.min(1, 0.3),
    lambda m, x, n, i: -m.const(0.1) * m.abs(-0.7) * x,
    lambda m, x, n, i: (m.const(1.0) / 3) * x,
    lambda m, x, n, i: m.max(x, m.const(0.1) + 0.6),
    lambda m, x, n, i: x * m.sqrt(n) + m.log(n + i),
    lambda m, x, n, i: x + (i + 0.5) * 0.1,
    lambda m, x, n, i: n * 1.0 - x,
    lambda m, x, n, i: (x > 0) * 0.1 * x,
    lambda m, x, n, i: m.if_then_else(i > 2, n, 0.5) * x,
    lambda m, x, n, i: m.sqrt(n).astype("float64"),
    lambda m, x, n, i: x * (x * 0 + 0.1 == m.const(0.1)),
    lambda m, x, n, i: x * (m.const(100000) * 100000),
]


def workload(program, dtype):
    x, n = te.placeholder((5,), dtype, "x"), te.placeholder((5,), "int32", "n")
    return ms.Workload([x, n], te.compute((5,), lambda i: program(te, x[i], n[i], i)))


@pytest.mark.parametrize("program", PROGRAMS)
def test_float64_gives_numpys_result(program):
    written, right = workload(program, "float64"), program(NumPy, X, COUNTS, np.arange(5))
    assert_allclose(written.evaluate(X, COUNTS), right, 1e-14, strict=True)
    assert_allclose(ms.build(written)(X, COUNTS), right, 1e-14, strict=True)


@pytest.mark.parametrize("program", PROGRAMS[:16])
def test_float32_stays_float32(program):
    assert "float64" not in str(workload(program, "float32").as_json())


def test_a_type_settles_a_number():
    rounded = float(np.float32(0.1))
    for settled in (
        te.const(0.1, "float32"),
        te.const(0.1).astype("float32"),
        te.const(0.1) * te.const(1, "float32"),
    ):
        written = workload(lambda m, x, n, i: x * settled, "float64")  # noqa: B023
        assert_array_equal(written.evaluate(X, COUNTS), X * rounded)


def test_numbers_that_float32_holds_stay_as_they_were_stored():
    def program(dtype):
        return lambda m, x, n, i: x + m.if_then_else(i < 2, m.const(0.5, dtype), -math.inf)

    assert workload(program(None), "float64") == workload(program("float32"), "float64")


@pytest.mark.parametrize("reducer", ["sum", "max"])
def test_stages_and_reductions_of_numbers_stay_untyped(reducer):
    x, k = te.placeholder((5,), "float64"), te.reduce_axis((1, 4))
    table = te.compute((5, 4), lambda i, j: te.if_then_else(j <= i, 0.1 * j, 0.7))
    rows = te.compute((5,), lambda i: getattr(te, reducer)(table[i, k] / 3, axis=k), "rows")
    written = ms.Workload([x], [te.compute((5,), lambda i: x[i] * rows[i]), rows])
    i, j = np.ogrid[:5, 1:4]
    right = getattr(np, reducer)(np.where(j <= i, 0.1 * j, 0.7) / 3, axis=1)
    assert written.args_info[-1].name == "rows"
    product, alone = ms.build(written)(X)
    assert_allclose(product, X * right, 1e-14)
    assert_allclose(alone, right.astype("float32"), 1e-6, strict=True)


def test_an_untyped_scalar_of_an_applied_workload_keeps_its_digits():
    x, scale = te.placeholder((5,), "float64", "x"), te.scalar("float64")
    scaled = ms.Workload([x, scale], te.compute((5,), lambda i: x[i] * scale))
    graph = ms.Graph([x], ms.Graph.apply(scaled, x, te.sqrt(2.0)))
    assert_allclose(graph.evaluate(x=X)[0], X * math.sqrt(2), 1e-15)


def test_whole_numbers_widen_instead_of_wrapping():
    x, k = te.placeholder((2,), "int64"), te.reduce_axis(8)
    total = te.compute((), lambda: te.sum(2**30, axis=k))
    big = te.compute((), lambda: 2**30)
    for number, right in [
        (lambda i: te.const(2**30) * 4, [2**32] * 2),
        (lambda i: -te.const(-(2**31)), [2**31] * 2),
        (lambda i: te.if_then_else(i > 0, te.const(2**31 - 1), 0) + 1, [1, 2**31]),
        (lambda i: te.if_then_else(i > 0, 2**53 + 1, 1), [1, 2**53 + 1]),
        (lambda i: total[()], [2**33] * 2),
        (lambda i: big[()] + big[()], [2**31] * 2),
    ]:
        written = ms.Workload([x], te.compute((2,), lambda i: x[i] + number(i)))  # noqa: B023
        assert written.evaluate(np.zeros(2, "int64")).tolist() == right
    assert (te.const(2**31 - 2) + 1).dtype == (te.const(2**30, "int32") * 4).dtype == "int32"
