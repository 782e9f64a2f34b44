"""Spaces, a builder and a runner that compile nothing, for tests of what surrounds measurement."""

import itertools
import json
import math

import numpy as np

import metaschedule as ms
from metaschedule import ops
from metaschedule.problems.foreign import ForeignTarget, ForeignWorkload, foreign_candidate

STRATEGIES = ["random", "evolutionary", "annealing", "droplet", "mcts", "bayesian", "classifier"]


def bowl(decisions):
    """One millisecond where every decision is 3, and more the further from there."""
    return 1e-3 * (1 + sum(math.log(value / 3) ** 2 for value in decisions))


def grid(*widths, cost=bowl):
    """A replayed space of the numbers 1..width for each width. A cost of None is a crash."""
    parameters = {f"p{i}": tuple(range(1, width + 1)) for i, width in enumerate(widths)}
    workload = ForeignWorkload(f"grid{widths}", "grid", "grid", "test", parameters)
    records = []
    for point in itertools.product(*parameters.values()):
        candidate = foreign_candidate(workload, ForeignTarget("gpu"), point)
        status, timings = ("ok", {(): (cost(point),)}) if cost(point) else ("crash", {})
        records.append(ms.Record(candidate, status, timings, phases={"build": 2.0, "run": 1.0}))
    return ms.ReplaySpace(records)


def replay(space, trials, **options):
    how = {"space": space, "builder": space.builder, "runner": space.runner}
    return ms.tune(space.workload, trials, **how, **options)


def write_cache(path, *widths):
    """`grid` as the file that Kernel Tuner would write."""
    parameters = {f"p{i}": list(range(1, width + 1)) for i, width in enumerate(widths)}
    cache = {}
    for point in itertools.product(*parameters.values()):
        times = {"time": bowl(point) * 1e3, "compile_time": 2000, "benchmark_time": 1000}
        cache[",".join(map(str, point))] = dict(zip(parameters, point)) | times
    head = {"device_name": "gpu", "kernel_name": "grid", "problem_size": [1], "objective": "time"}
    keys = {"tune_params_keys": list(parameters), "tune_params": parameters}
    path.write_text(json.dumps(head | keys | {"cache": cache}))
    return path


def matmul(m=64):
    return ops.matmul(m=m, n=64, k=32)


def tiles(rows=12, columns=12):
    """The factory of a space of `rows` × `columns` programs, for `matmul`."""

    class Tiles(ms.ScheduleRule):
        def apply(self, sch, block):
            for loop, count in zip(sch.get_loops(block), (rows, columns)):
                sch.split(loop, [None, sch.sample_categorical(list(range(2, count + 2)))])
            return [sch]

    def tiled(workload, target=None):
        return ms.design_space(workload, target, rules=[Tiles()])

    return tiled


def tile_of(candidate):
    """The two tile sizes of a candidate of `tiles`."""
    return tuple(index + 2 for index in candidate.trace.decisions[-2:])


class Builder(ms.Builder):
    def __init__(self, error=lambda candidate: None):
        self.error = error

    def ingredients(self):
        return []

    def build(self, candidates):
        return [ms.Build(each, error=self.error(each)) for each in candidates]


class Runner(ms.Runner):
    """`cost(candidate, sizes)` is the true time, and `slowdown(n)` the machine's at the nth run."""

    def __init__(self, cost=None, noise=0.0, slowdown=None):
        self.cost = cost or (lambda candidate, sizes: bowl(tile_of(candidate)))
        self.noise, self.slowdown = noise, slowdown
        self.exact = not noise and not slowdown
        self.rng = np.random.default_rng(0)
        self.ran = []

    def ingredients(self):
        """Tests stand one fake in for another, to see what a resumed run measures."""
        return [getattr(self, "runtime", None)]

    def run(self, builds):
        for build in builds:
            candidate = build.candidate
            factor = self.slowdown(len(self.ran)) if self.slowdown else 1.0
            self.ran.append(candidate)
            luck = factor * math.exp(self.noise * self.rng.normal())
            sizes = candidate.workload.tuning_sizes
            timings = {at: (self.cost(candidate, at) * luck,) for at in sizes}
            yield ms.Measurement(timings, reference=factor if self.slowdown else None)


def tune(workload=None, trials=None, database=None, **options):
    """`ms.tune` with all of the above, unless told otherwise."""
    fakes = {"space": tiles(), "builder": Builder(), "runner": Runner()}
    cheap = {"strategy": "random", "cost_model": "random"}
    return ms.tune(workload or matmul(), trials, database, **(fakes | cheap | options))


def keys(records):
    return [record.candidate.key for record in records]
