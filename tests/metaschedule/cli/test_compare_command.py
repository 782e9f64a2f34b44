import shutil
import subprocess
import sys
from pathlib import Path

import fakes
import pytest

import metaschedule as ms

FILE = """
replay = "grid.json"
strategies = ["random", "annealing:temperature=0.5,chains=2"]
cost-models = "random"
seeds = 3
trials = 8
"""


@pytest.fixture
def grid(cli):
    return fakes.write_cache(Path("grid.json"), 5, 5)


def test_a_file_and_flags_give_the_same_runs(cli, grid):
    Path("a.toml").write_text(FILE, encoding="utf-8-sig", newline="\r\n")
    flags = "--strategy random --strategy annealing:temperature=0.5,chains=2 --cost-model random"
    rows = cli(
        "compare", "--replay", grid, *flags.split(), "--seeds=3", "--trials=8", "--json"
    ).json
    assert [(row["seeds"], row["trials"]) for row in rows] == [(3, 8)] * 2
    assert cli("compare", "a.toml", "--json").json == rows
    assert cli("compare", "a.toml", "--json", "--seeds", 2).json[0]["seeds"] == 2


def test_the_tables(cli, grid):
    flags = "--strategy random,droplet --cost-model random --seeds 2 --trials 8"
    shown = cli("compare", "--replay", grid, *flags.split(), "--out", "my results")
    assert shown.code == 0 and "4 of 4 runs" in shown.err
    for text in ("droplet", "Score", "Within 5%", "metaschedule report 'my results'"):
        assert text in shown.out


def test_the_summary_across_workloads(cli, grid):
    other = fakes.write_cache(Path("other.json"), 4, 7)
    words = ["compare", "--replay", grid, "--replay", other, "--cost-model=random", "--trials=8"]
    words += ["--arm", "one strategy=random", "--arm", "two strategy=random seed-offset=50"]
    found = cli(*words, "--json", "--summary").json
    assert found["rows"] == cli(*words, "--json").json
    assert [(row["arm"], row["workloads"]) for row in found["summary"]] == [("one", 2), ("two", 2)]
    assert [row["samples"] for row in found["spaces"]] == [25, 28]
    across = cli(*words).out.partition("Across the 2 workloads")[2]
    assert f"{found['summary'][1]['curve_ratio']:.2f} (" in across


def test_a_file_with_tables_of_options_and_arms(cli, grid):
    Path("a.toml").write_text("""
        replay = "grid.json"
        cost_model = "random"
        trials = 4
        [[strategies]]
        name = "annealing"
        temperature = [0.1, 0.5]
        chains = 2
        [arms.plain]
        strategy = "random"
        [arms.walk]
        seed-offset = 100
    """)
    assert [row["arm"] for row in cli("compare", "a.toml", "--json").json] == [
        "plain",
        "walk/annealing:temperature=0.1,chains=2",
        "walk/annealing:temperature=0.5,chains=2",
    ]


def test_an_arm_takes_a_table_of_options_too(cli, grid):
    text = FILE + '[arms.cold]\nstrategy = {{ name = "annealing", temperature = {} }}'
    Path("a.toml").write_text(text.format(0.1))
    assert cli("compare", "a.toml", "--json").json[0]["strategy"] == "annealing:temperature=0.1"
    Path("a.toml").write_text(text.format([0.1, 0.2]))
    assert "has one strategy" in cli("compare", "a.toml").err


def test_a_study_of_spaces_from_a_file(cli):
    Path("a.toml").write_text("""
        workloads = "matmul m=4 n=16 k=4"
        strategy = "random"
        cost_model = "random"
        seeds = 1
        trials = 1
        spaces = [{name = "wide", levels = [2, 3], pack = false}]
    """)
    fewer, more = cli("compare", "a.toml", "--json", "--summary").json["spaces"]
    assert fewer["space"] == "wide:levels=2,pack=false" and 1 < fewer["size"] < more["size"]


def test_a_list_may_end_in_a_name_with_options(cli, grid):
    flags = "--strategy random,annealing:temperature=0.5,chains=2 --cost-model random --trials 2"
    rows = cli("compare", "--replay", grid, *flags.split(), "--json").json
    assert [row["arm"] for row in rows] == ["random", "annealing:temperature=0.5,chains=2"]


