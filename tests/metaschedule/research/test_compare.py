import json

import fakes
import numpy as np
import pytest

import metaschedule as ms
from metaschedule.research.experiment import Experiment
from metaschedule.research.runs import PHASES, Run
from search.annealing import SimulatedAnnealing

IN_ORDER = """
import metaschedule as ms

class InOrder(ms.SearchStrategy):
    def start(self, context):
        self.left = list(context.space)[::STEP]

    def ask(self, n):
        batch, self.left = self.left[:n], self.left[n:]
        return batch
"""


def live(workloads=None, strategies=("random", "mcts"), **options):
    fake = {"builder": fakes.Builder(), "runner": fakes.Runner(), "seeds": 2, "trials": 6}
    workloads = workloads or fakes.matmul()
    return ms.compare(workloads, strategies, "random", fakes.tiles(), **(fake | options))


def in_order(folder, step=1):
    (folder / "mine.py").write_text(IN_ORDER.replace("STEP", str(step)))
    return f"{folder / 'mine.py'}:InOrder"


def test_the_figures_of_a_known_search(tmp_path):
    space = fakes.grid(4, cost=lambda point: [4.0, 1.02, 1.0, 3.0][point[0] - 1])
    (row,) = ms.compare(space, in_order(tmp_path), "random", seeds=2, trials=2)
    random = (1.0 * 3 + 1.02 * 2 + 3.0) / 6  # the best of each of the six pairs
    assert row["score"] == pytest.approx((1.02 - random) / (1.0 - random))
    assert row["best_seconds"] == row["best_low"] == pytest.approx(1.02)
    assert (row["reached"], row["trials_to_threshold"], row["p_value"]) == (1, 2, None)
    assert (row["build_seconds"], row["run_seconds"]) == (4, 2)
    assert row["seconds_to_threshold"] == row["wall_seconds"] >= 6


def test_random_scores_zero_and_descent_is_significantly_better():
    space = fakes.grid(9, 9, 9)
    random, descent = ms.compare(space, ["random", "droplet"], "random", seeds=40, trials=48)
    assert random["score_low"] < 0 < random["score_high"]
    assert descent["score_low"] > 0.5 and descent["p_value"] < 1e-3


def test_every_combination_is_an_arm():
    spaces = {"narrow": fakes.tiles(2, 1), "wide": fakes.tiles()}
    workloads, models = [fakes.matmul(32), fakes.matmul(48)], ["random", "analytic"]
    fake = {"builder": fakes.Builder(), "runner": fakes.Runner()}
    rows = ms.compare(workloads, ["random", "mcts"], models, spaces, seeds=1, trials=3, **fake)
    assert len({(row["workload"], row["arm"]) for row in rows}) == len(rows) == 16
    assert {(row["space"], row["trials"]) for row in rows} == {("narrow", 2), ("wide", 3)}
    assert json.loads(json.dumps(rows, allow_nan=False)) == rows


def test_arms_take_turns_and_share_nothing(tmp_path):
    started = []

    class Spy(SimulatedAnnealing):
        def start(self, context):
            started.append((self.chains, len(context.history), hasattr(self, "context")))
            super().start(context)

    runner = fakes.Runner()
    live(strategies={"a": Spy(chains=1), "b": Spy(chains=2)}, runner=runner, out=tmp_path)
    assert started == [(chains, 0, False) for chains in (1, 2, 2, 1)]
    assert len(runner.ran) == 24


def test_a_factory_is_called_once_for_each_run():
    made = []
    live(strategies=lambda: made.append(None) or SimulatedAnnealing(), seeds=3)
    assert len(made) == 3


def test_drift_favours_no_arm():
    runner = fakes.Runner(lambda *_: 1.0, slowdown=lambda n: 1 + n / 20)
    first, second = live(runner=runner, seeds=1)
    assert first["best_seconds"] == pytest.approx(second["best_seconds"], rel=0.05)


