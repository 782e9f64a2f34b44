"""The built-in plug-ins prove that the public interface is enough."""

import ast
import re
from pathlib import Path

import pytest

import metaschedule as ms

ROOT = Path(__file__).parents[2]
PUBLIC = {*ms.__all__, "te", "ops", "testing"}


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def private_uses(source):
    """Imports past our public names, and private attributes that the package does not define."""
    tree = ast.parse(source)
    paths = [name.split(".") for name in imported(tree)]
    found = [path[1] for path in paths if path[0] == "metaschedule" and path[1:]]
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    found += [node.attr for node in attributes if ast.unparse(node.value) in ("ms", "metaschedule")]
    own = {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls")}
    own |= {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    own |= {"_replace", "_asdict", "_fields"}  # of named tuples
    names = {node.attr for node in attributes} - own
    hidden = {name for name in names if name.startswith("_") and not name.endswith("__")}
    return (set(found) - PUBLIC) | hidden


@pytest.mark.parametrize("package", ["search", "cost_model"])
def test_plugins_use_only_public_names(package):
    sources = [path.read_text() for path in (ROOT / package).glob("*.py")]
    whole = "\n".join(sources).replace("from __future__ import annotations", "")
    assert len(sources) > 5 and private_uses(whole) == set()


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from metaschedule.core.space import Space", "core"),
        ("import metaschedule.compiler.plan.plan", "compiler"),
        ("import metaschedule as ms; ms.tuning.loop", "tuning"),
        ("candidate.workload._program", "_program"),
    ],
)
def test_a_private_use_is_seen(source, name):
    assert private_uses(source) == {name}


def test_the_core_imports_no_plugin():
    for path in (ROOT / "metaschedule").rglob("*.py"):
        assert not re.search(r"(?m)^\s*(from|import) (search|cost_model)\b", path.read_text()), path
