import dataclasses
import functools
import json

import numpy as np
import pytest
from made_up import Oracle, bowl, cut_short, dynamic, grid, tiled

import metaschedule as ms
from metaschedule import ops
from metaschedule.research.splits import families

pytestmark = pytest.mark.filterwarnings("ignore:no noise ceiling")


def suite(count=40, **options):
    return [
        record
        for name, family in zip("abcdef", "xxyyzz")
        for target in ("gpu", "other gpu")
        for record in grid(name, count, family=family, target=target, **options)
    ]


def twice(records, noise=0.0):
    """With a second collection of the same programs."""
    rng = np.random.default_rng(1)

    def again(record):
        luck = np.exp(1e-6 + noise * rng.normal())
        timings = {at: (record.seconds_at(at) * luck,) for at in record.timings}
        return dataclasses.replace(record, timings=timings, run="second", timestamp=1)

    return records + [again(each) for each in records]


def spied(records, **options):
    """The rows, and for each fold what the model was trained on and asked about."""
    log = []
    rows = ms.score(records, {"spy": lambda: Oracle(log=log)}, **options)
    return rows, [(each["trained"], each["asked"]) for each in log if each["asked"]]


def program(candidate):
    return candidate.workload.key, candidate.key


def test_right_wrong_and_ignorant_models():
    class Constant(Oracle):
        def predict(self, candidates):
            return np.zeros(len(candidates))

    records = sorted(suite(100), key=lambda each: each.cost)  # an order that must not help
    models = {"right": Oracle, "wrong": Oracle(-1), "constant": Constant}
    right, wrong, constant, ceiling = ms.score(twice(records), models)
    for name in ("pairwise", "spearman", "kendall", "top1", "top5", "tenset_top1"):
        assert [right[name], ceiling[name]] == pytest.approx([1, 1], abs=0.005)
    assert wrong["top1"] == pytest.approx(records[0].cost / records[-1].cost)
    assert wrong["pairwise"] < 0.01 and constant["pairwise"] == 0.5 and constant["top1"] < 0.8
    assert (right["workloads"], right["test_records"], right["train_records"]) == (6, 1200, 900)
    assert right["calibration_error"] is None and right["fit_seconds"] > 0


@pytest.mark.parametrize(
    ("hold_out", "unit"),
    [
        ("records", program),
        ("workloads", lambda each: each.workload.key),
        ("families", lambda each: each.workload.family),
        ("targets", lambda each: each.target.key),
    ],
)
def test_nothing_is_on_both_sides(hold_out, unit):
    records = suite()
    _, folds = spied(twice(records) + records[:100], hold_out=hold_out, folds=3)
    assert len(folds) == (2 if hold_out == "targets" else 3)
    for trained, asked in folds:
        assert len(trained) >= 100 and len(asked) >= 100
        for what in (unit, program):
            assert not {what(each.candidate) for each in trained} & set(map(what, asked))
    tested = {unit(each) for _, asked in folds for each in asked}
    assert tested == {unit(each.candidate) for each in records}


def test_held_out_sizes_leak_through_no_timing():
    records = tiled(dynamic(), lambda i, j, m: m * bowl([i, j]))
    rows, folds = spied(records, hold_out="sizes", folds=2)
    for trained, asked in folds:
        held = {(each.sizes["m"],) for each in asked}
        assert len(held) == 2 and not held & {at for each in trained for at in each.timings}
        assert not {program(each.candidate) for each in trained} & set(map(program, asked))
        for record in trained:
            tiles = [index + 1 for index in record.candidate.trace.decisions]
            assert record.seconds == record.candidate.sizes["m"] * bowl(tiles)
    assert rows[0]["test_records"] == 4 * 18


def test_a_family_is_a_structure_or_an_operator():
    padded, plain = (ops.conv2d(1, 8, 8, 4, 4, 3, padding=padding) for padding in (1, 0))
    renamed, product, norm = ops.conv2d(1, 9, 9, 4, 8, 3), ops.matmul(4, 4, 4), ops.norm(4, 4)
    renamed.name, product.name, norm.name = "layer 7", "main", "main"
    found = families([padded, product, renamed, norm, plain])
    assert found[padded.key] == found[plain.key] == found[renamed.key] == "conv2d+layer 7"
    assert len(set(found.values())) == 3


def test_unlike_runtime_configurations_are_never_ranked_together():
    pinned = grid(count=40, environment={"runtime": {"pin": True}})
    loose = grid(count=80, scale=1.0, environment={"runtime": {"pin": False}})[40:]
    row = ms.score(pinned + loose, Oracle, hold_out="records", folds=2)[0]
    assert row["pairwise"] > 0.99 and row["test_records"] == 80


def test_fine_tuning_and_learning_curves(tmp_path):
    options = {"folds": 2, "fine_tune": [4, 10], "learning_curve": 50, "out": tmp_path}
    rows, _ = spied(twice(suite()), **options)
    found = [(row["limit"], row["fine_tune"], row["train_records"]) for row in rows[:-1]]
    assert found == [(None, 0, 240), (None, 4, 264), (None, 10, 300), (50, 0, 50)]
    assert {row["test_records"] for row in rows} == {12 * 30}
    for fold in json.loads((tmp_path / "splits.json").read_text())["hold_outs"]["workloads"]:
        train, tuned, test = (
            {(group["workload"], key) for group in fold[side] for key in group["programs"]}
            for side in ("train", "fine_tune", "test")
        )
        assert (len(train), len(tuned), len(test)) == (120, 30, 90)
        assert len(train | tuned | test) == 240