def test_winners_are_timed_side_by_side_once(tmp_path):
    class Slowing(fakes.Runner):
        """It has no reference kernel, so only timing the winners together can tell."""

        def run(self, builds):
            pace = 1 + len(self.ran) / 20
            for build in builds:
                self.ran.append(build.candidate)
                yield ms.Measurement({(): (pace,)})

    runner = Slowing(noise=1e-9)
    options = {"runner": runner, "out": tmp_path, "seeds": 1, "arms": [{}, {"seed_offset": 9}]}
    rows = live(strategies="random", **options)
    assert rows[1]["ratio"] == pytest.approx(1) and len(set(runner.ran[-14:])) == 2
    runner.ran.clear()
    assert live(strategies="random", **options) == rows and runner.ran == []
    assert ms.Comparison.load(tmp_path) == rows

    (kept,) = tmp_path.glob("finals/*")  # as if interrupted after the last run
    kept.unlink()
    assert live(strategies="random", **options)[1]["ratio"] == pytest.approx(1)
    assert len(runner.ran) == 14


def test_a_winner_that_fails_beside_the_others_gives_way():
    class Flaky(fakes.Runner):
        over = False

        def run(self, builds):
            for build, found in zip(builds, super().run(builds)):
                bad = self.over and fakes.tile_of(build.candidate) == (3, 3)
                yield ms.Measurement(status="wrong_result", error="a race") if bad else found

    runner = Flaky(noise=1e-9)
    options = {"runner": runner, "progress": lambda *_: setattr(runner, "over", True)}
    (row,) = live(strategies="random", seeds=1, trials=144, **options)
    assert row["best_seconds"] == pytest.approx(fakes.bowl((3, 4)))


def test_no_run_is_timed_against_anothers_best():
    class Remembering(fakes.Runner):
        def _forget(self):
            forgotten.append(len(self.ran))

    forgotten = []
    live(runner=Remembering())
    assert forgotten == [0, 6, 12, 18]
    assert hasattr(ms.LocalRunner, "_forget") and hasattr(ms.DaskRunner, "_forget")


def test_listed_arms_run_once_each():
    runner = fakes.Runner()
    arms = [("random", "random"), ("mcts", "random"), ("mcts", "analytic")]
    rows = live(arms=arms, runner=runner, seeds=1)
    assert [row["arm"] for row in rows] == ["random/random", "mcts/random", "mcts/analytic"]
    assert len(runner.ran) == 3 * 6


def test_arms_that_differ_only_in_their_seeds():
    def tried(**options):
        runner = fakes.Runner()
        rows = live(strategies="random", runner=runner, **options)
        return [row["arm"] for row in rows], runner.ran

    names, both = tried(seeds=1, arms={"a": {}, "b": {"seed_offset": 100}})
    assert names == ["a", "b"] and both == tried(seeds=[0, 100])[1]
    assert tried(arms=[{}, {"seed_offset": 100}])[0] == ["random", "random (seeds + 100)"]


def test_unlike_spaces_of_one_name_stay_apart():
    arms = {"small": {"space": fakes.tiles(2, 1)}, "large": {"space": fakes.tiles(2, 2)}}
    rows = live(strategies="random", arms=arms, seeds=1)
    assert [row["samples"] for row in rows.spaces()] == [2, 4]


def test_a_lucky_measurement_does_not_count():
    (row,) = live(strategies="random", runner=fakes.Runner(lambda *_: 1.0, noise=0.1), trials=100)
    assert row["best_seconds"] > 0.87  # the least of 100 single times is about 0.78


def test_an_interrupted_comparison_resumes_and_extends(tmp_path):
    def interrupted(candidate, sizes):
        if len(before.ran) == 10:
            raise KeyboardInterrupt
        return 1.0

    before, after = fakes.Runner(interrupted), fakes.Runner()
    with pytest.raises(KeyboardInterrupt):
        live(runner=before, out=tmp_path)
    rows = live(runner=after, out=tmp_path)
    assert len(after.ran) == 24 - 9 and ms.Comparison.load(tmp_path) == rows
    after.ran.clear()
    assert live(runner=after, out=tmp_path) == rows and after.ran == []
    assert [row["trials"] for row in live(runner=after, out=tmp_path, trials=4)] == [4, 4]
    assert [row["trials"] for row in ms.Comparison.load(tmp_path)] == [6, 6, 4, 4]
    live(runner=after, out=tmp_path, trials=8, seeds=3)
    assert len(after.ran) == 4 * 2 + 2 * 8


