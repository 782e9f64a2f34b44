"""Other devices' and shapes' records guide a search, and one that misleads is dropped."""

import dataclasses
import json
import pickle
import subprocess
import sys

import fakes
import numpy as np
import pytest

import metaschedule as ms
from metaschedule.problems.foreign import ForeignTarget, ForeignWorkload, foreign_candidate
from search.transfer import Guide

NEEDLE = (9, 2, 7)


def needle(point):
    """A bowl, and far from its bottom one point that nothing hints at."""
    return 1e-4 if point == NEEDLE else fakes.bowl(point)


def on(device, cost=needle, order=(0, 1, 2)):
    """The table of a 10 x 10 x 10 grid on a device, with its parameters in this order."""
    parameters = {f"p{place}": tuple(range(1, 11)) for place in order}
    workload = ForeignWorkload(f"grid{order}", "grid", "grid", "test", parameters)
    records = []
    for each in fakes.grid(10, 10, 10, cost=cost).records:
        point = [each.candidate.decisions[place] for place in order]
        candidate = foreign_candidate(workload, ForeignTarget(device), point)
        records.append(dataclasses.replace(each, candidate=candidate))
    return ms.ReplaySpace(records)


@pytest.fixture(scope="module")
def here():
    return on("here")


@pytest.fixture(scope="module")
def other():
    return on("other", lambda point: 3 * needle(point))


def compare(space, strategy="evolutionary", *models, **options):
    return ms.compare(space, strategy, *models, **{"seeds": 2, "trials": 12} | options)


@pytest.mark.parametrize("strategy", ["evolutionary", "annealing", "droplet"])
def test_a_source_guides_from_the_first_trials(here, other, strategy):
    cold, guided = compare(here, strategy, arms=[{"transfer": []}, {}], transfer=[other])
    assert (cold["arm"], guided["arm"]) == (strategy, f"{strategy} + transfer")
    assert (cold["transfer"], guided["transfer"]) == ([], ["grid on other: 1,000 records"])
    assert guided["regret"] == pytest.approx(1) and cold["regret"] > 9


def test_parameters_carry_over_by_name(here):
    rows = compare(here, transfer=on("other", order=(2, 0, 1)), trials=1)
    assert [run["decisions"] for run in rows.runs()] == [[list(NEEDLE)]] * 2


def test_giving_all_tables_leaves_one_device_out(here, other):
    unrelated = fakes.grid(4, 4)
    unrelated.workload._family = "another"
    rows = compare([here, other], transfer=[here, other, unrelated])
    assert [row["transfer"] for row in rows] == [
        ["grid on other: 1,000 records"],
        ["grid on here: 1,000 records"],
    ]
    assert len(rows.summary()[0]["transfer"]) == 2
    assert "Transfer from" in rows.to_latex()


def test_a_table_never_guides_its_own_replay(here):
    (row,) = compare(here, transfer=[here])
    assert row["transfer"] == [] and row["regret"] > 9


def test_a_misleading_source_is_dropped_and_a_good_one_kept(here, other):
    wrong = on("wrong", lambda point: 1e-6 / needle(point))
    guide = Guide(here, [ms.Source(each.records) for each in (wrong, other)])
    assert guide.weights()[0] == guide.weights()[1] > 0
    guide.tell(here.records[::97])
    assert guide.weights()[0] == 0 < guide.weights()[1]
    assert guide.favourites(lambda each: True)[0].decisions == NEEDLE
    alone = Guide(here, [ms.Source(wrong.records)])
    alone.tell(here.records[::97])
    assert alone.favourites(lambda each: True) == []


def test_a_misled_search_still_finds_the_optimum():
    wrong = on("wrong", lambda point: 1e-6 / fakes.bowl(point))
    (row,) = compare(on("here", fakes.bowl), transfer=[wrong], trials=50)
    assert row["regret"] == pytest.approx(1)


