from pathlib import Path

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops
from metaschedule.compiler.measurement.inputs import make_inputs

MODELS = (
    "minilm", "bert-base", "distilgpt2", "smollm2-135m", "vit-base", "resnet-50", "whisper-tiny",
)  # fmt: skip
FILE = """
from metaschedule import ops

def squares(largest=16):
    return (ops.matmul(n, n, n) for n in (8, largest))

listed = [ops.softmax(8, 8)]
def nothing(): return []
def one(): return ops.softmax(8, 8)
def bad(): return [ops.matmul(-1, 8, 8)]
"""


@pytest.fixture
def mine(cli):
    Path("mine.py").write_text(FILE)


def test_the_suites_that_ship():
    assert ms.suite("twelve") == [make() for make in ops.BENCHMARKS.values()]
    for name in ("twelve", "hard"):
        workloads = ms.suite(name)
        assert len({each.name for each in workloads}) == len(set(workloads)) == len(workloads) > 1


def test_the_tasks_of_models_ship_and_can_be_measured():
    suites = {name: ms.suite(name) for name in MODELS}
    assert set(ms.suite("models")) == {each for tasks in suites.values() for each in tasks}
    for name, tasks in suites.items():
        assert len({each.name for each in tasks}) == len(set(tasks)) == len(tasks) > 5
        assert sum(".attention." in each.name for each in tasks) == (name != "resnet-50")
    # Samples are not stored, and a task that gathers needs them.
    for task in suites["minilm"]:
        if any("int" in each.dtype for each in task.args_info):
            given = make_inputs(task, next(iter(task.tuning_sizes)))
            np.testing.assert_allclose(ms.build(task)(*given), task.evaluate(*given), 1e-4, 1e-5)


def test_a_suite_from_a_file(mine):
    assert ms.suite("mine.py:squares:largest=32") == [ops.matmul(8, 8, 8), ops.matmul(32, 32, 32)]
    assert ms.suite("mine.py:listed") == [ops.softmax(8, 8)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--suite twelv", "Did you mean 'twelve'"),
        ("--suite mine.py:nothing", "must give a list of workloads"),
        ("--suite mine.py:one", "must give a list of workloads"),
        ("--suite mine.py:bad", "mine.py, line 10"),
        ("--suite hard --shapes a.csv", "--shapes goes with one operator"),
        ("", "name a workload"),
    ],
)
def test_a_bad_suite_is_one_message(words, message, refused, mine):
    assert message in refused("tune", *words.split())


def test_every_command_that_takes_workloads_takes_suites(cli, mine):
    suite, quick = ["--suite", "mine.py:listed"], ["--strategy=random", "--cost-model=random"]
    tuned = cli("tune", "norm", "m=8", "n=8", *suite, *quick, "--trials=2", "--json").json
    assert [task["workload"] for task in tuned["tasks"]] == ["norm", "softmax"]
    assert cli("bench", *suite, "--repeats=2").json["workload"] == "softmax"
    (row,) = cli("collect", *suite, "--trials=1", "--json").json
    assert row["key"] == ops.softmax(8, 8).key
    (row,) = cli("compare", *suite, *quick, "--seeds=1", "--trials=1", "--json").json
    assert row["workload"] == "softmax"
