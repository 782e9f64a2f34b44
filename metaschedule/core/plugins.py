"""Turn a name, an object or a factory into a plug-in.

    name ::= (entry point | file.py:Class | package.module:Class) [":" option=value "," ...]

as in `annealing:temperature=0.2` or `my_search.py:Annealer:steps=10,greedy=true`.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import re
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, ClassVar

from metaschedule.core.digest import digest
from metaschedule.core.errors import PluginError, suggest

# For each kind: its group of entry points, and the methods that an object must have.
_KINDS = {
    "strategy": ("strategies", ("start", "ask", "tell")),
    "cost model": ("cost_models", ("update", "predict")),
    "features": ("features", ("extract",)),
    "space": ("spaces", ("sample", "mutate")),
    "builder": ("builders", ("build",)),
    "runner": ("runners", ("run",)),
    "task scheduler": ("task_schedulers", ("choose",)),
    "suite": ("suites", ("__iter__",)),
}


def load_plugin(kind: str, spec: Any, /, *args: Any, **options: Any) -> Any:
    """The plug-in of `kind` for `spec`: the object itself, or a new one made with `args`.

    The kinds are "strategy", "cost model", "features", "space", "builder", "runner" and
    "task scheduler".
    """
    found, options = resolve(kind, spec, *args, **options)
    if is_object(kind, found):
        return found
    plugin = found(*args, **options)
    if not is_object(kind, plugin):
        raise PluginError(f"the {kind} {name_of(spec)} must have the methods {_methods(kind)}")
    return plugin


def resolve(kind: str, spec: Any, /, *args: Any, **options: Any) -> tuple[Any, dict[str, Any]]:
    """The object or factory that `spec` stands for, and its options. Nothing is made yet."""
    if kind not in _KINDS:
        raise PluginError(f"unknown kind of plug-in {kind!r}. {suggest(kind, _KINDS)}")
    found, written = (
        _find(kind, spec, _entry_points(_KINDS[kind][0])) if isinstance(spec, str) else (spec, {})
    )
    if is_object(kind, found):
        if written:
            raise PluginError(f"{spec} is a {kind} that is made already, so it takes no options")
        return found, {}
    if not callable(found):
        raise PluginError(
            f"a {kind} is a name, a factory or an object with {_methods(kind)}, not {spec!r:.60}"
        )
    try:
        with contextlib.suppress(ValueError):  # a built-in may have no signature
            inspect.signature(found).bind(*args, **(written | options))
    except TypeError as error:
        raise PluginError(f"cannot make the {kind} {name_of(spec)}: {error}") from None
    return found, written | options


def new_plugin(kind: str, spec: Any) -> Any:
    """Like `load_plugin`, but an object is copied."""
    plugin, _ = resolve(kind, spec)
    if not is_object(kind, plugin):
        return load_plugin(kind, spec)
    try:
        return copy.deepcopy(plugin)
    except (TypeError, RuntimeError) as error:
        raise PluginError(
            f"each search needs its own {kind}, and {name_of(spec)} cannot be copied ({error}). "
            "Give its class, or a function that makes one."
        ) from None


def unshared(spec: Any) -> Any:
    """A spec from which `new_plugin` makes a cost model of its own each time.

    A factory may hand out one object, which would carry one run's records into the next.
    """
    model = load_plugin("cost model", spec)
    return model if model is load_plugin("cost model", spec) else spec


def is_object(kind: str, spec: Any) -> bool:
    return not isinstance(spec, type) and all(hasattr(spec, name) for name in _KINDS[kind][1])


class Relocated(str):
    """A plug-in's name with other paths, which is still called as it was written."""

    name: str


def relocated(spec: str, place: Callable[[str], Path | None]) -> str:
    """`spec` with each path where `place(text)` puts it. None says that the text is no path."""
    name, options = parse(spec)
    file = user_file(spec)
    if moved := place(str(file or spec)):
        name = f"{moved}:{name.rpartition(':')[2]}" if file else str(moved)
        options = options if file else {}
    changed = {k: relocated(v, place) if isinstance(v, str) else v for k, v in options.items()}
    if not moved and changed == options:
        return spec
    written = ",".join(f"{key}={json.dumps(value)}" for key, value in changed.items())
    result = Relocated(f"{name}:{written}" if written else name)
    result.name = name_of(spec)
    return result


def name_of(spec: Any) -> str:
    """What a plug-in is called in the name of a run."""
    if isinstance(spec, str):
        return getattr(spec, "name", spec)
    if isinstance(spec, functools.partial):
        options = ",".join(f"{key}={value}" for key, value in sorted(spec.keywords.items()))
        return f"{name_of(spec.func)}:{options}"
    return str(getattr(spec, "name", None) or getattr(spec, "__name__", type(spec).__name__))


def user_file(spec: str) -> Path | None:
    """The file that a name such as `my_search.py:Annealer` refers to."""
    source = parse(spec)[0].rpartition(":")[0]
    return Path(source) if source.endswith(".py") else None


def modules_named(name: str) -> list[str]:
    """The modules that a name without options could refer to, as a plug-in of any kind."""
    entries = (_entry_points(group).get(name) for group, _ in _KINDS.values())
    written = re.fullmatch(r"([\w.]+)(?<!\.py):\w+", name)
    return [written[1]] if written else [each.module for each in entries if each]


def pinned(kind: str, spec: Any, /, *args: Any) -> Any:
    """The plug-in as it is now, whatever becomes of its file during a long run."""
    found, options = resolve(kind, spec, *args)
    return functools.partial(found, **options) if options else found


