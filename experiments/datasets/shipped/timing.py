"""Time programs in shuffled passes, for the data that ships. Each pass is kept, and so resumes.

A shared host changes its pace for seconds at a time, in both directions, and not alike for all
programs. So one fast program, the anchor, is timed between blocks of the others. A block beside an
unusual time of the anchor is timed again later.
"""

import math
import pickle
import statistics

import numpy as np

import metaschedule as ms
from metaschedule.database.files import replacing
from metaschedule.measurement.worker import borrowed

_SAMPLES = 3  # in each pass, of 0.2 ms at least
_BLOCK = 64
_UNUSUAL = 1.07  # times the anchor's median, or its inverse


def kept(path, make):
    """What `make()` gives, made only once."""
    if not path.exists():
        with replacing(path) as file:
            pickle.dump(make(), file)
    return pickle.loads(path.read_bytes())


def packed(candidate, code, seconds):
    return candidate._stored_trace(), candidate.decisions, candidate.key, code, seconds


def unpacked(workload, trace, decisions, key, code, seconds):
    candidate = ms.Candidate._restore(workload, trace, ms.Target(), decisions, key)
    return ms.Build(candidate, code, None, seconds)


def new_process():
    """So that a collection's buffers lie elsewhere in memory than the last one's, and stay put."""
    with borrowed("runner") as (worker,):
        worker.stop()
        worker.most_jobs = math.inf


class Collection:
    """The `times` of one workload's builds, by their index. `path` starts its files' names.

    A block is timed at most `attempts` times in one pass.
    """

    def __init__(self, path, builds, indices, attempts=4):
        self.builds, self.times = builds, {index: [] for index in indices}
        self._path, self._passes, self._runner = path, 0, ms.LocalRunner(repeats=_SAMPLES)
        self._first = {}  # each index's status, and the seconds that checking and timing it took
        self._anchor, self._paces, self._attempts = None, [], attempts

    def seconds(self, index):
        """A median, which unlike the least does not fall with the number of passes."""
        return statistics.median(self.times[index] or [0])

    def fastest(self):
        return sorted(self.times, key=self.seconds)

    def add_pass(self, indices, cutoff=None):
        """With a `cutoff`, this only sorts the programs roughly, and cuts hopeless ones short."""
        path = self._path.with_name(f"{self._path.name}-{self._passes}")
        order = np.random.default_rng(list(path.name.encode())).permutation(indices).tolist()
        found = kept(path, lambda: self._rough(order, cutoff) if cutoff else self._steady(order))
        for index, (seconds, *first) in found.items():
            self.times[index].append(seconds)
            self._first.setdefault(index, first)
        self._passes, self._stamp = self._passes + 1, path.stat().st_mtime

    def add_scaled_passes(self, indices, controls, count):
        """In a new process, since some programs' times depend on where their buffers lie.

        Few programs cannot average over the host's changes of pace. So each pass is scaled to the
        pace at which the `controls` had their earlier times.
        """

        def passes():
            new_process()
            rng = np.random.default_rng(self._passes)
            both = sorted({*indices, *controls})
            return [self._time(rng.permutation(both).tolist()) for _ in range(count)]

        for found in kept(self._path.with_name(f"{self._path.name}-scaled-{self._passes}"), passes):
            pace = statistics.median(found[each][0] / self.seconds(each) for each in controls)
            for index in indices:
                self.times[index].append(found[index][0] / pace)
        self._passes += 1

    def _rough(self, order, cutoff):
        builds = [ms.Build(**vars(self.builds[index]) | {"cutoff": cutoff}) for index in order]
        return dict(zip(order, _timed(ms.LocalRunner(), builds)))

    def _steady(self, order):
        if self._anchor is None:
            sample = self._time(order[:_BLOCK])
            self._anchor = min(sample, key=sample.get)
        found, blocks = {}, [order[at : at + _BLOCK] for at in range(0, len(order), _BLOCK)]
        for _ in range(self._attempts):
            paces = [self._pace()]
            for block in blocks:
                found |= self._time(block)
                paces.append(self._pace())
            self._paces += paces
            calm = np.abs(np.log(np.array(paces) / np.median(self._paces))) < np.log(_UNUSUAL)
            if not (blocks := [e for at, e in enumerate(blocks) if not calm[at : at + 2].all()]):
                break
        return found

    def _pace(self):
        return min(self._time([self._anchor])[self._anchor][0] for _ in range(2))

    def _time(self, indices):
        return dict(zip(indices, _timed(self._runner, [self.builds[each] for each in indices])))

    def record(self, index, run, **fields):
        build, (status, spent) = self.builds[index], self._first[index]
        runtime = {"runtime": ms.Runtime().as_json()}
        return ms.Record(
            build.candidate,
            status,
            {(): tuple(self.times[index])},
            run=run,
            order=index,
            phases={"build": build.seconds, "run": spent},
            timestamp=self._stamp,
            environment=build.candidate.target._describe() | runtime,
            **fields,
        )


def _timed(runner, builds):
    for build, each in zip(builds, runner.run(builds)):
        if each.status not in ("ok", "slow"):
            raise SystemExit(f"{build.candidate}: {each.status}: {each.error}")
        yield statistics.median(each.timings[()]), each.status, each.seconds
