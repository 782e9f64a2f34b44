import json
import math

import numpy as np
import pytest
from made_up import agreement, bowl, candidates, grid, tiled

import metaschedule as ms
from cost_model.decision_features import DecisionFeatures
from cost_model.sequence_features import SequenceFeatures
from cost_model.xgboost_model import XGBoostModel
from metaschedule import ops
from metaschedule.problems.foreign import ForeignTarget, ForeignWorkload, foreign_candidate
from metaschedule.problems.logs.reading import read_records


def named(extractor, candidate):
    (row,) = extractor.extract([candidate])
    return dict(zip(extractor.names, row, strict=True))


def ansor(path, steps):
    task = ['["mm", [64, 64]]', "llvm", [8, 64, 64, 0, 0, 0, 0, 0], "", 1, []]
    path.write_text(json.dumps({"i": [task, [[], steps]], "r": [[1e-3], 0, 1, 1], "v": "v0.6"}))
    return next(read_records(path)).candidate


def test_decisions_give_magnitude_and_alignment():
    candidate = next(c for c in candidates(grid()) if c.decisions == (7, 6, 8))
    row = named(DecisionFeatures(), candidate)
    assert row["a"] == 3 and row["c"] == pytest.approx(math.log2(9))
    assert [row[f"{name}_alignment"] for name in "abc"] == [0, 1, 3]


def renamed(records, names):
    """The same points and times, of a problem whose parameters are called otherwise."""
    workload = ForeignWorkload(names, names, names, "test", dict.fromkeys(names, range(1, 9)))
    target = ForeignTarget("gpu")
    return [
        ms.Record(foreign_candidate(workload, target, e.candidate.decisions), timings=e.timings)
        for e in records
    ]


def test_a_column_follows_its_parameter_across_problems():
    first = [each for each in grid() if each.candidate.decisions == (7, 6, 8)]
    extractor = DecisionFeatures()
    before = named(extractor, first[0].candidate)
    row = named(extractor, renamed(first, "cxa")[0].candidate)
    assert list(row) == [*before, "x", "x_alignment"]
    assert (row["c"], row["x"], row["a"], row["b"]) == (before["a"], before["b"], before["c"], 0)
    assert [row[f"{name}_alignment"] for name in "abcx"] == [3, 0, 0, 1]


def test_dependent_parameters_keep_their_columns():
    parameters = {"a": [1, 3], "b": lambda p: [(2,) * p["a"]], "c": [7]}
    space = ms.Problem("p", parameters, measure=lambda p: 1.0)._own_space("gpu")
    rows = [named(DecisionFeatures(), each) for each in space]
    assert [(row["a"], row["c"]) for row in rows] == [(1, 3), (2, 3)]


@pytest.mark.parametrize("spec", ["xgboost", "xgboost:refiner=true", "random-forest"])
def test_one_model_ranks_two_problems_with_unlike_parameters(spec):
    first, second = grid(count=200, best=1), renamed(grid(count=200, best=8), "xyz")
    model = ms.load_plugin("cost model", spec)
    model.update(first[:100])
    scores = model.predict(candidates(first))
    assert np.ptp(model.predict(candidates(second))) < 1e-6  # it knows nothing of them yet
    assert np.isfinite(model.uncertainty(candidates(second))).all()
    np.testing.assert_allclose(model.predict(candidates(first)), scores)
    model.update(second[:100])
    assert min(agreement(model, each[100:]) for each in (first, second)) > 0.7


def test_a_model_of_two_problems_is_loaded_for_either(tmp_path):
    problems = grid(count=60, best=1), renamed(grid(count=60, best=8), "xyz")
    model = XGBoostModel()
    for records in problems:
        model.update(records)
    model.save(tmp_path / "model.zip")
    for own in map(candidates, problems):
        loaded = XGBoostModel(path=tmp_path / "model.zip")
        np.testing.assert_allclose(loaded.predict(own), model.predict(own), atol=1e-5)


def test_our_own_trace():
    workload = ops.matmul(m=64, n=64, k=64)
    sch = ms.Schedule(workload)
    i, j, _ = sch.get_loops(sch.get_block("c"))
    sch.split(i, sch.sample_perfect_tile(i, 3, decision=(2, 8, 4)))
    sch.split(j, [None, sch.sample_categorical([3, 15], decision=1)])
    row = named(SequenceFeatures(), ms.Candidate(workload, sch.trace))
    assert [row[f"deep_tile_0_level_{level}"] for level in range(3)] == [2, 3, 1]
    assert row["split_count"] == 2 and row["sample_categorical_0_value_0"] == 4  # of 15, not of 1


def test_an_ansor_log(tmp_path):
    steps = [["SP", 2, 0, 256, [2, 8, 4], 1], ["PR", 2, 0, "auto_unroll_max_step$63"], ["XX"]]
    row = named(SequenceFeatures(), ansor(tmp_path / "log.json", steps))
    assert [row[f"deep_tile_0_level_{level}"] for level in range(4)] == [2, 3, 1, 2]
    assert row["pragma_0_value_2"] == 6 and row["other_count"] == 1


def test_a_tvm_log(tmp_path):
    instructions = [
        ["SamplePerfectTile", ["l2"], [2, 64], ["v3", "v4"]],
        ["SampleCategorical", [], [[0, 15, 63], [0.3, 0.3, 0.4]], ["v5"]],
    ]
    line = [0, [[instructions, [[0, [4, 16]], [1, 2]]], [1e-3], None, None]]
    (tmp_path / "database_workload.json").write_text('["123", "AAAA"]\n')
    (tmp_path / "database_tuning_record.json").write_text(json.dumps(line))
    row = named(SequenceFeatures(), next(read_records(tmp_path)).candidate)
    assert row["shallow_tile_0_level_0"] == 4 and row["shallow_tile_0_level_1"] == 2
    assert row["sample_categorical_0_value_0"] == 6


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [["SP", 0, 0, 1, [], 1]],
        [["SP", 0, 0, -5, [0, -1], 1]],
        [["SP", 0, 0, 1e300, [1e300] * 40, 1]],
    ],
)
def test_odd_steps_give_finite_features(tmp_path, steps):
    assert np.isfinite(SequenceFeatures().extract([ansor(tmp_path / "log.json", steps)])).all()


def test_the_default_features_suit_the_records(tmp_path):
    own = tiled(ops.matmul(m=64, n=64, k=32), lambda i, j: bowl([i, j]))
    model = XGBoostModel()
    model.update(own)
    assert agreement(model, own) > 0.7
    with pytest.raises(ms.ArgumentError, match='features="sequence"'):
        model.predict([ansor(tmp_path / "log.json", [["FU", 1, [0, 1]]])])
    with pytest.raises(ms.ArgumentError, match="decisions and plan"):
        XGBoostModel().update(own + grid(count=2))
