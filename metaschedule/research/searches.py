"""Make a comparison's runs. Replays need no quiet machine, so they can be made anywhere at once."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import math
import pickle
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from metaschedule.core import plugins, user_code
from metaschedule.core.digest import digest
from metaschedule.core.errors import ArgumentError, TuningError
from metaschedule.core.processes import in_processes
from metaschedule.core.record import Record, best_of
from metaschedule.database import rows
from metaschedule.database.database import Database
from metaschedule.measurement.dask_link import Cluster
from metaschedule.problems import tables
from metaschedule.problems.replay import ReplaySpace
from metaschedule.research.runs import PHASES
from metaschedule.tuning.interfaces import Task
from metaschedule.tuning.loop import Budget
from metaschedule.tuning.resuming import Label
from metaschedule.tuning.tuner import Tuner

Fields = dict[str, Any]  # those of a `Run` that a search decides
_LARGEST_JOB = 32  # replays, which are stored together when the last one ends


class Replay(NamedTuple):
    """A run on the tuner's replayed space, to be stored as `file`."""

    file: str
    tuner: Tuner
    seed: int
    trials: int


def search(
    tuner: Tuner, task: Task, seed: int, trials: int, store: Database | None, name: str
) -> tuple[list[Record], Fields]:
    """Make or resume one run, with a model and a strategy of its own."""
    model = plugins.new_plugin("cost model", tuner.cost_model)
    known = set(getattr(model, "trained_on", ()))
    budget, label = Budget(trials, None, time.perf_counter()), Label(name, digest(name))
    own = dataclasses.replace(tuner, cost_model=model)
    result = own.run([task], seed, budget, store, label, alone=False)
    records = result.records[:trials]
    phases = {phase: [each.phases.get(phase, 0.0) for each in records] for phase in PHASES}
    charged = itertools.accumulate(map(sum, zip(phases["build"], phases["run"])))
    is_replay, winner = isinstance(tuner.space, ReplaySpace), best_of(records)
    return records, {
        "pretrained_on": len(known),
        "seen": task.workload.key in known,
        "transfer": list(map(repr, tuner.transfer)),
        "options": result.options,
        "planned": result._planned,
        "records": name if store else "",
        "winner": records.index(winner) if winner and winner.final else None,
        "decisions": json.loads(json.dumps([each.candidate.decisions for each in records])),
        "seconds": [each.seconds for each in records],
        "slower_than": [each.slower_than for each in records],
        "references": [each.reference for each in records],
        "elapsed": [each.elapsed + is_replay * charge for each, charge in zip(records, charged)],
        "phases": phases,
    }


def replay(wanted: Sequence[Replay], jobs: int, cluster: Cluster | None) -> Iterator[Fields]:
    """In their order: on the `cluster`, or else in `jobs` processes."""
    if not wanted or (jobs == 1 and cluster is None):
        return (replayed(each.tuner.space, each) for each in wanted)
    workers = len(cluster.machines()) if cluster else jobs
    size = min(math.ceil(len(wanted) / (2 * workers)), _LARGEST_JOB)
    packed = []
    for space, group in itertools.groupby(wanted, lambda each: each.tuner.space):
        table, own = _packed_table(space), list(group)  # a job loads only one table
        packed += [(table, _packed(own[at : at + size])) for at in range(0, len(own), size)]
    if cluster:
        started = [cluster.map(_on_worker, [each], (), _lost) for each in packed]
        return itertools.chain.from_iterable(itertools.chain(*started))
    return itertools.chain.from_iterable(in_processes(jobs, _job, packed))


def replayed(space: ReplaySpace, run: Replay) -> Fields:
    tuner = dataclasses.replace(run.tuner, space=space, builder=space.builder, runner=space.runner)
    task = Task(space.workload, space.target)
    return search(tuner, task, run.seed, run.trials, None, run.file)[1]


def _with_code(value: Any) -> bytes:
    try:
        return user_code.pickled(value)
    except pickle.PicklingError as error:
        raise ArgumentError(
            f"a plug-in cannot be sent to another process: {error}. Give its class, or jobs=1."
        ) from None


def _packed(runs: Sequence[Replay]) -> bytes:
    """Without their table."""
    nothing: dict[str, Any] = dict.fromkeys(("space", "builder", "runner"))
    return _with_code([e._replace(tuner=dataclasses.replace(e.tuner, **nothing)) for e in runs])


def _packed_table(space: ReplaySpace) -> bytes:
    """A function that gives the space. One that ships travels as its name."""
    if type(space) is not ReplaySpace:
        return _with_code(lambda: space)
    if isinstance(space._source, str) and tables.shipped_file(space._source):
        return pickle.dumps(functools.partial(ReplaySpace, space._source, space._blind))
    return pickle.dumps(functools.partial(_of_rows, list(map(rows.to_row, space.records))))


def _lost(cause: str) -> NoReturn:
    raise TuningError(f"a replay has ended its worker again and again: {cause}")


# What follows runs in the other processes.


def _of_rows(stored: Sequence[rows.Row]) -> ReplaySpace:
    return ReplaySpace(map(rows.from_row, stored))


@functools.lru_cache(maxsize=1)
def _table(packed: bytes) -> Any:
    return pickle.loads(packed)()


def _job(table: bytes, runs: bytes) -> list[Fields]:
    return [replayed(_table(table), each) for each in pickle.loads(runs)]


def _on_worker(jobs: Sequence[tuple[bytes, bytes]]) -> list[list[Fields]]:
    return list(itertools.starmap(_job, jobs))
