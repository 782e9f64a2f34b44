"""A digest of all that decides a result: code, options, captured values and the files they name.

A user's functions and classes count by their compiled code and by every value that it can reach.
A library's count by name and version. Where a value cannot be digested, the identity is a new one
each time, so whatever it keys is made again.
"""

from __future__ import annotations

import contextlib
import copyreg
import dis
import functools
import hashlib
import io
import itertools
import json
import os
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from metaschedule.core.named_files import NamedFiles, files_in
from metaschedule.core.user_code import is_installed, our_package, triton_kernel

_PLAIN = (type(None), bool, int, float, complex, type(...), type(NotImplemented), range)
_HEAP_TYPE = 1 << 9  # the flag of a class that is not static C
_EMPTY = hashlib.sha256().hexdigest()
_STATELESS = (type(threading.Lock()), type(threading.RLock()))
# Python's own entries in a class, which follow from the rest or say where it was written.
_BOOKKEEPING = {
    "__abstractmethods__", "__annotate_func__", "__annotations__", "__annotations_cache__",
    "__dataclass_fields__", "__dataclass_params__", "__dict__", "__doc__", "__firstlineno__",
    "__module__", "__orig_bases__", "__parameters__", "__slotnames__", "__static_attributes__",
    "__weakref__", "_abc_impl",
}  # fmt: skip

# By a scope and a key as a run there left it: the key as it found it, and the files that it wrote.
_before_run: dict[str, tuple[str, list[str]]] = {}


def identity(*ingredients: Any) -> str:
    """Equal for two calls only if all their ingredients are."""
    return Identity(*ingredients).key


class Identity:
    """The `key` of some ingredients, with the user's `modules` and the `files` that went into it.

    An object with a method `ingredients()` counts by its class and by what that gives, in place
    of its attributes. Without `versions`, a library counts by its name alone.
    For `scope`, see `running`.
    """

    def __init__(self, *ingredients: Any, versions: bool = True, scope: Any = None) -> None:
        self._ingredients, self._versions, self._scope = ingredients, versions, scope
        self.modules: dict[str, ModuleType] = {}
        self.files = NamedFiles()
        self.doubt: str | None = None  # why it is a new one each time, if it is
        self._seen: dict[int, tuple[str, Any]] = {}  # the value is kept, so that its id stays its
        try:
            parts = [self._digest(each, labelled=True) for each in ingredients]
            self.files.add_headers()
            parts += sorted(map(repr, self.files.environment.items()))
            parts += sorted(set(map(_version, self.files.libraries if versions else ())))
            parts += sorted({f"{path.name} {text}" for path, text in self.files.digests.items()})
        except Exception as error:  # pickling a user's object can raise anything
            parts, self.doubt = [uuid.uuid4().hex], f"{type(error).__name__}: {error}"
        self._seen.clear()
        self._state = _hash([*parts, repr(scope)])
        if self.files.digests and self._state not in _before_run:
            with contextlib.suppress(OSError, ValueError):
                _before_run[self._state] = json.loads((cache_folder() / self._state).read_text())
        self.key, self._outputs = _before_run.get(self._state, (_hash(parts), []))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """What a run itself changes is no new ingredient, so the same call resumes it.

        That covers values in memory, such as a model that it trains, but only within the `scope`:
        on another workload, the trained model is another model. Of files, it covers those that the
        run creates, such as a log, for as long as they stay as it left them. Anyone may have
        edited another file meanwhile.
        """
        before = {str(path): text for path, text in self.files.digests.items() if text != _EMPTY}
        inputs = {path: text for path, text in before.items() if path not in self._outputs}
        try:
            yield
        finally:
            after = Identity(*self._ingredients, versions=self._versions, scope=self._scope)
            now = {str(path): text for path, text in after.files.digests.items()}
            if inputs.items() <= now.items():
                outputs = sorted(now.keys() - inputs.keys())
                _before_run[after._state] = self.key, outputs
                with contextlib.suppress(OSError):  # then another process starts anew
                    if outputs and after._state != self._state:
                        cache_folder().mkdir(parents=True, exist_ok=True)
                        (cache_folder() / after._state).write_text(json.dumps([self.key, outputs]))

    def warn_of_doubt(self) -> None:
        if self.doubt:
            warnings.warn(
                f"cannot tell whether this has run before ({self.doubt}), so it starts "
                "anew. A method ingredients() can say what decides an object's results.",
                stacklevel=4,
            )

    def _digest(self, value: Any, labelled: bool = False) -> str:
        if type(value) in _PLAIN:
            return hex(value) if type(value) is int else repr(value)
        if type(value) is str or isinstance(value, os.PathLike):
            return self.files.stand_in(os.fsdecode(value))
        if id(value) not in self._seen:
            self._seen[id(value)] = f"cycle {len(self._seen)}", value
            self._seen[id(value)] = _hash(list(self._parts(value, labelled))), value
        return self._seen[id(value)][0]

    def _parts(self, value: Any, labelled: bool) -> Iterator[str]:
        kind, digest = type(value), self._digest
        yield kind.__name__ if not isinstance(value, type) else "class"
        if kind in (bytes, bytearray):
            yield hashlib.sha256(value).hexdigest()
        elif kind in (tuple, list):
            yield from map(digest, value)
        elif kind in (dict, MappingProxyType):
            for key, each in list(value.items()):
                yield from (repr(key) if type(key) is str else digest(key), digest(each))
        elif kind in (set, frozenset):
            yield from sorted(map(digest, value))
        elif isinstance(value, ModuleType):
            yield from self._module(value)
        elif isinstance(value, type):
            yield from self._class(value)
        elif kind is FunctionType:
            yield from self._function(value)
        elif kind in (staticmethod, classmethod):
            yield digest(value.__func__)
        elif kind is property:
            yield from map(digest, (value.fget, value.fset))
        elif kind is functools.cached_property:
            yield digest(value.func)
        elif callable(getattr(kind, "ingredients", None)):
            yield from (digest(kind), *(digest(e, labelled=True) for e in value.ingredients()))
        elif hasattr(kind, "cache_info"):  # functools.cache
            yield digest(value.__wrapped__)
        elif hasattr(kind, "__torch_function__") and hasattr(kind, "detach"):
            held = value.detach().cpu()  # its pickle holds an address, and NumPy lacks some types
            raw = held.contiguous().flatten().view(sys.modules["torch"].uint8).numpy()
            yield from (
                f"{value.device.type} {held.dtype} {held.shape} {held.stride()}",
                digest(raw),
            )
        elif kernel := triton_kernel(value):
            yield from (digest(kernel[1:]), repr(kernel[1].__annotations__))
        elif not (kind in _STATELESS or (isinstance(value, io.TextIOBase) and value.writable())):
            yield from self._object(value, labelled)

    def _object(self, value: Any, labelled: bool) -> Iterator[str]:
        """By what it would be pickled as."""
        reduce: Callable[[Any], Any] | None = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            yield from (reduced, self._library(getattr(value, "__module__", None)))
            return
        for part in reduced:
            if isinstance(part, dict) and labelled and _name_is_label(type(value)):
                part = {key: each for key, each in part.items() if key != "name"}
            yield self._digest(list(part) if isinstance(part, Iterator) else part)

    def _module(self, module: ModuleType) -> Iterator[str]:
        if is_installed(module.__name__):
            yield self._library(module.__name__)
            return
        self._note_module(module.__name__)
        for name, value in sorted(vars(module).items()):
            if not name.startswith("__"):
                yield from (name, self._digest(value))

    def _class(self, kind: type) -> Iterator[str]:
        yield kind.__name__
        if _is_installed_class(kind):
            yield self._library(kind.__module__)
            return
        self._note_module(kind.__module__)
        yield from map(self._digest, kind.__bases__)
        for name, value in sorted(vars(kind).items()):
            label = name == "name" and _is_plugin(kind) and _name_is_label(kind)
            if name not in _BOOKKEEPING and not label:
                yield from (name, self._digest(value))

    def _function(self, function: FunctionType) -> Iterator[str]:
        scope = function.__globals__
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not assigned yet
                yield self._digest(cell.cell_contents)
        if is_installed(scope.get("__name__")):
            yield from (function.__code__.co_name, str(function.__code__.co_firstlineno))
            yield self._library(scope["__name__"])
            return
        self._note_module(scope.get("__name__"))
        self.files.add_code(function.__code__, scope.get("__file__"))
        yield from map(self._digest, (function.__defaults__, function.__kwdefaults__))
        yield self._digest(vars(function))
        yield from self._code(function.__code__, scope)

    def _code(self, code: CodeType, scope: dict[str, Any]) -> Iterator[str]:
        yield repr((code.co_code, code.co_names, code.co_varnames, code.co_argcount))
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from self._code(constant, scope)
            else:
                yield repr(sorted(map(repr, constant)) if type(constant) is frozenset else constant)
        for step in dis.get_instructions(code):
            # A module's `__file__` and `__name__` say only where it lies.
            read = step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and not step.argval.startswith("__")
            if read and step.argval in scope:
                yield self._digest(scope[step.argval])

    def _note_module(self, name: str | None) -> None:
        if name in sys.modules:
            self.modules[name] = sys.modules[name]

    def _library(self, name: str | None) -> str:
        if not self._versions or name not in sys.modules:
            return str(name).partition(".")[0]
        release = vars(sys.modules[name.partition(".")[0]]).get("__version__")
        return f"{name} {release} {_version(vars(sys.modules[name]).get('__file__') or '')}"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "metaschedule")


