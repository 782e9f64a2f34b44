import subprocess
import sys
import threading

import pytest

import metaschedule as ms
from metaschedule.core.plugins import new_plugin
from search.annealing import SimulatedAnnealing

MINE = """
import metaschedule as ms

class Mine(ms.SearchStrategy):
    def __init__(self, steps=1, greedy=False, label="", sizes=()):
        self.options = steps, greedy, label, sizes

    def ask(self, n):
        return []

ready = Mine(5)
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "my search.py").write_text(MINE)
    return tmp_path / "my search.py"


def test_a_name_an_object_and_a_factory():
    named = ms.load_plugin("strategy", "annealing:temperature=0.5,chains=2")
    assert (type(named), named.temperature, named.chains) == (SimulatedAnnealing, 0.5, 2)
    assert ms.load_plugin("strategy", named) is named
    assert ms.load_plugin("strategy", lambda: named) is named
    assert type(ms.load_plugin("strategy", "search.annealing:SimulatedAnnealing")) is type(named)


def test_a_file_with_options(mine):
    found = ms.load_plugin("strategy", f"{mine}:Mine:steps=10, greedy=True,label=a b,sizes=[1,2]")
    assert found.options == (10, True, "a b", [1, 2])


def test_an_object_in_a_file_is_copied_for_each_search(mine):
    first, second = (new_plugin("strategy", f"{mine}:ready") for _ in range(2))
    assert first is not second and first.options[0] == 5


def test_an_object_that_cannot_be_copied_asks_for_a_factory():
    strategy = SimulatedAnnealing()
    strategy.lock = threading.Lock()
    with pytest.raises(ms.PluginError, match="Give its class"):
        new_plugin("strategy", strategy)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("anealing", "Did you mean 'annealing'"),
        ("annealing:heat=1", "heat"),
        ("{file}", "which strategy of the file"),
        ("{file}:Mien", "Did you mean 'Mine'"),
        ("{file}:ready:steps=2", "takes no options"),
        ("absent.py:Mine", "no Python file 'absent.py'"),
        ("absent.module:Mine", "No module named 'absent'"),
        ("", "unknown strategy"),
        (3, "a name, a factory or an object"),
        (dict, "must have the methods"),
    ],
)
def test_a_bad_plugin_is_explained(spec, message, mine):
    with pytest.raises(ms.PluginError, match=message):
        ms.load_plugin("strategy", spec.format(file=mine) if isinstance(spec, str) else spec)


def test_a_file_imports_its_neighbours_but_they_hide_nothing(mine, tmp_path):
    (tmp_path / "my_constants.py").write_text("STEPS = 9")
    (tmp_path / "search.py").write_text("raise SystemExit")
    mine.write_text(f"{MINE}\nimport my_constants, search.mcts\nready = Mine(my_constants.STEPS)")
    assert ms.load_plugin("strategy", f"{mine}:ready").options[0] == 9


def test_an_error_in_a_file_keeps_its_traceback(tmp_path):
    (tmp_path / "broken.py").write_text("import not_installed_anywhere")
    with pytest.raises(ModuleNotFoundError) as caught:
        ms.load_plugin("strategy", f"{tmp_path / 'broken.py'}:Mine")
    assert caught.traceback[-1].path == tmp_path / "broken.py"


@pytest.mark.parametrize("file", ["search.py", "cost_model.py", "search/__init__.py"])
def test_a_users_file_that_hides_our_package_is_named(file, tmp_path):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("")
    script = "import metaschedule as ms; ms.tune(ms.ops.matmul(m=8, n=8, k=8), 1)"
    command = [sys.executable, "-c", f"from metaschedule import ops; {script}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    last = done.stderr.splitlines()[-1]
    assert "PluginError" in last and f"{tmp_path / file} hides" in last
