"""A model's options say all that it does, and `trained_on` all that it has seen."""

import contextlib
import copy
import json
import shutil
from pathlib import Path

import fakes
import numpy as np
import pytest
from made_up import candidates, grid

import metaschedule as ms
from cost_model import pretrained
from cost_model.xgboost_model import XGBoostModel

LEARNED = ["xgboost", "xgboost-rank", "pretrained", "random-forest", "mlp"]
PARTS = ("features", "prior", "head_start", "process", "refiner", "trees")
FORMATS = Path(__file__).parents[1] / "formats"


def fitted(spec, records, **options):
    model = ms.load_plugin("cost model", spec, **options)
    model.update(records)
    return model


@pytest.fixture(scope="module")
def planned():
    return ms.ReplaySpace("product").records[::56]


@pytest.mark.parametrize(
    ("spec", "parts"),
    [
        ("xgboost", "plan analytic analytic False False standard"),
        ("xgboost:features=decisions", "decisions none none False False standard"),
        ("xgboost:features=decisions,process=always", "decisions none none always False standard"),
        ("xgboost:features=pretrained", "pretrained pretrained pretrained False False standard"),
        ("xgboost:prior=none,refiner=true", "plan none none False True standard"),
        ("pretrained", "pretrained pretrained pretrained False True cautious"),
    ],
)
def test_the_resolved_options_make_the_same_model(planned, tmp_path, spec, parts):
    model = fitted(spec, planned[:20])
    options, scores = json.loads(json.dumps(model.resolved())), model.predict(candidates(planned))
    assert " ".join(str(options[name]) for name in PARTS) == parts
    again = fitted("xgboost", planned[:20], **options)
    np.testing.assert_array_equal(again.predict(candidates(planned)), scores)
    model.save(tmp_path / "model")
    loaded = XGBoostModel(options["features"], path=tmp_path / "model")
    assert loaded.resolved() | {"path": None} == options
    np.testing.assert_allclose(loaded.predict(candidates(planned)), scores, atol=1e-5)


@pytest.mark.parametrize("option", ["prior=none", "refiner=true", "trees=cautious"])
def test_each_part_changes_the_scores(planned, option):
    plain, other = (fitted(e, planned[:20]) for e in ("xgboost", f"xgboost:{option}"))
    assert not np.allclose(plain.predict(candidates(planned)), other.predict(candidates(planned)))


def test_plain_parameters_resolve_to_the_process():
    found = fitted("xgboost", grid(count=5)).resolved()
    assert [found[name] for name in PARTS] == ["decisions", "none", "none", True, False, "standard"]


@pytest.mark.parametrize("name", ["xgboost", "random-forest", "mlp"])
def test_features_without_an_estimate_have_no_head_start_unless_asked(planned, name):
    def scores(**options):
        return fitted(name, [], **options).predict(candidates(planned))

    assert np.ptp(scores()) > 0
    assert not scores(features="decisions").any() and not scores(head_start="none").any()
    assert not scores(features="sequence").any() and not scores(prior="none").any()
    np.testing.assert_array_equal(scores(features="decisions", head_start="analytic"), scores())


def test_a_part_that_cannot_be_had_is_refused(planned, tmp_path):
    with pytest.raises(ms.ArgumentError, match="auto, pretrained, analytic, none"):
        XGBoostModel(prior="oracle")
    with pytest.raises(ms.ArgumentError, match="which these features lack"):
        fitted("xgboost:features=decisions,prior=analytic", planned).predict(candidates(planned))
    fitted("xgboost", planned).save(tmp_path / "model")
    with pytest.raises(ms.ArgumentError, match="correct the prior analytic"):
        XGBoostModel(prior="none", path=tmp_path / "model")


@pytest.mark.parametrize("name", LEARNED)
def test_a_model_that_was_fitted_is_not_scored_on_its_records(name):
    records = grid(count=40)
    model = fitted(name, records)
    assert model.trained_on[records[0].candidate.workload.key] == 40
    for spec in (model, lambda: copy.deepcopy(model)):
        with pytest.raises(ms.ArgumentError, match="no workload is left"):
            ms.score(records, spec, hold_out="records", note=len)


def test_a_saved_model_is_not_tested_on_its_records(tmp_path):
    space, spec = fakes.grid(6, 6), f"xgboost:path={tmp_path / 'model'}"
    fitted("xgboost", space.records).save(tmp_path / "model")
    with pytest.raises(ms.ArgumentError, match="no workload is left"):
        ms.score(space.records, spec, hold_out="records", note=len)
    rows = ms.compare(space, "random", ["xgboost", spec], seeds=1, trials=2)
    assert [row["seen"] for row in rows] == [False, True]


def test_a_report_does_not_test_a_model_on_its_records(tmp_path):
    with ms.Database(tmp_path / "a.db") as database:
        database.add(grid(count=30))
        model = fitted("xgboost", grid(count=30))
        page = ms.report(database, tmp_path / "report", cost_model=model).read_text()
    assert "so it is not tested on them" in page and "of the pairs" not in page


def test_files_of_every_format_say_what_they_were_trained_on(tmp_path):
    first = XGBoostModel(path=Path(__file__).with_name("model-v1.zip"))
    assert first.trained_on == {grid(count=1)[0].candidate.workload.key: 200}
    for version in ("v1", "v2"):
        found = XGBoostModel(path=FORMATS / version / "model.zip").trained_on
        with ms.Database(shutil.copy(FORMATS / version / "tuning.db", tmp_path / version)) as db:
            assert found and set(found) <= {workload.key for workload, _ in db.tasks()}
    assert XGBoostModel(path=pretrained.TREES).trained_on == fitted("pretrained", []).trained_on


def test_features_that_were_trained_count_however_they_are_given():
    known = fitted("pretrained", []).trained_on
    for features in ("pretrained", pretrained.PretrainedFeatures, pretrained.PretrainedFeatures()):
        assert fitted("mlp", [], features=features).trained_on == known != {}


def test_a_family_is_known_through_any_of_its_members():
    members = [("a", "x"), ("b", "x"), ("c", "y"), ("d", "z")]
    records = [each for name, kin in members for each in grid(name, 30, family=kin)]
    model = fitted("xgboost", records[:30])
    rows = ms.score(records, model, hold_out=["workloads", "families"], note=len)
    assert [row["workloads"] for row in rows] == [3, 2]


class Memory(ms.CostModel):
    """Knows only the records that it was given. It also writes to them."""

    def __init__(self):
        self.times = {}

    def update(self, records):
        for each in records:
            self.times[each.candidate.key] = each.seconds
            with contextlib.suppress(TypeError):
                each.timings[()] = (1.0,)

    def predict(self, candidates):
        return [-self.times.get(each.key, 0.0) for each in candidates]


SHARED = Memory()


@pytest.mark.parametrize("spec", [lambda: SHARED, f"{__file__}:SHARED"], ids=["factory", "file"])
def test_no_fold_learns_from_another(spec):
    records = grid(count=40)
    before = [each.seconds for each in records]
    (row,) = ms.score(records, spec, hold_out="records", note=len)
    assert row["spearman"] == 0 and [each.seconds for each in records] == before
