"""The measurements in the package."""

import numpy as np
import pytest

import metaschedule as ms
from metaschedule.database.datasets import DATA


def test_all_of_it_is_small():
    assert 0 < sum(each.stat().st_size for each in DATA.rglob("*.xz")) < 10e6


@pytest.mark.parametrize("name", ms.replay_spaces())
def test_a_space_is_large_and_hard_for_random_search(name):
    records = ms.ReplaySpace(name).records
    costs = np.array([each.cost for each in records])
    assert len({each.candidate.key for each in records}) == len(records) >= 2000
    assert np.isfinite(costs).all() and np.median(costs) > 3 * costs.min()


def test_only_another_target_shares_a_workload_with_another_split():
    splits = ms.dataset("cpu").splits()
    assert set(splits) == {"train", "workloads", "families", "targets"}
    keys = {split: {workload.key for workload, _ in tasks} for split, tasks in splits.items()}
    assert keys["train"].isdisjoint(keys["workloads"] | keys["families"] | keys["targets"])
    assert keys["workloads"].isdisjoint(keys["families"])
    assert {e for _, e in splits["train"]}.isdisjoint(e for _, e in splits["targets"])


def test_the_traces_of_every_workload_still_replay():
    data = ms.dataset("cpu")
    for task in data.tasks():
        record = data.records(*task, run="default")[0]
        assert record.candidate.plan.key == record.candidate.key
