"""Measure a space of the group `large` in full. Every step keeps its results, and so resumes.

Building is most of the work and needs no quiet machine, so it is a step of its own.
"""

import functools
import itertools
import os
import pickle
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import state

import metaschedule as ms
from metaschedule.compiler.codegen.entry import lower
from metaschedule.compiler.measurement.builder import measurable
from metaschedule.core.identity import identity
from metaschedule.database.files import replacing
from metaschedule.measurement.worker import borrowed
from metaschedule.version import LOWERING
from shipped import large

_SHARD = 250
# The share of a space that each pass times. A record's time is the median of its passes, which
# unlike their least does not fall with their number.
SHARES = (1, 0.25, 0.1, 0.1, *[0.01] * 11)
SHARES_AGAIN = (0.1, 0.02, *[0.01] * 9)


def folder(name):
    workload, schedule = large.SPACES[name]
    key = identity(schedule, workload.key, ms.Target().key, LOWERING)
    path = state(f"large-{name}-{key[:12]}")
    path.mkdir(exist_ok=True)
    return path


def kept(path, make):
    """What `make()` gives, made only once."""
    if not path.exists():
        _save(path, make())
    return pickle.loads(path.read_bytes())


def _save(path, value):
    with replacing(path) as file:
        pickle.dump(value, file)


def _list(name):
    return kept(folder(name) / "decisions", lambda: [each.decisions for each in large.space(name)])


def _build_shard(name, first, decisions):
    space = large.space(name)

    def build(own):
        began, candidate = time.process_time(), space.candidate(own)
        code = measurable(lower("kernel", [candidate.plan]))
        # In a search the builds share the cores, and each is charged its share.
        seconds = (time.process_time() - began) / os.cpu_count()
        return candidate._stored_trace(), own, candidate.key, code, seconds

    if not (path := folder(name) / f"builds-{first:06}").exists():
        _save(path, [build(each) for each in decisions])


def build(name):
    decisions = _list(name)
    firsts = range(0, len(decisions), _SHARD)
    shards = [decisions[first : first + _SHARD] for first in firsts]
    with ProcessPoolExecutor() as pool:
        list(pool.map(_build_shard, itertools.repeat(name), firsts, shards))


def _builds(name):
    workload, target = (space := large.space(name)).workload, space.target
    return [
        ms.Build(
            ms.Candidate._restore(workload, trace, target, decisions, key), code, None, seconds
        )
        for path in sorted(folder(name).glob("builds-??????"))
        for trace, decisions, key, code, seconds in pickle.loads(path.read_bytes())
    ]


def _one_pass(builds, indices, runner, seed):
    """By index in `builds`: the median of its samples, and the seconds that measuring took."""
    order = np.random.default_rng(seed).permutation(indices).tolist()
    found = {}
    for index, each in zip(order, runner.run([builds[index] for index in order])):
        if each.status != "ok":
            raise SystemExit(f"{builds[index].candidate}: {each.status}: {each.error}")
        found[index] = statistics.median(each.timings[()]), each.seconds
    return found


def _fastest_first(times):
    return sorted(times, key=lambda index: statistics.median(times[index] or [0]))


def _collection(name, label, builds, indices, shares):
    """Each pass takes a share of the space: the fastest so far of `indices`, in another order.

    Gives the times of each index, and the first pass.
    """
    with borrowed("runner") as (worker,):
        worker.stop()  # so that its memory lies elsewhere
    runner, times, passes = ms.LocalRunner(), {index: [] for index in indices}, []
    for number, share in enumerate(shares):
        due = _fastest_first(times)
        del due[round(share * len(builds)) :]
        make = functools.partial(_one_pass, builds, due, runner, [number, *label.encode()])
        passes.append(kept(folder(name) / f"{label}-{number}", make))
        for index, (seconds, _) in passes[-1].items():
            times[index].append(seconds)
    return times, passes[0]


def measure(name):
    """The space's records, and those of an independent collection of its fastest tenth."""
    builds = _builds(name)
    times, first = _collection(name, "first", builds, range(len(builds)), SHARES)
    leaders = _fastest_first(times)
    again, _ = _collection(name, "again", builds, leaders[: len(builds) // 10], SHARES_AGAIN)
    target = builds[0].candidate.target
    environment = {**target._describe(), "runtime": ms.Runtime().as_json()}
    timestamp = (folder(name) / "first-0").stat().st_mtime

    def records(by_index, run):
        return [
            ms.Record(
                builds[index].candidate,
                timings={(): tuple(own)},
                run=run,
                order=order,
                phases={"build": builds[index].seconds, "run": first[index][1]},
                timestamp=timestamp,
                environment=environment,
            )
            for order, (index, own) in enumerate(by_index.items())
        ]

    return records(times, name), records(again, f"{name}/again")
