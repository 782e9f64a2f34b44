"""`skip_masked` and `reorder_storage` keep a program's result, under any schedule after them."""

import contextlib
import random

import numpy as np
import pytest
from attention_variants import VARIANTS
from fences import call
from random_schedules import MOVES

import metaschedule as ms
from metaschedule import te


def triangle(term, reducer=te.sum, n=9):
    x, j = te.placeholder((n, n), name="x"), te.reduce_axis(n, "j")
    y = te.compute((n,), lambda i: reducer(term(x[i, j], i, j), axis=j), "y")
    return ms.Schedule(ms.Workload([x], [y]))


def test_the_mask_becomes_a_bound_and_changes_the_key():
    sch = triangle(lambda x, i, j: te.if_then_else(j <= i, x, 0))
    before = sch.plan.key
    sch.skip_masked("y")
    assert "if j < i + 1: y[i] += x[i, j]" in str(sch) and sch.plan.key != before
    x = np.arange(81, dtype="float32").reshape(9, 9)
    kernel = ms.build(sch.workload, ms.Trace.from_json(sch.trace.as_json()))
    assert (kernel(x) == np.tril(x).sum(1)).all()


@pytest.mark.parametrize(
    ("term", "reducer"),
    [
        (lambda x, i, j: x, te.sum),
        (lambda x, i, j: te.if_then_else(j <= i, x, 1), te.sum),
        (lambda x, i, j: te.if_then_else(j <= i, x, 0), te.max),
        (lambda x, i, j: te.if_then_else(j <= i, x, -np.inf), te.min),
        (lambda x, i, j: te.if_then_else(j <= i, x, -np.inf) * -2, te.max),
        (lambda x, i, j: x - te.if_then_else(j <= i, x, -np.inf), te.max),
        (lambda x, i, j: te.if_then_else(j <= i, x, 0) / x, te.sum),
        (lambda x, i, j: te.exp(te.if_then_else(j <= i, x, -1e9)), te.sum),
        (lambda x, i, j: te.if_then_else(te.any(j <= i, j < 2), x, 0), te.sum),
        (lambda x, i, j: te.if_then_else(j // 2 <= i, x, 0), te.sum),
        (lambda x, i, j: te.if_then_else(x < 0, x, 0), te.sum),
    ],
)
def test_steps_that_may_count_are_not_skipped(term, reducer):
    with pytest.raises(ms.ScheduleError, match="no steps to skip"):
        triangle(term, reducer).skip_masked("y")


def test_refusals():
    sch = ms.Schedule(VARIANTS["causal"](8))
    for order in ([0, 1], [0, 1, 1], [0, 1, 2.0], "012"):
        with pytest.raises(ms.ScheduleError, match="each of its 3 dimensions once"):
            sch.reorder_storage("x", order)
    with pytest.raises(ms.ScheduleError, match="an output"):
        sch.reorder_storage("y", [0, 2, 1])
    with pytest.raises(ms.ScheduleError, match="on a GPU"):
        ms.Schedule(sch.workload, "cuda -arch=sm_90").skip_masked("y")


def test_a_block_is_passed_over_only_once_all_its_readers_skip():
    sch = ms.Schedule(VARIANTS["causal"](8))
    for name, passed in (("y", {"p"}), ("total", {"p", "e"}), ("peak", {"p", "e", "x", "scores"})):
        sch.skip_masked(name)
        assert {name for name, nest in sch.plan._nests.items() if nest.needed} == passed
    assert "if_then_else" not in next(e for e in str(sch).splitlines() if "x[h, i, j] =" in e)


def reorder_storage(sch, block, rng):
    rank = sum(not axis.reduces for axis in sch.get(block).axes)
    sch.reorder_storage(block, rng.sample(range(rank), rank))


def skip_masked(sch, block, rng):
    sch.skip_masked(block)


def check_random_schedule(seed):
    rng, moves = random.Random(seed), MOVES | {reorder_storage: 3, skip_masked: 2}
    name, t = rng.choice(list(VARIANTS)), rng.choice((5, 23, 50))
    workload = VARIANTS[name](rng.choice((t, te.var("t", 1, 64))))
    sch = ms.Schedule(workload, seed=seed)
    early = [(skip_masked, each) for each in sch.block_names if rng.random() < 0.9]
    for move, name in early + [(e, None) for e in rng.choices([*moves], moves.values(), k=40)]:
        trial = sch.copy()
        with contextlib.suppress(ms.ScheduleError):
            move(trial, trial.get_block(name or rng.choice(sch.block_names)), rng)
            sch = trial if trial.plan else sch
    data = np.random.default_rng(seed)
    inputs = [
        7 if each.name == "start" else data.standard_normal(each.shape_at({"t": t}), "float32")
        for each in workload.args_info[:-1]
    ]
    expected = workload.evaluate(*inputs)
    (found,) = call(ms.build(workload, sch.trace), inputs, [expected], at_end=bool(seed % 2))
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5, err_msg=str(sch))


@pytest.mark.parametrize("seed", range(8))
def test_random_schedules(seed):
    check_random_schedule(seed)


def test_rows_of_a_tile_do_not_share_a_load_that_each_masks_in_its_own_way():
    x, v, j = te.placeholder((20, 20)), te.placeholder((20,)), te.reduce_axis(20, "j")
    y = te.compute((20,), lambda i: te.sum(x[i, j] * v[j], j, where=j <= i), "y")
    sch = ms.Schedule(ms.Workload([x, v], [y]))
    sch.skip_masked("y")
    (i0, i1), (j0, j1) = (sch.split(loop, [None, 4]) for loop in sch.get_loops("y"))
    sch.reorder(i0, j0, i1, j1)
    sch.unroll(i1)
    sch.vectorize(j1)
    found = ms.build(sch.workload, sch.trace)(np.ones((20, 20), "float32"), np.ones(20, "float32"))
    assert found.tolist() == list(range(1, 21))


@pytest.mark.parametrize("name", ["causal", "added", "biased"])
def test_what_is_masked_counts_as_in_evaluate_even_if_it_is_not_finite(name):
    workload = VARIANTS[name](te.var("t", 1, 200))
    sch = ms.Schedule(workload)
    for block in ("y", "total", "peak"):
        sch.skip_masked(block)
    kernel, rng = ms.build(workload, sch.trace), np.random.default_rng(0)
    for place, info in enumerate(workload.args_info[:-1]):
        for value, last in ((np.nan, 1), (np.inf, 40), (-np.inf, 1), (3e38, 1), (-3e38, 40)):
            infos = workload.args_info[:-1]
            inputs = [
                rng.uniform(2, 3, each.shape_at({"t": 9})).astype("float32") for each in infos
            ]
            inputs[place].flat[8 if info.name == "bias" else -last] = value
            np.testing.assert_allclose(kernel(*inputs), workload.evaluate(*inputs), rtol=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_masked_factor_of_any_type_is_checked_also_once_it_is_frozen(dtype):
    v, scale = te.placeholder((99,), dtype, "v", constant=True), te.scalar(name="scale")
    j = te.reduce_axis(99, "j")

    def term(i):
        return te.if_then_else(j <= i, 1.0, 0.0) * (v[j].astype("float32") * scale)

    sch = ms.Schedule(
        ms.Workload([v, scale], [te.compute((3,), lambda i: te.sum(term(i), j), "y")])
    )
    sch.skip_masked("y")
    kernel, values = ms.build(sch.workload, sch.trace), np.ones(99, dtype)
    assert kernel(values, 2).tolist() == [2, 4, 6]
    assert np.isnan(kernel(values, np.inf)).all()
    values[50] = np.inf
    assert np.isnan(kernel.freeze(v=values)(2)).all()


def test_a_factor_that_small_inputs_can_make_infinite_is_not_skipped():
    with pytest.raises(ms.ScheduleError, match="no steps to skip"):
        triangle(lambda x, i, j: te.if_then_else(j <= i, 1.0, 0.0) * (1 / x)).skip_masked("y")


def test_an_index_that_only_masked_positions_read_is_checked_as_in_evaluate():
    table, at = te.placeholder((4,)), te.placeholder((8, 8), "int64")
    picked, j = te.compute((8, 8), lambda i, j: table[at[i, j]], "picked"), te.reduce_axis(8)
    y = te.compute((8,), lambda i: te.sum(picked[i, j], j, where=j <= i), "y")
    sch = ms.Schedule(ms.Workload([table, at], [y]))
    sch.skip_masked("y")
    for run in (sch.workload.evaluate, ms.build(sch.workload, sch.trace)):
        with pytest.raises(ms.ArgumentError, match="outside"):
            run(np.ones(4, "float32"), np.triu(np.full((8, 8), 9), 7))
