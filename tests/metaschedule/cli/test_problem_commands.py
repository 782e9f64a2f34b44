import json
import subprocess
import sys
from pathlib import Path

import pytest

KERNEL = """
import metaschedule as ms
from timing import seconds

problem = ms.Problem(
    "blur", {"rows": [8, 16, 32], "order": ms.Permutation("ij")},
    measure=lambda p: {"seconds": seconds(p), "joules": 1 / p["rows"]},
)
"""
# What only Linux has, and LLVM, are hidden from this process and from its workers.
HIDING = """
import fcntl, os, signal, sys
sys.modules["llvmlite"] = None
linux = "sched_ memfd O_PATH O_TMPFILE O_DIRECT O_NOATIME pidfd eventfd getrandom splice MFD_ "
linux += "SIGRT SIGPWR SIGSTKFLT SIGPOLL sigtimedwait sigwaitinfo F_OFD F_SEAL F_ADD_SEALS "
linux += "F_SETPIPE F_GETPIPE F_SETLEASE getxattr setxattr listxattr copy_file_range posix_f pipe2"
for module in (os, signal, fcntl):
    for name in dir(module):
        if name.startswith(tuple(linux.split())) and name != "O_DIRECTORY":
            delattr(module, name)
"""
BENCH = """
from metaschedule.cli import main
for words in (
    "tune my_kernel.py:problem --trials 6",
    "compare --replay product --seeds 1 --trials 20",
    "report comparison",
    "collect my_kernel.py:many --trials 32 --db table.db",
    "score table.db --cost-model xgboost --hold-out records",
):
    try:
        main(words.split())
    except SystemExit as end:
        assert not end.code, words
"""


@pytest.fixture
def kernel(cli):
    Path("my_kernel.py").write_text(KERNEL)
    Path("timing.py").write_text("def seconds(p): return p['rows'] + p['order'].index('j')")


def test_a_problem_of_a_file_is_tuned_shown_and_compared(cli, kernel):
    tuned = cli("tune", "my_kernel.py:problem", "--objective", "joules", "--patience", 10)
    assert tuned.code == 0 and "rows=32" in tuned.out and "joules=0.03125" in tuned.out
    assert (
        cli("tune", "my_kernel.py:problem", "--objective", "joules", "--json").json["new_trials"]
        == 0
    )
    (task,) = cli("show", "--json").json["tasks"]
    assert task["best"]["configuration"] == {"rows": 8, "order": ["j", "i"]}
    assert "order=('j', 'i')" in cli("show").out
    assert cli("dump", "a.jsonl").code == 0 and cli("import", "a.jsonl").code == 0
    assert json.loads(cli("show", "--json").out)["tasks"] == [task]
    rows = cli("compare", "my_kernel.py:problem", "--seeds=1", "--trials=3", "--json").json
    Path("my_kernel.py").unlink(), Path("timing.py").unlink()
    assert cli("compare", "comparison", "--json").json == rows


def test_the_bench_needs_neither_llvm_nor_linux(kernel, monkeypatch):
    many = "\nmany = ms.Problem('many', {'a': range(1, 99)}, measure=lambda p: p['a'])"
    Path("my_kernel.py").write_text(KERNEL + many)
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(HIDING)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    assert subprocess.run([sys.executable, "-c", "import llvmlite"], capture_output=True).returncode
    subprocess.run([sys.executable, "-c", BENCH], check=True)
    assert Path("report/index.html").exists()
