import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler.measurement.inputs import make_inputs
from metaschedule.models.deploy.dispatch import choose


def workload_at(*sizes):
    return ops.matmul(te.var("m", sizes=sizes), 48, 32)


def record(workload, times, candidate=None, **fields):
    timings = {at: (seconds,) for at, seconds in zip(workload.tuning_sizes, times)}
    return ms.Record(candidate or ms.Candidate(workload, ms.Trace()), timings=timings, **fields)


def test_thresholds_are_geometric_midpoints():
    workload = workload_at(1, 16, 64, 256)
    rows = [(1, 9, 9, 9), (5, 5, 5, 5), (9, 9, 9, 2), (6, 6, 6, 6)]
    records = [record(workload, times, order=i) for i, times in enumerate(rows)]
    choice = choose([ms.Record(records[0].candidate, "crash"), *records])
    assert choice.records == tuple(records[:3])
    assert choice.rule == (0, 4, 0, (0, 128, 1, 2))
    assert choice.describe().splitlines() == [
        "if m <= 4:",
        "    kernel 0  # trial 0",
        "elif m <= 128:",
        "    kernel 1  # trial 1",
        "else:",
        "    kernel 2  # trial 2",
    ]
    assert choose(records, 2).records == tuple(records[:2])
    assert choose(records, 1) == ((records[1],), 0)


def test_two_specialists_replace_a_generalist():
    workload = workload_at(1, 100)
    records = [record(workload, times) for times in [(2, 2), (1, 9), (9, 1)]]
    assert choose(records, 2).records == tuple(records[1:])


def test_noise_and_luck_add_no_kernel():
    workload = workload_at(1, 100)
    confirmed = record(workload, (1, 1), final=1)
    others = [
        record(workload, (0.99, 1.5), final=1),
        record(workload, (0.9, 0.9)),
        record(workload, (0.5, 0.5), drift=0.5),
    ]
    assert choose([*others, confirmed]).records == (confirmed,)


def test_a_rule_over_two_sizes_is_right_at_every_point():
    workload = ops.matmul(te.var("m", sizes=(1, 64)), te.var("n", sizes=(2, 2**39)), 8)
    small = [1 if at == (1, 2) else 9 for at in workload.tuning_sizes]
    choice = choose([record(workload, small), record(workload, [2] * 4)])
    for at in workload.tuning_sizes:
        rule = choice.rule
        while not isinstance(rule, int):
            rule = rule[2] if at[rule[0]] <= rule[1] else rule[3]
        assert choice.records[rule].seconds_at(at) == (1 if at == (1, 2) else 2)


def test_compile_dispatches_among_stored_records(tmp_path):
    workload, rng = workload_at(1, 64), np.random.default_rng(0)
    space = ms.design_space(workload)
    with ms.Database(tmp_path / "t.db") as store:
        store.add(record(workload, times, space.sample(rng)) for times in [(1, 9), (9, 1)])
    kernel = ms.compile(workload, database=tmp_path / "t.db")
    assert len(kernel.records) == 2 and "m <= 8" in kernel.rule
    for m in (0, 1, 8, 9, 64, 200):
        a, b = make_inputs(workload, [m])
        np.testing.assert_array_equal(kernel(a, b), a @ b)


def test_compile_without_records_says_so(tmp_path):
    tuned, near = ops.matmul(64, 64, 64), ops.matmul(64, 64, 72)
    with ms.Database(tmp_path / "t.db") as store:
        with pytest.warns(UserWarning, match="runs untuned"):
            assert not ms.compile(near, database=store).records
        space, rng = ms.design_space(tuned), np.random.default_rng(0)
        best = min((space.sample(rng) for _ in range(100)), key=lambda c: c.plan.estimate())
        store.add([record(tuned, [1], best)])
        with pytest.warns(UserWarning, match=r"schedule of matmul\(a: float32\[64, 64\]"):
            kernel = ms.compile(near, database=store)
    a, b = make_inputs(near)
    np.testing.assert_array_equal(kernel(a, b), a @ b)


def test_bad_arguments(tmp_path):
    workload = ops.matmul(4, 4, 4)
    for call in (
        lambda: ms.compile("matmul"),
        lambda: ms.compile(workload, max_kernels=0),
        lambda: ms.build(ops.matmul),
        lambda: ms.build(workload, "trace"),
    ):
        with pytest.raises(ms.ArgumentError):
            call()
    with pytest.raises(ms.DatabaseError):
        ms.compile(workload, database=tmp_path / "missing.db")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("columns", "seconds", "kernels"), [(16, 0.9, 2), (8, 0.9, 1), (8, 0.5, 2)]
)
def test_a_second_copy_of_the_weights_must_gain_more(columns, seconds, kernels):
    workload = ops.matmul(te.var("m", sizes=[1, 100]), 48, 32, constant=True)

    def packed(rows, columns):
        sch = ms.Schedule(workload)
        i, j, k = sch.get_loops("c")
        (i0, i1), (j0, j1) = sch.split(i, [None, rows]), sch.split(j, [None, columns])
        sch.reorder(j0, i0, k, i1, j1)
        sch.vectorize(j1)
        sch.cache_read("c", 1, pack=True)
        return ms.Candidate(workload, sch.trace)

    general = record(workload, (1, 1), packed(4, 16), final=1)
    special = record(workload, (seconds, 9), packed(1, columns), final=1)
    assert len(choose([general, special]).records) == kernels
    assert len(choose([general, special], one_copy=True).records) == (2 if columns == 16 else 1)


def test_between_tuning_sizes_the_rule_follows_the_tiles():
    workload = ops.matmul(48, te.var("n", 1, 128), 64)

    def with_tile(rows, columns):
        sch = ms.Schedule(workload, "llvm -mcpu=skylake-avx512 -num-cores=1")
        i, j, k = sch.get_loops(sch.get_block("c"))
        (i, row), (j, column) = sch.split(i, [None, rows]), sch.split(j, [None, columns])
        sch.reorder(i, j, k, row, column)
        sch.unroll(row)
        sch.vectorize(column)
        candidate = ms.Candidate(workload, sch.trace, sch.target)
        times = [candidate.plan.at(n=n).estimate() for (n,) in workload.tuning_sizes]
        return record(workload, times, candidate)

    def called(rule, n):
        return rule if isinstance(rule, int) else called(rule[2 if n <= rule[1] else 3], n)

    choice = choose([with_tile(8, 48), with_tile(6, 64), with_tile(12, 32)])
    assert len(choice.records) > 1
    for n in range(1, 129):
        times = [each.candidate.plan.at(n=n).estimate() for each in choice.records]
        assert times[called(choice.rule, n)] < 1.031 * min(times), n
