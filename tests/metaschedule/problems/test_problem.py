import ctypes
import os
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import metaschedule as ms

GRID = {"a": range(1, 7), "b": ["x", "y"]}
CHEAP = {"strategy": "random", "cost_model": "random"}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def powered(p):
    return {"seconds": p["a"] + (p["b"] == "y"), "joules": 10 - p["a"] + (p["b"] == "x")}


def outcomes(problem, **options):
    records = ms.tune(problem, 100, **CHEAP | options).records
    return {each.candidate.configuration["case"]: each for each in records}


def test_the_objective_chooses_among_the_metrics():
    problem = ms.Problem("p", GRID, measure=powered)
    wanted = {"seconds": (1, "x"), "joules": (6, "y"), "-joules": (1, "x")}
    for objective, point in wanted.items():
        best = ms.tune(problem, 12, "a.db", objective=objective).best
        assert best.candidate.configuration == dict(zip(GRID, point))
        assert best.metrics == {"joules": powered(best.candidate.configuration)["joules"]}
    assert ms.Database("a.db").best(problem).seconds == 1
    with pytest.raises(ms.ArgumentError, match="Did you mean 'joules'"):
        ms.tune(problem, 12, objective="joule")


def test_the_search_follows_the_objective():
    problem = ms.Problem(
        "p", {"a": range(1, 3000)}, measure=lambda p: {"seconds": p["a"], "joules": 3000 - p["a"]}
    )
    assert ms.tune(problem, 30, objective="joules").best.metrics["joules"] < 10


def test_patience_ends_a_search_and_its_resumption():
    problem = ms.Problem("p", {"a": range(1000)}, measure=lambda p: 1 + p["a"] % 5)
    for _ in range(2):
        costs = [e.cost for e in ms.tune(problem, 500, "a.db", patience=21, **CHEAP).records]
        assert len(costs) == costs.index(min(costs)) + 1 + 21


def test_a_failure_is_a_record_with_its_cause():
    def measure(p):
        if p["case"] == "hang":
            Path("child").write_text(str(subprocess.Popen(["sleep", "100"]).pid))
        actions = {"raise": lambda: 1 / 0, "crash": lambda: ctypes.string_at(0)}
        actions |= {"hang": lambda: time.sleep(100), "exit": lambda: os._exit(3)}
        return actions.get(p["case"], lambda: float(p["case"]))()

    cases = ["1", "raise", "crash", "hang", "exit", "inf", "0"]
    found = outcomes(ms.Problem("p", {"case": cases}, measure=measure, timeout=2))
    statuses = ["ok", "crash", "crash", "timeout", "crash", "crash", "ok"]
    assert [found[each].status for each in cases] == statuses
    assert "ZeroDivisionError" in found["raise"].error and __file__ in found["raise"].error
    assert "signal 11" in found["crash"].error and "status 3" in found["exit"].error
    status = Path(f"/proc/{Path('child').read_text()}/status")
    assert not status.exists() or "zombie" in status.read_text()


@pytest.mark.parametrize("given", [None, "3", {"time": 1}, {"seconds": "1"}, [1, 2], True, -1])
def test_a_function_that_returns_no_number_is_told_at_once(given):
    with pytest.raises(ms.ArgumentError, match="must return a number of seconds"):
        ms.tune(ms.Problem("p", GRID, measure=lambda p: given), 12, "a.db", **CHEAP)
    assert not ms.Database("a.db").records()


def test_built_functions_are_checked_and_timed():
    a = np.arange(1, 65, dtype="float32")
    out, calls = np.empty_like(a), []
    functions = {
        "right": lambda a: np.multiply(a, 2, out=out),
        "rounded": lambda a: a * np.float32(2.000001),
        "slow": lambda a: time.sleep(0.005) or a * 2,
        "wrong": lambda a: np.where(a == 9, 18.1, a * 2),
        "shape": lambda a: a[:, None] * 2,
        "idle": lambda a: out,
        "partial": lambda a: np.multiply(a, 2, out=out, where=a > 1),
        "in place": lambda a: np.multiply(a, 2, out=a),
        "later": lambda a: calls.append(1) or a * (2 if len(calls) < 3 else 3),
    }
    cases = {"case": [*functions, "unknown"]}
    problem = ms.Problem(
        "p", cases, build=lambda p: functions[p["case"]], inputs=(a,), expected=a * 2.0
    )
    space = ms.design_space(problem)
    order = ["right", "idle", "right", "partial", *cases["case"]]
    records = ms.measure([space.candidate([each]) for each in order])
    statuses = [each.status for each in records]
    assert statuses == ["ok", "wrong_result"] * 2 + ["ok"] * 3 + ["wrong_result"] * 6 + [
        "build_error"
    ]
    assert "at (8,) it has 18.1" in records[7].error and "KeyError" in records[-1].error
    assert records[6].seconds >= 0.005


