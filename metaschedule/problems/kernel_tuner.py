"""`ms.from_kernel_tuner`: a problem that the package Kernel Tuner compiles, checks and times."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from metaschedule.core.checks import whole
from metaschedule.core.errors import ArgumentError, PluginError
from metaschedule.core.tunable import Kind
from metaschedule.problems import kernel_tuner_harness
from metaschedule.problems.kernel_tuner_harness import HOST_LANGUAGES
from metaschedule.problems.problem import Point, Problem, _Problems
from metaschedule.problems.session import in_new_worker

_LANGUAGES = (*HOST_LANGUAGES, "CUDA", "CUPY", "NVCUDA", "PYCUDA", "HIP", "OPENCL")
_SEARCH = "give strategy=, trials= and time_limit= to ms.tune"
# The options of Kernel Tuner's own search, and what takes their place.
_REPLACED = {
    "strategy": _SEARCH,
    "strategy_options": _SEARCH,
    "seed": "give seed= to ms.tune",
    "cache": "give database= to ms.tune",
    "simulation_mode": "tune ms.ReplaySpace(cache_file)",
    "parallel": "give runner=ms.DaskRunner(cluster) to ms.tune",
    "log": "give callbacks= to ms.tune",
    "objectives": "name one objective, and let ms.report draw the trade-off",
}


def from_kernel_tuner(
    name: Any = None,
    source: Any = None,
    size: Any = None,
    arguments: Any = None,
    parameters: Any = None,
    *more: Any,
    timeout: float | None = None,
    **options: Any,
) -> Problem:
    """The problem that `kernel_tuner.tune_kernel` would tune with these arguments.

    Kernel Tuner compiles, checks and times each configuration in a worker process, where each of
    those steps may take `timeout` seconds. The options of its own search are refused.
    """
    try:
        from kernel_tuner import tune_kernel
    except ModuleNotFoundError as error:
        raise PluginError(
            f"from_kernel_tuner needs the extra 'kernel-tuner' ({error}): "
            "pip install '.[kernel-tuner]'"
        ) from None
    signature = inspect.signature(tune_kernel)
    leading = zip(signature.parameters, (name, source, size, arguments, parameters, *more))
    try:
        bound = signature.bind(**{k: v for k, v in leading if v is not None}, **options)
        bound.apply_defaults()
        return KernelTunerProblem(dict(bound.arguments), timeout)
    except (TypeError, ValueError, OSError) as error:
        raise ArgumentError(f"from_kernel_tuner: {error}") from None


class KernelTunerProblem(Problem):
    """`options` has the arguments of `tune_kernel` that say how to compile, check and time."""

    _harness = kernel_tuner_harness

    def __init__(self, options: dict[str, Any], timeout: float | None) -> None:
        from kernel_tuner import core, util

        for option, advice in _REPLACED.items():
            if (given := options.pop(option)) is not None and given is not False:
                raise ValueError(f"{option}= belongs to Kernel Tuner's search. Instead, {advice}.")
        answer, arguments = options.pop("answer"), options.pop("arguments")
        if not isinstance(arguments, list | tuple):
            raise ValueError(f"arguments is a list of arrays and scalars, not {arguments!r:.60}")
        complete = isinstance(answer, list | tuple) and len(answer) == len(arguments)
        if not (complete or answer is None or isinstance(answer, Mapping)):
            raise ValueError("answer is a list with an array or None for each argument")
        super().__init__(
            options["kernel_name"],
            options.pop("tune_params"),
            where=_Restrictions(options.pop("restrictions")),
            build=kernel_tuner_harness.build,
            inputs=arguments,
            expected=answer or (),
            timeout=timeout,
        )
        self._timed_by_user = True
        self.objective = _objective(
            options.pop("objective"), options.pop("objective_higher_is_better")
        )
        del options["verbose"], options["quiet"]  # what a worker prints stays there
        whole("iterations", options["iterations"])

        source = core.KernelSource(self.name, options["kernel_source"], options["lang"])
        if source.lang not in _LANGUAGES:
            raise ValueError(f"lang is one of {', '.join(_LANGUAGES)}, not {source.lang}")
        source.check_argument_lists(self.name, self.inputs)
        util.check_block_size_names(blocks := options["block_size_names"])
        if source.lang not in HOST_LANGUAGES:
            blocks = util.check_block_size_params_names_list(blocks, self.parameters)
        blocks = list(blocks or ())
        util.append_default_block_size_names(blocks)
        found = {"kernel_source": source.kernel_sources, "lang": source.lang}
        self.options = options | found | {"block_size_names": blocks}
        self.texts: list[str | None] = []  # of the sources, in a copy that `_current` has fixed
        self._device = _Device(source.lang, options["device"], options["platform"])

    @property
    def _kind(self) -> Kind:
        return super()._kind if self._device.lang in HOST_LANGUAGES else _Problems(self._device)

    def _current(self) -> Problem:
        """With its sources read, so that no edit reaches a run and a worker needs no file."""
        from kernel_tuner.util import get_kernel_string

        if self._is_fixed:
            return self
        sources = self.options["kernel_source"]
        try:
            self.texts = [None if callable(each) else get_kernel_string(each) for each in sources]
        except OSError as error:
            raise ArgumentError(f"cannot read the source of {self.name!r}: {error}") from None
        return super()._current()

    def ingredients(self) -> list[Any]:
        if self._is_fixed:
            return super().ingredients()
        space = self._parameters.specs, self._parameters.where
        return [space, self.inputs, self.expected, self.options]


@dataclass(frozen=True)
class _Device:
    lang: str
    device: int
    platform: int

    @functools.cached_property
    def name(self) -> str:
        """Asked in a worker, so that this process opens no device."""
        what = f"open the {self.lang} device {self.device}"
        ask = kernel_tuner_harness.device_name
        return str(in_new_worker(what, ask, self.lang, self.device, self.platform))


def _objective(name: Any, higher_is_better: Any) -> str:
    from kernel_tuner.util import get_objective_defaults

    if isinstance(name, list) or isinstance(higher_is_better, list):
        raise ValueError(f"a search has one objective, so {_REPLACED['objectives']}")
    name, higher_is_better = get_objective_defaults(name, higher_is_better)
    return "-" * bool(higher_is_better) + ("seconds" if name == "time" else str(name))


class _Restrictions:
    """Kernel Tuner's restrictions, in any of their forms, as the test of one point."""

    def __init__(self, given: Any) -> None:
        listed = given if isinstance(given, list | tuple) else [given]
        self.each = [] if given is None else list(listed)

    def __call__(self, point: Point) -> bool:
        """Their order does not matter: `a % b == 0` may stand before `b > 0`."""
        fault = None
        for restriction in self.each:
            try:
                if not _holds(restriction, point):
                    return False
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                fault = f"the restriction {restriction!r:.80} fails at {point} with {cause}"
        if fault:
            raise ArgumentError(fault)
        return True


def _holds(restriction: Any, point: Point) -> Any:
    from constraint import Constraint

    if isinstance(restriction, str):
        return eval(_compiled(restriction), dict(point))
    named = isinstance(restriction, tuple)
    test, names = restriction[:2] if named else (restriction, list(point))
    if isinstance(test, Constraint):
        values = {name: point[name] for name in names}
        return test(names, {name: [value] for name, value in values.items()}, values)
    if not named:
        wanted = _argument_names(test)
        if wanted and point.keys() >= set(wanted):
            names = wanted
        elif len(wanted) == 1:
            return test(dict(point))
    return test(*(point[name] for name in names))


@functools.lru_cache(maxsize=256)
def _compiled(expression: str) -> Any:
    return compile(expression.strip(), "<restriction>", "eval")


def _argument_names(function: Callable[..., Any]) -> list[str]:
    taken: Mapping[str, inspect.Parameter] = inspect.signature(function).parameters
    return [k for k, v in taken.items() if v.default is v.empty and v.kind < v.VAR_POSITIONAL]
