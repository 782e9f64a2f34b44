"""Which plans stand for a workload, and the kernel that they make."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from metaschedule.compiler import host
from metaschedule.compiler.codegen.entry import Rule, lower
from metaschedule.compiler.codegen.objects import object_code
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.measurement import untuned_failures
from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.runtime.gpu.kernel import kernel_class
from metaschedule.compiler.runtime.gpu.launcher import unload_with
from metaschedule.compiler.runtime.kernel import Code, Kernel
from metaschedule.compiler.runtime.loader import Library
from metaschedule.compiler.space.design import default_candidate, design_space
from metaschedule.compiler.target import Target, supported_isas
from metaschedule.core.candidate import Candidate
from metaschedule.core.checks import whole_or_none
from metaschedule.core.errors import BuildError
from metaschedule.core.record import Record, conditions_of
from metaschedule.core.runtime import Runtime
from metaschedule.database.database import Database
from metaschedule.database.ranking import Ranking
from metaschedule.models.deploy import dispatch

# A neighbour's schedule is taken unless it is estimated to be this much slower than the default.
_TRUST_IN_NEIGHBOURS = 1.25


class Selection(NamedTuple):
    """The plans to compile, the records that they come from, and the rule, also as text."""

    plans: Sequence[Plan]
    records: Sequence[Record] = ()
    rule: Rule = 0
    description: str = "untuned"


def compile_workload(
    workload: Workload,
    store: Database | None,
    target: Target,
    runtime: Runtime,
    max_kernels: int | None,
    one_copy: bool = False,
    cold: bool = False,
) -> Kernel:
    selection = select(workload, store, target, max_kernels, runtime, one_copy, cold)
    return kernel_of(workload, target, runtime, selection)


def select(
    workload: Workload,
    store: Database | None,
    target: Target,
    max_kernels: int | None,
    runtime: Runtime,
    one_copy: bool = False,
    cold: bool = False,
) -> Selection:
    """The workload's own best records, else a schedule of a nearby shape, else the default.

    The emulator runs a GPU's records, and its own only where there are none. Of records that were
    timed under several conditions, it takes those nearest to `runtime` and `cold`.
    """
    whole_or_none("max_kernels", max_kernels)
    goals = dict.fromkeys([target, target._under(runtime)])
    wanted = conditions_of(runtime.as_json() | {"cold": cold})
    for goal in goals:
        if store and (choice := _own(workload, store, goal, max_kernels, one_copy, wanted)):
            for record in choice.records:  # a race may have let it pass once
                _refuse_if_wrong(record.candidate)
            plans = [record.candidate.plan for record in choice.records]
            return Selection(plans, choice.records, choice.rule, choice.describe())
    records = [] if store is None else [r for goal in goals for r in store.records(workload, goal)]
    default = default_candidate(workload, target)
    if store is not None and (neighbours := store.nearest(workload, target, conditions=wanted)):
        space, bar = design_space(workload, target), _TRUST_IN_NEIGHBOURS * default.plan.estimate()
        wrong = {each.candidate.key for each in records if each.status == "wrong_result"}
        if untuned_failures.cause_of(default, records):
            wrong.add(default.key)
        for record in neighbours:
            found = space.adopt(record.candidate)
            if found and found.key not in wrong and found.plan.estimate() <= bar:
                source = record.candidate.workload
                return Selection([found.plan], description=f"with the schedule of {source!r}")
    return untuned(workload, target, records)


def untuned(workload: Workload, target: Target, records: Sequence[Record] = ()) -> Selection:
    """The default schedule, unless this process or `records` have found its kernel wrong."""
    default = default_candidate(workload, target)
    _refuse_if_wrong(default, records)
    return Selection([default.plan])


def _refuse_if_wrong(candidate: Candidate, records: Sequence[Record] = ()) -> None:
    if cause := untuned_failures.cause_of(candidate, records):
        raise BuildError(
            f"the untuned kernel of {candidate.workload.name} failed its check: {cause}. Tune the "
            "workload into a database, and give that to ms.compile: every candidate is checked."
        )


def _own(
    workload: Workload,
    store: Database,
    target: Target,
    max_kernels: int | None,
    one_copy: bool,
    wanted: str,
) -> dispatch.Dispatch | None:
    with store._record_filter() as usable:
        ranking = Ranking(store, usable, workload, target, wanted=wanted)
        choice = dispatch.best_known(ranking, max_kernels, one_copy)
        if choice and (other := ranking.displaced(min(choice.records, key=lambda r: r.cost))):
            warnings.warn(
                f"{workload.name} runs a kernel measured with lowering "
                f"{choice.records[0].lowering}, but trial {other.order} of run {other.run!r} was "
                f"faster with lowering {other.lowering}. Run ms.tune to measure that one again.",
                stacklevel=5,
            )
    return choice


def warn_untuned(workload: Workload, target: Target, description: str) -> None:
    warnings.warn(
        f"{workload.name} has no successful record for {target}, so it runs {description}. "
        "Tune it with ms.tune into the same database.",
        stacklevel=3,
    )


def kernel_of(workload: Workload, target: Target, runtime: Runtime, selection: Selection) -> Kernel:
    lowered = lower("kernel", selection.plans, selection.rule, runtime.emulate)
    code = object_code(lowered.text, lowered.host)
    runs = lowered.host.isa in supported_isas() and host.features().issuperset(lowered.features)
    library = Library(code) if runs else None
    addresses = library.addresses if library else {}
    entry, prepare, report = (addresses.get(f"kernel{e}", 0) for e in ("", "_prepare", "_report"))
    if library and "kernel_library" in addresses:
        unload_with(library, "kernel")
    prepared = [(each.nbytes, tuple(each.constants)) for each in lowered.prepared]
    text = lowered.device or lowered.text
    if runtime.emulate and not lowered.device:  # what a kernel shows is always its target's code
        text = lower("kernel", selection.plans, selection.rule).text
    loaded = Code(entry, prepare, library, prepared, lowered.direct, text, report, lowered.features)
    return kernel_class(target, runtime)(
        workload, target, runtime, loaded, selection.records, selection.description
    )
