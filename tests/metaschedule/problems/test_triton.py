"""Triton reads TRITON_INTERPRET when it is imported, so each test has a process of its own."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "triton_kernel.py"
pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("torch", "triton"))), reason="needs PyTorch and Triton"
)
# As a notebook runs it: its text is in no file.
CELL = """
import linecache, sys
import metaschedule as ms

def cell(name, text):
    linecache.cache[name] = 0, None, text.splitlines(True), name
    scope = {"__name__": "cell"}
    exec(compile(text, name, "exec"), scope)
    return scope

text = open(sys.argv[1], encoding="utf-8").read()
"""


def run(script, folder, interpret):
    environment = os.environ | {"TRITON_INTERPRET": interpret, "TRITON_CACHE_DIR": str(folder)}
    command = [sys.executable, "-c", CELL + script, EXAMPLE]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_example_is_checked_in_the_interpreter(tmp_path):
    script = """
right = cell("<right>", text)["problem"]
# This one writes no more than 512 elements of each block.
wrong = cell("<wrong>", text.replace("tl.arange(0, BLOCK)", "tl.arange(0, BLOCK) % 512"))["problem"]
points = (right, 1024), (wrong, 512), (wrong, 1024)
records = ms.measure([ms.design_space(each).candidate([block, 4]) for each, block in points])
assert [each.status for each in records] == ["ok", "ok", "wrong_result"], records
"""
    run(script, tmp_path, "1")


def test_a_kernel_for_a_gpu_reaches_the_worker_and_compiles_there(tmp_path):
    script = """
import triton
from triton.backends.compiler import GPUTarget
add = cell("<kernel>", text)["add"]

def measure(p):
    types = {"x": "*fp32", "y": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(add, types, p)
    return triton.compile(source, GPUTarget("cuda", 80, 32)).asm["ptx"].count("st.global")

problem = ms.Problem("add", {"BLOCK": [256]}, measure=measure, timeout=100)
key = problem.key
hash(add)  # fills its caches
assert problem.key == key
(record,) = ms.measure(ms.design_space(problem))
assert record.seconds == 2, record  # 256 elements for 128 threads
add = cell("<edited>", text.replace("at < n) + tl", "at < n) - tl"))["add"]
assert problem.key != key
"""
    run(script, tmp_path, "0")
