"""Hopeless candidates are cut short, and the others are timed no longer than they need."""

import dataclasses
import math
import os

import fakes
import hand_written
import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler.codegen.entry import Lowered
from metaschedule.compiler.measurement import harness
from metaschedule.compiler.measurement.builder import measurable
from metaschedule.measurement import sampling, worker

FOREVER = """
define internal void @forever(ptr %frame, i64 %begin, i64 %end, i64 %thread) {{
  br label %again
again:
  store volatile i64 %thread, ptr %frame
  br label %again
}}
define i32 @kernel(ptr %pool, ptr %slots) {{
  %frame = alloca i64
  %reserve = load ptr, ptr %pool
  call ptr %reserve(ptr %pool, i64 256)
  %launch.at = getelementptr ptr, ptr %pool, i64 1
  %launch = load ptr, ptr %launch.at
  {call}
  ret i32 0
}}"""
SERIAL = "call void @forever(ptr %frame, i64 0, i64 1, i64 0)"
PARALLEL = "call void %launch(ptr %pool, ptr @forever, ptr %frame, i64 1000, i64 4)"


def endless(build, call):
    code = measurable(Lowered(FOREVER.format(call=call), (), frozenset(), ms.Target()))
    return dataclasses.replace(build, code=code, cutoff=10)


def in_worker(function, *arguments):
    with worker.borrowed("runner") as (process,):
        return process.call(60, function, *arguments)


@pytest.fixture
def idle_machine():
    """On a busy machine, a run that was cut short is rightly distrusted and repeated."""
    change = "import metaschedule.compiler.measurement.harness as harness; harness._BUSY = {}"
    in_worker(exec, change.format(0), {})
    yield
    in_worker(exec, change.format(harness._BUSY), {})


@pytest.mark.parametrize("call", [SERIAL, PARALLEL, PARALLEL + "\n" + SERIAL])
def test_an_endless_run_is_stopped_and_its_worker_goes_on(idle_machine, call):
    workload = ops.matmul(te.var("m", sizes=[4, 64, 16]), 128, 64)
    (good,) = ms.LocalBuilder(1).build([ms.design_space(workload).sample(np.random.default_rng(0))])
    before = in_worker(os.getpid)
    found = list(ms.LocalRunner().run([good, endless(good, call)] * 10))
    assert [each.status for each in found] == ["ok", "slow"] * 10
    assert in_worker(os.getpid) == before
    record = ms.Record(good.candidate, "slow", found[1].timings)
    assert record.slower_than > 0 and not record.failed
    assert (record.seconds, record.cost, record.run_secs) == (None, math.inf, [])
    best = ms.Record(good.candidate, "ok", found[0].timings)
    assert record.seconds_at((64,)) <= 10 * best.seconds_at((64,)) + 3.001e-3
    assert 0 < record.seconds_at((4,)) <= 10.001 * best.seconds_at((4,))


def test_the_first_trial_is_cut_too_unless_repeats_are_fixed(idle_machine):
    right, slow = hand_written.builds("right", "slow")
    slow, runner = dataclasses.replace(slow, cutoff=10), ms.LocalRunner()
    assert [each.status for each in ms.LocalRunner(repeats=1).run([right, slow])] == ["ok", "ok"]
    assert [each.status for each in runner.run([slow, right])] == ["slow", "ok"]
    assert [each.status for each in runner.run([slow, slow])] == ["slow", "slow"]


def test_a_kernel_that_always_seems_held_up_is_cut_at_its_second_run():
    (hang,) = hand_written.builds("hang")
    (found,) = ms.LocalRunner().run([dataclasses.replace(hang, cutoff=10)])
    assert found.status == "slow" and found.timings[()][0] >= 3e-3


def test_a_space_without_the_built_in_rules_sets_its_own_pace(idle_machine):
    """All its kernels may be far behind the untuned one, and the search must still get times."""
    workload, rng = hand_written.doubling(), np.random.default_rng(0)
    own = ms.design_space(workload, schedule=lambda sch: None).sample(rng)
    usual = ms.design_space(workload, rules=ms.wide_rules()).sample(rng)
    for candidate, kind, status in ((own, "slow", "ok"), (usual, "slow", "slow")):
        build = ms.Build(candidate, hand_written.code(kind), cutoff=10)
        assert [each.status for each in ms.LocalRunner().run([build])] == [status]
    hang = ms.Build(own, hand_written.code("hang"), cutoff=10)
    assert [each.status for each in ms.LocalRunner(timeout=0.1).run([hang])] == ["slow"]


