import os
import signal
import subprocess
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fakes
import hand_written
import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler.measurement import harness, runner, untuned_failures
from metaschedule.compiler.measurement.cases import Run
from metaschedule.measurement import worker


def samples(workload, count):
    space, rng = ms.design_space(workload), np.random.default_rng(0)
    return [space.sample(rng) for _ in range(count)]


class Unpickled:
    """Calls a function in the worker that receives it."""

    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


def test_each_fault_has_its_status_and_cause_and_the_run_goes_on():
    faults = {
        "half": ("wrong_result", "y[32] is unwritten"),
        "past the end": ("wrong_result", "outside y"),
        "before the start": ("wrong_result", "outside y"),
        "stale scratch": ("wrong_result", "y[0]"),
        "past the scratch": ("wrong_result", "outside its scratch"),
        "wrong when warm": ("wrong_result", "y[0] is 9.0"),
        "writes its input": ("crash", "Segmentation fault"),
        "segfault": ("crash", "Segmentation fault"),
        "unknown function": ("build_error", "no_such_function"),
    }
    kinds = [kind for fault in faults for kind in ("right", fault)]
    for kind, found in zip(kinds, ms.LocalRunner(repeats=2).run(hand_written.builds(*kinds))):
        status, cause = faults.get(kind, ("ok", ""))
        assert found.status == status and cause in (found.error or ""), kind
        assert bool(found.timings) == (kind == "right")


def test_a_hang_is_a_timeout():
    (hung,) = ms.LocalRunner(timeout=0.5).run(hand_written.builds("hang"))
    (after,) = ms.LocalRunner().run(hand_written.builds("right"))
    assert (hung.status, after.status) == ("timeout", "ok")


def test_a_slow_candidate_is_run_once_unless_repeats_are_fixed():
    builds = hand_written.builds("right", "slow")
    assert len(list(ms.LocalRunner().run(builds))[1].timings[()]) == 1
    fixed = list(ms.LocalRunner(ms.Runtime(spin_us=7), repeats=3).run(builds))
    assert [len(each.timings[()]) for each in fixed] == [3, 3]
    assert min(fixed[1].timings[()]) >= 0.03 and fixed[1].reference > 0
    assert fixed[0].environment["runtime"] == {"pin": False, "spin_us": 7}
    assert fixed[0].environment["hardware"]["arch"] and fixed[0].environment["software"]["llvm"]


@pytest.fixture
def spoil_untuned(monkeypatch):
    """Makes the runner's worker take a hand-written kernel for the untuned one."""

    def spoil(kind):
        script = (
            "import hand_written, metaschedule.compiler.measurement.harness as harness\n"
            "harness._harnesses.clear()\n"
            f"harness.measurable = lambda *_: hand_written.code({kind!r})"
        )
        with worker.borrowed("runner") as (process,):
            process.call(60, exec, script, {})

    monkeypatch.setattr(untuned_failures, "_causes", {})
    return spoil


def test_the_oracle_judges_alone_when_the_untuned_kernel_is_wrong(spoil_untuned):
    spoil_untuned("half")
    with pytest.warns(UserWarning, match="oracle computes the whole reference"):
        right, half = ms.LocalRunner().run(hand_written.builds("right", "half"))
    assert (right.status, half.status, right.reference) == ("ok", "wrong_result", None)
    assert "unwritten" in right.environment["untuned_failure"]


def test_without_the_untuned_kernel_every_element_is_still_checked():
    workload = ops.softmax(300, 200)
    (case,) = harness.Harness(workload, ms.Target(), [{}], False).cases
    output = workload.evaluate(*case.inputs)
    assert case.expected[0].fault(output) is None
    output *= np.float32(1.01)
    assert "60000 of 60000" in case.expected[0].fault(output)


