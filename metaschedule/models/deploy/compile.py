"""`ms.build` and `ms.compile`: from a trace, or from a database, to a kernel."""

from __future__ import annotations

from typing import Any

from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.runtime.kernel import Kernel
from metaschedule.compiler.schedule.trace import Trace
from metaschedule.compiler.target import TargetLike, as_target
from metaschedule.core.candidate import Candidate
from metaschedule.core.errors import ArgumentError
from metaschedule.core.runtime import Runtime, as_runtime
from metaschedule.database.database import DatabaseLike, opened
from metaschedule.models.deploy.compiled_graph import compile_graph
from metaschedule.models.deploy.selection import (
    Selection,
    compile_workload,
    kernel_of,
    untuned,
    warn_untuned,
)
from metaschedule.models.graph.graph import Graph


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
        selection = untuned(workload, goal)
    else:
        selection = Selection([Candidate(workload, trace, goal).plan], description="one trace")
    return kernel_of(workload, goal, as_runtime(runtime), selection)


def compile(
    workload: Any,
    database: DatabaseLike = None,
    target: TargetLike = None,
    runtime: Runtime | None = None,
    max_kernels: int | None = None,
) -> Any:
    """The best kernel that `database` knows for a workload or a graph. Warns if it knows none.

    With symbolic sizes, the kernel chooses in each call among the variants that gain at some size,
    and among at most `max_kernels`.
    """
    if not isinstance(workload, Workload | Graph):
        raise ArgumentError(f"compile takes a workload or a graph, not {workload!r:.60}")
    goal, options = as_target(target), as_runtime(runtime)
    if isinstance(workload, Graph):
        return compile_graph(workload, database, goal, options, max_kernels)
    with opened(database, create=False) as store:
        kernel = compile_workload(workload, store, goal, options, max_kernels)
    if not kernel.records:
        warn_untuned(workload, goal, kernel.rule)
    return kernel
