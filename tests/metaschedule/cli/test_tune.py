import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from rich.console import Console

import metaschedule as ms
from metaschedule import ops
from metaschedule.cli.output import label
from metaschedule.cli.progress import Progress

MATMUL = ["matmul", "m=12", "n=24", "k=8"]
CHEAP = ["--strategy", "random", "--cost-model", "random"]

PLUGINS = """
import metaschedule as ms

class Talker(ms.SearchStrategy):
    def __init__(self, fail=None):
        self.fail, self.asked = fail, 0

    def ask(self, n):
        print("asked for", n)
        self.asked += 1
        if self.asked > 1 and self.fail == "own":
            raise ZeroDivisionError("my own")
        if self.asked > 1 and self.fail == "file":
            open("no-weights.npz")
        if self.asked > 1 and self.fail == "ours":
            ms.Schedule(self.context.workload).get_block("nowhere")
        return [self.context.space.sample(self.context.rng) for _ in range(n)]
"""


def test_the_defaults_tune_resume_and_give_a_right_kernel(cli):
    first = cli("tune", *MATMUL, "--trials", 4)
    assert first.code == 0 and "4/4 trials" in first.out and "\x1b" not in first.out
    assert "GFLOP/s" in first.out and "left" in first.out and "4 new trials" in first.out

    summary = cli("tune", *MATMUL, "--trials", 6, "--json").json
    assert (summary["trials"], summary["new_trials"], summary["interrupted"]) == (6, 2, False)
    workload, (task,) = ops.matmul(12, 24, 8), summary["tasks"]
    with ms.Database("tuning.db") as database:
        assert len(database.records(workload, run=summary["run"])) == 6
        best = database.best(workload)
    assert task["best"]["seconds"] == best.seconds
    assert task["best"]["trace"] == str(best.candidate.trace)
    assert task["best"]["gflops"] == pytest.approx(2 * 12 * 24 * 8 / best.seconds / 1e9)

    rng = np.random.default_rng(0)
    a, b = rng.random((12, 8), np.float32), rng.random((8, 24), np.float32)
    np.testing.assert_allclose(ms.compile(workload, database="tuning.db")(a, b), a @ b, rtol=1e-5)


def test_a_table_of_shapes_shares_the_trials_and_weighs_repeated_rows(cli):
    Path("layers.csv").write_text("\ufeffM;N\r\n4;16\r\n\r\n8;24\r\n4;16\r\n")
    words = ["matmul", "k=8", "--shapes", "layers.csv", "--trials", 4, "--json", *CHEAP]
    summary = cli("tune", *words).json
    tasks = summary["tasks"]
    assert [each["key"] for each in tasks] == [ops.matmul(4, 16, 8).key, ops.matmul(8, 24, 8).key]
    assert summary["trials"] == 4 and all(each["trials"] for each in tasks)
    total = 2 * tasks[0]["best"]["seconds"] + tasks[1]["best"]["seconds"]
    assert summary["estimated_seconds"] == pytest.approx(total)


