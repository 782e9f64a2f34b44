"""The form that data ships in, and scoring on fixed splits. The data here is made up."""

import dataclasses
import json

import fakes
import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.cli import main
from metaschedule.database import datasets, parts

SPLITS = {32: "train", 40: "train", 48: "workloads", 56: "families"}
OTHER = ms.Target({"mcpu": "haswell", "num-cores": 3})


def made_up(workload, run, target=None):
    space = fakes.tiles(6, 6 if "wide" in run else 4)(workload, target)
    stamp = 2.0 if "again" in run else 1.0
    return [
        ms.Record(each, timings={(): (stamp * seconds,)}, run=run, order=n, timestamp=stamp)
        for n, each in enumerate(space)
        for seconds in [fakes.bowl(fakes.tile_of(each))]
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "toy").mkdir()
    runs = ("wide", "default", "wide/again", "default/again")
    here = [(e, SPLITS[m]) for m in SPLITS for run in runs for e in made_up(fakes.matmul(m), run)]
    there = [(each, "targets") for each in made_up(fakes.matmul(48), "wide", OTHER)]
    parts.write(folder / "toy" / "here.json.xz", here)
    parts.write(folder / "toy" / "there.json.xz", there)
    parts.write(folder / "tiles.json.xz", there)
    return folder


@pytest.fixture
def toy(folder, monkeypatch):
    monkeypatch.setattr(datasets, "DATA", folder)
    with ms.dataset(" Toy") as found:
        yield found


class Spy(ms.CostModel):
    def __init__(self, log, trained_on=()):
        self.log, self.trained_on = log, {fakes.matmul(m).key: 1000 for m in trained_on}

    def __deepcopy__(self, memo):
        return self

    def update(self, records):
        self.log["learned"] = self.log.get("learned", []) + list(records)

    def predict(self, candidates):
        self.log["asked"] = self.log.get("asked", []) + list(candidates)
        return [-fakes.bowl(fakes.tile_of(each)) for each in candidates]


def rows_of(candidates):
    return {each.workload.args_info[0].shape[0] for each in candidates}


def test_a_part_keeps_what_a_record_says(tmp_path):
    workload = ops.dense(te.var("m", sizes=[3, 8]), 16, 16, activation="relu")
    space, rng = ms.load_plugin("space", "wide", workload, ms.Target()), np.random.default_rng(0)
    annotated = ms.Schedule(workload)
    annotated.annotate("y", "note", '100% {"b":1} %d')
    candidates = [*(space.sample(rng) for _ in range(5)), ms.Candidate(workload, annotated.trace)]
    timings = {(3,): (1.23456e-6, 1e-6), (8,): (2e-5, 1.5e-5)}
    records = [
        ms.Record(each, "ok", timings, final=1, reference=2.0, drift=1.25, run="r", order=n)
        for n, each in enumerate(candidates)
    ]
    records[1].status = "slow"
    records[2] = dataclasses.replace(records[2], status="crash", error="why", timings={})
    parts.write(tmp_path / "a.xz", [(each, "train") for each in records])
    found = ms.types.Dataset("a", parts.read(tmp_path / "a.xz")).records()
    assert len(found) == 6 and found[0].timings[3,] == (1.235e-6, 1e-6)
    for old, new in zip(records, found):
        assert new.candidate.trace == old.candidate.trace
        assert new.candidate.decisions == old.candidate.decisions
        assert new.candidate.key == new.candidate.plan.key == old.candidate.key
        assert (new.status, new.error, new.order, new.cost) == (
            (old.status, old.error, old.order, old.cost)
        )


def test_a_data_set_is_a_database(toy, tmp_path):
    workload = fakes.matmul(48)
    assert len(toy.tasks()) == 5 and len(toy.records()) == 4 * 120 + 36
    assert (
        len(toy.records(workload, OTHER)) == 36 == len(toy.records(workload, ms.Target(), "wide"))
    )
    assert toy.runs() == ["wide", "default", "wide/again", "default/again"]
    assert fakes.tile_of(toy.best(workload, OTHER).candidate) == (3, 3)
    assert toy.splits()["targets"] == [(workload, OTHER)] and toy.nearest(fakes.matmul(50))
    with ms.Database(tmp_path / "mine.db") as mine:
        assert mine.merge(toy) == len(toy.records())


