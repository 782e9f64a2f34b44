"""What the loop promises its plug-ins, and what it keeps when they break their side."""

import copy
import itertools
import threading
import time
from collections import Counter

import fakes
import numpy as np
import pytest

import metaschedule as ms


class Sampler(ms.SearchStrategy):
    """Samples with replacement, and writes down all that happens."""

    def __init__(self, log=None):
        self.asked, self.told, self.log = [], [], [] if log is None else log

    def ask(self, n):
        batch = [self.context.space.sample(self.context.rng) for _ in range(n)]
        self.asked += batch
        return batch

    def tell(self, records):
        self.told += records
        self.log.append(("tell", fakes.keys(records)))


class Listener(ms.CostModel):
    def __init__(self, log):
        self.log = log

    def update(self, records):
        self.log.append(("update", fakes.keys(records)))

    def predict(self, candidates):
        return [0.0] * len(candidates)


@pytest.mark.parametrize("remote", [False, True])
def test_each_candidate_is_told_once_and_a_duplicate_costs_no_trial(remote):
    strategy, runner = Sampler(), fakes.Runner()
    runner.remote = remote
    result = fakes.tune(trials=30, strategy=strategy, runner=runner, space=fakes.tiles(6, 6))
    assert len(strategy.asked) > len(runner.ran) == len(set(runner.ran)) == 30
    assert Counter(strategy.asked) == Counter(record.candidate for record in strategy.told)
    assert set(fakes.keys(strategy.told)) == set(fakes.keys(result.records))
    assert [record.order for record in result.records] == list(range(30))


def test_the_model_hears_the_history_and_then_each_batch_before_the_strategy(tmp_path):
    earlier = fakes.keys(fakes.tune(trials=5, database=tmp_path / "a.db").records)
    log = []
    options = {"strategy": Sampler(log), "cost_model": Listener(log), "batch_size": 4}
    result = fakes.tune(trials=12, database=tmp_path / "a.db", **options)
    assert log[0] == ("update", earlier)
    learnt = []
    for kind, keys in log:
        learnt += keys if kind == "update" else []
        assert set(keys) <= set(learnt)
    assert learnt == earlier + fakes.keys(result.records)


def test_a_duplicate_from_another_space_is_told_with_the_decisions_asked(tmp_path):
    def reversed_tiles(sch):
        i, j, _ = sch.get_loops(sch.get_block("c"))
        columns = sch.sample_categorical([2, 3])
        sch.split(i, [None, sch.sample_categorical([2, 3])])
        sch.split(j, [None, columns])

    fakes.tune(trials=4, database=tmp_path / "a.db", space=fakes.tiles(2, 2))
    space, strategy = ms.design_space(fakes.matmul(), schedule=reversed_tiles), Sampler()
    options = {"space": space, "strategy": strategy, "batch_size": 1}
    result = fakes.tune(trials=4, database=tmp_path / "a.db", **options)
    assert result.records == [] and result.best.status == "ok"
    assert [r.candidate.decisions for r in strategy.told] == [c.decisions for c in strategy.asked]


def test_rounds_with_nothing_new_end_the_search():
    result = fakes.tune(trials=100, strategy=Sampler, space=fakes.tiles(2, 2), batch_size=2)
    assert len(result.records) == 4


def test_short_batches_go_on_and_an_empty_one_ends_the_search():
    class Three(Sampler):
        def ask(self, n):
            return super().ask(1) if len(self.asked) < 3 else []

    assert len(fakes.tune(trials=100, strategy=Three).records) == 3


@pytest.mark.parametrize(
    "answer",
    [
        lambda space, rng, n: None,
        lambda space, rng, n: [space.sample(rng).trace],
        lambda space, rng, n: [space.sample(rng) for _ in range(n + 1)],
        lambda space, rng, n: [fakes.tiles()(fakes.matmul(32)).sample(rng)],
    ],
)
def test_a_wrong_answer_names_the_strategy(answer):
    class Wrong(ms.SearchStrategy):
        def ask(self, n):
            return answer(self.context.space, self.context.rng, n)

    with pytest.raises(ms.PluginError, match=r"Wrong\.ask"):
        fakes.tune(trials=4, strategy=Wrong)


def test_a_scheduler_must_choose_one_of_its_tasks():
    class Wrong(ms.TaskScheduler):
        def choose(self, tasks):
            return 0

    with pytest.raises(ms.PluginError, match=r"Wrong\.choose"):
        fakes.tune(trials=4, task_scheduler=Wrong)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("where", ["ask", "tell", "update", "callback"])
def test_a_plugins_exception_arrives_as_it_is_and_nothing_is_lost(where, remote, tmp_path):
    runner, strategy, model = fakes.Runner(), Sampler(), Listener([])
    runner.remote = remote

    def faulty(working):
        def in_my_plugin(*args):
            if len(runner.ran) >= 6:
                raise ZeroDivisionError
            return working(*args)

        return in_my_plugin

    owner = model if where == "update" else strategy
    callbacks = [faulty(lambda *_: None)] if where == "callback" else []
    if not callbacks:
        setattr(owner, where, faulty(getattr(owner, where)))
    options = {"strategy": strategy, "cost_model": model, "runner": runner, "callbacks": callbacks}
    with pytest.raises(ZeroDivisionError) as caught:
        fakes.tune(trials=40, database=tmp_path / "a.db", batch_size=4, **options)
    assert caught.traceback[-1].name == "in_my_plugin"
    with ms.Database(tmp_path / "a.db") as database:
        assert fakes.keys(database.records()) == [each.key for each in runner.ran]


