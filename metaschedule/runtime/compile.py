"""`ms.build` and `ms.compile`: from a trace, or from a database, to a kernel."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from metaschedule.codegen.entry import Rule, lower
from metaschedule.codegen.objects import object_code
from metaschedule.database.database import Database, DatabaseLike, opened
from metaschedule.database.record import Record
from metaschedule.errors import ArgumentError
from metaschedule.ir.workload import Workload
from metaschedule.runtime import dispatch
from metaschedule.runtime.kernel import Code, Kernel
from metaschedule.runtime.loader import Library
from metaschedule.schedule.trace import Trace
from metaschedule.space.candidate import Candidate
from metaschedule.space.design import default_candidate, design_space
from metaschedule.target import Runtime, Target, TargetLike, as_runtime, as_target, supported_isas

if TYPE_CHECKING:
    from metaschedule.plan.plan import Plan

# A neighbour's schedule is taken unless it is estimated to be this much slower than the default.
_TRUST_IN_NEIGHBOURS = 1.25


class Selection(NamedTuple):
    """The plans to compile, the records that they come from, and the rule, also as text."""

    plans: Sequence[Plan]
    records: Sequence[Record] = ()
    rule: Rule = 0
    description: str = "untuned"


def build(
    workload: Workload,
    trace: Trace | None = None,
    target: TargetLike = None,
    runtime: Runtime | None = None,
) -> Kernel:
    """The kernel that `trace` leads to; without one, an untuned default.

    A kernel for another machine gives its LLVM and assembly, but cannot be called.
    """
    if not isinstance(workload, Workload):
        raise ArgumentError(f"build takes a workload, not {workload!r:.60}")
    if not isinstance(trace, Trace | None):
        raise ArgumentError(f"build takes a trace, such as candidate.trace, not {trace!r:.60}")
    goal = as_target(target)
    if trace is None:
        selection = Selection([default_candidate(workload, goal).plan])
    else:
        selection = Selection([Candidate(workload, trace, goal).plan], description="one trace")
    return _kernel(workload, goal, as_runtime(runtime), selection)


def compile(
    workload: Any,
    database: DatabaseLike = None,
    target: TargetLike = None,
    runtime: Runtime | None = None,
    max_kernels: int = 4,
) -> Any:
    """The best kernel that `database` knows for a workload or a graph. Warns if it knows none.

    With symbolic sizes, the kernel chooses among at most `max_kernels` variants in each call.
    """
    if not isinstance(workload, Workload):
        from metaschedule.graph.compile import compile_graph
        from metaschedule.graph.graph import Graph

        if not isinstance(workload, Graph):
            raise ArgumentError(f"compile takes a workload or a graph, not {workload!r:.60}")
        return compile_graph(
            workload, database=database, target=target, runtime=runtime, max_kernels=max_kernels
        )
    goal = as_target(target)
    with opened(database, create=False) as store:
        kernel = compile_workload(workload, store, goal, as_runtime(runtime), max_kernels)
    if not kernel.records:
        warn_untuned(workload, goal, kernel.rule)
    return kernel


def compile_workload(
    workload: Workload, store: Database | None, target: Target, runtime: Runtime, max_kernels: int
) -> Kernel:
    return _kernel(workload, target, runtime, select(workload, store, target, max_kernels))


def select(
    workload: Workload, store: Database | None, target: Target, max_kernels: int
) -> Selection:
    """The workload's own best records, else a schedule of a nearby shape, else the default."""
    if not isinstance(max_kernels, numbers.Integral) or max_kernels < 1:
        raise ArgumentError(
            f"max_kernels must be a whole number of at least 1, not {max_kernels!r}"
        )
    if store is not None and (best := store.best(workload, target)):
        known = store.records(workload, target) if workload.size_names else [best]
        choice = dispatch.choose(known, max_kernels)
        plans = [record.candidate.plan for record in choice.records]
        return Selection(plans, choice.records, choice.rule, choice.describe())
    default = default_candidate(workload, target).plan
    if store is not None and (neighbours := store.nearest(workload, target)):
        space = design_space(workload, target)
        for record in neighbours:
            found = space.adopt(record.candidate)
            if found and found.plan.estimate() <= _TRUST_IN_NEIGHBOURS * default.estimate():
                source = record.candidate.workload
                return Selection([found.plan], description=f"with the schedule of {source!r}")
    return Selection([default])


def warn_untuned(workload: Workload, target: Target, description: str) -> None:
    warnings.warn(
        f"{workload.name} has no successful record for {target}, so it runs {description}. "
        "Tune it with ms.tune into the same database.",
        stacklevel=3,
    )


def _kernel(workload: Workload, target: Target, runtime: Runtime, selection: Selection) -> Kernel:
    lowered = lower("kernel", selection.plans, selection.rule)
    code = object_code(lowered.text, target)
    library = Library(code) if target.isa in supported_isas() else None
    entry, prepare = (library.addresses[n] if library else 0 for n in ("kernel", "kernel_prepare"))
    prepared = [(each.nbytes, tuple(each.constants)) for each in lowered.prepared]
    loaded = Code(entry, prepare, library, prepared, frozenset(lowered.direct), lowered.text)
    return Kernel(workload, target, runtime, loaded, selection.records, selection.description)