def test_it_cannot_be_changed(toy, tmp_path):
    ms.Database(tmp_path / "mine.db").close()
    for change in (
        lambda: toy.add(made_up(fakes.matmul(), "mine")),
        lambda: toy.merge(tmp_path / "mine.db"),
        lambda: fakes.tune(trials=2, database=toy),
    ):
        with pytest.raises(ms.DatabaseError, match="read-only"):
            change()


def test_a_wrong_name_is_told_the_right_ones(toy):
    assert ms.replay_spaces() == ["tiles"] and ms.ReplaySpace("Tiles").size() == 36
    with pytest.raises(ms.ArgumentError, match="toy"):
        ms.dataset("../toy")
    with pytest.raises(ms.ArgumentError, match="tiles"):
        ms.ReplaySpace("tile")


@pytest.mark.parametrize(("kind", "tested"), [("workloads", 48), ("families", 56), ("targets", 48)])
def test_its_splits_are_fixed(toy, kind, tested):
    log = {}
    rows = ms.score(toy, Spy(log), hold_out=kind, seed=tested, note=lambda text: None)
    assert rows_of(each.candidate for each in log["learned"]) == {32, 40}
    assert rows_of(log["asked"]) == {tested}
    assert {each.target for each in log["asked"]} == {OTHER if kind == "targets" else ms.Target()}
    found = [(row["model"], row["space"], row["test_records"], row["top1"]) for row in rows]
    both = [
        (e, *own, 1) for e in ("Spy", "noise ceiling") for own in [("wide", 36), ("default", 24)]
    ]
    assert found == (both[:1] if kind == "targets" else both)


def test_training_can_be_limited(toy):
    counts = [ms.score(toy, Spy({}), train_limit=n)[0]["train_records"] for n in (None, 0, 7)]
    assert counts == [120, 120, 7]


def test_no_model_is_tested_on_what_one_was_trained_on(toy):
    records, notes, old, new = toy.records(target=ms.Target(), run="wide"), [], {}, {}
    models = {"old": Spy(old, [32, 48]), "new": Spy(new)}
    rows = ms.score(records, models, note=notes.append)
    assert rows_of(old["asked"]) == rows_of(new["asked"]) == {40, 56}
    assert rows_of(each.candidate for each in old["learned"]) == {40, 56}
    assert rows[0]["train_records"] == 2036 and "2 workloads that old" in notes[0]
    with pytest.raises(ms.ArgumentError, match="no workload is left"):
        ms.score(records, Spy({}, SPLITS), note=notes.append)


def test_a_comparison_says_what_each_arm_has_seen(toy, tmp_path):
    models = {"none": Spy({}), "others": Spy({}, [32, 40]), "this": Spy({}, [48])}
    ms.compare(ms.ReplaySpace("tiles"), "evolutionary", models, seeds=1, trials=2, out=tmp_path)
    rows = ms.Comparison.load(tmp_path)
    for own in (rows, rows.summary()):
        assert [(row["pretrained_on"], row["seen"]) for row in own] == [(0, 0), (2, 0), (1, 1)]
    page = ms.report(tmp_path, out=tmp_path / "report").read_text()
    assert "2 workloads, not this one" in page and "1 workloads, this one too" in page


def test_the_commands_take_names(toy, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(words):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(words.split())
        return capsys.readouterr().out

    text = run("score --dataset toy --cost-model random")
    assert "Held-out workloads, wide space" in text and "noise ceiling" in text
    assert "default space" in ms.report("scores").read_text()
    assert len(run("dump --dataset toy --run default").splitlines()) == 4 * 24
    with pytest.raises(SystemExit):
        main(["dump", "--dataset", "toy", "--run", "wider"])
    assert "the data set toy has no run" in capsys.readouterr().err
    assert len(json.loads(run("compare --replay tiles --seeds 1 --trials 3 --json"))) == 2
