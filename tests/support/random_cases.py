"""One random program under one random schedule, checked against the oracle."""

import contextlib
import random

import numpy as np
import random_gpu_schedules
from fences import as_tuple, call, fenced_copy
from gpu_cases import runtime_for
from hypothesis import note
from random_language import RichProgram
from random_programs import Program
from random_schedules import random_schedule

import metaschedule as ms
from metaschedule.compiler.ir.dtypes import widened
from metaschedule.compiler.target import supported_isas


def by_primitives(workload, target, number, effort):
    return random_schedule(workload, target, number, effort).trace


def by_design_space(workload, target, number, effort, rules=None):
    space, rng = ms.design_space(workload, target, rules=rules), np.random.default_rng(number)
    candidate = space.sample(rng)
    for _ in range(effort % 3):
        candidate = space.mutate(candidate, rng)
    return candidate.trace


def by_wide_space(workload, target, number, effort):
    return by_design_space(workload, target, number, effort, ms.wide_rules(target))


def by_gpu_primitives(workload, target, number, effort):
    return random_schedule(workload, target, number, effort, random_gpu_schedules.MOVES).trace


GPU_SCHEDULES = [by_gpu_primitives, by_design_space, by_wide_space]


def check(schedule, symbolic, number, stages, effort, say=note, gpu=None, kind=Program):
    """Gives the kernel, which is for the target `gpu` if there is one."""
    rng, generator = random.Random(number), np.random.default_rng(number)
    program = kind(number, stages, rng.choice((1, 1, 2)) if symbolic else 0)
    workload, isas = program.workload, supported_isas()
    target = ms.Target({"isa": rng.choice(isas[:1] + isas), "num-cores": rng.choice((1, 2, 3))})
    target = ms.Target(gpu or target)
    say(f"{target}\n{workload}")
    trace = schedule(workload, target, number, effort)
    say(f"{trace}")
    kernel = ms.build(workload, ms.Trace.from_json(trace.as_json()), target, runtime_for(target))
    for turn in range(4 if symbolic else 2):
        if symbolic or not turn:
            sizes = program.draw_sizes(rng)
            arguments = program.arguments(sizes, generator)
            expected = as_tuple(workload.evaluate(*arguments.values()))
            program.check_definitions(arguments)
        at_end = (turn + number) % 2 == 0
        frozen = {name: fenced_copy(arguments[name], at_end).array for name in program.constants}
        frozen = frozen if turn % 2 else {}
        say(f"sizes {sizes}, frozen {list(frozen)}")
        rest = [value for name, value in arguments.items() if name not in frozen]
        results = call(kernel.freeze(**frozen) if frozen else kernel, rest, expected, at_end)
        assert_near(results, expected, program.errors)

    # A wild index is an error, unless no output needs its element.
    for indices in (arguments[name] for name in program.unguarded[:1] if arguments[name].size):
        indices[rng.randrange(indices.size)] = rng.choice((-1, 10_000, 2**31 - 1))
        say(f"indices {indices}")
        with contextlib.suppress(ms.ArgumentError):
            results = call(kernel, list(arguments.values()), expected, at_end)
            assert_near(results, expected, program.errors)
    return kernel


# The arguments of `on_gpu` that NVIDIA's assembler gets wrong, unless `gpu/ptx.py` prevents it.
MISASSEMBLED = [(458, Program), (1822, Program), (634, RichProgram)]


def on_gpu(number, kind, target, say=print):
    """Half of the cases have random primitives, and half a sample of either space."""
    schedule, symbolic = GPU_SCHEDULES[(0, 0, 1, 2)[number % 4]], bool(number // 4 % 2)
    say(f"case {number}")
    return check(schedule, symbolic, number, 1 + number % 5, number % 29, say, target, kind)


def assert_near(results, expected, errors):
    for result, right, error in zip(results, expected, errors, strict=True):
        result, right = widened(result), widened(right)
        if error:
            np.testing.assert_allclose(result, right, rtol=0, atol=error)
        else:
            np.testing.assert_array_equal(result, right)
