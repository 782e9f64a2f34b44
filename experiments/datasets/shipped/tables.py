"""Measure a space of the group `large` in full. Every step keeps its results, and so resumes.

Building is most of the work and needs no quiet machine, so it is a step of its own.
"""

import gc
import itertools
import os
import pickle
import time
from concurrent.futures import ProcessPoolExecutor

import metaschedule as ms
from experiments.datasets.shipped import large, timing
from experiments.harness.publishing import state
from metaschedule.compiler.codegen.entry import lower
from metaschedule.compiler.measurement.builder import measurable
from metaschedule.core.identity import identity
from metaschedule.version import LOWERING

_SHARD = 250
# The share of a space that each pass times: its fastest so far.
SHARES = (1, 0.2, 0.1, 0.02, *[0.01] * 7)
SHARES_AGAIN = (0.1, 0.02, *[0.01] * 7)
# One time is off by 4% or more, and the leaders lie closer together than that. So it takes dozens
# of passes to tell the optimum: these many programs get some more, each number in a new process.
_LEADERS, _LEADER_PASSES = (64, 64, 48, 32, 24, 24, 24, 24), 6
_LEAST_PASSES = 24
_CONTROLS = slice(100, 196, 6)  # by rank: near the leaders, but not picked for their luck


def folder(name):
    workload, schedule = large.SPACES[name]
    key = identity(schedule, workload.key, ms.Target().key, LOWERING)
    path = state(f"large-{name}-{key[:12]}")
    path.mkdir(exist_ok=True)
    return path


def _list(name):
    path = folder(name) / "decisions"
    return timing.kept(path, lambda: [each.decisions for each in large.space(name)])


def _build_shard(name, first, decisions):
    space = large.space(name)

    def build(own):
        began, candidate = time.process_time(), space.candidate(own)
        code = measurable(lower("kernel", [candidate.plan]))
        # In a search the builds share the cores, and each is charged its share.
        seconds = (time.process_time() - began) / os.cpu_count()
        return timing.packed(candidate, code, seconds)

    gc.disable()  # nearly all that a build makes is in use until its end
    timing.kept(folder(name) / f"builds-{first:06}", lambda: list(map(build, decisions)))
    gc.collect()


def build(name):
    decisions = _list(name)
    firsts = range(0, len(decisions), _SHARD)
    shards = [decisions[first : first + _SHARD] for first in firsts]
    with ProcessPoolExecutor() as pool:
        list(pool.map(_build_shard, itertools.repeat(name), firsts, shards))


def _collection(name, label, builds, indices, shares, optimum=None):
    """One slow spell must not put the `optimum` of another collection out of the running."""
    timing.new_process()
    found = timing.Collection(folder(name) / label, builds, indices, attempts=2)
    for share in shares:
        found.add_pass(found.fastest()[: round(share * len(builds))])
    controls = found.fastest()[_CONTROLS]

    def leaders(count):
        return [each for each in found.fastest() if each not in controls][:count]

    for count in _LEADERS:
        found.add_scaled_passes(leaders(count), controls, _LEADER_PASSES)
    while optimum is not None and len(found.times[optimum]) < _LEAST_PASSES:
        found.add_scaled_passes({optimum, *leaders(_LEADERS[-1])}, controls, _LEADER_PASSES)
    return found


def measure(name):
    """The space's records, and those of an independent collection of its fastest tenth."""
    workload, shards = large.space(name).workload, sorted(folder(name).glob("builds-??????"))
    builds = [
        timing.unpacked(workload, *e) for own in shards for e in pickle.loads(own.read_bytes())
    ]
    first = _collection(name, "first", builds, range(len(builds)), SHARES)
    tenth = sorted(first.fastest()[: len(builds) // 10])
    again = _collection(name, "again", builds, tenth, SHARES_AGAIN, first.fastest()[0])
    return (
        [first.record(index, name) for index in first.times],
        [again.record(index, f"{name}/again") for index in again.times],
    )
