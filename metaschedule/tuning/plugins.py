"""Turn a name, an object or a factory into a plug-in.

    name ::= (entry point | file.py:Class | package.module:Class) [":" option=value "," ...]

as in `annealing:temperature=0.2` or `my_search.py:Annealer:steps=10,greedy=true`.
"""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from metaschedule.errors import PluginError, suggest
from metaschedule.ir.workload import digest

# For each kind: its group of entry points, and the methods that an object must have.
_KINDS = {
    "strategy": ("strategies", ("start", "ask", "tell")),
    "cost model": ("cost_models", ("update", "predict")),
    "features": ("features", ("extract",)),
    "space": ("spaces", ("sample", "mutate")),
    "builder": ("builders", ("build",)),
    "runner": ("runners", ("run",)),
    "task scheduler": ("task_schedulers", ("choose",)),
}


def load_plugin(kind: str, spec: Any, *args: Any, **options: Any) -> Any:
    """The plug-in of `kind` for `spec`: the object itself, or a new one made with `args`.

    The kinds are "strategy", "cost model", "features", "space", "builder", "runner" and
    "task scheduler".
    """
    if kind not in _KINDS:
        raise PluginError(f"unknown kind of plug-in {kind!r}. {suggest(kind, _KINDS)}")
    if is_object(kind, spec):
        return spec
    factory = spec
    if isinstance(spec, str):
        factory, given = _find(kind, spec)
        options = given | options
    if is_object(kind, factory):
        return factory
    if not callable(factory):
        raise PluginError(f"a {kind} is a name, a factory or an object with {_methods(kind)}, not {spec!r:.60}")
    try:
        inspect.signature(factory).bind(*args, **options)
    except TypeError as error:
        raise PluginError(f"cannot make the {kind} {name_of(spec)}: {error}") from None
    plugin = factory(*args, **options)
    if not is_object(kind, plugin):
        raise PluginError(f"the {kind} {name_of(spec)} must have the methods {_methods(kind)}")
    return plugin


def is_object(kind: str, spec: Any) -> bool:
    return not isinstance(spec, type) and all(hasattr(spec, name) for name in _KINDS[kind][1])


def name_of(spec: Any) -> str:
    """What a plug-in is called in the name of a run."""
    if isinstance(spec, str):
        return spec
    if isinstance(spec, functools.partial):
        options = ",".join(f"{key}={value}" for key, value in sorted(spec.keywords.items()))
        return f"{name_of(spec.func)}:{options}"
    return str(getattr(spec, "name", None) or getattr(spec, "__name__", type(spec).__name__))


def load_file(path: str | Path) -> ModuleType:
    """Import a user's Python file once, under a name that hides no package."""
    file = Path(path).resolve()
    name = f"_metaschedule_file_{digest(str(file))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        if not file.is_file() or spec is None or spec.loader is None:
            raise PluginError(f"there is no Python file {str(path)!r}")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def attribute(module: ModuleType, name: str) -> Any:
    if not hasattr(module, name):
        public = [each for each in vars(module) if not each.startswith("_")]
        raise PluginError(f"{module.__file__} defines no {name!r}. {suggest(name, public)}")
    return getattr(module, name)


def _methods(kind: str) -> str:
    return ", ".join(_KINDS[kind][1])


@functools.cache
def _entry_points(kind: str) -> dict[str, importlib.metadata.EntryPoint]:
    group = importlib.metadata.entry_points(group=f"metaschedule.{_KINDS[kind][0]}")
    return {entry.name: entry for entry in group}


def _find(kind: str, spec: str) -> tuple[Callable[..., Any], dict[str, Any]]:
    match = re.fullmatch(r"(.*?)(?::(\w+=.*))?", spec, re.DOTALL)
    assert match
    name, options = match[1], {}
    for pair in re.split(r",\s*(?=\w+=)", match[2]) if match[2] else []:
        key, _, text = pair.partition("=")
        try:
            options[key] = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            options[key] = text
    known = _entry_points(kind)
    if name in known:
        _check_not_hidden(known[name].module)
        return known[name].load(), options
    source, _, member = name.rpartition(":")
    if source.endswith(".py"):
        return attribute(load_file(source), member), options
    if all(part.isidentifier() for part in source.split(".")):
        try:
            return attribute(importlib.import_module(source), member), options
        except ModuleNotFoundError as error:
            raise PluginError(f"cannot load the {kind} {name!r}: {error}") from None
    raise PluginError(f"unknown {kind} {name!r}. {suggest(name, known)} Or give file.py:Class.")


def _check_not_hidden(module: str) -> None:
    """Researchers call their own files `search.py` and `cost_model.py`."""
    package = module.partition(".")[0]
    if package in ("search", "cost_model"):
        found = importlib.util.find_spec(package)
        places = found.submodule_search_locations if found else None
        if found and not any(Path(place).parent.joinpath("metaschedule").is_dir() for place in places or []):
            raise PluginError(
                f"{found.origin or places} hides metaschedule's package {package!r}. Rename it."
            )
