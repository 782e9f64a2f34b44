import functools
import os
import sqlite3
import subprocess
import sys
import threading

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

import metaschedule as ms
from cost_model.sklearn_model import SklearnModel
from cost_model.xgboost_model import XGBoostModel
from metaschedule import ops
from metaschedule.core import identity as module
from metaschedule.core import plugins
from metaschedule.core.identity import Identity, identity
from metaschedule.core.user_code import is_installed_file


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def defined(source, name="f"):
    scope = {}
    exec(source, scope)
    return scope[name]


def tiled(width):
    def schedule(sch):
        sch.split(sch.get_loops(sch.get_block("c"))[0], [None, sch.sample_categorical([2, width])])

    return ms.design_space(ops.matmul(m=16, n=16, k=16), schedule=schedule)


MAKERS = {
    "params": lambda n: XGBoostModel(params={"max_depth": n}),
    "regressor": lambda n: SklearnModel((RandomForestRegressor, ExtraTreesRegressor)[n % 2]()),
    "its option": lambda n: SklearnModel(RandomForestRegressor(max_depth=n)),
    "tuple": lambda n: functools.partial(print, sep=(1, [n])),
    "set": lambda n: {"a", "b", n},
    "array": lambda n: np.full(5000, 1.0) * (np.arange(5000) != 2500 + n),
    "closure": lambda n: lambda: n,
    "default": lambda n: lambda x=n: x,
    "global": lambda n: defined(f"N = {n}\ndef f(): return [N for _ in range(2)]"),
    "helper": lambda n: defined(f"def g(): return {n}\ndef f(): return g()"),
    "cached": lambda n: defined(f"import functools\n@functools.cache\ndef f(): return {n}"),
    "base class": lambda n: defined(f"class A:\n  x = {n}\nclass f(A): pass"),
    "property": lambda n: defined(f"class f:\n  @property\n  def x(self): return {n}")(),
    "private": lambda n: defined(f"class A: pass\nf = A()\nf._x = {n}"),
    "name read": lambda n: defined(
        f"class A:\n def g(self): return self.name\nf = A()\nf.name = {n}"
    ),
    "space": tiled,
    "rules": lambda n: ms.design_space(ops.matmul(m=16, n=16, k=16), rules=ms.wide_rules(levels=n)),
    "runner": lambda n: ms.LocalRunner(repeats=n),
    "runtime": lambda n: ms.LocalRunner(ms.Runtime(spin_us=n)),
    "builder": lambda n: ms.LocalBuilder(timeout=n),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_equal_values_agree_and_others_do_not(make):
    assert identity(make(3)) == identity(make(3)) != identity(make(4))


@pytest.mark.parametrize(
    "source",
    [
        "f = 'data/w1.npy'",
        "f = 'data'",
        "f = 'xgboost:path=data/w1.npy'",
        "import pathlib; f = [pathlib.Path('data/w1.npy')]",
        "def f(): return open('data/w1.npy')",
        "import os\ndef f(): return open(os.path.join('data', 'w1.npy'))",
        "import os\ndef f(n): return open(os.path.join('data', f'w{n}.npy'))",
        "f = 'xgboost:features=features.py:Mine'",
        "def f():\n  import features",
    ],
)
def test_a_file_counts_by_what_it_holds(source, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "features.py").write_text("import helper")
    (tmp_path / "helper.py").write_text("weights = open('data/w1.npy')")
    keys = []
    for content in "aab":
        (tmp_path / "data/w1.npy").write_text(content)
        keys.append(identity(defined(source)))
    assert keys[0] == keys[1] != keys[2]


def test_a_file_that_the_run_writes_is_no_input_until_another_changes_it(tmp_path, monkeypatch):
    def run(edit=lambda: None):
        monkeypatch.setattr(module, "_before_run", {})  # as in a new process
        found = Identity("log.txt", "kernel.c")
        with found.running(), open("log.txt", "a") as log:
            print("a trial", file=log)
            edit()
        return found.key

    (tmp_path / "kernel.c").write_text("one")
    first = run()
    assert run() == run(lambda: (tmp_path / "kernel.c").write_text("edited meanwhile")) == first
    assert run() != first
    (tmp_path / "log.txt").unlink()
    second = run()
    (tmp_path / "log.txt").write_text("replaced")
    assert run() != second


def test_a_variable_of_the_environment_counts(monkeypatch):
    def rate():
        return os.environ["RATE"]

    monkeypatch.setenv("RATE", "1")
    before = identity(rate)
    monkeypatch.setenv("RATE", "2")
    assert identity(rate) != before


def test_an_edit_beside_a_plugins_file_is_run_and_counted(tmp_path):
    (tmp_path / "mine.py").write_text("from neighbour import N\ndef make(): return N")
    found = []
    for n in (1, 2, 1):
        (tmp_path / "neighbour.py").write_text(f"N = {n}")
        parts = plugins.ingredients("strategy", "mine.py:make")
        found.append((parts[0](), identity(*parts)))
    assert [n for n, _ in found] == [1, 2, 1] and found[0] == found[2]
    assert found[0][1] != found[1][1]


def test_what_cannot_be_digested_is_never_the_same():
    endless = (n for n in range(3))
    assert identity(lambda: endless) != identity(lambda: endless)
    assert "generator" in Identity(endless).doubt
    assert Identity(threading.Lock(), sys.stderr).doubt is None


def test_it_is_the_same_in_every_process():
    script = (
        "from metaschedule.core.identity import Identity\n"
        "def f(x, kinds={'a', 'b', 'c'}): return x in {'d', 'e', 'f'}\n"
        "print(Identity(f, 'xgboost').key)"
    )
    run = functools.partial(subprocess.check_output, [sys.executable, "-c", script])
    assert len({run(env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}) == 1


def test_reading_a_database_keeps_its_locks(tmp_path):
    held = sqlite3.connect("a.db", isolation_level=None)
    held.executescript("CREATE TABLE t (x); BEGIN IMMEDIATE")
    assert Identity("a.db").doubt is None
    script = "import sqlite3; sqlite3.connect('a.db', timeout=0).execute('BEGIN IMMEDIATE')"
    assert b"locked" in subprocess.run([sys.executable, "-c", script], capture_output=True).stderr


def test_what_pip_has_installed_into_a_folder_is_a_library(tmp_path):
    for name in ("theirs", "mine", "theirs-1.0.dist-info"):
        (tmp_path / name).mkdir()
    (tmp_path / "theirs-1.0.dist-info" / "RECORD").write_text("theirs/__init__.py,,\n")
    assert is_installed_file(str(tmp_path / "theirs" / "inner" / "module.py"))
    assert not is_installed_file(str(tmp_path / "mine" / "__init__.py"))