def ingredients(kind: str, spec: Any, /, *args: Any) -> list[Any]:
    """What a plug-in's identity is made of. A name and the factory that it names give the same."""
    found, options = resolve(kind, spec, *args)
    if isinstance(found, functools.partial) and not found.args:
        options = found.keywords | options
        found = found.func
    file = user_file(spec) if isinstance(spec, str) else None
    return [found, sorted(options.items()), file and f"{file}:_"]


def load_file(path: str | Path) -> ModuleType:
    """Import a user's Python file, once for each edit, under a name that hides no package."""
    file = Path(path).resolve()
    if not file.is_file():
        raise PluginError(f"there is no Python file {str(path)!r}")
    source = file.read_bytes()
    edits = import_from(file.parent)
    name = f"_metaschedule_file_{digest([str(file), source.hex(), edits])}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(file)
        try:
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load_primitives(spec: str) -> None:
    """Run the file, the module or the entry point that defines some primitives."""
    if load_entry_point("primitives", spec):
        return
    if spec.endswith(".py"):
        load_file(spec)
    elif ":" in spec:
        _find("primitive", spec, {})
    elif not _import("plug-in", spec):
        raise PluginError(f"the plug-in {spec!r} is no file.py, module or entry point")


def load_entry_point(group: str, name: str) -> bool:
    """Import what an installed package offers under this name, if one does."""
    if entry := _entry_points(group).get(name):
        entry.load()
    return entry is not None


def _import(kind: str, name: str) -> ModuleType | None:
    """None if no module could have this name."""
    if not all(part.isidentifier() for part in name.split(".")):
        return None
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module is there, and an import of its own failed
        raise PluginError(f"cannot load the {kind} from {name!r}: {error}") from None


class _Siblings:
    """Lets a user's file import the modules beside it, when nothing installed has their name."""

    folders: ClassVar[list[str]] = []
    sources: ClassVar[dict[str, tuple[Path, bytes]]] = {}  # by module, as they were imported
    edits: ClassVar[int] = 0

    @classmethod
    def add(cls, folder: Path) -> int:
        """Import from `folder` first. Gives how often an edit has made modules stale so far."""
        if cls not in sys.meta_path:
            sys.meta_path.append(cls)
        cls.folders[:] = dict.fromkeys([str(folder), *cls.folders])
        loaded = cls.sources.items()
        if any(cls._origin(n) != file or file.read_bytes() != text for n, (file, text) in loaded):
            for name in [each for each in sys.modules if each.partition(".")[0] in cls.sources]:
                del sys.modules[name]
            cls.sources.clear()
            cls.edits += 1
        return cls.edits

    @classmethod
    def _origin(cls, name: str) -> Path | None:
        endings = f"{name}.py", f"{name}/__init__.py"
        return next((p for f in cls.folders for e in endings if (p := Path(f, e)).is_file()), None)

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path or (file := cls._origin(name)) is None:
            return None if path else PathFinder.find_spec(name, cls.folders)
        cls.sources[name] = file, file.read_bytes()
        return importlib.util.spec_from_file_location(name, file, loader=_Uncached(name, str(file)))


import_from = _Siblings.add


class _Uncached(SourceFileLoader):
    """Python's cache of compiled code misses an edit that keeps a file's size and second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def attribute(module: ModuleType, name: str) -> Any:
    if not hasattr(module, name):
        public = [each for each in vars(module) if not each.startswith("_")]
        raise PluginError(f"{module.__file__} defines no {name!r}. {suggest(name, public)}")
    return getattr(module, name)


def _methods(kind: str) -> str:
    return ", ".join(_KINDS[kind][1])


@functools.cache
def _entry_points(group: str) -> dict[str, importlib.metadata.EntryPoint]:
    found = importlib.metadata.entry_points(group=f"metaschedule.{group}")
    return {each.name: each for each in found}


def parse(spec: str) -> tuple[str, dict[str, Any]]:
    """A plug-in's name and its options."""
    match = re.fullmatch(r"(.*?)(?::(\w+=.*))?", spec, re.DOTALL)
    assert match
    options = {}
    for pair in re.split(r",\s*(?=\w+=)", match[2]) if match[2] else []:
        key, _, text = pair.partition("=")
        try:
            options[key] = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            options[key] = text
    return match[1], options


def _find(
    kind: str, spec: str, known: dict[str, importlib.metadata.EntryPoint]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    name, options = parse(spec)
    if name in known:
        _check_not_hidden(known[name].module)
        return known[name].load(), options
    source, _, member = name.rpartition(":")
    if name.endswith(".py"):
        raise PluginError(f"say which {kind} of the file to use, as in {name}:MyClass")
    if file := user_file(name):
        return attribute(load_file(file), member), options
    if module := _import(kind, source):
        return attribute(module, member), options
    raise PluginError(f"unknown {kind} {name!r}. {suggest(name, known)} Or give file.py:Class.")


def _check_not_hidden(module: str) -> None:
    """Researchers call their own files `search.py` and `cost_model.py`."""
    package = module.partition(".")[0]
    found = importlib.util.find_spec(package) if package in ("search", "cost_model") else None
    if found is None:
        return
    places = [Path(place).resolve() for place in found.submodule_search_locations or ()]
    if not any(place.with_name("metaschedule").joinpath("py.typed").exists() for place in places):
        raise PluginError(
            f"{found.origin or places[0]} hides metaschedule's package {package!r}. Rename it."
        )
