"""Programs written against the last release keep working, and the check would notice otherwise."""

import functools
import inspect

import pytest
from public_api import DELIBERATE, breaks, released, surface
from public_api import unintended_breaks as found

import metaschedule as ms
from metaschedule import cli


def test_the_released_interface_stands():
    assert set(breaks(released(), surface())) == DELIBERATE


def test_a_removed_name_is_caught(monkeypatch):
    monkeypatch.delattr(ms.te, "sigmoid")
    monkeypatch.delattr(ms.Kernel, "freeze")
    assert found() == ["ms.Kernel.freeze: is gone", "te.sigmoid: is gone"]


def test_a_renamed_parameter_is_caught(monkeypatch):
    monkeypatch.setattr(ms, "load", lambda file, runtime=None: None)
    assert found() == ["ms.load: the parameter path is gone", "ms.load: demands file"]


def test_a_removed_flag_is_caught(monkeypatch):
    (entry,) = [each for each in cli.app.registered_commands if each.name == "show"]
    whole = inspect.signature(entry.callback, eval_str=True)
    fewer = functools.wraps(entry.callback)(lambda: None)
    fewer.__signature__ = whole.replace(
        parameters=[each for each in whole.parameters.values() if each.name != "db"]
    )
    monkeypatch.setattr(entry, "callback", fewer)
    assert found() == ["$ metaschedule show --db: is gone"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *more, d=3, **rest)", None),
        ("(a, /, *, b)", "(renamed, b=0)", None),
        ("(*, a=1)", "(**options)", None),
        ("(a=1)", "(**options)", "the parameter a is gone"),
        ("(a, b)", "(b, a)", "a has moved"),
        ("(a, *rest)", "(a, b=1, *rest)", "rest has moved"),
        ("(a, b)", "(a, *, b)", "b has become keyword-only"),
        ("(a)", "(a, /)", "a has become positional-only"),
        ("(a=1)", "(a)", "a has lost its default"),
        ("(a=1)", "(a=2)", "the default of a was 1, and is 2"),
        ("(a, **rest)", "(a)", "the parameter rest is gone"),
        ("(a)", "(a, *, b)", "demands b"),
        ("()", "", "cannot be called"),
        ("", "()", "must be called"),
        ("value +required", "value many", None),
        ("value many", "value", "lost many"),
        ("+ask", "+ask +tell", "demands tell"),
    ],
)
def test_what_counts_as_a_break(old, new, cause):
    assert next(breaks({"f": old}, {"f": new}), None) == (cause and f"f: {cause}")
