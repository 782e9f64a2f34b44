"""Records with made-up times whose right ranking is known, for tests of cost models."""

import itertools
import math

import numpy as np

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.core.stored import StoredTrace
from metaschedule.problems.foreign import ForeignTarget, ForeignWorkload

VALUES = tuple(range(1, 9))


def bowl(point, best=3):
    """1 where every value is `best`, and more the further from there."""
    return 1 + sum(math.log(value / best) ** 2 for value in point)


def grid(name="grid", count=512, scale=1e-3, best=3, family=None, target="gpu", noise=0.0, **more):
    """`count` of the 512 configurations of three parameters, in a fixed random order."""
    parameters = dict.fromkeys("abc", VALUES)
    workload = ForeignWorkload(f"key of {name}", name, family or name, "test", parameters)
    rng = np.random.default_rng(0)
    points = rng.permutation(list(itertools.product(VALUES, repeat=3)))[:count].tolist()
    records = []
    for point in map(tuple, points):
        trace = StoredTrace("[]", ())
        candidate = ms.Candidate._restore(workload, trace, ForeignTarget(target), point, str(point))
        times = scale * bowl(point, best) * np.exp(noise * rng.normal(size=4))
        records.append(ms.Record(candidate, timings={(): tuple(times.tolist())}, **more))
    return records


def tiled(workload, seconds, count=36, target=None):
    """Records of a matmul's splits. `seconds(tile of i, tile of j, *sizes)` is their time."""
    records = []
    for rows, columns in list(itertools.product(range(2, 8), repeat=2))[:count]:
        sch = ms.Schedule(workload, target)
        i, j, _ = sch.get_loops(sch.get_block("c"))
        sch.split(i, [None, sch.sample_categorical(VALUES, decision=rows - 1)])
        sch.split(j, [None, sch.sample_categorical(VALUES, decision=columns - 1)])
        timings = {at: (seconds(rows, columns, *at),) * 2 for at in workload.tuning_sizes}
        records.append(ms.Record(ms.Candidate(workload, sch.trace, target), timings=timings))
    return records


def cut_short(records, bound):
    """The records as they would be if no run had been let go on beyond `bound` seconds."""
    return [
        ms.Record(each.candidate, "slow", dict.fromkeys(each.timings, (bound,)))
        if each.seconds > bound
        else each
        for each in records
    ]


def dynamic():
    return ops.matmul(m=te.var("m", sizes=[8, 32, 128, 512]), n=64, k=32)


def candidates(records):
    return [each.candidate for each in records]


def agreement(model, records):
    """Spearman's correlation of a model's scores with the records' speeds."""
    from scipy.stats import spearmanr

    return spearmanr(model.predict(candidates(records)), [-r.cost for r in records]).statistic


class Oracle(ms.CostModel):
    """Knows `bowl`, and logs what it is shown."""

    def __init__(self, sign=1, log=None):
        self.sign, self.log = sign, {"trained": [], "asked": []}
        if log is not None:
            log.append(self.log)

    def update(self, records):
        self.log["trained"] += records

    def predict(self, candidates):
        self.log["asked"] += candidates
        return [-self.sign * bowl(each.decisions) for each in candidates]