def test_other_settings_do_not_reuse_stored_runs(tmp_path):
    def measured(strategy, runtime=None):
        runner = fakes.Runner()
        runner.runtime = runtime
        live(strategies=strategy, runner=runner, out=tmp_path, seeds=1)
        return len(runner.ran)

    assert [measured(SimulatedAnnealing(heat)) for heat in (0.1, 0.1, 0.5)] == [6, 0, 6]
    assert measured(SimulatedAnnealing(0.1), ms.Runtime(spin_us=7)) == 6
    assert [measured(in_order(tmp_path, step)) for step in (1, 1, 2)] == [6, 0, 6]


def test_an_arm_whose_trials_all_fail_is_a_row_and_not_the_end(tmp_path):
    space = fakes.grid(6, cost=lambda point: 1.0 if point == (6,) else None)
    arms = {"failing": in_order(tmp_path), "random": "random"}
    failing, _ = ms.compare(space, arms, "random", seeds=2, trials=3)
    assert (failing["failed"], failing["best_seconds"], failing["reached"]) == (3, None, 0)


def test_curves_against_trials_and_time():
    def run(seed, seconds, elapsed):
        phases = {phase: [0.0] * len(seconds) for phase in PHASES}
        return Run("w", "s", "m", "p", seed, 3, seconds, [None] * len(seconds), elapsed, phases)

    runs = {"a": run(0, [None, 8.0, 2.0], [1.0, 2.0, 4.0]), "b": run(1, [2.0, 9.0], [1.0, 3.0])}
    by_trials, by_time = Experiment(runs, {}, 1.05).curves()
    np.testing.assert_allclose(by_trials.mean, [np.nan, 4, 2])
    places = np.searchsorted(by_time.x, [1.5, 2.5, 4.0])
    np.testing.assert_allclose(by_time.mean[places], [np.nan, 4, 2])
    assert by_trials.low[1] < 4 < by_trials.high[1]


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', '{"version": 1, "seconds": 3}'])
@pytest.mark.parametrize("pattern", ["runs/*.json", "calls/*.json"])
def test_a_damaged_file_is_named(text, pattern, tmp_path):
    ms.compare(fakes.grid(3), "random", "random", seeds=1, trials=2, out=tmp_path)
    (path,) = tmp_path.glob(pattern)
    path.write_text(text)
    with pytest.raises(ms.FormatError, match=path.name):
        ms.Comparison.load(tmp_path)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"seeds": 0}, "seeds"),
        ({"seeds": [1, 1]}, "seeds"),
        ({"trials": 0}, "trials"),
        ({"batch_size": 0}, "batch_size"),
        ({"threshold": 0.05}, "threshold"),
        ({"strategies": []}, "no strategy"),
        ({"strategies": ["random", "random"]}, "twice"),
        ({"strategies": ["random", "droplets"]}, "droplet"),
        ({"workloads": [fakes.matmul(), fakes.matmul()]}, "twice"),
        ({"workloads": 7}, "workloads"),
        ({"workloads": "matmul"}, "no file, and no space"),
        ({"arms": []}, "list of arms"),
        ({"arms": ["random"]}, "an arm is"),
        ({"arms": [{"stratgy": "random"}]}, "Did you mean 'strategy'"),
        ({"arms": [("random", "random"), ("random", "random")]}, "seed_offset"),
        ({"arms": [{}, {"seed_offset": 1}]}, "not independent"),
        ({"arms": [{"seed_offset": -1}]}, "seed_offset"),
        ({"arms": [{"space": "widee"}]}, "Did you mean 'wide'"),
    ],
)
def test_a_bad_argument_is_named_before_anything_runs(options, named, tmp_path):
    with pytest.raises(ms.MetaScheduleError, match=named):
        live(out=tmp_path / "out", **options)
    assert list(tmp_path.iterdir()) == []
