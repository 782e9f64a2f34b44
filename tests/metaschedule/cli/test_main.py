import re
import subprocess
import sys
from pathlib import Path

import pytest

import metaschedule as ms

ROOT = Path(__file__).parents[3]
COMMANDS = "tune show export import dump merge bench collect compare score report"


@pytest.mark.parametrize("name", COMMANDS.split())
def test_each_command_has_help_and_a_row_in_the_manual(cli, name):
    assert f"\n  {name} " in cli("--help").out
    assert f"metaschedule {name}" in cli(name, "-h").out
    assert f"| `{name}` |" in (ROOT / "docs" / "reference" / "cli.md").read_text()


def test_starting_imports_no_heavy_or_optional_package():
    command = [sys.executable, "-X", "importtime", "-m", "metaschedule", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert done.stdout.strip() == ms.__version__ and "typer" in imported
    assert not imported & {"distributed", "matplotlib", "onnx", "scipy", "sklearn", "xgboost"}


def test_the_demo_compares_an_idea_and_draws_it(tmp_path):
    command = [sys.executable, ROOT / "examples" / "demo.py", "--space=stencil", "--seeds=2"]
    done = subprocess.run([*command, "--trials=20"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    regrets = re.findall(r"(?m)^(.*?) +([\d.]+) \(", done.stdout.partition("The idea's")[0])
    assert len(regrets) == 4 and all(float(regret) >= 1 for _, regret in regrets)
    assert "the idea" in (tmp_path / "build" / "demo" / "index.html").read_text()
