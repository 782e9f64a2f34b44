"""A module with one entry point: the checks of a call, dispatch, and a function for each plan."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from metaschedule.compiler.codegen.cpu import CpuWriter
from metaschedule.compiler.codegen.expressions import Expressions
from metaschedule.compiler.codegen.finite_inputs import assumptions_hold, plan_without_skipping
from metaschedule.compiler.codegen.frame import NEGATIVE_SIZE, Frame, Module
from metaschedule.compiler.codegen.function import Value, constant
from metaschedule.compiler.codegen.gpu.host import GpuWriter
from metaschedule.compiler.codegen.probe import require_compiles
from metaschedule.compiler.intrinsics.base import outside
from metaschedule.compiler.ir.nodes import INDEX, ITEM_BYTES, Var
from metaschedule.compiler.plan.kinds import ARGUMENT, PREPARED
from metaschedule.compiler.plan.long_sums import accumulators_name
from metaschedule.compiler.plan.nest import Nest
from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.target import _CPUS, ISAS, Target

# A plan's place, or (place of a size, threshold, rule up to the threshold, rule above it).
Rule: TypeAlias = "int | tuple[int, int, Rule, Rule]"
_ARGUMENTS = "(ptr %pool, ptr %slots)"
_Writer: TypeAlias = CpuWriter | GpuWriter
_WRITERS: dict[str, type[_Writer]] = {"llvm": CpuWriter, "cuda": GpuWriter}


class Prepared(NamedTuple):
    """A buffer that follows from these constant inputs alone."""

    nbytes: int
    constants: tuple[str, ...]


class Lowered(NamedTuple):
    """LLVM text for the CPU `host`, and that of the GPU's functions which it launches, if any.

    `direct` names the inputs that are read even if all `prepared` are given. The code needs the
    `features` beyond the host's instruction set.
    """

    text: str
    prepared: tuple[Prepared, ...]
    direct: frozenset[str]
    host: Target
    device: str = ""
    features: tuple[str, ...] = ()


def lower(
    symbol: str, plans: Sequence[Plan], rule: Rule = 0, emulate: bool = False, fallback: bool = True
) -> Lowered:
    """Define `symbol`, and `symbol_prepare`, which fills the prepared buffers that it is given.

    `frame.py` has the calling convention. Plans that pack a constant alike share the copy.
    Without a `fallback`, a call that breaks an assumption of its plan aborts the process.
    """
    target = plans[0].target
    module = Module(plans[0].workload, target.isa)
    writer = _WRITERS[target.kind](module, symbol, target, emulate or target._is_emulated)
    prepared: dict[object, Prepared] = {}
    direct = {name for plan in plans for each in plan._assumptions for name in each.inputs}
    if direct and fallback:  # the last plan is for the calls in which those inputs are too large
        plans = [*plans, plan_without_skipping(plans[0])]
    preparers = []
    for number, plan in enumerate(plans):
        cells, is_new = {}, False
        copies, read = _sources(plan)
        direct |= read
        for root, contents in copies.items():
            storage = plan._storages[root.block.buffer.name]
            key = contents or (number, storage.name)
            is_new = is_new or key not in prepared
            size = math.prod(each.offset for each in storage.shape) * ITEM_BYTES[storage.dtype]
            prepared.setdefault(key, Prepared(size, tuple(sorted(storage.constants or ()))))
            cells[storage.name] = module.first_prepared + list(prepared).index(key)
        _define_plan(writer, f"plan.{number}", plan, cells, None)
        if is_new:
            preparers.append(f"prepare.{number}")
            _define_plan(writer, preparers[-1], plan, cells, list(copies))
    _define_entry(module, symbol, rule, plans, fallback)
    _define_prepare(module, f"{symbol}_prepare", preparers)
    more, device = writer.finish()
    for intrinsic in module.intrinsics.intersection(outside()):
        require_compiles(writer.host.isa, intrinsic)
    features = tuple(sorted({name for each in module.intrinsics for name in each.features}))
    attributes = _attributes(writer.host, features)
    text = "\n".join([*more, *module.declarations, *module.functions, attributes, ""])
    inputs = {each.name for each in module.workload._program.inputs}
    kept = frozenset(direct & inputs)
    return Lowered(text, tuple(prepared.values()), kept, writer.host, device, features)


def constant_copies(plan: Plan) -> set[object]:
    """The forms in which a frozen kernel keeps its constants. Plans share those that are equal."""
    copies, read = _sources(plan)
    kept = read.intersection(plan.workload._program.constants)
    return {contents or root for root, contents in copies.items()} | kept


def _sources(plan: Plan) -> tuple[dict[Nest, object], set[str]]:
    """The nests that are prepared, with their contents, and the buffers that the others read."""
    copies: dict[Nest, object] = {}
    read: set[str] = set()
    for root in plan._roots:
        if plan._storages[root.block.buffer.name].scope is PREPARED:
            copies[root] = _contents(root, plan)
        else:
            read.update(each.buffer.name for nest in root.tree() for each in nest.block.loads)
    return copies, read


def _contents(nest: Nest, plan: Plan) -> object:
    """What a packed copy of an input holds, whichever plan it is of; None for other buffers."""
    if not nest.block.packs or any(
        plan._storages[each.buffer.name].scope is not ARGUMENT for each in nest.block.loads
    ):
        return None
    # A digit that only continues the one before it does not change the layout.
    digits: list[tuple[Var, int, int]] = []
    for level in nest.layout:
        if digits and digits[-1][:2] == (level.axis, level.stride * level.steps):
            digits[-1] = level.axis, level.stride, digits[-1][2] * level.steps
        else:
            digits.append((level.axis, level.stride, level.steps))
    consumer = plan._nests[nest.block.packs]
    overlaps = any(len(consumer.guards[axis]) > 1 for axis in nest.block.axes) or any(
        guard.offset != nest.block.extents[axis].offset - 1
        for axis in nest.block.axes
        for guard in consumer.guards[axis]
    )
    if overlaps or consumer.origin or consumer.predicates:
        return None
    return nest.block.body, tuple(nest.block.extents.items()), tuple(digits)


def _define_plan(
    writer: _Writer, name: str, plan: Plan, cells: dict[str, int], ahead: list[Nest] | None
) -> None:
    """Run the plan; or only its nests `ahead`, and of those the ones whose buffers are given."""
    module, storages = writer.module, plan._all_storages
    if ahead is not None:
        needed = {nest.block.buffer.name for root in ahead for nest in root.tree()}
        needed |= set(map(accumulators_name, needed))
        storages = {k: v for k, v in storages.items() if k in needed or v.scope is ARGUMENT}
    frame = Frame(module, storages, cells)
    frame.prepares = ahead is not None
    status = writer.run(frame, plan, plan._roots if ahead is None else ahead)
    module.functions.append(frame.fn.finish(f"internal i32 @{name}{_ARGUMENTS}", f"ret {status}"))


def _define_entry(
    module: Module, symbol: str, rule: Rule, plans: Sequence[Plan], fallback: bool
) -> None:
    frame = Frame(module, {}, {})
    fn, e = frame.fn, Expressions(frame, {})
    status = constant(0, "int32")
    for code, requirement in reversed(module.workload._checked.requirements.items()):
        status = fn.select(e.value(requirement), status, constant(code, "int32"))
    for size in module.workload._program.sizes:
        negative = fn.compare("lt", frame.cell(module.cells[size.name], INDEX), 0)
        status = fn.select(negative, constant(NEGATIVE_SIZE, "int32"), status)

    def call(number: int) -> list[Value]:
        return [fn.here(f"call i32 @plan.{number}{_ARGUMENTS}", "int32")]

    def fall_back() -> list[Value]:
        if not fallback:
            fn.write("call void @llvm.trap()")
        return call(len(plans) - 1)

    def dispatch(rule: Rule) -> list[Value]:
        if isinstance(rule, int):
            if not plans[rule]._assumptions:
                return call(rule)
            holds = assumptions_hold(frame, plans[rule]._assumptions)
            return fn.branch(holds, lambda: call(rule), fall_back)
        place, threshold, small, large = rule
        size = frame.cell(module.cells[module.workload.size_names[place]], INDEX)
        fits = fn.compare("le", size, threshold)
        return fn.branch(fits, lambda: dispatch(small), lambda: dispatch(large))

    result = fn.choose(fn.compare("eq", status, 0), lambda: dispatch(rule)[0], status)
    module.functions.append(fn.finish(f"i32 @{symbol}{_ARGUMENTS}", f"ret {result}"))


def _define_prepare(module: Module, symbol: str, preparers: list[str]) -> None:
    fn = Frame(module, {}, {}).fn
    status = constant(0, "int32")
    for name in preparers:
        status = fn.intrinsic("smax", status, fn.here(f"call i32 @{name}{_ARGUMENTS}", "int32"))
    module.functions.append(fn.finish(f"i32 @{symbol}{_ARGUMENTS}", f"ret {status}"))


def _attributes(target: Target, features: Sequence[str]) -> str:
    isa = ISAS[target.isa]
    tuning = target.mcpu if target.mcpu in _CPUS else "generic"
    bits, listed = 8 * isa.vector_bytes, ",".join(f"+{each}" for each in features)
    extensions = f'"target-features"="{listed}" ' if features else ""
    return (
        f'attributes #0 = {{ nounwind "target-cpu"="{isa.baseline}" "tune-cpu"="{tuning}" '
        f'{extensions}"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
    )
