"""A program within the limits builds, however much our own rewriting adds to it."""

import functools

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import te

N = 5000
STEPS = {
    "newton": (14, lambda t, i: 0.5 * (t[i] + 2.0 / t[i])),
    "line": (100, lambda t, i: t[i] * 0.99 + 0.1),
    "branches": (12, lambda t, i: te.if_then_else(i % 3 > 0, t[i] * 0.5, t[i] + 0.3)),
    "shuffles": (16, lambda t, i: t[(i * 7 + 1) % N]),
}


def chain(count, step, reduced=False):
    t = x = te.placeholder((N, 2), name="x")
    j, k = te.reduce_axis((0, 2), "j"), te.reduce_axis((0, N), "k")
    t = te.compute((N,), lambda i: te.sum(x[i, j], j), name="first")
    for number in range(count):
        t = te.compute((N,), functools.partial(step, t), name=f"t{number}")
    return ms.Workload([x], te.compute((), lambda: te.sum(t[k], k)) if reduced else t)


def assert_right(workload, trace=None):
    shapes = [each.shape_at({}) for each in workload.args_info[:-1]]
    arrays = [np.random.default_rng(0).random(shape, "float32") + 0.5 for shape in shapes]
    result = ms.build(workload, trace)(*arrays)
    np.testing.assert_allclose(result, workload.evaluate(*arrays), rtol=1e-4)


@pytest.mark.parametrize("reduced", [False, True])
@pytest.mark.parametrize("space", ["default", "wide"])
@pytest.mark.parametrize("name", STEPS)
def test_samples_of_a_long_chain(name, space, reduced):
    workload, rng = chain(*STEPS[name], reduced), np.random.default_rng(0)
    rules = ms.wide_rules(ms.Target()) if space == "wide" else None
    space = ms.design_space(workload, rules=rules)
    samples = (space.sample(rng) for _ in range(50))  # some would recompute for minutes
    assert_right(workload, next(each for each in samples if each.plan.estimate() < 0.2).trace)


@pytest.mark.parametrize("name", ["newton", "line"])
def test_a_long_chain_tunes(name):
    result = ms.tune(chain(*STEPS[name]), trials=2, strategy="random")
    assert [each.status for each in result.records] == ["ok", "ok"]


@pytest.mark.parametrize("inline", ["compute_inline", "reverse_compute_inline"])
@pytest.mark.parametrize("name", ["newton", "line"])
def test_inlining_stops_at_the_limit(name, inline):
    sch, refused = ms.Schedule(chain(*STEPS[name])), []
    for block in sch.block_names[1:-1]:
        try:
            getattr(sch, inline)(block)
        except ms.ScheduleError as error:
            refused.append(str(error))
    assert refused and all("too large" in each for each in refused)
    assert_right(sch.workload, sch.trace)


def test_an_index_that_inlining_nests_to_the_limit():
    assert_right(chain(160, lambda t, i: t[te.min(i, N - 9)]))


def test_an_expression_at_the_limit_takes_every_primitive():
    x, rows = te.placeholder((9, 40), name="x"), te.placeholder((9,), "int32", name="rows")
    k = te.reduce_axis((0, 40), "k")

    def deep(i):
        value = x[rows[i], k]
        while True:
            try:
                value = value + 0.5
            except ms.WorkloadError:
                return te.sum(value, k)

    sch = ms.Schedule(ms.Workload([x, rows], te.compute((9,), deep, name="y")))
    i, r = sch.get_loops("y")
    sch.split(i, [None, 2, 2])
    partial = sch.rfactor(sch.split(r, [None, 3, 2])[0], 0)
    sch.cache_read(partial, 1, pack=True)
    data, order = np.ones((9, 40), "float32"), np.arange(9, dtype="int32")
    result = ms.build(sch.workload, sch.trace)(data, order)
    np.testing.assert_array_equal(result, sch.workload.evaluate(data, order))
