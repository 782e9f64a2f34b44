"""The measurements in the package."""

import numpy as np
import pytest

import metaschedule as ms
from metaschedule.database.datasets import DATA
from metaschedule.problems import tables


def test_all_of_it_is_small():
    assert 0 < sum(each.stat().st_size for each in DATA.rglob("*.xz")) < 25e6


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


@pytest.mark.parametrize("name", ms.replay_spaces("large"))
def test_a_large_space_is_whole_and_its_fastest_tenth_was_collected_twice(name):
    records = tables.read_table(path := tables.shipped_file(name))
    assert len({each.candidate.key for each in records}) == len(records) >= 20_000
    assert {each.status for each in records} == {"ok"}
    optimum = min(records, key=lambda each: each.cost)
    again = {each.candidate.key: each for each in tables.read_table(path, again=True)}
    assert len(again) == len(records) // 10
    assert min(len(each.run_secs) for each in (optimum, again[optimum.candidate.key])) >= 24
    for each in (optimum, *records[::4000]):
        assert each.candidate.plan.key == each.candidate.key


def test_the_large_spaces_are_for_choosing_or_for_reporting():
    choose, report = (ms.replay_spaces(f"large-{each}") for each in ("choose", "report"))
    assert choose and report and sorted(choose + report) == ms.replay_spaces("large")


def test_what_searches_met_is_held_out_by_workload_and_collected_twice():
    data, seen = ms.dataset("cpu-search"), ms.load_plugin("cost model", "pretrained").trained_on
    tasks = [(split, *task) for split, own in data.splits().items() for task in own]
    assert len({workload.key for _, workload, _ in tasks}) == len(tasks) >= 60
    assert all((workload.key in seen) == (split == "train") for split, workload, _ in tasks)
    count = 0
    for split, workload, target in tasks:
        records = data.records(workload, target)
        first = [each.candidate for each in records if each.run != "again"]
        again = [each.candidate for each in records if each.run == "again"]
        assert len(set(first)) == len(first)
        assert set(again) == (set() if split == "train" else set(first))
        assert first[0].plan.key == first[0].key
        count += len(first)
    assert count >= 40_000