def test_live(cli):
    flags = "--strategy random --cost-model random --seeds 1 --trials 2 --json"
    (row,) = cli("compare", "matmul", "m=16", "n=16", "k=16", *flags.split()).json
    assert (row["workload"], row["trials"], row["failed"], row["score"]) == ("matmul", 2, 0, None)
    assert row["best_seconds"] > 0 and Path("comparison/records.db").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "name a workload"),
        ("seeds = ", "not TOML"),
        ("strategys = 'random'", "Did you mean 'strategies'"),
        ("strategies = [1]", "text in quotes"),
        ("replay = 'grid.json'\ntrials = true", "trials in a.toml cannot be true"),
        ("spaces = [{levels = 2}]", "needs a name"),
        ("spaces = [{name = 'wide', levels = []}]", "combinations"),
        ("replay = 'grid.json'\narms = 3", "list of arms"),
        ("replay = 'grid.json'\n[arms.a]\ntrials = 3", "an arm has no 'trials'"),
        ("replay = 'absent.json'", "absent.json"),
        ("replay = 'grid.json'\ntrials = '8'", "trials must be a whole number"),
        ("replay = 'grid.json'\nseeds = true", "seeds"),
        ("replay = 'grid.json'\nout = 'grid.json'", "is a file"),
    ],
)
def test_a_bad_file_is_one_message(text, message, refused, grid):
    Path("a.toml").write_text(text)
    assert message in refused("compare", "a.toml")


PLUGIN = """
import sys
from pathlib import Path
import metaschedule as ms
from stepping import every

print("running the plug-in", file=sys.stderr)
FIRST = int((Path(__file__).parent / "first.txt").read_text())

class Stepper(ms.SearchStrategy):
    def __init__(self, path):
        self.step = int(Path(path).read_text())

    def start(self, context):
        self.left = every(list(context.space)[FIRST:], self.step)

    def ask(self, n):
        batch, self.left = self.left[:n], self.left[n:]
        return batch
"""


@pytest.fixture
def study(cli):
    """An experiment file in a folder of its own, with all that it names."""
    files = {"mine.py": PLUGIN, "stepping.py": "def every(items, n): return items[::n]"}
    files |= {"first.txt": "1", "step.txt": "3", ".env": "hush", "key.txt": "hush"}
    files["a.toml"] = FILE.replace(
        "annealing:temperature=0.5,chains=2", "mine.py:Stepper:path=step.txt"
    )
    files["a.toml"] += 'out = "results"'
    Path("study").mkdir()
    for name, text in files.items():
        Path("study", name).write_text(text)
    Path("study/key.txt").chmod(0o600)
    fakes.write_cache(Path("study/grid.json"), 5, 5)
    return cli("compare", "study/a.toml", "--json").json


def test_paths_in_a_file_are_relative_to_it(study):
    assert [row["arm"] for row in study] == ["random", "mine.py:Stepper:path=step.txt"]
    assert ms.Comparison.load("study/results") == study


def test_a_private_file_stays_out_of_the_folder(cli, study):
    Path("study/mine.py").write_text(PLUGIN + "KEYS = '.env', 'key.txt'")
    assert cli("compare", "study/a.toml").code == 0
    kept = {each.name for each in Path("study/results/source").rglob("*")}
    assert "first.txt" in kept and not kept & {".env", "key.txt"}


def test_a_folder_that_is_handed_on_repeats_and_extends(cli, study):
    shutil.move("study/results", "received")
    shutil.rmtree("study")
    same = cli("compare", "received", "--json")
    assert same.json == study
    assert same.err.index("About to run") < same.err.index("mine.py") < same.err.index("running")
    again = cli("compare", "received", "--out", "afresh", "--json").json
    assert [row["score"] for row in again] == [row["score"] for row in study]
    more = cli("compare", "received", "--seeds", 4, "--strategy", "mcts", "--json").json
    assert [(row["arm"][:6], row["seeds"]) for row in more] == [
        ("random", 4),
        ("mine.p", 4),
        ("mcts", 4),
    ]


def test_a_folder_made_by_a_script_repeats_without_it(cli):
    Path("script.py").write_text(
        "import metaschedule as ms\n"
        "from search.annealing import SimulatedAnnealing\n"
        "class Mine(SimulatedAnnealing):\n"
        "    def ask(self, n): return super().ask(1)\n"
        "heat = 0.3\n"
        "records = ms.ReplaySpace('grid.json').records\n"
        "arms = {'class': Mine, 'object': Mine(0.1), 'lambda': lambda: Mine(heat)}\n"
        "ms.compare(ms.ReplaySpace(records), arms, 'random', seeds=2, trials=4, out='out')"
    )
    fakes.write_cache(Path("grid.json"), 5, 5)
    subprocess.run([sys.executable, "script.py"], check=True)
    Path("script.py").unlink(), Path("grid.json").unlink()
    before = ms.Comparison.load("out")
    same = cli("compare", "out", "--json")
    assert same.json == before and "object.pickle" in same.err and "script.py" in same.err
    assert [row["seeds"] for row in cli("compare", "out", "--seeds=3", "--json").json] == [3] * 3


def test_a_live_folder_of_built_in_plugins_runs_no_code_of_its_own(cli):
    flags = "--strategy random --cost-model random --seeds 1 --trials 2 --json"
    rows = cli("compare", "matmul", "m=16", "n=16", "k=16", *flags.split()).json
    again = cli("compare", "comparison", "--json")
    assert again.json == rows and "About to run" not in again.err
