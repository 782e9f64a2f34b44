"""Tell a user's code from installed libraries, and pack it for another process."""

from __future__ import annotations

import functools
import inspect
import io
import linecache
import marshal
import os
import pickle
import re
import site
import sys
import sysconfig
import threading
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_OUR_PACKAGES = ("metaschedule", "search", "cost_model")
_ROOT = Path(__file__).resolve().parents[2]
_pickling = threading.Lock()


def our_package(file: str) -> Path | None:
    """The folder of that package of ours which holds this file."""
    folders = (_ROOT / each for each in _OUR_PACKAGES)
    return next(filter(Path(file).resolve().is_relative_to, folders), None)


@functools.cache
def is_installed_file(file: str) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    path = Path(file).resolve()
    within = any(path.is_relative_to(os.path.realpath(each)) for each in folders)
    if within or "site-packages" in path.parts or our_package(file):
        return True
    return any(each.name in _installed_in(each.parent) for each in (path, *path.parents))


@functools.cache
def _installed_in(folder: Path) -> frozenset[str]:
    """The packages and modules that `pip install --target` has put there."""
    listings = [each.read_text(errors="replace") for each in folder.glob("*.dist-info/RECORD")]
    return frozenset(re.findall(r"(?m)^[^/,]+", "".join(listings)))


def is_installed(name: str | None) -> bool:
    """Whether the module of this name is Python's own, ours, or an installed package's."""
    module = sys.modules.get(name or "")
    if module is None or name == "__main__":
        return False
    if file := vars(module).get("__file__"):
        return is_installed_file(file)
    package = str(name).partition(".")[0]
    return package in sys.stdlib_module_names or (package != name and is_installed(package))


def triton_kernel(value: Any) -> tuple[Any, FunctionType, dict[str, Any]] | None:
    """The class, function and options of `@triton.jit`. Its other state is locks and caches."""
    kind = type(value)
    if not str(kind.__module__).startswith("triton.") or not hasattr(value, "fn"):
        return None
    names = inspect.signature(kind).parameters.keys() - {"fn"}
    options = {name: each for name, each in vars(value).items() if name in names}
    return (kind, value.fn, options) if isinstance(value.fn, FunctionType) else None


def _jitted(kind: Any, function: FunctionType, options: dict[str, Any], lines: list[str]) -> Any:
    """Triton compiles a function's text, and a notebook's is in no file."""
    file = function.__code__.co_filename
    linecache.cache[file] = 0, None, lines, file
    return kind(function, **options)


def _lines_of(kernel: Any) -> list[str]:
    if hasattr(kernel, "raw_src"):  # as it was when it was defined
        return ["\n"] * (kernel.starting_line_number - 1) + list(kernel.raw_src)
    return linecache.getlines(kernel.fn.__code__.co_filename)


def pickled(value: Any, modules: Iterable[ModuleType] | None = None) -> bytes:
    """`value` with a user's code inside, for a process that has none of its files.

    That is the code of these `modules`, or by default of all that are not installed.
    """
    import cloudpickle

    added: list[ModuleType] = []

    def include(name: str | None) -> None:
        if name in sys.modules and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            added.append(sys.modules[name])

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, obj: Any) -> Any:
            """Code keeps the name of its file, which errors show and Triton's compiler reads."""
            if isinstance(obj, CodeType):
                return marshal.loads, (marshal.dumps(obj),)
            if parts := triton_kernel(obj):
                return _jitted, (*parts, _lines_of(obj))
            if modules is None and isinstance(obj, (ModuleType, type, FunctionType)):
                name = obj.__name__ if isinstance(obj, ModuleType) else obj.__module__
                if not is_installed(name):
                    include(name)
            return super().reducer_override(obj)

    with _pickling, io.BytesIO() as file:
        try:
            for module in modules or ():
                include(module.__name__)
            Pickler(file).dump(value)
            return file.getvalue()
        except (TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise pickle.PicklingError(str(error)) from None
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
