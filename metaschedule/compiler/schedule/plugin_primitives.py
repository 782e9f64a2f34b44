"""Primitives and sampling instructions from outside the package, and their way to workers."""

from __future__ import annotations

import functools
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.plan.state import LoopId, State
from metaschedule.compiler.schedule import kinds
from metaschedule.compiler.schedule.rewriting import ScheduleView
from metaschedule.compiler.schedule.sampling import MAX_OPTIONS, Sample, sample_categorical
from metaschedule.compiler.schedule.trace import Block, Loop, frozen, handles_in
from metaschedule.core.choice import Choice
from metaschedule.core.errors import PluginError, ScheduleError
from metaschedule.core.user_code import pickled

_Function = Callable[..., Any]
_F = TypeVar("_F", bound=_Function)


def primitive(function: _F) -> _F:
    """Make `function(view, ...)` an instruction of every schedule, under its own name.

    It changes the `ScheduleView`, and may return blocks, loops or its new tensors. One whose name
    begins with `sample_` returns its options instead: a list, or a dict of their weights.
    """
    if not inspect.isfunction(function) or not kinds.is_free(function.__name__):
        raise PluginError(
            f"cannot make a primitive of {function!r:.80}. Give a function whose name is plain "
            "ASCII, is not a built-in instruction's, and begins with neither `_` nor `get_`."
        )
    name, new = function.__name__, _Definition(function)
    parameters = list(inspect.signature(function).parameters)
    taken = {"decision", "name"} if kinds.is_sampler(name) else {"decision"}
    if hasattr(ScheduleView, name):
        raise PluginError(f"a schedule has a {name} of its own. Rename the primitive.")
    if not parameters or taken.intersection(parameters):
        raise PluginError(f"{name} must take a view first, and nothing called {sorted(taken)}")
    old = _definition(name)
    if old and old.file and new.file and old.file != new.file and old.source != new.source:
        raise PluginError(f"both {old.file} and {new.file} define a primitive {name}. Rename one.")
    new.register()
    return function


class _Definition:
    """Travels with a pickled trace, code and all: a worker may have none of the user's files."""

    def __init__(self, function: _Function, received: bytes | None = None) -> None:
        self.function, self.received = function, received
        file = None if received else function.__globals__.get("__file__")
        self.file = os.path.realpath(file) if file and os.path.isfile(file) else None
        self.source = Path(self.file).read_bytes() if self.file else None

    def register(self) -> None:
        sampler = kinds.is_sampler(self.function.__name__)
        call = _offer if sampler else _change

        @functools.wraps(self.function)
        def run(state: State, /, *inputs: Any, **attrs: Any) -> Any:
            return call(self.function, state, inputs, attrs)

        kinds.add(kinds.Kind(run, "sampler" if sampler else "primitive", True, definition=self))

    @functools.cached_property
    def _modules(self) -> list[ModuleType]:
        """The function's own module, and the loose ones beside it."""
        folder = self.file and os.path.dirname(self.file)

        def beside(module: ModuleType) -> bool:
            file = vars(module).get("__file__")
            return isinstance(file, str) and os.path.dirname(os.path.realpath(file)) == folder

        return [
            module
            for name, module in list(sys.modules.items())
            if type(module) is ModuleType and vars(module).get("__name__") == name
            if name == self.function.__module__ or ("." not in name and beside(module))
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        name = self.function.__name__
        try:
            return _receive, (name, self.received or pickled(self.function, self._modules))
        except pickle.PicklingError as error:
            raise PluginError(
                f"cannot send the primitive {name} to a worker: {error}. "
                "It may use only globals that can be pickled."
            ) from None


def _definition(name: str) -> _Definition | None:
    found = kinds.KINDS[name].definition if name in kinds.KINDS else None
    return found if isinstance(found, _Definition) else None


def _receive(name: str, code: bytes) -> None:
    """What this process has defined itself stays."""
    old = _definition(name)
    if old is None or old.received not in (None, code):
        _Definition(pickle.loads(code), code).register()


def _call(function: _Function, state: State, inputs: Any, attrs: Any) -> tuple[ScheduleView, Any]:
    view = ScheduleView(state.workload, state.target, seed=0)

    def refuse(choice: Choice) -> Any:
        raise PluginError(
            f"{function.__name__} samples, which its trace would not hold. "
            "Sample outside it, and give it the value."
        )

    def handle(value: Any) -> Any:
        if isinstance(value, LoopId):
            return view._append("get_loops", (), {}, [value], None)[0]
        return tuple(map(handle, value)) if isinstance(value, tuple) else value

    view._state, view._chooser = state.copy(), refuse
    return view, function(view, *handle(inputs), **{k: handle(v) for k, v in attrs.items()})


def _change(function: _Function, state: State, inputs: Any, attrs: Any) -> list[Any]:
    view, returned = _call(function, state, inputs, attrs)

    def result(value: Any) -> Any:
        if isinstance(value, Tensor):
            name = view._buffers[value].name if value in view._buffers else None
            value = next((k for k, e in view._state.blocks.items() if e.buffer.name == name), value)
        if isinstance(value, Loop):
            return view._resolve(value)
        if isinstance(value, Block | str):
            return view._find(value).name
        raise PluginError(
            f"{function.__name__} must return blocks, loops, or computed tensors that a block "
            f"reads, not {value!r:.60}"
        )

    many = isinstance(returned, list | tuple)
    results = [] if returned is None else list(map(result, returned if many else [returned]))
    vars(state).update(vars(view._state))
    return results


def _offer(function: _Function, state: State, inputs: Any, attrs: Any) -> Sample:
    name, (_, offered) = function.__name__, _call(function, state, inputs, attrs)
    if not isinstance(offered, Mapping | list | tuple | range):
        raise PluginError(f"{name} must return a list of options, or a dict of their weights")
    if not 0 < len(offered) <= MAX_OPTIONS:
        raise ScheduleError(f"{name} has {len(offered)} options here, not 1 to {MAX_OPTIONS}")
    options = tuple(dict.fromkeys(map(frozen, offered)))
    if None in options or handles_in(options):
        raise PluginError(f"the options of {name} must be numbers, text, or tuples of those")
    weights = frozen(list(offered.values())) if isinstance(offered, Mapping) else None
    among = sample_categorical(state, options, weights)

    def outputs(decision: Any) -> Sequence[Any]:
        if decision not in options:
            raise ScheduleError(f"{decision!r:.60} is no option of {name}: {options!r:.100}")
        return among.outputs(options.index(decision))

    return Sample(options, among.prior, outputs)