@pytest.mark.parametrize("kind", ["half", "segfault"])
def test_an_untuned_kernel_that_failed_is_not_handed_out(spoil_untuned, tmp_path, kind):
    workload, path = hand_written.doubling(), tmp_path / "t.db"
    candidate = ms.Candidate(workload, ms.Trace())

    class Wrong(ms.Builder):
        def build(self, candidates):
            return hand_written.builds("half")

    spoil_untuned(kind)
    with pytest.warns(UserWarning, match="untuned kernel"):
        ms.measure([candidate], path, builder=Wrong())
    for attempt in (ms.build, ms.compile, lambda each: ms.export(each, tmp_path / "k.o")):
        with pytest.raises(ms.BuildError, match="failed its check"):
            attempt(workload)
    untuned_failures._causes.clear()  # as in another process
    with pytest.raises(ms.BuildError, match="failed its check"):
        ms.compile(workload, path)
    ms.measure([candidate], path)
    assert ms.compile(workload, path).records


def test_nor_is_one_that_passed_as_a_trial_before_it_failed(spoil_untuned, tmp_path):
    untuned = ms.design_space(hand_written.doubling()).default()
    ms.measure([untuned], tmp_path / "t.db")
    untuned_failures.note(untuned, "y[0] is 9.0, not 1.0")
    with pytest.raises(ms.BuildError, match="failed its check"):
        ms.compile(untuned.workload, tmp_path / "t.db")


def test_an_untuned_kernel_that_ran_out_of_time_is_not_known_to_be_wrong(spoil_untuned):
    untuned = ms.design_space(hand_written.doubling()).default()
    untuned_failures.note(untuned, "no result within 310 s")
    assert ms.build(untuned.workload)(np.ones(64, "float32")).tolist() == [2] * 64


def test_every_third_build_fails_and_the_others_are_stored(tmp_path):
    candidates = samples(ops.matmul(16, 16, 16), 9)
    faults = [Unpickled(int, "x"), Unpickled(os.abort), Unpickled(sys.exit, "last words")]

    class Spoiler(ms.LocalBuilder):
        def build(self, given):
            given = list(given)
            for index, fault in zip((2, 5, 8), faults):
                given[index] = ms.Candidate(given[index].workload, lambda fault=fault: fault)
            return super().build(given)

    ms.measure(candidates, tmp_path / "t.db", builder=Spoiler(2))
    with ms.Database(tmp_path / "t.db") as store:
        records = store.records()
    assert [each.status for each in records] == ["ok", "ok", "build_error"] * 3
    for record, cause in zip(records[2::3], ("ValueError", "Aborted", "last words")):
        assert cause in record.error


def test_a_build_that_hangs_is_stopped():
    hanging = ms.Candidate(hand_written.doubling(), lambda: Unpickled(time.sleep, 1000))
    assert "over 0.3 s" in ms.LocalBuilder(1, timeout=0.3).build([hanging])[0].error
    assert ms.LocalBuilder(1).build(samples(hand_written.doubling(), 1))[0].code


def test_workloads_of_every_kind_interleaved():
    n, offset = te.var("n", 1, 40), te.scalar("int64", "offset")
    table, ids = te.placeholder((7,), name="table"), te.placeholder((n,), "int32", name="ids")
    gather = te.compute((n,), lambda i: table[ids[i] + offset])
    given = {"ids": lambda n: np.arange(n) % 5, "offset": 2}
    empty = te.placeholder((0, 4), name="empty")
    packed = ops.matmul(te.var("m", 1, 40), 256, 24, b_t=True, constant=True)
    assert ms.build(packed)._code.prepared
    workloads = [
        packed,
        ops.matmul(9, 17, 33, dtype="int8"),
        ops.softmax(8, 33),
        ms.Workload([table, ids, offset], [gather], samples=given),
        ms.Workload([empty], [te.compute((0, 4), lambda i, j: empty[i, j] + 1)]),
    ]
    candidates = [each for pair in zip(*(samples(w, 2) for w in workloads)) for each in pair]
    for record in ms.measure(candidates):
        assert (record.status, record.error) == ("ok", None)
        assert list(record.timings) == list(record.candidate.workload.tuning_sizes)
        assert record.reference and "untuned_failure" not in record.environment