def test_a_postprocessor_that_rejects_everything_is_named():
    def never_content(sch):
        return False

    def space(workload, target):
        return ms.design_space(workload, target, postprocs=[never_content])

    for strategy in ("evolutionary", "mcts", "random"):
        with pytest.raises(ms.MetaScheduleError, match="never_content"):
            fakes.tune(trials=64, strategy=strategy, space=space)


def test_if_every_build_fails_the_commonest_cause_is_raised(tmp_path):
    causes = iter(["rare", *["no registers left"] * 9])
    builder = fakes.Builder(lambda _: next(causes))
    with pytest.raises(ms.TuningError, match=r"all 10 trials.*9 of them.*no registers left"):
        fakes.tune(trials=10, database=tmp_path / "a.db", builder=builder)
    with ms.Database(tmp_path / "a.db") as database:
        assert [record.seconds for record in database.records()] == [None] * 10


def test_failures_are_trials_and_the_run_goes_on():
    builder = fakes.Builder(lambda each: "odd" if fakes.tile_of(each)[0] % 2 else None)
    result = fakes.tune(trials=30, builder=builder)
    assert len(result.records) == 30 and result.best.status == "ok"
    assert {record.status for record in result.records} == {"ok", "build_error"}


def test_finalists_are_measured_again_in_turns_and_luck_does_not_count(tmp_path):
    runner = fakes.Runner(lambda *_: 1.0, noise=0.1)
    seen = []
    options = {"runner": runner, "callbacks": [lambda task, record: seen.append(task.best.seconds)]}
    result = fakes.tune(trials=100, database=tmp_path / "a.db", **options)
    again = runner.ran[100:]
    assert len(set(again)) > 2 and min(Counter(again).values()) > 2
    assert len(set(again[: len(set(again))])) == len(set(again))
    assert len(result.records) == 100 and result.best.candidate in again
    assert seen[-1] < 0.85 < result.best.seconds and 0.02 < result.best.spread < 0.3
    with ms.Database(tmp_path / "a.db") as database:
        assert database.best(fakes.matmul()).run_secs == result.best.run_secs

    runner.ran.clear()
    fakes.tune(trials=100, database=tmp_path / "a.db", runner=runner)
    assert runner.ran == []


def test_one_unlucky_time_does_not_put_the_untuned_kernel_behind():
    class Unlucky(ms.Runner):
        untuned = None

        def run(self, builds):
            for key in (build.candidate.key for build in builds):
                first, self.untuned = self.untuned is None, self.untuned or key
                seconds = 9.0 if first else 1.0 if key == self.untuned else 2.0
                yield ms.Measurement({(): (seconds,)}, reference=1.0, reference_kernel=self.untuned)

    result = fakes.tune(trials=40, runner=Unlucky())
    assert result.best is result.records[0] and result.best.seconds == 1.0


def test_a_finalist_that_fails_later_is_not_the_best():
    class Flaky(fakes.Runner):
        def run(self, builds):
            for build, found in zip(builds, super().run(builds)):
                again = self.ran.count(build.candidate) > 1
                bad = again and fakes.tile_of(build.candidate) == (3, 3)
                yield ms.Measurement(status="wrong_result", error="a race") if bad else found

    result = fakes.tune(trials=9, space=fakes.tiles(3, 3), runner=Flaky(noise=1e-6))
    assert result.best.status == "ok" and fakes.tile_of(result.best.candidate) != (3, 3)


@pytest.mark.parametrize("stored", [False, True])
def test_drift_does_not_pick_the_winner(stored, tmp_path):
    runner = fakes.Runner(slowdown=lambda n: 1.0 if n < 3 else 1.7)
    database = tmp_path / "a.db" if stored else None
    result = fakes.tune(trials=25, database=database, space=fakes.tiles(5, 5), runner=runner)
    truth = [fakes.bowl(fakes.tile_of(record.candidate)) for record in result.records]
    np.testing.assert_allclose([record.cost for record in result.records], truth)
    assert fakes.tile_of(result.best.candidate) == (3, 3)


def test_a_time_limit_ends_a_run_in_the_middle_of_a_batch(monkeypatch):
    runner = fakes.Runner()
    monkeypatch.setattr(time, "perf_counter", lambda: float(len(runner.ran)))
    result = fakes.tune(time_limit=22, runner=runner)
    assert 20 <= len(result.records) <= 22


def test_callbacks_see_the_start_each_record_and_the_end():
    class Watcher(ms.Callback):
        def on_start(self, tasks, trials):
            events.append(trials)

        def on_record(self, task, record):
            events.append(task.records[-1] is record)

        def on_finish(self, tasks):
            events.append(len(tasks[0].records))

    events = []
    fakes.tune(trials=3, callbacks=[Watcher()])
    assert events == [3, True, True, True, 3]


