"""Contenders, intervals, tests, the fixed search, and what is cached. The data is made up."""

import json
import math

import fakes
import numpy as np
import pytest
from scipy import stats

import metaschedule as ms
from metaschedule.cli import main
from metaschedule.compiler.schedule.trace import Trace
from metaschedule.core import cache
from metaschedule.database import datasets, parts
from metaschedule.research import metrics, score_table

HELD_OUT = range(40, 48)


def made_up(m, runs, stamp=1.0):
    """The first run has the first half of the programs."""
    found = list(fakes.tiles(6, 6)(fakes.matmul(m)))
    noise = np.exp(np.random.default_rng([m, int(stamp)]).normal(0, 0.02, len(found)))
    return [
        ms.Record(each, timings={(): (seconds,)}, run=runs[n // 18], order=n, timestamp=stamp)
        for n, each in enumerate(found)
        for seconds in [fakes.bowl(fakes.tile_of(each)) * noise[n]]
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, runs = tmp_path_factory.mktemp("data"), ("wide/annealing", "default/mcts")
    (folder / "cpu-search").mkdir()
    (folder / "large" / "report").mkdir(parents=True)
    records = [(each, "train") for m in (32, 33) for each in made_up(m, runs)]
    for m in HELD_OUT:
        records += [(e, "workloads") for e in made_up(m, runs) + made_up(m, ["again"] * 2, 2.0)]
    parts.write(folder / "cpu-search" / "toy.json.xz", records)
    table = [
        (ms.Record(each, timings={(): (fakes.bowl(fakes.tile_of(each)),)}), "replay")
        for each in fakes.tiles(16, 16)(fakes.matmul(64))
    ]
    parts.write(folder / "large" / "report" / "tiles.json.xz", table)
    return folder


@pytest.fixture
def toy(folder, monkeypatch, tmp_path):
    monkeypatch.setattr(datasets, "DATA", folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with ms.dataset("cpu-search") as found:
        yield found


@pytest.fixture
def replays(monkeypatch):
    """Grows by one for each trace that is replayed."""
    log, apply = [], Trace.apply
    monkeypatch.setattr(Trace, "apply", lambda *args: log.append(1) or apply(*args))
    return log


class Knows(ms.CostModel):
    def __init__(self, sign=1):
        self.sign, self.updates = sign, 0

    def update(self, records):
        self.updates += 1

    def predict(self, candidates):
        assert self.updates == 1  # the fixed search teaches it nothing
        return [-self.sign * fakes.bowl(fakes.tile_of(each)) for each in candidates]


def test_contenders_ignore_the_hopeless_and_ndcg_weighs_the_first():
    seconds = np.array([1.0, 1.2, 1.4, 1.6, 2.0, 2.1, 50, 90])
    found = metrics.ranking(np.array([1.0, 2, 3, 4, 5, -1, -2, -3]), seconds)
    assert found["contenders"] == pytest.approx(-1) and found["spearman"] > 0.5
    gains, discounts = 1 / seconds, 1 / np.log2(np.arange(2, 10))
    ideal = gains @ discounts
    assert found["ndcg"] == pytest.approx(gains[[4, 3, 2, 1, 0, 5, 6, 7]] @ discounts / ideal)
    assert metrics.ranking(-seconds, seconds)["ndcg"] == pytest.approx(1)
    assert metrics.ranking(-seconds[3:], seconds[3:])["contenders"] is None


def test_each_figure_has_an_interval_and_a_test_over_the_workloads(toy, tmp_path):
    models = {"right": Knows(), "analytic": "random", "wrong": Knows(-1)}
    rows = ms.score(toy, models, out=tmp_path, search=None)
    assert [(row["space"], row["test_records"]) for row in rows[:3]] == [(None, 8 * 36)] * 3
    each = score_table.Scores.load(tmp_path).workloads
    for figure in ("contenders", "ndcg", "spearman"):
        right, baseline, wrong = (
            np.array([e[figure] for e in each if e["model"] == name]) for name in models
        )
        bounds = stats.t.interval(0.95, 7, right.mean(), stats.sem(right))
        assert rows[0][figure] == pytest.approx(right.mean())
        assert (rows[0][f"{figure}_low"], rows[0][f"{figure}_high"]) == pytest.approx(bounds)
        least = min(stats.wilcoxon(own - baseline).pvalue for own in (right, wrong))
        assert min(rows[0][f"{figure}_p"], rows[2][f"{figure}_p"]) == pytest.approx(2 * least)
        assert rows[1][f"{figure}_p"] is rows[3][f"{figure}_p"] is None
    assert rows[0]["baseline"] == "analytic" and rows[0]["regret"] is None
    assert rows[1]["tenset_top1_low"] < rows[1]["tenset_top1"] < rows[1]["tenset_top1_high"]
    assert "Model & Trained on & Contenders & nDCG" in rows.to_latex()
    assert r"$\pm$" in rows.to_latex() and "contenders_p" in rows.to_csv()


def test_a_model_that_misleads_the_fixed_search_has_regret(toy):
    right, wrong, ceiling = ms.score(toy, {"right": Knows(), "wrong": Knows(-1)})
    assert right["regret"] == ceiling["regret"] == pytest.approx(1) and wrong["regret"] > 1.05


def test_the_fixed_search_has_the_model_as_it_was_before_fine_tuning(toy):
    class Forgets(Knows):
        def predict(self, candidates):
            self.sign = 1 if self.updates == 1 else -1
            return [-self.sign * fakes.bowl(fakes.tile_of(each)) for each in candidates]

    before, after, _ = ms.score(toy, Forgets(), fine_tune=4)
    assert before["regret"] == pytest.approx(1) and after["regret"] is None


def test_a_wrong_space_to_search_is_told_at_once(toy):
    with pytest.raises(ms.ArgumentError, match="tiles"):
        ms.score(toy, Knows(), search="tile")
    with pytest.raises(ms.ArgumentError, match="replayed spaces"):
        ms.score(toy, Knows(), search=3)


def test_built_in_models_are_scored_once_and_a_users_every_time(toy, replays):
    first = ms.score(toy, ["analytic", "xgboost"])
    assert replays
    replays.clear()
    again = ms.score(ms.dataset("cpu-search"), ["analytic", "xgboost"])
    assert again == first and not replays  # even the seconds of fitting
    other = ms.score(toy, ["analytic", "xgboost:seed=1"]), ms.score(toy, "xgboost", train_limit=40)
    assert other[0][1]["fit_seconds"] != first[1]["fit_seconds"]
    assert other[1][0]["train_records"] == 40
    own = [ms.score(toy, Knows(), search=None)[0]["fit_seconds"] for _ in range(2)]
    assert own[0] != own[1]


def test_a_kept_plan_is_the_plan(toy, replays):
    features = ms.load_plugin("features", "plan")
    assert features.extract([each.candidate for each in toy.records()[:20]]).any()
    replays.clear()
    kept = [each.candidate for each in toy.records()[:20]]
    rows, loops = features.extract(kept), [each.plan.loops for each in kept]
    assert not replays
    whole = [ms.Candidate(each.workload, each.trace, each.target) for each in kept]
    assert np.array_equal(rows, features.extract(whole))
    assert loops == [each.plan.loops for each in whole]
    for ours, theirs in zip(kept, whole):
        assert isinstance(ours.plan, ms.Plan) and ours.plan.key == theirs.plan.key
        assert (str(ours.plan), ours.plan.buffers) == (str(theirs.plan), theirs.plan.buffers)


@pytest.mark.parametrize("fault", ["no folder", "damaged"])
def test_a_cache_that_cannot_be_used_is_done_without(tmp_path, monkeypatch, fault):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.kept("a", lambda: 1) == cache.kept("a", lambda: 2) == 1
    (file,) = tmp_path.rglob("kept.db")
    other = tmp_path / "other"
    blocked = other / file.relative_to(tmp_path) if fault == "damaged" else other
    blocked.parent.mkdir(parents=True, exist_ok=True)
    blocked.write_text("no database" * 100)
    monkeypatch.setenv("XDG_CACHE_HOME", str(other))
    assert [cache.kept("a", lambda n=n: n) for n in (3, 4)] == [3, 4]


def test_a_split_as_arrays(toy, replays):
    arrays = toy.arrays("workloads")
    assert len(arrays) == 8 * 36 and np.array_equal(np.bincount(arrays.task), [36] * 8)
    record = toy.records(fakes.matmul(41), run="wide/annealing")[5]
    row, (rows, columns) = arrays[36 + 5], fakes.tile_of(record.candidate)
    assert row["seconds"] == pytest.approx(record.seconds) and not row["cut"]
    assert row["speed"] == pytest.approx(arrays.seconds[36:72].min() / record.seconds)
    assert np.array_equal(
        row["features"], ms.load_plugin("features", "plan").extract([record.candidate])[0]
    )
    extents = [math.ceil(41 / rows), rows, math.ceil(64 / columns), columns, 32]
    assert 2 ** row["loops"][: row["loops_length"], 2] - 1 == pytest.approx(extents)
    assert row["trace_length"] == 4  # two decisions, and two splits
    assert 2 ** row["trace"][[0, 2], 1] - 1 == pytest.approx([rows, columns])
    replays.clear()
    assert np.array_equal(ms.dataset("cpu-search").arrays("workloads").trace, arrays.trace)
    assert not replays
    with pytest.raises(ms.ArgumentError, match="train"):
        toy.arrays("Trian")


def test_the_command_leads_with_the_contenders(toy, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(words):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(f"score --dataset cpu-search --cost-model random,analytic {words}".split())
        return capsys.readouterr().out

    text = run("")
    assert text.index("Contenders") < text.index("Regret") < text.index("Pairwise")
    assert "differs from analytic" in ms.report("scores").read_text()
    assert [row["regret"] for row in json.loads(run("--search None --json"))] == [None] * 3
