import fakes
import numpy as np
import pytest

import metaschedule as ms
from search.random_search import RandomSearch


class Spy(RandomSearch):
    def __init__(self, contexts):
        self.contexts = contexts

    def start(self, context):
        super().start(context)
        self.contexts.append(context)


def test_a_run_stopped_at_trial_20_of_64_makes_44_more(tmp_path):
    def interrupt(task, record):
        if len(task.records) == 20:
            raise KeyboardInterrupt

    options = {"database": tmp_path / "a.db", "strategy": "evolutionary:effort=2"}
    before, after = fakes.Runner(), fakes.Runner()
    with pytest.raises(KeyboardInterrupt):
        fakes.tune(trials=64, runner=before, callbacks=[interrupt], **options)
    records = fakes.tune(trials=64, runner=after, **options).records
    assert (len(before.ran), len(after.ran)) == (20, 44) and not {*before.ran} & {*after.ran}
    assert [record.order for record in records] == list(range(64))


def test_the_same_call_adds_nothing_and_another_strategy_starts_its_own_run(tmp_path):
    path = tmp_path / "a.db"
    results = [
        fakes.tune(trials=6, database=path, strategy=s) for s in ("random", "random", "mcts")
    ]
    assert fakes.keys(results[0].records) == fakes.keys(results[1].records)
    assert not {*fakes.keys(results[0].records)} & {*fakes.keys(results[2].records)}
    with ms.Database(path) as database:
        assert database.runs() == ["random/random/tiled/seed=0", "mcts/random/tiled/seed=0"]
        assert len(database.records()) == 12


def test_a_cold_start_sees_nothing_of_other_runs(tmp_path):
    options = {"database": tmp_path / "a.db", "strategy": lambda: Spy(contexts)}
    contexts = []
    fakes.tune(fakes.matmul(48), 3, **options)
    first = fakes.tune(trials=5, run="first", **options)
    fakes.tune(trials=2, run="warm", **options)
    cold = fakes.tune(trials=5, run="cold", warm_start=False, **options)
    seen = [(len(each.history), len(each.related), each.trials) for each in contexts]
    assert seen == [(0, 0, 3), (0, 3, 5), (5, 3, 2), (0, 0, 5)]
    assert fakes.keys(cold.records) == fakes.keys(first.records)


def test_each_task_has_its_own_strategy_and_all_share_one_model():
    contexts = []
    workloads = [fakes.matmul(32), fakes.matmul(48), fakes.matmul(32)]
    result = fakes.tune(workloads, 8, strategy=lambda: Spy(contexts))
    assert [task.weight for task in result.tasks] == [2, 1]
    assert [each.workload for each in contexts] == workloads[:2]
    assert contexts[0].cost_model is contexts[1].cost_model
    shared = fakes.tune(workloads, 40, strategy=RandomSearch(), task_scheduler="round-robin")
    assert [len(task.records) for task in shared.tasks] == [24, 16]


def test_a_graph_is_resolved_with_the_callers_settings(tmp_path):
    forms = [fakes.matmul(32), fakes.matmul(48)]

    class Graph:
        def __init__(self, form=None):
            self.form = form

        def tasks(self):
            return {self.form: 2.0}

        def _resolve(self, database, target, tune):
            trial = tune(forms, 6)
            assert len(database.records(target=target)) == 6
            return Graph(min(trial.tasks, key=lambda task: task.best.cost).workload)

    runner = fakes.Runner(lambda each, _: 1.0 if each.workload == forms[1] else 2.0)
    result = fakes.tune(Graph(), 10, tmp_path / "a.db", runner=runner, strategy=RandomSearch())
    assert [(task.workload, len(task.records)) for task in result.tasks] == [(forms[1], 10)]
    assert len(runner.ran) == 13


def test_a_run_without_results_has_no_best():
    with pytest.raises(ms.TuningError, match="nothing"):
        _ = fakes.tune(trials=0).best


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"trials": -1}, "trials"),
        ({"trials": 2.5}, "trials"),
        ({"seed": None}, "seed"),
        ({"batch_size": 0}, "batch_size"),
        ({"time_limit": 0}, "time_limit"),
        ({"time_limit": float("inf")}, "time_limit"),
        ({"callbacks": [3]}, "callback"),
        ({"workload": "matmul"}, "workloads"),
        ({"workload": {fakes.matmul(): "two"}}, "weights"),
        ({"workload": fakes.matmul(2**33), "runner": "local"}, "GiB is free"),
        ({"strategy": "evolution"}, "evolutionary"),
        ({"cost_model": "xgb"}, "xgboost"),
        ({"task_scheduler": "gradients"}, "gradient"),
    ],
)
def test_a_bad_argument_is_named_and_leaves_no_file(options, named, tmp_path):
    with pytest.raises(ms.MetaScheduleError, match=named):
        fakes.tune(database=tmp_path / "a.db", **options)
    assert list(tmp_path.iterdir()) == []


def test_the_space_must_be_the_workloads():
    with pytest.raises(ms.ArgumentError, match="space"):
        fakes.tune(fakes.matmul(32), 2, space=fakes.tiles()(fakes.matmul(48)))


def test_the_defaults_find_a_working_kernel(tmp_path):
    workload = fakes.matmul(37)
    result = ms.tune(workload, 6, tmp_path / "a.db", batch_size=3)
    assert [record.status for record in result.records] == ["ok"] * 6 and result.best.final
    rng = np.random.default_rng(0)
    a, b = rng.random((37, 32), "float32"), rng.random((32, 64), "float32")
    kernel = ms.build(workload, result.best.candidate.trace)
    np.testing.assert_allclose(kernel(a, b), a @ b, rtol=1e-5)
