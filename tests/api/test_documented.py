"""What public calls return is public, and what the built-in plug-ins read is documented."""

import ast
import inspect
import re
import sys
from pathlib import Path

from manual import documented
from public_api import MODULES, surface

import metaschedule as ms

ROOT = Path(__file__).parents[2]
PUBLIC = {name: getattr(module, name) for module in MODULES.values() for name in module.__all__}
OPAQUE = {"Node", "Var"}  # the keys in a profile's `counters` and `strides`


def results(owner):
    """The annotations of a function's result, or of a class's fields and methods."""
    if inspect.isfunction(owner):
        yield owner.__annotations__.get("return", "")
    elif inspect.isclass(owner):
        yield from (text for n, text in inspect.get_annotations(owner).items() if n[0] != "_")
        for name, member in vars(owner).items():
            if name == "__call__" or not name.startswith("_"):
                inner = [getattr(member, each, None) for each in ("fget", "func", "__func__")]
                for function in filter(inspect.isfunction, [member, *inner]):
                    yield from results(function)


def private_results(owner):
    scope = vars(inspect.getmodule(owner) or sys)
    named = [scope.get(word) for text in results(owner) for word in re.findall(r"\w+", str(text))]
    ours = [e for e in named if inspect.isclass(e) and e.__module__.startswith("metaschedule")]
    return {each.__name__ for each in ours if PUBLIC.get(each.__name__) is not each} - OPAQUE


def test_public_calls_return_public_types():
    assert {name: found for name, e in PUBLIC.items() if (found := private_results(e))} == {}


def test_a_private_result_is_seen(monkeypatch):
    monkeypatch.delitem(PUBLIC, "PlanLoop")
    assert private_results(ms.Plan) == {"PlanLoop"}


def undocumented_reads(source):
    members = {name.split(".")[2] for name in surface() if re.match(r"(ms|types)\.\w+\.", name)}
    reads = {
        node.attr
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
    }
    reads |= set(re.findall(r'(?:get|has)attr\([^,]+, "(\w+)"', source))
    return (reads & members) - documented()


def test_plugins_read_only_documented_members():
    files = [*(ROOT / "search").glob("*.py"), *(ROOT / "cost_model").glob("*.py")]
    assert undocumented_reads("\n".join(each.read_text() for each in files)) == set()


def test_an_undocumented_read_is_seen():
    source = 'first.renumbered(1), getattr(handle, "letter"), plan.profiles'
    assert undocumented_reads(source) == {"renumbered", "letter"}
