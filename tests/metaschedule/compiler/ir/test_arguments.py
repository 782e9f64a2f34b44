"""Descriptions of arguments, and the check of a call against them."""

import json

import numpy as np
import pytest
from damage import JSON
from hypothesis import given
from hypothesis import strategies as st

import metaschedule as ms
from metaschedule import te


@pytest.mark.parametrize(
    "data",
    [
        ["TENSOR", "float32", [1, 224, 224, 3]],
        ["TENSOR", "int8", []],
        ["TENSOR", "float64", ["m", "16 * t", "(n + 1) // 2 - 1", "m * n", "min(m, 4)"]],
        ["SCALAR", "int64", "offset"],
    ],
)
def test_descriptions_round_trip(data):
    assert json.loads(json.dumps(ms.ArgInfo.from_json(data).as_json())) == data


def test_a_symbolic_shape_is_worked_out():
    info = ms.TensorInfo("float32", ["16*t", "(t - 3) // 2 + 1", "t - 9", 4])
    assert info.shape_at({"t": 8}) == (128, 3, 0, 4)
    with pytest.raises(ms.ArgumentError, match="needs the size 't'"):
        info.shape_at({})


@pytest.mark.parametrize(
    "dimension",
    [-1, 1.5, True, None, "", "n ** 2", "open('x')", "n.real", "(" * 900, "n+" * 999 + "n"],
)
def test_a_dimension_is_arithmetic_or_refused(dimension):
    with pytest.raises(ms.FormatError):
        ms.ArgInfo.from_json(["TENSOR", "float32", [dimension]])


@given(st.lists(JSON | st.text("nm0123+-*/%() ,", max_size=12), max_size=2))
def test_any_shape_is_read_or_refused(shape):
    try:
        info = ms.ArgInfo.from_json(["TENSOR", "int32", shape])
    except ms.FormatError:
        return
    again = ms.ArgInfo.from_json(info.as_json())
    assert again == info


def workload():
    t, count = te.var("t", 1, 8), te.scalar("int32", "count")
    a, b = te.placeholder((16 * t,), name="a"), te.placeholder((t + 1, 2), name="b")
    result = te.compute((t, count), lambda i, j: a[16 * i] + b[i + 1, 0], name="result")
    return ms.Workload([a, b, count], result)


def zeros(*shape):
    return np.zeros(shape, "float32")


def test_a_workload_describes_its_inputs_then_its_outputs():
    assert [info.as_json() for info in workload().args_info] == [
        ["TENSOR", "float32", ["16 * t"]],
        ["TENSOR", "float32", ["t + 1", 2]],
        ["SCALAR", "int32", "count"],
        ["TENSOR", "float32", ["t", "count"]],
    ]


@pytest.mark.parametrize("t", [0, 1, 3, 100])
def test_sizes_are_inferred_from_expressions_and_scalars(t):
    assert workload().evaluate(zeros(16 * t), zeros(t + 1, 2), np.int64(5)).shape == (t, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((zeros(32), zeros(4, 2), 1), r"'b' has the shape \(4, 2\).*'a', of shape \(32,\).*t = 2"),
        ((zeros(33), zeros(3, 2), 1), r"33, which is not 16 \* t for any t"),
        ((zeros(32), zeros(3, 3), 1), r"must have \(3, 2\)$"),
        ((zeros(32), zeros(6), 1), "'b' must have 2 dimensions"),
        ((np.zeros(32), zeros(3, 2), 1), "'a' must be float32, not float64"),
        ((zeros(32).astype(">f4"), zeros(3, 2), 1), "'a' must be float32"),
        (([0.0] * 32, zeros(3, 2), 1), "'a' must be an array, not list"),
        ((zeros(32), zeros(3, 2), 1.0), "'count' must be a number that fits int32"),
        ((zeros(32), zeros(3, 2), 2**31), "fits int32"),
        ((zeros(32), zeros(3, 2), -1), "size 'count' must be within"),
        ((zeros(32),), r"expected 3 arguments \(a, b, count\), not 1"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(ms.ArgumentError, match=message):
        workload().evaluate(*arguments)


def test_a_size_that_no_shape_gives_must_be_an_argument():
    n = te.var("n")
    x = te.placeholder((n // 2,))
    y = te.compute((n,), lambda i: i)
    with pytest.raises(ms.WorkloadError, match="'n' cannot be inferred"):
        ms.Workload([x], y)
    assert ms.Workload([x, n], y).evaluate(zeros(1), 3).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("body", "fits", "overflows"),
    [
        (lambda i, s: (4 * s + i) // 2, 2**60, 2**62),
        (lambda i, s: (s * s + i) % 6, 2**31, 2**32),
        (lambda i, s: te.min(s + 1, s), 2**63 - 2, 2**63 - 1),
        (lambda i, s: te.if_then_else(2 - i < s, 1, 0), 2**63 - 9, 2**63 - 1),
        (lambda i, s: te.if_then_else(i < s, 1, 0), 2**63 - 1, -(2**63)),
    ],
)
def test_simplified_arithmetic_on_scalars_is_exact_or_refused(body, fits, overflows):
    s = te.scalar("int64", "s")
    workload = ms.Workload([s], [te.compute((8,), lambda i: body(i, s))])
    kernel = ms.build(workload)
    np.testing.assert_array_equal(kernel(fits), workload.evaluate(fits))
    for run in (kernel, workload.evaluate):
        with pytest.raises(ms.ArgumentError, match="could overflow int64"):
            run(overflows)


def test_a_hash_of_any_seed_wraps_around():
    s = te.scalar("int64", "s")
    y = te.compute((8,), lambda i: ((s + i) * 6364136223846793005 + 1) % 1000)
    workload = ms.Workload([s], [y])
    np.testing.assert_array_equal(ms.build(workload)(2**63 - 1), workload.evaluate(2**63 - 1))
