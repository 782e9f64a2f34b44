"""`ms.compare`: run strategies × models × spaces × workloads × seeds."""

from __future__ import annotations

import itertools
import numbers
import os
from collections.abc import Callable, Iterable
from typing import Any

from metaschedule.core.checks import whole
from metaschedule.core.errors import ArgumentError
from metaschedule.core.runtime import Runtime
from metaschedule.research.arms import expand, labelled
from metaschedule.research.comparison import Comparison
from metaschedule.research.folder import Folder
from metaschedule.research.study import Study

_MOST_SEEDS = 10_000


def compare(
    workloads: Any,
    strategies: Any = ("random", "evolutionary"),
    cost_models: Any = "xgboost",
    spaces: Any = "default",
    *,
    arms: Any = None,
    seeds: int | Iterable[int] = 5,
    trials: int = 256,
    out: str | os.PathLike[str] | None = None,
    threshold: float = 1.05,
    batch_size: int = 16,
    target: Any = None,
    runtime: Runtime | None = None,
    builder: Any = "local",
    runner: Any = "local",
    progress: Callable[[int, int], object] | None = None,
    jobs: int | None = 1,
    transfer: Any = (),
) -> Comparison:
    """Tune each workload with each strategy, model and space, and give a row for each such arm.

    Each of the four is one item, a list, or a dict that names its items. The first arm is the
    baseline of the significance tests.

    Args:
        workloads: Also a `Problem`, or a space, which all arms then search. A `ReplaySpace`, or its
            name, is replayed.
        arms: Lists or names the combinations to run, each as (strategy, model), or a dict of
            `strategy`, `cost_model`, `space`, `seed_offset` and `transfer`. The other arguments
            fill in the rest.
        seeds: A count of at most 10,000, or a list.
        out: A folder in which runs accumulate. Those that it has are not made again.
        threshold: Rows tell when a run came within this factor of the best.
        progress: Called with `(done, total)` after each run.
        jobs: Processes for replays, or None for one on each core. With a `DaskRunner`, replays
            run on its workers.
        transfer: Tables that every run may learn from: names, groups, files or replayed spaces. A
            run never sees its own workload on its own target, so giving all leaves one device out.
    """
    seeds = checked_seeds(seeds)
    chosen = expand(arms, (strategies, cost_models, spaces), seeds, transfer)
    how = {"target": target, "runtime": runtime, "builder": builder, "runner": runner}
    study = Study(labelled(workloads), chosen, seeds, trials, threshold, batch_size, **how)
    return Comparison(study.run(Folder(out), progress, jobs))


def checked_seeds(seeds: Any) -> list[int]:
    given = seeds
    if isinstance(seeds, numbers.Integral) and not isinstance(seeds, bool):
        seeds = range(whole("seeds", seeds))
    some = itertools.islice(seeds, _MOST_SEEDS + 1) if isinstance(seeds, Iterable) else ()
    listed = [whole("each of the seeds", each, 0) for each in some]
    if len(listed) > _MOST_SEEDS:
        raise ArgumentError(f"a comparison takes at most {_MOST_SEEDS:,} seeds at a time")
    if not listed or len(set(listed)) < len(listed):
        raise ArgumentError(f"seeds is a count, or distinct whole numbers, not {given!r:.60}")
    return listed
