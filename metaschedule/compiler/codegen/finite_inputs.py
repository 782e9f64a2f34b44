"""Keep a kernel that skips masked steps exact for NaN and infinity.

A masked step may multiply a value by zero, which is idle only if the value is finite. So a call
first scans the inputs behind such values. If one is too large, a plan that skips nothing runs.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from metaschedule.compiler.codegen.expressions import Expressions
from metaschedule.compiler.codegen.frame import Frame
from metaschedule.compiler.codegen.function import FALSE, TRUE, Value, as_value, constant
from metaschedule.compiler.ir.dtypes import LARGEST, numpy_type
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Var
from metaschedule.compiler.ir.program import Buffer
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.plan.state import Assumption
from metaschedule.compiler.space.design import design_space
from metaschedule.compiler.space.rule_sets import default_rules
from metaschedule.compiler.target import Target

_STEP_BYTES = 128


def plan_without_skipping(plan: Plan) -> Plan:
    # Equal workloads may differ in their names, and equal targets in their caches.
    return _untuned(plan.workload, plan.target, plan.workload._text, *plan.target.as_json().items())


@functools.lru_cache(maxsize=64)
def _untuned(workload: Workload, target: Target, *details: object) -> Plan:
    rules = [each for each in default_rules(target) if each.name != "masks"]
    candidate = design_space(workload, target, rules=rules).default()
    assert candidate is not None
    plan: Plan = candidate.plan
    return plan


def assumptions_hold(frame: Frame, assumptions: Sequence[Assumption]) -> Value:
    """Where no step is masked, as for one token of a decoder, nothing is scanned."""
    fn, expressions = frame.fn, Expressions(frame, {})
    masked = FALSE
    for each in assumptions:
        masked = fn.binary("or", masked, expressions.value(each.where))

    def scan() -> Value:
        result = TRUE
        for argument in frame.module.workload._program.inputs:
            if limits := [e.limit for e in assumptions if argument.name in e.inputs]:
                limit = min(*limits, LARGEST[argument.dtype])
                result = fn.both(result, _is_within(frame, argument, limit))
        return result

    return fn.choose(masked, scan, TRUE)


def _is_within(frame: Frame, argument: Buffer | Var, limit: float) -> Value:
    """Without their signs, floats are ordered as the integers with their bits, and NaN is last."""
    fn = frame.fn
    if isinstance(argument, Var):
        size = fn.intrinsic("fabs", frame.symbol(argument))
        return fn.compare("le", size, limit)
    item = ITEM_BYTES[argument.dtype]
    bits, lanes = f"int{8 * item}", _STEP_BYTES // item
    pointer = frame.cell(frame.module.cells[argument.name], "ptr")
    count = as_value(frame.product([frame.size(each) for each in argument.shape]))

    def greatest(first: Value | int, stop: Value, start: Value) -> Value:
        def step(index: Value, carried: list[Value]) -> list[Value]:
            at = fn.stride(pointer, bits, index, start.lanes)
            loaded = fn.load(at, bits, start.lanes, changing=True)
            size = fn.binary("and", loaded, np.iinfo(bits).max)
            return [fn.intrinsic("smax", carried[0], size)]

        return fn.loop(first, stop, step, [start])[0]

    vectors = fn.binary("udiv", count, lanes)
    peaks = greatest(0, vectors, fn.splat(constant(0, bits), lanes))
    peak = greatest(fn.binary("mul", vectors, lanes), count, fn.reduce("smax", peaks))
    allowed = int(np.array(limit, numpy_type(argument.dtype)).view(bits))
    return fn.compare("le", peak, allowed)