def test_any_plug_in_is_handed_the_sources(here, other):
    seen = {}

    class Model(ms.CostModel):
        def update(self, records):
            seen.setdefault("learned", len(records))
            for each in records:  # its copies: the second seed must find the same source
                each.timings = {(): (1.0,)}

        def predict(self, candidates):
            return np.zeros(len(candidates))

    class Strategy(ms.SearchStrategy):
        def ask(self, n):
            (source,) = self.context.transfer
            assert source.costs[0] == source.records()[0].cost == pytest.approx(3e-4)
            assert self.context.related[0].candidate == source.candidates[0]
            return [self.context.space.adopt(source.candidates[0])]

    (row,) = compare(here, Strategy, Model, transfer=[other], trials=1)
    assert seen == {"learned": 1000} and row["regret"] == pytest.approx(1)


def test_a_source_ranks_its_records_and_travels(other):
    crashing = on("gpu", lambda point: None if point[0] == 1 else needle(point))
    source = pickle.loads(pickle.dumps(ms.Source(crashing.records * 2)))
    assert len(source.costs) == 1000 and list(source.costs) == sorted(source.costs)
    assert source.candidates[0].decisions == NEEDLE and np.isinf(source.costs[-100:]).all()
    assert [each.cost for each in source.records(4)] == list(source.costs[::250])
    with pytest.raises(ms.ArgumentError, match="one workload on one target"):
        ms.Source([*crashing.records, *other.records])


def test_processes_give_the_same_trials(here, other):
    one, two = (compare(here, transfer=[other], trials=14, jobs=jobs).runs() for jobs in (1, 2))
    assert [run["decisions"] for run in one] == [run["decisions"] for run in two]


def test_a_folder_keeps_its_sources_and_tells_their_runs_apart(here, other, tmp_path):
    with ms.Database(tmp_path / "other.db") as database:
        database.add(other.records)
    compare(here, out=tmp_path / "out")
    compare(here, out=tmp_path / "out", transfer=tmp_path / "other.db")
    (tmp_path / "other.db").unlink()
    command = [sys.executable, "-m", "metaschedule", "compare", "out", "--seeds", "3", "--json"]
    rows = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert [(row["arm"], row["seeds"], len(row["transfer"])) for row in rows] == [
        ("evolutionary", 3, 0),
        ("evolutionary + transfer", 3, 1),
    ]
    assert rows[1]["regret"] == pytest.approx(1)


@pytest.mark.parametrize("blind", [False, True])
def test_another_shape_of_a_schedule_guides_too(blind):
    def table(m):
        return fakes.tune(fakes.matmul(m), 144).records

    (run,) = compare(ms.ReplaySpace(table(64), blind), transfer=ms.ReplaySpace(table(48)),
                     trials=1, seeds=1).runs()  # fmt: skip
    assert run["seconds"] == [pytest.approx(1e-3)]


@pytest.mark.parametrize(
    ("given", "message"),
    [(3, "names, files and spaces"), ("convolutoin", "Did you mean"), ("product", "can guide")],
)
def test_a_wrong_table_is_refused_before_anything_is_written(here, given, message, tmp_path):
    with pytest.raises(ms.ArgumentError, match=message):
        compare(here, transfer=[given], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def problem(scale):
    options = {f"p{place}": range(1, 11) for place in range(3)}
    return ms.Problem("grid", options, measure=lambda p: scale * needle(tuple(p.values())))


def test_tune_learns_from_other_devices_in_its_database(other, tmp_path):
    with ms.Database(tmp_path / "tuning.db") as database:
        database.add(other.records)
        assert ms.tune(problem(1), 1, database, warm_start=False).best.seconds > 9e-4
        assert ms.tune(problem(2), 1, database).best.candidate.decisions == NEEDLE


def test_a_program_starts_from_its_best_on_another_cpu(tmp_path):
    database = tmp_path / "tuning.db"
    fakes.tune(trials=144, database=database, target="llvm -isa=avx2 -num-cores=7")
    result = fakes.tune(trials=2, database=database, strategy="evolutionary")
    assert fakes.tile_of(result.best.candidate) == (3, 3)
