import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from damage import damaged
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import agreement, candidates, cut_short, grid

import metaschedule as ms
from cost_model import model_file
from cost_model.trees import NODE
from cost_model.xgboost_model import XGBoostModel

# Written by version 1 of the format, from the first 200 records of `grid()`. Never rewrite it.
STORED = Path(__file__).with_name("model-v1.zip")


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(path, header=None, **changed):
    parts = members(STORED) | changed
    if header is not None:
        parts["header.json"] = json.dumps(header)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return path


HEADER = json.loads(members(STORED)["header.json"])


@pytest.mark.parametrize("objective", ["regression", "ranking"])
def test_a_loaded_model_scores_alike_and_goes_on_learning(tmp_path, objective):
    records, model = cut_short(grid(), 3e-3), XGBoostModel(objective=objective)
    for batch in (records[:400], records[400:420]):  # two layers
        model.update(batch)
        model.predict(candidates(batch))
    model.save(tmp_path / "model")
    loaded = ms.load_plugin("cost model", f"xgboost:path={tmp_path / 'model'}")
    assert loaded.importances() == pytest.approx(model.importances())
    for _ in range(2):
        scores = [each.predict(candidates(records)) for each in (model, loaded)]
        np.testing.assert_allclose(*scores, atol=1e-5)
        for each in (model, loaded):
            each.update(records[420:440])
    assert [each.name for each in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("count", [0, 1])
def test_an_untrained_model_is_saved_too(tmp_path, count):
    model = XGBoostModel()
    model.update(grid(count=count))
    model.save(tmp_path / "model")
    loaded = XGBoostModel(path=tmp_path / "model")
    loaded.update(grid(count=200))
    assert agreement(loaded, grid()[200:]) > 0.8


def test_the_first_format_opens_whole():
    saved = model_file.ModelFile.read(STORED)
    assert not saved.cut.any()
    assert saved.features.shape == (200, 6) and len(saved.layers[0].nodes()) == 30
    np.testing.assert_allclose(saved.seconds, [each.seconds for each in grid(count=200)])
    assert agreement(XGBoostModel(path=STORED), grid()[200:]) > 0.9


def test_features_are_matched_by_name():
    class More(ms.FeatureExtractor):
        names = ("new", *HEADER["features"][::-1])

        def extract(self, candidates):
            matrix = ms.load_plugin("features", "decisions").extract(candidates)
            return np.column_stack([np.ones(len(matrix)), matrix[:, ::-1]])

    asked = candidates(grid(count=20))
    scores = [XGBoostModel(each, path=STORED).predict(asked) for each in (None, More)]
    np.testing.assert_array_equal(*scores)
    with pytest.raises(ms.PluginError, match="Use the same extractor"):
        XGBoostModel("sequence", path=STORED).predict(asked)


def chain(depth):
    return [0] + [-1, 0] * (depth - 1) + [-1, -1]


@pytest.mark.parametrize(
    "columns", [[6, -1, -1], [0], [0, -1], [-1, 0, -1], [-1, -1, -1], chain(65)], ids=str
)
def test_nodes_that_are_no_tree_never_reach_xgboost(tmp_path, columns):
    nodes = np.array([(column, 0, 0) for column in columns], NODE).tobytes()
    path = rewritten(tmp_path / "model", HEADER | {"layers": [[len(columns)]]}, nodes=nodes)
    with pytest.raises(ms.FormatError, match="tree"):
        XGBoostModel(path=path)


def test_what_is_no_model_is_refused_and_the_old_one_stays(tmp_path, monkeypatch):
    model = XGBoostModel(path=STORED)
    (tmp_path / "text").write_text("hello")
    (tmp_path / "cut").write_bytes(STORED.read_bytes()[:-200])
    np.savez(tmp_path / "arrays.npz", header=np.zeros(3))
    rewritten(tmp_path / "newer", HEADER | {"version": 4})
    rewritten(tmp_path / "nan", seconds=np.full(200, np.nan).tobytes())
    rewritten(tmp_path / "huge", HEADER | {"layers": [[10**9]]})
    causes = {"missing": "cannot read", ".": "cannot read", "newer": "Upgrade", "huge": "nodes"}
    for name in ("text", "cut", "arrays.npz", "nan", *causes):
        with pytest.raises(ms.FormatError, match=causes.get(name, "not a saved model")):
            model.load(tmp_path / name)
    monkeypatch.setattr(model_file, "MAX_BYTES", 1000)
    with pytest.raises(ms.FormatError, match="limit"):
        model.load(STORED)
    assert agreement(model, grid()[200:]) > 0.9


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    for path in (tmp_path / "no" / "model", tmp_path):
        with pytest.raises(ms.ArgumentError, match="cannot write"):
            XGBoostModel().save(path)
    assert not list(tmp_path.parent.glob("*.part"))


@settings(max_examples=100)
@given(damaged(HEADER) | st.just(HEADER), st.integers(0, 2**32))
def test_a_damaged_file_works_or_is_refused(tmp_path_factory, header, seed):
    rng, parts = np.random.default_rng(seed), members(STORED)
    name = str(rng.choice(["nodes", "nodes", "features", "seconds", "tasks"]))
    data = np.frombuffer(parts[name], "uint8").copy()
    data[rng.integers(len(data), size=seed % 3)] = rng.integers(256)
    path = rewritten(tmp_path_factory.getbasetemp() / "model", header, **{name: data.tobytes()})
    try:
        scores = XGBoostModel(path=path).predict(candidates(grid(count=4)))
    except (ms.FormatError, ms.PluginError):
        return
    assert scores.shape == (4,) and np.isfinite(scores).all()