def test_fine_tuning_helps_a_real_model():
    records = grid("low", 200, best=1) + grid("high", 200, best=8)
    before, after = ms.score(records, "xgboost", fine_tune=100, learning_curve=[])
    assert before["pairwise"] < 0.3 and after["pairwise"] > before["pairwise"] + 0.1
    assert 0 < after["calibration_error"] < before["calibration_error"]


def test_splits_follow_the_seed_and_not_the_order(tmp_path):
    def splits(records, seed):
        ms.score(records, Oracle, hold_out=["records", "workloads"], seed=seed, out=tmp_path)
        return json.loads((tmp_path / "splits.json").read_text())["hold_outs"]

    assert splits(suite(), 0) == splits(suite()[::-1], 0) != splits(suite(), 1)


def test_small_workloads_are_skipped_aloud_and_failures_only_train():
    crashes = [ms.Record(each.candidate, "crash") for each in grid("a", 50)[40:]]
    with pytest.warns(UserWarning, match="skipped tiny .* 19 timed programs"):
        rows, folds = spied(suite() + crashes + grid("tiny", 19) * 2)
    assert (rows[0]["workloads"], rows[0]["test_records"]) == (6, 480)
    assert any(each.status == "crash" for trained, _ in folds for each in trained)


def test_the_ceiling_is_one_collection_against_another():
    def ceiling(records):
        row = ms.score(records, Oracle)[-1]
        assert row["model"] == "noise ceiling"
        return row["pairwise"]

    assert 1 > ceiling(twice(suite(), 0.03)) > 0.9 > ceiling(twice(suite(), 0.3)) > 0.5
    rng = np.random.default_rng(0)
    again = [dataclasses.replace(r, timings={(): (rng.random(),)}, timestamp=1) for r in suite()]
    assert ceiling(suite() + again) == pytest.approx(0.5, abs=0.06)


def test_repeats_and_copies_give_no_ceiling():
    early = suite(noise=0.05, timestamp=5.0)
    late = [dataclasses.replace(r, timings={(): (1.0, *r.run_secs)}) for r in early]
    for records in (early, early * 2, early + late):
        notes = []
        assert [row["model"] for row in ms.score(records, Oracle, note=notes.append)] == ["Oracle"]
        assert "no noise ceiling" in notes[0] and "--run second" in notes[0]


def test_a_ceiling_of_some_workloads_says_so():
    notes = []
    model, ceiling = ms.score(twice(grid("a", 30)) + grid("b", 30), Oracle, note=notes.append)
    assert (model["workloads"], ceiling["workloads"]) == (2, 1) and "1 of 2 workloads" in notes[0]


def test_programs_that_were_cut_short_rank_last():
    records = grid("a", 100) + grid("b", 100)
    cut = cut_short(records, 2.5e-3)
    # A time that was measured in full may lie beyond the bounds of others.
    slowest = max(records, key=lambda each: each.cost)
    cut[records.index(slowest)] = slowest
    right, wrong, ceiling = ms.score(twice(cut), {"right": Oracle, "wrong": Oracle(-1)})
    assert right["test_records"] == 200 and right["pairwise"] > 0.98 > 0.02 > wrong["pairwise"]
    assert wrong["top1"] < 0.4 and ceiling["spearman"] == pytest.approx(1, abs=1e-3)
    sized = cut_short(tiled(dynamic(), lambda i, j, m: bowl([i, j])), 1.9)
    rows, folds = spied(sized, hold_out="sizes", folds=2)
    assert rows[0]["test_records"] == 4 * 18
    assert {each.slower_than for trained, _ in folds for each in trained} == {None, 1.9}


def test_weights_enter_only_tenset_s_form():
    records = grid("right", 60) + grid("wrong", 60, best=8)
    plain = ms.score(records, Oracle)[0]
    heavy = ms.score(records, Oracle, weights={records[0].candidate.workload: 1000})[0]
    assert plain["tenset_top1"] < 0.9 < 0.99 < heavy["tenset_top1"]
    assert plain["top1"] == heavy["top1"]


def test_an_object_is_copied_for_each_fold():
    model = Oracle()
    ms.score(suite(), model)
    assert model.log == {"trained": [], "asked": []}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hold_out": "workload"}, "Did you mean 'workloads'"),
        ({"hold_out": "sizes"}, "no dynamic workload"),
        ({"hold_out": "targets"}, "only one"),
        ({"folds": 1}, "at least 2"),
        ({"fine_tune": -1}, "fine_tune"),
        ({"fine_tune": 30, "note": print}, "fewer records to fine-tune"),
        ({"cost_models": []}, "no cost model"),
        ({"cost_models": ["random", "random"]}, "given twice"),
        ({"cost_models": "xgbost"}, "xgboost"),
        ({"weights": [1]}, "weights"),
        ({"databases": 7}, "not 7"),
        ({"databases": grid(count=5), "note": print}, "no workload has 20"),
    ],
)
def test_bad_arguments(options, message):
    given = {"databases": grid("a", 30) + grid("b", 30), "cost_models": Oracle}
    with pytest.raises(ms.MetaScheduleError, match=message):
        ms.score(**given | options)


@pytest.mark.parametrize("scores", [lambda n: [0.0], lambda n: [np.nan] * n, lambda n: None])
def test_a_model_that_breaks_its_contract_is_named(scores):
    class Broken(Oracle):
        def predict(self, candidates):
            return scores(len(candidates))

    with pytest.raises(ms.PluginError, match=r"Broken.*\.predict"):
        ms.score(suite(), functools.partial(Broken))
