"""Named tables, blind replay, the oracle, regret, and replays in other processes."""

import functools
import gzip
import hashlib
import http.server
import json
import threading

import numpy as np
import pytest
from sample_records import public_data

import metaschedule as ms
from metaschedule.problems import hub, tables

CLOCKS = ("seconds_to_threshold", "wall_seconds", "search_seconds", "model_seconds")


@pytest.fixture(scope="module")
def stencil():
    return ms.ReplaySpace("stencil")


def without_clocks(rows):
    return [{key: value for key, value in row.items() if key not in CLOCKS} for row in rows]


def test_a_blind_space_has_the_same_costs_and_nothing_but_decisions(stencil):
    blind = ms.ReplaySpace("stencil", blind=True)
    costs = [{e.candidate.decisions: e.cost for e in each.records} for each in (stencil, blind)]
    assert costs[0] == pytest.approx(costs[1])
    assert all(e.plan is None and not e.trace.instructions for e in blind)
    assert set(ms.load_plugin("cost model", "analytic").predict(list(blind)[:50])) == {0}
    rows = ms.compare([stencil, blind], "evolutionary", seeds=1, trials=12)
    assert [row["workload"] for row in rows] == ["stencil", "stencil (blind)"]
    assert [row["options"]["cost_model"]["features"] for row in rows] == ["plan", "decisions"]


@pytest.mark.parametrize("strategy", ["annealing", "bayesian", "droplet", "mcts", "optuna"])
def test_a_blind_table_may_have_decisions_of_any_length_and_several_sizes(strategy):
    workload = ms.ops.matmul(ms.te.var("m", 1, 8), 16, 16)
    space, rng = ms.load_plugin("space", "wide", workload, ms.Target()), np.random.default_rng(0)
    records = [
        ms.Record(space.sample(rng), timings=dict.fromkeys(workload.tuning_sizes, (1.0 + n,)))
        for n in range(12)
    ]
    assert len({len(each.candidate.decisions) for each in records}) > 1
    (row,) = ms.compare(ms.ReplaySpace(records, blind=True), strategy, seeds=1, trials=12)
    assert (row["best_seconds"], row["regret"]) == pytest.approx((1, 1))


def test_the_oracle_ranks_by_the_recorded_times(stencil):
    oracle = ms.load_plugin("cost model", "oracle")
    oracle.for_space(stencil)
    scores = oracle.predict(list(stencil))
    assert np.exp(-np.array(scores)) == pytest.approx([each.cost for each in stencil.records])
    rows = ms.compare(stencil, "evolutionary", ["random", "oracle"], seeds=3, trials=16)
    assert rows[1]["regret"] < 1.1 < rows[0]["regret"]


def test_the_oracle_is_refused_where_it_knows_nothing(stencil):
    problem = ms.Problem("live", {"x": range(4)}, measure=lambda p: 1.0)
    with pytest.raises(ms.PluginError, match="measured live"):
        ms.compare(problem, "evolutionary", "oracle", seeds=1, trials=2)
    with pytest.raises(ms.PluginError, match="only within a search"):
        ms.load_plugin("cost model", "oracle").predict(list(stencil)[:1])


def test_regret_is_the_final_time_over_the_optimum(stencil):
    rows = ms.compare([stencil, "product"], "random", "random", seeds=3, trials=20)
    logs = []
    for row, space in zip(rows, (stencil, ms.ReplaySpace("product"))):
        finals = [min(e["seconds"]) for e in rows.runs() if e["workload"] == row["workload"]]
        logs.append(np.log(finals) - np.log(min(each.cost for each in space.records)))
        assert row["regret"] == pytest.approx(np.exp(logs[-1].mean()))
        assert 1 <= row["regret_low"] <= row["regret"] < row["regret_high"]
    assert rows.summary()[0]["regret"] == pytest.approx(np.exp(np.mean(logs)))


class Greedy(ms.SearchStrategy):
    def ask(self, n):
        drawn = [self.context.space.sample(self.context.rng) for _ in range(4 * n)]
        return [drawn[i] for i in np.argsort(self.context.cost_model.predict(drawn))[-n:]]