@pytest.fixture
def model(cli):
    """Three dense layers of one input, in model.onnx. Gives their weights."""
    weights = np.random.default_rng(0).random((3, 8, 16), np.float32)
    graph = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        qkv (float[t, 8] x) => (float[t, 16] y) {
            q = MatMul(x, w0)  k = MatMul(x, w1)  v = MatMul(x, w2)  s = Mul(q, k)  y = Sub(s, v)
        }"""
    )
    named = (onnx.numpy_helper.from_array(each, f"w{i}") for i, each in enumerate(weights))
    graph.graph.initializer.extend(named)
    onnx.save(graph, "model.onnx")
    return weights


@pytest.mark.filterwarnings("error::UserWarning")  # compiling warns of tasks that were not tuned
def test_a_model_compiles_as_it_was_combined_and_tuned(cli, model):
    outcome = cli("tune", "model.onnx", "t=2,5", "--combine", "batch", "--trials", 4, *CHEAP)
    graph = ms.from_onnx("model.onnx", dims={"t": [2, 5]})
    tasks = graph.combined("batch").tasks()
    assert outcome.code == 0 and "Estimated total: " in outcome.out
    assert all(f"\n{label(workload)}  " in outcome.out for workload in tasks)
    x = np.random.default_rng(1).random((3, 8), np.float32)
    (y,) = ms.compile(graph, database="tuning.db")(x=x)
    q, k, v = x @ model
    np.testing.assert_allclose(y, q * k - v, rtol=1e-4, atol=1e-5)


def test_each_switch_gives_the_tasks_that_python_gives(cli, refused, model):
    graph = ms.from_onnx("model.onnx", dims={"t": (2, 5)})
    apart, seen = graph.combined("none"), set()
    for switches, expected in [
        ("", graph.combined("concat")),
        ("--min-branches 4", apart),
        ("--combine none --batch-parallel all", ms.combine_parallel(apart)),
        ("--combine none --batch-parallel MatMul", ms.combine_parallel(apart, "matmul")),
        ("--combine none", apart),
        ("", apart),  # as last tuned
    ]:
        words = ["model.onnx", "t=2..5", "--trials", 0, "--json", *switches.split(), *CHEAP]
        weights = {each["key"]: each["weight"] for each in cli("tune", *words).json["tasks"]}
        assert weights == {each.key: count for each, count in expected.tasks().items()}, switches
        seen.add(tuple(weights))
    assert len(seen) >= 2
    assert "dimensions t" in refused("tune", "model.onnx")
    assert "min_branches" in refused("tune", "model.onnx", "t=2", "--min-branches", 0)


def test_auto_measures_the_forms_and_then_tunes_one(cli, model, monkeypatch):
    monkeypatch.setattr("metaschedule.models.graph.stored_form._AUTO_TRIALS", 1)
    words = ["model.onnx", "t=2", "--combine", "auto", "--trials", 4, "--json", *CHEAP]
    summary = cli("tune", *words).json
    with ms.Database("tuning.db") as database:
        assert summary["new_trials"] == len(database.records()) > summary["trials"] == 4


def test_what_files_and_plugins_print_stays_out_of_the_json(cli):
    Path("search.py").write_text(PLUGINS)
    Path("my_ops.py").write_text(
        "from metaschedule import ops\nprint('hello')\ndef dense(n=8): return ops.dense(4, n, 8)"
    )
    plugins = ["--strategy", "search.py:Talker", "--cost-model", "random"]
    outcome = cli("tune", "my_ops.py:dense", "n=16", "--trials", 2, "--json", *plugins)
    assert outcome.json["tasks"][0]["key"] == ops.dense(4, 16, 8).key
    assert "hello" in outcome.err and "asked for 2" in outcome.err


@pytest.mark.parametrize(
    ("fail", "error"),
    [("own", ZeroDivisionError), ("file", FileNotFoundError), ("ours", ms.ScheduleError)],
)
def test_a_plugins_error_keeps_its_traceback_and_the_records(cli, fail, error):
    Path("mine.py").write_text(PLUGINS)
    plugins = ["--strategy", f"mine.py:Talker:fail={fail}", "--cost-model", "random"]
    with pytest.raises(error) as raised:
        cli("tune", *MATMUL, "--batch-size", 1, *plugins)
    assert any(Path(entry.path).name == "mine.py" for entry in raised.traceback)
    with ms.Database("tuning.db") as database:
        assert len(database.records()) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["matmull", "m=1"], "Did you mean 'matmul'"),
        (["matmul", "m=999999999", "n=999999999", "k=999999999"], "elements"),
        (["matmul", "m=999999", "n=999999", "k=9", "--trials", 1, *CHEAP], "is free"),
        (["matmul", "--shapes", "none.csv"], "none.csv"),
        (["matmul", "--shapes", "."], "directory"),
        (["none.onnx"], "none.onnx"),
        (["text.onnx"], "text.onnx"),
        (["broken.py:f"], "broken.py, line 2"),
        (["bad.py:outside"], "bad.py, line 6"),
        (["bad.py:outsid"], "Did you mean 'outside'"),
        (["bad.py:te"], "must give a workload"),
        ([*MATMUL, "--db", "text.onnx"], "text.onnx"),
        ([*MATMUL, "--db", "no/folder/t.db"], "no/folder"),
        ([*MATMUL, "--trials", "-1"], "trials"),
        ([*MATMUL, "--time-limit", "nan"], "time_limit"),
        ([*MATMUL, "--strategy", "evolutionry"], "Did you mean 'evolutionary'"),
        ([*MATMUL, "--strategy", "random:depth=3"], "depth"),
        ([*MATMUL, "--target", "llvm -mcpu=zen3"], "unknown CPU"),
        ([*MATMUL, "--target", "llvm -pin=1"], "--pin"),
        ([*MATMUL, "--combine", "batch"], "applies to a model"),
    ],
)
def test_bad_input_gets_one_message(refused, words, message):
    Path("text.onnx").write_text("This is neither a model nor a database.\n" * 9)
    Path("broken.py").write_text("import math\ndef f(:\n")
    Path("bad.py").write_text(
        "import metaschedule as ms\nfrom metaschedule import te\ndef outside():\n"
        "    x = te.placeholder((4,))\n    y = te.compute((4,), lambda i: x[i + 1])\n"
        "    return ms.Workload([x], y)"
    )
    assert message in refused("tune", *words, "--cost-model", "random")
    assert Path("text.onnx").read_text() == "This is neither a model nor a database.\n" * 9


def test_ctrl_c_keeps_what_was_measured(tmp_path):
    command = [sys.executable, "-m", "metaschedule", "tune", *MATMUL, *CHEAP, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell starts its background jobs, perhaps these tests, with SIGINT ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as tuner:
        signal.signal(signal.SIGINT, earlier)
        assert any("/256 trials" in line for line in tuner.stderr)
        os.killpg(tuner.pid, signal.SIGINT)  # as a terminal does
        out, err = tuner.communicate(timeout=60)
    summary = json.loads(out)
    assert tuner.returncode == 130 and summary["interrupted"] and "Traceback" not in err
    with ms.Database(tmp_path / "tuning.db") as database:
        records = database.records()
    assert 1 <= summary["trials"] <= len(records) < 256
    assert {record.status for record in records} == {"ok"}


def test_a_terminal_shows_a_row_for_each_task_and_the_estimated_time():
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=True, force_interactive=True, color_system=None)
    progress = Progress(console, None)
    workloads = [ops.matmul(8, 8, 8), ops.softmax(4, 4)]
    tasks = [ms.Task(each, ms.Target(), weight) for each, weight in zip(workloads, (3, 1))]
    progress.on_start(tasks, 2)
    for task, seconds in zip(tasks, (2e-3, 1e-3)):
        task.records.append(
            ms.Record(ms.Candidate(task.workload, ms.Trace()), "ok", {(): (seconds,)})
        )
        progress.on_record(task, task.records[0])
    progress.on_finish(tasks)
    rows = [line.split() for line in screen.getvalue().splitlines()]
    assert ["matmul", "[8,8]", "[8,8]", "3", "1", "2", "ms", "0.0"] in rows
    assert ["softmax", "[4,4]", "1", "1", "1", "ms", "0.0"] in rows
    assert "2/2 trials, 0:00:00 left, estimated total 7 ms" in screen.getvalue()
