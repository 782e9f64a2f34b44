"""Tuners and their workers as processes: how they start, and what is left when they are killed."""

import contextlib
import random
import signal
import subprocess
import sys
import time

import psutil
import pytest

import metaschedule as ms

# No `__main__` guard. Prints the key of each record once it is stored.
SCRIPT = """
import signal
import metaschedule as ms
from metaschedule import ops

def stored(task, record):
    print(record.candidate.key, flush=True)
    {also}

result = ms.tune(ops.matmul(24, 40, 16), trials={trials}, database="t.db", batch_size=8,
                 strategy="random", cost_model="random", callbacks=[stored])
assert len(result.records) == {trials} and result.best.seconds > 0
"""


@pytest.fixture
def start(tmp_path):
    started = []

    def run(trials, also=""):
        (tmp_path / "script.py").write_text(SCRIPT.format(trials=trials, also=also))
        options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "text": True}
        started.append(psutil.Popen([sys.executable, "script.py"], **options))
        return started[-1]

    yield run
    for tuner in started:
        if tuner.poll() is None:
            tuner.kill()
        tuner.stdout.close()
        tuner.wait()


def stored(folder):
    with ms.Database(folder / "t.db") as database:
        return database.records()


def keys(records):
    return [record.candidate.key for record in records]


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_alone(tuner):
    """SIGKILL the tuner only, see its workers end by themselves, and count them."""
    tuner.suspend()  # so that it starts no worker between the listing and its end
    workers = tuner.children(recursive=True)
    tuner.kill()
    tuner.wait()
    deadline = time.monotonic() + 30
    while (left := list(filter(alive, workers))) and time.monotonic() < deadline:
        time.sleep(0.02)
    for worker in left:
        worker.kill()
    assert not left
    return len(workers)


def test_killed_at_trial_20_of_64_the_same_script_measures_44_more(start, tmp_path):
    tuner = start(64, "if len(task.records) == 20: signal.pause()")
    first = [tuner.stdout.readline().strip() for _ in range(20)]
    assert kill_alone(tuner)
    again = start(64)
    second = again.stdout.read().split()
    assert again.wait() == 0 and len(second) == 44 and not set(first) & set(second)
    assert keys(stored(tmp_path)) == first + second


def test_killed_at_random_moments_it_loses_no_record_and_leaves_no_worker(start, tmp_path):
    rng, known, workers = random.Random(0), [], 0
    for turn in range(5):
        tuner = start(100_000)
        while not tuner.children():
            assert tuner.poll() is None
            time.sleep(0.01)
        # In every other turn it dies while its workers are starting.
        told = [
            tuner.stdout.readline().strip() for _ in range(0 if turn % 2 else rng.randint(1, 9))
        ]
        time.sleep(rng.uniform(0, 0.2))
        workers += kill_alone(tuner)
        told += tuner.stdout.read().split()
        now = keys(stored(tmp_path))
        assert now[: len(known) + len(told)] == known + told
        known = now
    assert workers >= 5
    last = start(len(known) + 3)
    added = last.stdout.read().split()
    records = stored(tmp_path)
    assert last.wait() == 0 and keys(records) == known + added
    assert len(set(keys(records))) == len(known) + 3
    assert [(r.order, r.status) for r in records] == [(i, "ok") for i in range(len(records))]


def test_the_run_goes_on_when_its_workers_are_killed_in_mid_batch(start, tmp_path):
    tuner, killed = start(32), 0
    for count, _ in enumerate(tuner.stdout, 1):
        if count in (3, 16):  # while a batch is timed, and while the next one is built
            for worker in tuner.children(recursive=True):
                worker.send_signal(signal.SIGKILL)
                killed += 1
    records = stored(tmp_path)
    assert tuner.wait() == 0 and killed >= 2 and len(set(keys(records))) == len(records) == 32
    failed = [record for record in records if record.status != "ok"]
    assert len(failed) <= killed and all("signal 9" in record.error for record in failed)


def test_tuning_works_from_standard_input(tmp_path):
    script = SCRIPT.format(trials=3, also="")
    options = {"cwd": tmp_path, "input": script, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-"], **options)
    assert (done.returncode, done.stderr) == (0, "")
    assert [r.status for r in stored(tmp_path)] == ["ok"] * 3
    assert done.stdout.split() == keys(stored(tmp_path))