def test_the_finalists_of_built_functions_are_timed_again():
    problem = ms.Problem("p", {"a": [1, 2]}, build=lambda p: abs, inputs=(-3,), expected=3)
    assert ms.tune(problem, 2, **CHEAP).best.final


def test_a_changed_function_or_file_is_another_problem():
    Path("scale.txt").write_text("1")
    offset = [0]

    def measure(p):
        with open("log.txt", "a") as log:
            print(p, file=log)
        return p["a"] * float(Path("scale.txt").read_text()) + offset[0]

    def tuned(trials=12):
        best = ms.tune(problem, trials, "a.db", **CHEAP).best
        assert ms.Database("a.db").best(problem).seconds == best.seconds
        return best.seconds, len(Path("log.txt").read_text().splitlines())

    problem = ms.Problem("p", GRID, measure=measure)
    assert tuned(5)[1] == 5 and tuned() == tuned() == (1, 12)
    problem = ms.Problem("renamed", GRID, measure=measure)
    assert tuned() == (1, 12)
    Path("log.txt").unlink(), Path("scale.txt").write_text("2")
    assert tuned() == (2, 12)
    Path("log.txt").unlink()
    offset[0] = 10
    assert tuned() == (12, 12)


def test_what_was_collected_replays_and_is_read_by_name():
    parameters = GRID | {"loops": ms.Permutation("ij")}
    problem = ms.Problem("p", parameters, measure=powered)
    assert ms.collect(problem, 100, "table.db")[0]["records"] == 24
    space = ms.ReplaySpace("table.db")
    assert [each.name for each in space.choices(space.records[0].candidate)][:2] == ["a", "b"]
    assert space.records[0].candidate.configuration == {"a": 1, "b": "x", "loops": ("i", "j")}
    rows = ms.compare([problem, space], "evolutionary", seeds=1, trials=24, out="out")
    assert [row["best_seconds"] for row in rows] == pytest.approx([1, 1])
    assert ms.Database("merged.db").merge("table.db") == 24
    page = ms.report("table.db", "report").read_text()
    assert "joules against seconds" in page and "a = 6, b = y" in page


def test_a_problem_joins_tensor_programs_of_any_space():
    problem, product = ms.Problem("p", GRID, measure=powered), ms.ops.matmul(8, 16, 8)
    own = ms.design_space(ms.ops.softmax(4, 16))
    rows = ms.compare([product, problem, own], "random", "random", "wide", seeds=1, trials=1)
    assert [(row["arm"], row["space"]) for row in rows] == [
        ("random", space) for space in ("wide", "default", "default")
    ]
    for spaces in ("wide", ["default", "wide"]):
        with pytest.raises(ms.ArgumentError, match="no other space"):
            ms.compare([product, problem][isinstance(spaces, str) :], spaces=spaces)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either measure= or build="),
        ({"measure": 3}, "functions"),
        ({"build": print}, "expected="),
        ({"build": print, "expected": 1, "inputs": np.ones(2)}, "tuple"),
        ({"build": lambda p: 3, "expected": 1}, "must return a function"),
        ({"build": lambda p: print, "expected": 1}, "must return its result"),
        ({"measure": lambda p, lock=threading.Lock(): 1}, "cannot be sent to a worker"),  # noqa: B008
    ],
)
def test_a_bad_problem_is_named(options, message):
    with pytest.raises(ms.ArgumentError, match=message):
        ms.tune(ms.Problem("p", GRID, **options), 3, **CHEAP)