class Hopeless(ms.SearchStrategy):
    """Proposes the worst of many samples by the analytic estimate."""

    def start(self, context):
        samples = {context.space.sample(context.rng) for _ in range(80)}
        self.left = sorted(samples, key=lambda each: each.plan.estimate())

    def ask(self, n):
        return [self.left.pop() for _ in range(n)]

    def tell(self, records):
        pass


def test_a_search_of_hopeless_kernels_is_cut_throughout_and_ranks_last():
    workload, how = ops.attention(4, 384, 64), {"batch_size": 1}
    arms = {"hopeless": {"strategy": Hopeless, "space": "wide"}, "good": {}}
    rows = ms.compare(workload, "evolutionary", "analytic", arms=arms, trials=2, seeds=1, **how)
    assert [(each["failed"], each["best_seconds"] is None) for each in rows] == [
        (0, True),
        (0, False),
    ]
    assert [each["mean_rank"] for each in rows.summary()] == [2, 1]


def test_a_run_that_was_held_up_is_not_taken_for_slow():
    right, sleeper = hand_written.builds("right", "slow")
    _, found = ms.LocalRunner().run([right, dataclasses.replace(sleeper, cutoff=10)])
    assert found.status == "ok" and found.timings[()][0] >= 0.03


STALL = """
import time
from metaschedule.compiler.measurement.watchdog import watchdog
start = watchdog().start
watchdog().start = lambda seconds: (start(seconds), time.sleep(2 * seconds * (seconds < 0.05)))
"""


def test_nor_is_one_whose_time_ran_out_before_it_began():
    space, rng = ms.design_space(ops.matmul(9, 11, 13)), np.random.default_rng(0)
    first = space.sample(rng)
    builds = ms.LocalBuilder(1).build([first, ms.Candidate(space.workload, ms.Trace())])
    in_worker(exec, STALL, {})
    try:
        found = list(ms.LocalRunner().run([dataclasses.replace(e, cutoff=10) for e in builds]))
    finally:
        in_worker(
            exec,
            "from metaschedule.compiler.measurement.watchdog import watchdog; del watchdog().start",
            {},
        )
    assert [each.status for each in found] == ["ok", "ok"]


def test_only_a_search_lets_its_trials_be_cut_short():
    class Spy(fakes.Runner):
        def run(self, builds):
            cutoffs.append({each.cutoff for each in builds})
            return super().run(builds)

    cutoffs = []
    result = fakes.tune(trials=8, batch_size=8, runner=Spy(noise=0.01))
    ms.measure([result.best.candidate], builder=fakes.Builder(), runner=Spy())
    assert cutoffs[0] == {10} and cutoffs[1:] == [{math.inf}] * 6  # five rounds of finals


def test_trials_that_were_all_cut_short_have_not_all_failed():
    class Impatient(fakes.Runner):
        def run(self, builds):
            return [dataclasses.replace(each, status="slow") for each in super().run(builds)]

    result = fakes.tune(trials=4, runner=Impatient())
    assert [each.slower_than > 0 for each in result.records] == [True] * 4


def test_a_time_limit_hides_no_fault():
    builds = hand_written.builds("right", "half", "right", "stale scratch", "past the scratch")
    found = ms.LocalRunner().run([dataclasses.replace(each, cutoff=1e4) for each in builds])
    assert [each.status == "wrong_result" for each in found] == [False, True, False, True, True]


@pytest.mark.parametrize(
    ("seconds", "calls", "samples"), [(4e-3, 1, 1), (2.4e-3, 2, 1), (2.22e-3, 3, 2), (2e-3, 4, 3)]
)
def test_the_closer_to_the_best_the_more_runs(seconds, calls, samples):
    made = []
    found = sampling.raced(lambda n: made.append(n) or seconds, seconds, 2e-3, 1.0)
    assert (sum(made), found) == (calls, (seconds,) * samples)


def test_one_disturbed_run_does_not_drop_a_leader():
    times = iter([2.9e-3, 2e-3, 2e-3, 2e-3])
    assert not sampling.is_settled(9e-3, False, 2e-3) and sampling.is_settled(9e-3, True, 2e-3)
    assert sampling.raced(lambda n: next(times), 9e-3, 2e-3, 1.0) == (2e-3,) * 3