def _hash(parts: list[str]) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:32]


@functools.cache
def _version(file: str) -> str:
    """A digest of an installed module. People edit ours, so there it is of the whole package."""
    if not file.endswith(".py") or not os.path.isfile(file):
        return ""
    return _sources(our_package(file) or Path(file))


@functools.cache
def _sources(path: Path) -> str:
    files = sorted(files_in(path)) if path.is_dir() else [path]
    return _hash([hashlib.sha256(e.read_bytes()).hexdigest() for e in files if e.suffix != ".xz"])


def _is_installed_class(kind: type) -> bool:
    """A class that `exec` or `type(...)` made claims a module of Python's own."""
    if not is_installed(kind.__module__):
        return False
    claimed = kind.__module__ in ("builtins", "abc", "types") and kind.__flags__ & _HEAP_TYPE
    return not claimed or getattr(sys.modules[kind.__module__], kind.__name__, None) is kind


def _is_plugin(kind: type) -> bool:
    return any(each.__module__.startswith("metaschedule.") for each in kind.__mro__)


def _name_is_label(kind: type) -> bool:
    """Whether `name` is only what a user's object is called: none of its methods reads it."""
    own = [each for each in kind.__mro__ if not _is_installed_class(each)]
    members = [getattr(e, "fget", e) for each in own for e in vars(each).values()]
    return bool(own) and not any(_reads_own_name(getattr(e, "__code__", None)) for e in members)


def _reads_own_name(code: CodeType | None) -> bool:
    if code is None:
        return False
    steps = itertools.pairwise(dis.get_instructions(code))
    reads = (
        b.opname == "LOAD_ATTR" and b.argval == "name" and "self" in a.argrepr for a, b in steps
    )
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return any(reads) or "name" in code.co_consts or any(map(_reads_own_name, inner))
