"""What accumulates in the folder of a comparison, and that no row is of another experiment."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import fakes
import pytest

import metaschedule as ms
from metaschedule import ops
from metaschedule.compiler.measurement.eviction import can_evict
from search.annealing import SimulatedAnnealing
from search.random_search import RandomSearch

FORMATS = Path(__file__).parents[2] / "formats"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compare(strategies="random", space=None, **options):
    options = {"seeds": 2, "trials": 6, "out": "out"} | options
    return ms.compare(space or fakes.grid(6, 6), strategies, "random", **options)


def loaded(*keys):
    return [tuple(row[key] for key in keys) for row in ms.Comparison.load("out")]


def test_seeds_and_arms_accumulate():
    compare(["random", "mcts"], seeds=[0, 1])
    compare(["random", "mcts"], seeds=[2, 3])
    compare("droplet", seeds=[1, 2, 7])
    assert loaded("arm", "seeds") == [("random", 4), ("mcts", 4), ("droplet", 3)]
    whole = compare(["random", "mcts"], seeds=4, out=None)
    assert loaded("score", "ratio")[:2] == [(row["score"], row["ratio"]) for row in whole]
    shared = compare(["random", "droplet"], seeds=[1, 2], out=None).summary()[1]
    last = ms.Comparison.load("out").summary()[2]
    assert (last["seeds"], last["ratio"]) == (2, shared["ratio"])
    assert ms.report("out", "report.html")


def test_arms_without_a_seed_or_a_workload_in_common_are_not_paired():
    compare("random")
    compare("mcts", seeds=[5, 6])
    compare("droplet", fakes.grid(5, 5))
    summary = ms.Comparison.load("out").summary()
    assert [(row["workloads"], row["ratio"]) for row in summary] == [(1, 1), (1, None), (0, None)]
    assert ms.report("out", "report.html")


def test_several_processes_share_a_folder():
    fakes.write_cache(Path("grid.json"), 6, 6)
    script = (
        "import sys, metaschedule as ms; ms.compare(ms.ReplaySpace('grid.json'), 'random', "
        "'random', seeds=[int(e) for e in sys.argv[1]], trials=6, out='out')"
    )
    both = [subprocess.Popen([sys.executable, "-c", script, e]) for e in ("012", "234")]
    assert [each.wait() for each in both] == [0, 0] and loaded("seeds") == [(5,)]


def test_a_changed_arm_is_a_new_one_and_the_old_stays():
    how = {"space": fakes.grid(30, 30), "batch_size": 1, "trials": 20}
    old, new = (compare(SimulatedAnnealing(chains=each), **how)[0] for each in (1, 6))
    (fresh,) = compare(SimulatedAnnealing(chains=6), out=None, **how)
    assert new["score"] == fresh["score"] != old["score"]
    assert loaded("arm", "score") == [
        ("SimulatedAnnealing", new["score"]),
        ("SimulatedAnnealing (earlier)", old["score"]),
    ]


def test_a_name_keeps_the_runs_and_takes_their_rows():
    (before,) = compare()
    (after,) = compare(arms={"mine": {"strategy": RandomSearch}})
    assert after["wall_seconds"] == before["wall_seconds"] and loaded("arm") == [("mine",)]


def test_unlike_budgets_are_never_mixed():
    compare(trials=4)
    compare(trials=8)
    assert loaded("workload", "trials") == [("grid", 8)]
    compare("mcts", trials=3)
    assert loaded("workload", "trials") == [("grid (8 trials)", 8), ("grid", 3)]


def test_a_live_run_that_planned_by_its_budget_is_not_extended():
    class Planner(RandomSearch):
        def start(self, context):
            super().start(context)
            self.budget = context.trials

    runner = fakes.Runner()
    how = {"builder": fakes.Builder(), "runner": runner, "spaces": fakes.tiles(), "seeds": 1}
    for trials in (4, 6):
        compare(Planner, fakes.matmul(), trials=trials, **how)
    assert len(runner.ran) == 4 + 6


def test_a_later_arm_is_timed_beside_the_earlier_ones():
    runner = fakes.Runner(noise=1e-9)
    how = {"builder": fakes.Builder(), "runner": runner, "spaces": fakes.tiles(), "seeds": 1}
    compare(arms=[{}], space=fakes.matmul(), **how)
    compare(arms=[{"seed_offset": 9}], space=fakes.matmul(), **how)
    assert len(set(runner.ran[-14:])) == 2


@pytest.mark.parametrize("live", [False, True])
def test_each_trials_decisions_are_kept(live):
    space = fakes.tiles()(fakes.matmul()) if live else fakes.grid(6, 6)
    how = {"builder": fakes.Builder(), "runner": fakes.Runner(), "spaces": space} if live else {}
    compare("evolutionary", fakes.matmul() if live else space, **how)
    for run in ms.Comparison.load("out").runs():
        found = [space.candidate(each) for each in run["decisions"]]
        points = [fakes.tile_of(each) if live else each.decisions for each in found]
        assert run["seconds"] == pytest.approx([fakes.bowl(each) for each in points])
        assert len(found) == 6 and run["options"]["strategy"]["effort"] == 10
    (call,) = (json.loads(each.read_text()) for each in Path("out/calls").iterdir())
    assert call["versions"]["software"]["metaschedule"] == ms.__version__


def test_a_plugin_cannot_change_its_own_result():
    class Vain(RandomSearch):
        def tell(self, records):
            super().tell(records)
            for record in (*records, *self.space.records):
                record.timings[()] = (1e-9,)
                record.drift = 1e3

    class Editor(ms.CostModel):
        def update(self, records):
            for record in records:
                record.status = "crash"

        def predict(self, candidates):
            return [0.0] * len(candidates)

    arms = [(Vain, Editor), ("random", "random")]
    assert [row["score"] for row in compare(arms=arms)] == [compare(out=None)[0]["score"]] * 2


@pytest.mark.parametrize("error", [ms.TuningError, ms.InvalidCandidate, ms.DatabaseError])
def test_a_plugins_error_reaches_the_user(error):
    class Broken(RandomSearch):
        def tell(self, records):
            raise error("mine")

    with pytest.raises(error, match="mine"):
        compare(Broken)


def test_a_model_that_a_factory_shares_learns_from_no_other_run():
    model = ms.load_plugin("cost model", "xgboost")
    rows = compare(arms=[("evolutionary", lambda: model), ("evolutionary", "xgboost")])
    assert rows[0]["score"] == rows[1]["score"] and not model.trained_on


def test_cold_times_are_not_the_warm_ones():
    for cold in (False, True):
        runner = ms.LocalRunner(repeats=1, cold=cold and can_evict())
        compare(space=ops.dense(4, 16, 16), runner=runner, seeds=1, trials=1)
    assert loaded("workload") == [("dense (earlier)",)] * can_evict() + [("dense",)]
    assert "not ranked" not in ms.report("out", "report").read_text()


def test_an_unused_budget_costs_nothing():
    rows = compare(["random", "evolutionary"], fakes.grid(5, 5, 5), trials=10**9)
    assert [row["trials"] for row in rows] == [125, 125] and ms.report("out", "report.html")
    for seeds in (10**9, range(10**9)):
        with pytest.raises(ms.ArgumentError, match="at most 10,000 seeds"):
            compare(seeds=seeds)


@pytest.mark.parametrize("calls", [[("A100", "W7800")], [("A100",), ("W7800",)]])
def test_unlike_devices_are_named(calls):
    for devices in calls:
        for device in devices:
            text = fakes.write_cache(Path(f"{device}.json"), 4, 4).read_text()
            Path(f"{device}.json").write_text(text.replace('"gpu"', f'"{device}"'))
        compare(space=[ms.ReplaySpace(f"{device}.json") for device in devices])
    assert loaded("workload") == [("grid on A100",), ("grid on W7800",)]


def test_a_folder_of_an_older_format_is_added_to():
    shutil.copytree(FORMATS / "v2" / "replayed", "out")
    before, index = loaded("workload", "arm", "score"), Path("out/experiment.json").read_bytes()
    compare(arms={"new": {}}, space={"other": fakes.grid(6, 6)})
    assert [row[2] for row in loaded("workload", "arm", "score")[:-1]] == [e[2] for e in before]
    assert Path("out/experiment.json").read_bytes() == index


def test_tune_resumes_with_the_model_that_it_trained_and_only_there():
    model = ms.load_plugin("cost model", "xgboost")
    first = fakes.tune(trials=4, database="a.db", cost_model=model)
    assert fakes.tune(trials=6, database="a.db", cost_model=model).run == first.run
    trained = fakes.tune(fakes.matmul(48), 4, "a.db", cost_model=model)
    fresh = fakes.tune(fakes.matmul(48), 4, "a.db", cost_model=type(model)())
    assert fresh.run != trained.run and not {*fresh.records} & {*trained.records}


def test_tune_keeps_unlike_runs_of_one_name_apart():
    runs = [
        fakes.tune(trials=3, database="a.db", strategy=SimulatedAnnealing(heat), run="mine").run
        for heat in (0.1, 0.9, 0.1, 0.9)
    ]
    assert runs[0] == runs[2] == "mine" and runs[1] == runs[3] != "mine"
    assert len(ms.Database("a.db").records()) == 6
