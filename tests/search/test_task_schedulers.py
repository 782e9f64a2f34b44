import fakes
import pytest

SMALL, LARGE = fakes.matmul(32), fakes.matmul(48)


def trials_of(result):
    return [len(task.records) for task in result.tasks]


def slower_when_large(candidate, sizes):
    return fakes.bowl(fakes.tile_of(candidate)) * (30 if candidate.workload == LARGE else 1)


def test_round_robin_shares_alike():
    runner = fakes.Runner(slower_when_large)
    result = fakes.tune([SMALL, LARGE], 64, runner=runner, task_scheduler="round-robin")
    assert trials_of(result) == [32, 32]


@pytest.mark.parametrize(("weight", "favoured"), [(1, 1), (3000, 0)])
def test_the_gradient_follows_weight_times_time(weight, favoured):
    runner = fakes.Runner(slower_when_large)
    trials = trials_of(fakes.tune({SMALL: weight, LARGE: 1}, 96, runner=runner, batch_size=8))
    assert sum(trials) == 96 and trials[favoured] >= 80 and min(trials) >= 8


@pytest.mark.parametrize("scheduler", ["gradient", "round-robin"])
def test_a_small_budget_reaches_every_task(scheduler):
    workloads = [fakes.matmul(m) for m in (16, 24, 32, 40, 48)]
    trials = trials_of(fakes.tune(workloads, 11, task_scheduler=scheduler))
    assert sum(trials) == 11 and min(trials) >= 2


@pytest.mark.parametrize("scheduler", ["gradient", "round-robin"])
def test_a_finished_task_leaves_its_trials_to_the_others(scheduler):
    def space(workload, target):
        return (fakes.tiles(2, 2) if workload == LARGE else fakes.tiles())(workload, target)

    options = {"runner": fakes.Runner(slower_when_large), "task_scheduler": scheduler}
    assert trials_of(fakes.tune([SMALL, LARGE], 60, space=space, **options)) == [56, 4]


def test_a_task_that_has_only_failed_gets_more_trials():
    failures = iter(["no"] * 8)
    builder = fakes.Builder(lambda each: next(failures, None) if each.workload == LARGE else None)
    result = fakes.tune([SMALL, LARGE], 40, builder=builder, batch_size=8)
    assert all(task.best for task in result.tasks)
