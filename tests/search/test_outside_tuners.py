"""Kernel Tuner's strategies and SMAC3 as arms."""

import gc
import json
import random
import threading

import fakes
import numpy as np
import pytest

import metaschedule as ms

pytest.importorskip("kernel_tuner")
pytest.importorskip("smac")

THEIRS = (
    "hybrid_vndx", "adaptive_tabu_greywolf", "genetic_algorithm", "diff_evo", "dual_annealing",
    "pso", "greedy_ils", "greedy_mls", "simulated_annealing", "basinhopping", "minimize", "mls",
    "firefly_algorithm", "bayes_opt", "ordered_greedy_mls", "random_sample", "brute_force",
)  # fmt: skip
pytestmark = pytest.mark.filterwarnings("ignore")  # the other tuners' own


def holes(point):
    return None if sum(point) % 7 == 0 else fakes.bowl(point)


def tried(strategy, space, trials, **how):
    records = fakes.replay(space, trials, strategy=strategy, cost_model="random", **how).records
    return [each.candidate.decisions for each in records]


@pytest.mark.parametrize(
    "strategy", [f"kernel-tuner:strategy={each}" for each in THEIRS] + ["smac"]
)
def test_it_spends_its_budget_repeats_and_leaves_the_global_generators_alone(strategy):
    space, trials = fakes.grid(8, 8, 4, cost=holes), 12 if strategy == "smac" else 40
    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    first = tried(strategy, space, trials)
    assert before == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
    )
    random.random(), np.random.random()
    assert len(set(first)) == trials
    if not strategy.endswith(("diff_evo", "bayes_opt")):  # their Latin hypercube takes no seed
        assert first == tried(strategy, space, trials)


def test_kernel_tuner_proposes_what_it_does_by_itself(tmp_path):
    from kernel_tuner import tune_kernel

    from search.grid import OwnRandomness

    path = fakes.write_cache(tmp_path / "cache.json", 8, 8, 4)
    with pytest.MonkeyPatch.context() as patch:
        make = OwnRandomness.__init__
        patch.setattr(OwnRandomness, "__init__", lambda own, _: make(own, np.random.default_rng(5)))
        ours = tried("kernel-tuner:strategy=hybrid_vndx", ms.ReplaySpace(path), 30)
    table = json.loads(path.read_text())  # rounding would break ties in other ways
    for record in ms.ReplaySpace(path).records:
        table["cache"][",".join(map(str, record.candidate.decisions))]["time"] = record.cost * 1e3
    path.write_text(json.dumps(table))
    parameters = {f"p{n}": list(range(1, width + 1)) for n, width in enumerate((8, 8, 4))}
    options = {"max_fevals": 30, "searchspace_construction_options": {"framework": "bruteforce"}}
    how = {"strategy": "hybrid_vndx", "strategy_options": options, "cache": str(path)}
    with OwnRandomness(np.random.default_rng(5))():
        results, _ = tune_kernel(
            "grid", "", (1,), [], parameters, **how, simulation_mode=True, quiet=True, lang="C"
        )
    assert ours == list(dict.fromkeys(tuple(e[name] for name in parameters) for e in results))


@pytest.mark.parametrize("strategy", ["kernel-tuner:strategy=greedy_ils", "smac"])
def test_it_exhausts_a_space_with_categories_and_constraints(strategy):
    parameters = {"order": ["ij", "ji"], "tile": [(1, 2), (2, 1)], "rows": [8, 16, 32]}
    problem = ms.Problem(
        "p",
        parameters,
        where=lambda p: p["rows"] < 32 or p["order"] == "ij",
        measure=lambda p: p["rows"],
    )
    records = ms.tune(problem, 20, strategy=strategy, cost_model="random").records
    assert len(set(fakes.keys(records))) == len(records) == 10


@pytest.mark.parametrize("strategy", ["kernel-tuner", "smac"])
def test_a_space_that_cannot_be_listed_is_refused(strategy):
    with pytest.raises(ms.PluginError, match="can be listed"):
        fakes.tune(trials=2, strategy=strategy, space="wide")


def test_wrong_options_are_named_and_no_thread_is_left():
    gc.collect()
    before = set(threading.enumerate())
    with pytest.raises(ms.ArgumentError, match="hybrid_vndx"):
        ms.load_plugin("strategy", "kernel-tuner:strategy=vndx")
    with pytest.raises(ms.PluginError, match="popsiz"):
        tried("kernel-tuner:popsiz=3", fakes.grid(4, 4), 4)
    tried("kernel-tuner:popsize=3", fakes.grid(8, 8), 4)
    gc.collect()
    for each in set(threading.enumerate()) - before:
        each.join(5)
        assert not each.is_alive()