def test_inputs_that_cannot_be_made_are_the_users_error():
    table, ids = te.placeholder((7,), name="table"), te.placeholder((50,), "int32", name="ids")
    gather = ms.Workload([table, ids], [te.compute((50,), lambda i: table[ids[i] + 5])])
    with pytest.raises(ms.ArgumentError, match="samples="):
        ms.measure(samples(gather, 1))
    huge = ms.Candidate(ops.matmul(2**20, 2**20, 1), ms.Trace())
    with pytest.raises(ms.ArgumentError, match="GiB is free"):
        list(ms.LocalRunner().run([ms.Build(huge, b"")]))


def test_cached_inputs_stay_within_their_bound(monkeypatch):
    monkeypatch.setattr(harness, "_CACHE_BYTES", 2500)
    monkeypatch.setattr(harness, "_harnesses", {})
    for key in "abac":
        harness.select(key, ms.Runtime(), False, hand_written.doubling(), ms.Target(), [{}], False)
    assert list(harness._harnesses) == ["a", "c"]


def test_an_imported_candidate_is_refused():
    with pytest.raises(ms.ArgumentError, match="another tuner"):
        ms.LocalBuilder().build(list(fakes.grid(2)))


def test_bad_options():
    for make in (
        lambda: ms.LocalBuilder(workers=0),
        lambda: ms.LocalBuilder(timeout="long"),
        lambda: ms.LocalRunner(timeout=float("nan")),
        lambda: ms.LocalRunner(repeats=1.5),
    ):
        with pytest.raises(ms.ArgumentError):
            make()


def test_a_worker_outlives_its_thread_and_is_replaced_when_killed():
    def process_id():
        with worker.borrowed("builder") as (process,):
            return process.call(60, os.getpid)

    os.kill(first := process_id(), signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    with ThreadPoolExecutor(1) as executor:
        second = executor.submit(process_id).result()
    assert first != second == process_id() == os.getsid(second)


def test_a_busy_worker_ends_with_a_killed_parent_that_has_forked():
    script = """
import os, sys, time
from metaschedule.measurement.worker import borrowed
with borrowed("runner") as (process,):
    own = process.call(60, os.getpid)
    process.send(time.sleep, 1000)
    if not os.fork():
        print(own, flush=True)
        sys.stdin.read()
        os._exit(0)
    time.sleep(1000)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        status = Path(f"/proc/{int(parent.stdout.readline())}/status")
        parent.kill()
        deadline = time.monotonic() + 30
        with pytest.raises((FileNotFoundError, ProcessLookupError, StopIteration)):
            while time.monotonic() < deadline:
                if "zombie" in status.read_text():
                    raise StopIteration
                time.sleep(0.02)


def test_a_stall_of_the_reference_alone_does_not_flatter_candidates():
    task = runner.KernelSession(ops.matmul(8, 8, 8), ms.Target(), ms.LocalRunner())
    starting = iter([10.0] * 5)
    task._follow_drift(types.SimpleNamespace(call=lambda *_: [next(starting, 1.0)]))
    assert task.reference == pytest.approx(1)
    task._history.clear()
    task._follow_drift(types.SimpleNamespace(call=lambda *_: [6.0]))
    assert task.reference == pytest.approx(2)


def test_a_machine_that_speeds_up_does_not_flatter_the_next_candidate():
    task = runner.KernelSession(ops.matmul(8, 8, 8), ms.Target(), ms.LocalRunner())
    pace = 2.0
    answers = {harness.time_untuned: lambda: [pace]}
    answers |= {harness.check: lambda: {0: Run(pace, True)}}
    answers |= {harness.time_checked: lambda: [(pace / 2,)]}
    fake = types.SimpleNamespace(state=task, call=lambda _, job, *rest: answers[job]())
    for pace in (2.0, 1.0):  # noqa: B007
        timings, *_ = task._measure(fake, hand_written.builds("right")[0])
        task._due = float("inf")
        assert timings[()][0] / task.reference == pytest.approx(0.5)
