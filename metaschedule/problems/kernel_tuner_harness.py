"""Inside the worker: the steps of `harness`, done by Kernel Tuner. Its times are milliseconds."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import re
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from metaschedule.measurement.interfaces import Measurement
from metaschedule.problems import harness, outputs

HOST_LANGUAGES = ("C", "FORTRAN")
_DEVICE_OPTIONS = ("device", "platform", "compiler", "compiler_options", "iterations", "observers")
_held = SimpleNamespace()  # the problem, its device and arguments, and the kernel last compiled


def device_name(lang: str, device: int, platform: int) -> str:
    from kernel_tuner.core import DeviceInterface, KernelSource

    return str(DeviceInterface(KernelSource("", "", lang), device, platform).name).strip()


def load(problem: Any) -> None:
    """Open the device and copy the arguments to it, once for all trials."""
    from kernel_tuner import core, util
    from kernel_tuner.interface import Options

    options = Options(problem.options, arguments=list(problem.inputs))
    source = core.KernelSource(problem.name, options.kernel_source, options.lang, options.defines)
    source.get_kernel_string = lambda at, p: problem.texts[at] or source.kernel_sources[at](p)
    device = core.DeviceInterface(source, **{name: options[name] for name in _DEVICE_OPTIONS})
    util.check_tune_params_list(problem.parameters, device.dev.observers)
    _held.problem, _held.options, _held.source, _held.device = problem, options, source, device
    _held.all_arguments = device.ready_argument_list(options.arguments)
    _held.instance, _held.warm = None, False


def _tidy(step: Callable[..., Any]) -> Callable[..., Any]:
    """Kernel Tuner copies further source files into the current folder. Delete them at the end."""

    @functools.wraps(step)
    def run(*arguments: Any) -> Any:
        if isinstance(found := step(*arguments), Measurement) and _held.instance:
            _held.instance.delete_temp_files()
        return found

    return run


@_tidy
@harness.recording("build_error")
def build(decisions: tuple[Any, ...]) -> Measurement | None:
    from kernel_tuner import util

    device, options, point = _held.device, _held.options, _held.problem._point(decisions)
    began = time.perf_counter()
    instance = device.create_kernel_instance(_held.source, options, point, False)
    if isinstance(instance, util.ErrorConfig):
        cause = f"a block has more than the device's {device.max_threads} threads"
        return Measurement(status="build_error", error=cause)
    _held.instance = instance
    declared = rf"\b(void|double|int)\s+{re.escape(instance.name)}\s*\("
    if options.lang == "C" and (other := re.search(declared, instance.kernel_string)):
        raise harness.Misuse(
            f"{instance.name} must return its own time as a float of milliseconds, not {other[1]}"
        )
    if not (function := device.compile_kernel(instance, False)):
        return Measurement(status="build_error", error="it uses too much shared memory")
    if options.smem_args is not None:
        device.copy_shared_memory_args(util.get_smem_args(options.smem_args, point))
    if options.cmem_args is not None:
        device.copy_constant_memory_args(options.cmem_args)
    if options.texmem_args is not None:
        device.copy_texture_memory_args(options.texmem_args)
    _held.kernel = function, device.preprocess_gpu_arguments(_held.all_arguments, point), instance
    _held.compile_time = 1000 * (time.perf_counter() - began)
    return None


@_tidy
@harness.recording("crash")
def check() -> float | Measurement:
    """Run it once, and check a second run. Give the seconds that its timing should take."""
    device, options = _held.device, _held.options
    began = time.perf_counter()
    # Kernel Tuner's check passes a kernel that it cannot launch.
    if not device.run_kernel(*_held.kernel):
        return Measurement(status="crash", error="its launch needs too many resources")
    device.dev.synchronize()
    seconds = time.perf_counter() - began
    if _held.problem.expected or options.verify or device.output_observers:
        _verify()
    return float(seconds * options.iterations)


def _verify() -> None:
    from kernel_tuner.util import normalize_verify_function

    device, options, instance = _held.device, _held.options, _held.instance
    (answer,) = device.preprocess_gpu_arguments([_held.problem.expected], instance.params)
    verify = own = normalize_verify_function(options.verify)
    if own and not answer:  # Kernel Tuner fetches the arrays that have an answer
        answer = [each if np.ndim(each) else None for each in instance.arguments]
        verify = lambda _, results, atol: own(None, results, atol=atol)  # noqa: E731
    try:
        device.check_kernel_output(*_held.kernel, answer, options.atol, verify, False)
    except (TypeError, ValueError) as error:
        raise harness.Misuse(f"{instance.name} cannot be checked: {error}") from None
    except AssertionError as error:
        raise outputs.WrongResult(f"verify rejects its result: {error}") from None
    except RuntimeError as error:
        if "verification failed" not in str(error):
            raise
        if not own:
            _name_wrong_element(answer)
        raise outputs.WrongResult("verify rejects its result") from None


def _name_wrong_element(answer: list[Any]) -> None:
    _, arguments, instance = _held.kernel
    fetched = [each is not None for each in answer]
    results = _held.device.retrieve_results_to_host(instance.arguments, fetched, arguments, answer)
    for place in np.flatnonzero(fetched):
        got, right = np.ravel(results[place]), np.ravel(answer[place])
        good = np.isclose(right, got, atol=_held.options.atol, equal_nan=True)
        outputs.require_all(good, got, right, f" of argument {place}")


@_tidy
@harness.recording("crash")
def time_checked(*_: Any) -> Measurement:
    from kernel_tuner.util import process_metrics

    device, point = _held.device, _held.instance.params
    for _round in range(1 if _held.warm else 2):  # the first warms the device, as in tune_kernel
        observed = device.benchmark(*_held.kernel, False, None)
    _held.warm = True
    if "__error__" in observed:
        return Measurement(status="crash", error="the device cannot launch blocks of this size")
    known = point | {"compile_time": _held.compile_time}
    found = process_metrics(known | observed, _held.options.metrics)
    wanted = {*observed, *(_held.options.metrics or ())} - {"time"}
    if _held.problem.objective == "compile_time":
        wanted.add("compile_time")
    metrics = {k: float(v) for k, v in found.items() if k in wanted and isinstance(v, numbers.Real)}
    times = [float(each) / 1000 for each in observed["times"]]
    described = {"name": device.name, **device.get_environment()}
    environment = {"kernel_tuner": {k: str(v) for k, v in described.items()}}
    return dataclasses.replace(harness.measurement(times, metrics), environment=environment)
