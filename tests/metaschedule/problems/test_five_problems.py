import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def test_the_manual_shows_the_whole_strategy_file():
    source = (ROOT / "examples" / "climber.py").read_text()
    assert f"\n{source}```" in (ROOT / "docs" / "guides" / "search.md").read_text()


@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("kernel_tuner", "tvm"))),
    reason="needs Kernel Tuner and TVM",
)
def test_it_runs_on_five_kinds_of_problem_in_one_comparison(tmp_path):
    command = [sys.executable, ROOT / "examples" / "five_problems.py", "8", "1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    found = re.findall(r"(?m)^(.*?) +climber +([\d.]+) µs$", result.stdout)
    assert len(dict(found)) == 5 and all(float(time) > 0 for _, time in found)
