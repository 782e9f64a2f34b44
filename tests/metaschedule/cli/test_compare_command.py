from pathlib import Path

import fakes
import pytest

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
        ("replay = 'absent.json'", "absent.json"),
        ("replay = 'grid.json'\ntrials = '8'", "trials must be a whole number"),
        ("replay = 'grid.json'\nseeds = true", "seeds"),
        ("replay = 'grid.json'\nout = 'grid.json'", "is a file"),
    ],
)
def test_a_bad_file_is_one_message(text, message, refused, grid):
    Path("a.toml").write_text(text)
    assert message in refused("compare", "a.toml")