def test_a_measured_candidate_does_not_keep_its_plan():
    records = fakes.tune(trials=4, cost_model="xgboost").records
    assert not any("plan" in vars(record.candidate) for record in records)
    assert records[0].candidate.plan.key == records[0].candidate.key


@pytest.mark.parametrize(("trials", "rounds"), [(30, 5), (192, 7)])
def test_a_longer_run_has_more_final_rounds(trials, rounds):
    runner = fakes.Runner(lambda *_: 1.0, noise=0.01)
    result = fakes.tune(trials=trials, space=fakes.tiles(16, 16), runner=runner)
    assert set(Counter(runner.ran[trials:]).values()) == {rounds} == {result.best.final}


def test_disturbed_final_rounds_do_not_count():
    class Disturbed(fakes.Runner):
        """In three of the five rounds both are slow, and the faster one more so."""

        rounds = 0

        def run(self, builds):
            self.rounds += len(self.ran) >= 2
            for build in builds:
                self.ran.append(build.candidate)
                fast = build.candidate == self.ran[0]
                slowdown = {1: 1.05, 2: 3, 4: 4}.get(self.rounds, 1)
                seconds = slowdown**2 if fast else 1.02 * slowdown
                yield ms.Measurement({(): (seconds,)})

    result = fakes.tune(trials=2, space=fakes.tiles(2, 1), runner=Disturbed(noise=1e-6))
    assert result.best is result.records[0]
    assert result.best.run_secs == [1, 1.05**2, 9, 1, 16, 1]
    assert (result.best.seconds, result.best.final, result.best.counted) == (1, 5, {(): (0, 2, 4)})


def test_a_wrong_correction_for_drift_does_not_keep_the_fastest_from_the_finals():
    class Misled(fakes.Runner):
        """The reference alone is slow, for all but the first trial."""

        def run(self, builds):
            for build in builds:
                self.ran.append(build.candidate)
                seconds = 1.0 if build.candidate == self.ran[0] else 1.1
                yield ms.Measurement({(): (seconds,)}, reference=1.0 + (len(self.ran) > 1))

    result = fakes.tune(trials=20, runner=Misled(noise=1e-6))
    assert result.best is result.records[0]


def test_the_models_time_is_its_own_and_the_strategy_gets_the_model_itself(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    class Slow(Listener):
        def update(self, records):
            clock[0] += 1000

        def predict(self, candidates):
            clock[0] += 10

        def uncertainty(self, candidates):
            self.predict(candidates)

    class Asking(Sampler):
        def start(self, context):
            super().start(context)
            self.predict = context.cost_model.predict

        def ask(self, n):
            assert self.context.cost_model is model
            clock[0] += 1
            self.predict([]), model.uncertainty([])
            twin = copy.deepcopy(model)
            assert twin.predict.__wrapped__.__self__ is twin
            return super().ask(n)

    model = Slow([])
    records = fakes.tune(trials=4, batch_size=2, strategy=Asking(), cost_model=model).records
    spent = [(each.phases["search"], each.phases["model"]) for each in records]
    assert spent == [(0.5, 10)] * 2 + [(0.5, 510)] * 2
    assert vars(model) == {"log": []}


def test_a_wide_runner_is_kept_full_and_nobody_waits_for_a_straggler():
    class Wide(fakes.Runner):
        remote, width = True, 4

        def run(self, builds):
            turn = next(turns)
            if turn < 4:
                together.wait()
            if turn == 0:
                assert rest.wait(60)
            yield from super().run(builds)

    def watch(task, record):
        if len(task.records) == 39:
            rest.set()

    turns, together, rest = itertools.count(), threading.Barrier(4, timeout=60), threading.Event()
    strategy = Sampler()
    options = {"runner": Wide(), "strategy": strategy, "callbacks": [watch], "batch_size": 2}
    records = fakes.tune(trials=40, **options).records
    assert [record.order for record in records] == list(range(40))
    assert records[-1].candidate in strategy.asked[:4]
    assert Counter(strategy.asked) == Counter(record.candidate for record in strategy.told)


@pytest.mark.parametrize("width", [1, 3])
def test_a_remote_runners_exception_arrives_as_it_is(width):
    runner = fakes.Runner(lambda *_: 1 / (len(runner.ran) < 7))
    runner.remote, runner.width = True, width
    with pytest.raises(ZeroDivisionError):
        fakes.tune(trials=40, runner=runner, batch_size=4)


@pytest.mark.parametrize("width", [1, 3])
def test_a_remote_run_that_is_out_of_time_keeps_what_was_measured(width):
    runner = fakes.Runner()
    runner.remote, runner.width = True, width

    class Late(Sampler):
        def ask(self, n):
            time.sleep(0.3)
            return super().ask(n)

    strategy = Late()
    records = fakes.tune(time_limit=0.25, runner=runner, strategy=strategy).records
    assert {each.candidate for each in records} == set(runner.ran) and records
    assert set(fakes.keys(strategy.told)) == set(fakes.keys(records))
