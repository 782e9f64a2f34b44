"""A researcher can copy a built-in rule: it uses public, documented names only."""

import ast
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from manual import documented

import metaschedule as ms
from metaschedule import ops
from metaschedule.compiler.space import rules

FILES = sorted(Path(rules.__file__).parent.rglob("*.py"))
TARGET = "llvm -mcpu=haswell -num-cores=2"


def private_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            own = ast.unparse(node.value) == "self" or node.attr in ("_replace", "_fields")
            if not own and not node.attr.endswith("__"):
                yield node.attr
        elif isinstance(node, ast.Import):
            yield from {each.name for each in node.names} - sys.stdlib_module_names
        elif isinstance(node, ast.ImportFrom) and node.module == "metaschedule.rules":
            yield from {each.name for each in node.names} - set(ms.rules.__all__)
        elif isinstance(node, ast.ImportFrom) and not node.module.startswith(rules.__name__):
            yield from {node.module.split(".")[0]} - sys.stdlib_module_names


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_rule_uses_no_private_name(path):
    assert list(private_names(path.read_text())) == []


def test_a_private_name_is_seen():
    source = "from metaschedule.compiler.ir import nodes\nfrom metaschedule.rules import whole\n"
    assert set(private_names(source + "sch._state")) == {"metaschedule", "whole", "_state"}


def test_the_files_hold_every_built_in_rule():
    makers, targets = (ms.default_rules, ms.wide_rules), (TARGET, "cuda -arch=sm_80")
    used = {type(rule).__module__ for make in makers for each in targets for rule in make(each)}
    assert {Path(sys.modules[each].__file__) for each in used} <= set(FILES)


def test_what_they_use_is_documented():
    types = [getattr(ms.types, e) for e in ms.types.__all__ if e.endswith(("Info", "Chain"))]
    names = {name for owner in (ms.Schedule, *types) for name in dir(owner) if name[0] != "_"}
    used = set(re.findall(r"\.(\w+)", "".join(each.read_text() for each in FILES))) & names
    helpers = set(ms.rules.__all__) - set(ms.types.__all__)
    assert (used - set(dir(tuple)) | helpers) - documented() == set()


@pytest.mark.parametrize("make", [ms.default_rules, ms.wide_rules])
def test_a_copy_gives_the_same_space(make, tmp_path):
    own, copies = make(TARGET), []
    for rule in own:
        copy = shutil.copy(sys.modules[type(rule).__module__].__file__, tmp_path)
        copies.append(runpy.run_path(copy)[type(rule).__name__](rule.options, rule.wide))

    def keys(chosen):
        space = ms.design_space(ops.attention(2, 48, 16), TARGET, rules=chosen)
        rng = np.random.default_rng(0)
        return [space.sample(rng).key for _ in range(10)]

    assert keys(copies) == keys(own)
