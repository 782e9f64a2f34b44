import itertools
import math

import fakes
import numpy as np
import pytest

import metaschedule as ms

BLUR = {
    "rows": [8, 16, 32],
    "order": ["ij", "ji"],
    "unroll": range(1, 9),
    "vector": lambda p: [v for v in (4, 8, 16) if v <= p["rows"]],
}


def space(parameters, where=None):
    return ms.design_space(ms.Problem("p", parameters, where=where, measure=lambda p: 1.0))


def legal(p):
    return p["rows"] * p["unroll"] <= 128


def test_the_points_are_those_that_the_parameters_and_the_constraint_allow():
    every = itertools.product([8, 16, 32], ["ij", "ji"], range(1, 9), (4, 8, 16))
    points = [dict(zip(BLUR, each)) for each in every]
    wanted = [p for p in points if legal(p) and p["vector"] <= p["rows"]]
    found = space(BLUR, legal)
    assert [each.configuration for each in found] == wanted and found.size() == len(wanted)


def test_every_move_stays_legal_and_can_be_rebuilt():
    parameters = BLUR | {"loops": ms.Permutation("ijkl"), "fast": [True, False]}
    parameters |= {"tile": [(1, 2), (4,)], "type": [np.float32, None], "gain": np.linspace(0, 1, 5)}
    found, rng = space(parameters, legal), np.random.default_rng(0)
    for _ in range(30):
        one, other = found.sample(rng), found.sample(rng)
        moved = [found.mutate(one, rng), found.crossover(one, other, rng), *found.neighbors(one)]
        assert moved[0] != one and len({len(found.encode(each)) for each in moved}) == 1
        for each in moved:
            p = each.configuration
            assert legal(p) and p["vector"] <= p["rows"] and sorted(p["loops"]) == list("ijkl")
            assert p["type"] in (np.float32, None) and type(p["fast"]) is bool
            assert found.candidate(each.decisions) == each


def test_a_permutations_neighbours_are_its_swaps():
    found = space({"loops": ms.Permutation([3, 1, 2, 0])})
    near = found.neighbors(found.candidate([0, 1, 2, 3]))
    assert len(near) == 6 and found.size() == 24
    assert {sum(a != b for a, b in enumerate(e.configuration["loops"])) for e in near} == {2}


def test_a_space_too_large_to_list():
    parameters = {f"p{n}": range(1000) for n in range(20)} | {"order": ms.Permutation(range(30))}
    found = space(parameters, lambda p: p["p0"] < p["p1"])
    assert math.log10(found.size()) == pytest.approx(60 + math.log10(math.factorial(30) / 2), abs=1)


def test_rare_legal_points_are_all_found():
    found = space({"a": range(200), "b": range(200)}, lambda p: p["a"] * p["b"] == 197)
    rng = np.random.default_rng(0)
    assert {found.sample(rng).decisions for _ in range(30)} == {(1, 197), (197, 1)}


@pytest.mark.parametrize("strategy", [*fakes.STRATEGIES, "optuna"])
def test_every_strategy_runs(strategy):
    class Sum(fakes.Runner):
        def run(self, builds):
            points = (each.candidate.configuration for each in builds)
            return [ms.Measurement({(): (p["rows"] + p["loops"].index("k"),)}) for p in points]

    parameters = BLUR | {"loops": ms.Permutation("ijk"), "tile": [(1, 2), (4,)], "x": [None, "a"]}
    problem = ms.Problem("p", parameters, where=legal, measure=print)
    records = ms.tune(problem, 20, strategy=strategy, runner=Sum()).records
    assert len({each.candidate for each in records}) == 20


@pytest.mark.parametrize(
    ("parameters", "where", "message"),
    [
        ({"a": [1, 2]}, lambda p: False, "no legal point among its 2"),
        ({"a": [1], "b": lambda p: []}, None, "no legal point"),
        ({"a": range(10**4), "b": range(10**4)}, lambda p: False, "no legal point"),
        ({"a": lambda p: [p["b"]], "b": [1]}, None, "not on 'b'"),
        ({"a": []}, None, "no options"),
        ({"a": 3}, None, "list of options"),
        ({"a": "xy"}, None, "list of options"),
        ({"a": range(10**12)}, None, "over 100,000 options"),
        ({"a": ms.Permutation("xx")}, None, "repeats an item"),
        ({"a": [lambda: 1, lambda: 2]}, None, "both called"),
        ({}, None, "dict of names"),
    ],
)
def test_a_bad_space_is_told_at_once(parameters, where, message, tmp_path):
    with pytest.raises(ms.ArgumentError, match=message):
        ms.tune(ms.Problem("p", parameters, where=where, measure=print), 3, tmp_path / "a.db")
    assert not list(tmp_path.iterdir())
