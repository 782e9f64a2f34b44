"""A workload's identity, stored form and limits."""

import contextlib
import functools
import json
import pickle

import numpy as np
import pytest
from damage import damaged
from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import Program

import metaschedule as ms
from metaschedule import te


def scaled_sums(prefix="", columns=8, factor=2.0, top=64, constant=False):
    m = te.var(prefix + "m", 1, top)
    x = te.placeholder((m, columns), name=prefix + "x", constant=constant)
    k = te.reduce_axis(columns, prefix + "k")
    y = te.compute((m,), lambda i: te.sum(x[i, k] * factor, axis=k), name=prefix + "y")
    return ms.Workload([x], [y], name=prefix + "main")


def test_names_are_no_part_of_the_identity():
    assert scaled_sums() == scaled_sums("other_")
    assert len({scaled_sums(), scaled_sums("other_")}) == 1


@pytest.mark.parametrize(
    "change", [{"columns": 9}, {"factor": 2.000001}, {"top": 65}, {"constant": True}]
)
def test_anything_else_is(change):
    assert scaled_sums(**change) != scaled_sums()
    assert scaled_sums(**change).family == scaled_sums().family


def test_the_key_is_the_same_in_every_process_and_release():
    assert scaled_sums().key == "05cc81b1fbe6ec917bd3e56787f444c7"


def test_printing_and_counting():
    workload = scaled_sums()
    assert str(workload) == (
        "main(x: float32[m, 8]) -> y: float32[m]\n    y[i] = sum(x[i, k] * 2, k < 8)"
    )
    assert workload.flops(m=10) == 160
    with pytest.raises(ms.ArgumentError, match="has the sizes"):
        workload.flops(n=10)


def test_repeated_names_are_told_apart():
    a, b = te.placeholder((2,)), te.placeholder((2,))
    workload = ms.Workload([a, b], te.compute((2,), lambda i: a[i] - b[i]))
    assert [info.name for info in workload.args_info] == ["placeholder", "placeholder_1", "compute"]
    assert workload.evaluate(np.ones(2, "float32"), np.zeros(2, "float32")).tolist() == [1, 1]


def over(*sizes):
    x = te.placeholder(sizes)
    return ms.Workload([x], te.compute(sizes, lambda *i: x[i]))


def test_tuning_sizes_span_a_range_and_follow_weights():
    sizes = [size for (size,) in over(te.var("n", 0, 128)).tuning_sizes]
    assert (sizes[0], sizes[-1], len(sizes)) == (1, 128, 7)
    assert all(size % 2 for size in sizes[1:-1])
    listed = over(te.var("n", sizes=[64, 8], weights=[1, 3]))
    assert listed.tuning_sizes == {(8,): 0.75, (64,): 0.25}
    assert over(4).tuning_sizes == {(): 1.0}


def test_many_sizes_give_few_combinations_that_hold_every_value():
    points = over(*(te.var(name, sizes=range(1, 21)) for name in "abcdefgh")).tuning_sizes
    assert len(points) == 20 and sum(points.values()) == pytest.approx(1)
    assert all(set(column) == set(range(1, 21)) for column in zip(*points))


def chain(length):
    x = y = te.placeholder((2,), "int32")
    for _ in range(length):
        y = te.compute((2,), lambda i, y=y: y[i] + 1)
    return ms.Workload([x], y)


def test_the_longest_chain_of_stages_evaluates():
    assert chain(256).evaluate(np.array([0, 1], "int32")).tolist() == [256, 257]


X = te.placeholder((4,), name="x")
Y = te.compute((4,), lambda i: X[i], name="y")
K = te.reduce_axis(4, name="k")


def triangle(i):
    k = te.reduce_axis(i + 1)
    return te.sum(X[k], axis=k)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: chain(257), "256 stages"),
        (lambda: chain(3000), "256 stages"),
        (lambda: over(*[1] * 25), "24 axes"),
        (lambda: over(2**21, 2**21), r"2\*\*40"),
        (lambda: over(*map(te.var, "abcdefghi")), "at most 8 sizes"),
        (lambda: sum([X[0]] * 200), "deeper than 150"),
        (lambda: functools.reduce(lambda e, _: e * e, range(60), X[0]), "20000 terms"),
        (lambda: ms.Workload([], Y), "'x', which is not among the inputs"),
        (lambda: ms.Workload([X, X], Y), "listed twice"),
        (lambda: ms.Workload([X, Y], Y), "an input must come from"),
        (lambda: ms.Workload(X, Y), r"Write \[x\]"),
        (lambda: ms.Workload([X], X), "made by te.compute"),
        (lambda: ms.Workload([X], []), "at least one"),
        (lambda: ms.Workload([X], [Y, Y]), "listed once"),
        (lambda: ms.Workload([X], Y, samples={"xx": 0}), "Did you mean 'x'"),
        (lambda: ms.Workload([X], te.compute(4, lambda i: X[K])), "without reducing"),
        (lambda: ms.Workload([X], te.compute(4, triangle)), "depends on the axis 'i'"),
        (lambda: ms.Workload([], te.compute(4, lambda i: te.scalar())), "not among the inputs"),
        (lambda: ms.Workload([X], te.compute(X[0].astype("int32"), lambda i: i)), "a shape is"),
    ],
)
def test_ill_formed_and_oversized_programs_are_refused(define, message):
    with pytest.raises(ms.WorkloadError, match=message):
        define()


@pytest.mark.parametrize("seed", range(12))
def test_a_stored_workload_computes_the_same(seed):
    program = Program(seed, 3, seed % 3)
    sizes = dict.fromkeys(program.largest, 5)
    arguments = list(program.arguments(sizes, np.random.default_rng(seed)).values())
    original = program.workload
    stored = ms.Workload.from_json(json.loads(json.dumps(original.as_json(), allow_nan=False)))
    for copy in (stored, pickle.loads(pickle.dumps(original))):
        assert (copy, str(copy)) == (original, str(original))
        np.testing.assert_equal(copy.evaluate(*arguments), original.evaluate(*arguments))


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(ms.FormatError, match="Upgrade"):
        ms.Workload.from_json(scaled_sums().as_json() | {"version": 2})


STORED = [Program(seed, 2, seed % 3).workload.as_json() for seed in range(6)]


@settings(max_examples=400)
@given(st.sampled_from(STORED).flatmap(damaged))
def test_a_damaged_workload_is_refused_or_is_a_workload(data):
    try:
        workload = ms.Workload.from_json(data)
    except (ms.FormatError, ms.WorkloadError):
        return
    assert str(ms.Workload.from_json(workload.as_json())) == str(workload)
    assert workload.family and workload.flops() >= 0
    with contextlib.suppress(ms.ScheduleError):
        assert str(ms.Schedule(workload))