def test_other_processes_give_the_rows_of_one(stencil, tmp_path):
    from distributed import Client

    spaces = {"named": stencil, "own": ms.ReplaySpace(stencil.records[::9], blind=True)}
    run = functools.partial(ms.compare, spaces, ["evolutionary", Greedy], seeds=2, trials=20)
    alone, told = run(), []
    shared = run(jobs=2, out=tmp_path, progress=lambda *counts: told.append(counts))
    assert told == [(done, 8) for done in range(1, 9)]
    with Client(
        processes=False, n_workers=1, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as client:
        remote = run(runner=ms.DaskRunner(client))
        assert client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1] > 0
    for other in (shared, remote, ms.Comparison.load(tmp_path)):
        assert without_clocks(other) == without_clocks(alone)
        assert [e["decisions"] for e in other.runs()] == [e["decisions"] for e in alone.runs()]


def test_a_plugin_in_a_file_reaches_other_processes_with_the_files_beside_it(stencil, tmp_path):
    (tmp_path / "lab_draws.py").write_text("def draw(space, rng):\n    return space.sample(rng)\n")
    (tmp_path / "lab.py").write_text(
        "import lab_draws, metaschedule as ms\n"
        "class Mine(ms.SearchStrategy):\n"
        "    def __init__(self, most):\n"
        "        self.most = most\n"
        "    def ask(self, n):\n"
        "        return [lab_draws.draw(self.context.space, self.context.rng)][: self.most]\n"
    )
    run = functools.partial(ms.compare, stencil, f"{tmp_path}/lab.py:Mine:most=1", "random")
    shared, alone = (run(seeds=2, trials=5, jobs=jobs) for jobs in (2, 1))
    assert without_clocks(shared) == without_clocks(alone)


def test_an_error_in_another_process_reaches_the_user(stencil):
    class Broken(ms.SearchStrategy):
        def ask(self, n):
            raise ms.TuningError("no idea")

    with pytest.raises(ms.TuningError, match="no idea"):
        ms.compare(stencil, Broken, "random", seeds=2, trials=2, jobs=2)
    with pytest.raises(ms.ArgumentError, match="jobs"):
        ms.compare(stencil, "random", jobs=0)


def test_every_group_that_is_offered_has_spaces():
    assert {"small", "hub"} <= set(tables.groups())
    assert all(ms.replay_spaces(group) for group in tables.groups())


def test_a_wrong_group_or_name_is_told_the_right_ones():
    assert len(ms.replay_spaces()) == 6 and ms.replay_spaces(" Hub") == sorted(hub.digests())
    with pytest.raises(ms.ArgumentError, match="mean 'small'"):
        ms.replay_spaces("smaller")
    with pytest.raises(ms.ArgumentError, match="is a group"):
        ms.ReplaySpace("hub")
    with pytest.raises(ms.ArgumentError, match="gemm_RTX_2080_Ti"):
        ms.ReplaySpace("gemm_RTX_2080")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A hub of one table on loopback. Gives that table's file."""
    file = tmp_path / "hub/currently_unused/cachefiles/KernelTuner data/gemm/My_GPU.json.gz"
    file.parent.mkdir(parents=True)
    cache = {str(x): {"x": x, "time": 1.0 + x} for x in range(3)}
    table = {"device_name": "My GPU", "kernel_name": "gemm", "tune_params_keys": ["x"]}
    table |= {"tune_params": {"x": [0, 1, 2]}, "cache": cache}
    file.write_bytes(gzip.compress(json.dumps(table).encode()))
    digests = {"gemm_My_GPU": hashlib.sha256(file.read_bytes()).hexdigest()}
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "hub")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(hub, "SOURCE", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(hub, "digests", lambda: digests)
        monkeypatch.setenv(hub.CACHE_VARIABLE, str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield file
        server.shutdown()


def test_a_table_of_the_hub_is_fetched_once(served):
    assert ms.ReplaySpace("GEMM_my_gpu").size() == 3
    served.unlink()
    assert min(each.seconds for each in ms.ReplaySpace("gemm_My_GPU").records) == 0.001


@pytest.mark.parametrize("cause", ["SHA256", "404"])
def test_a_changed_or_missing_table_is_refused(served, tmp_path, cause):
    served.unlink() if cause == "404" else served.write_bytes(gzip.compress(b"{}"))
    with pytest.raises(ms.FormatError, match=f"(?s){cause}.*METASCHEDULE_HUB"):
        ms.ReplaySpace("gemm_My_GPU")
    assert not list((tmp_path / "cache").iterdir())


def test_the_digests_are_those_of_the_published_tables():
    for name, digest in hub.digests().items():
        file = public_data() / "kernel_tuner" / f"{name}.json.gz"
        assert hashlib.sha256(file.read_bytes()).hexdigest() == digest
