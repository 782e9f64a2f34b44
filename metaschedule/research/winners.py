"""The winners of several runs, timed side by side.

Runs are made minutes apart, and a reference kernel follows the machine's drift only roughly. A
run's own best time is also the luckiest of many. A new measurement in turns has neither fault.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from metaschedule.core.record import Record, rank
from metaschedule.measurement.final_timing import time_finalists
from metaschedule.measurement.interfaces import Builder, Runner
from metaschedule.measurement.local import LocalRunner

_ROUNDS, _SAMPLES = 7, 3


def time_winners(
    runs: Mapping[str, Sequence[Record]], builder: Builder, runner: Runner
) -> dict[str, list[Any]]:
    """For each run with a working kernel: its winner's place, time, and the reference time.

    A winner that fails here gives way to the next best of its run.
    """
    if type(runner) is LocalRunner and runner.repeats is None:
        # It would give a slow winner one cold run, and the leader several warm ones.
        runner = LocalRunner(runner.runtime, runner.timeout, _SAMPLES, runner.cold)
    ranked = {
        name: sorted((each for each in records if each.status == "ok"), key=rank)
        for name, records in runs.items()
    }
    while winners := {name: own[0] for name, own in ranked.items() if own}:
        # Copies, since the runs' records stay as they were. Runs that agree share one.
        entrants = {each.candidate: dataclasses.replace(each, final=0) for each in winners.values()}
        time_finalists(list(entrants.values()), builder, runner, _ROUNDS * len(entrants))
        results = {name: entrants[each.candidate] for name, each in winners.items()}
        failed = [name for name, each in results.items() if each.status != "ok" or not each.final]
        if not failed:
            return {
                name: [runs[name].index(winners[name]), each.seconds, each.reference]
                for name, each in results.items()
            }
        for name in failed:
            del ranked[name][0]
    return {}
