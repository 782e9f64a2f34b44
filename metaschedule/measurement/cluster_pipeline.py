"""A search's trials on a Dask cluster.

A batch goes out in one message, as tasks that each build and time a few candidates on one worker.
The workers so have work in hand without a thread of ours, which the search would starve.
"""

from __future__ import annotations

import functools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, SimpleQueue

from metaschedule.core.candidate import Candidate
from metaschedule.core.record import Record
from metaschedule.measurement.dask_link import MAX_SHARE, POLL, Cluster, Job, Share
from metaschedule.measurement.pipeline import Pipeline, reserve_for


class ClusterPipeline(Pipeline):
    """`job(workload)` runs on a worker, and gives each record's fields but for its candidate."""

    def __init__(self, cluster: Cluster, job: Callable[..., Job], batch_size: int) -> None:
        self._cluster, self._job, self._batch_size = cluster, functools.cache(job), batch_size
        self._flying: set[Share] = set()
        self._ended: SimpleQueue[Share] = SimpleQueue()
        self._records: deque[Record] = deque()

    def submit(self, candidates: Sequence[Candidate]) -> None:
        workload = candidates[0].workload
        where = candidates[0].target, workload._kind
        workers = set(self._cluster.machines(*where))
        self.reserve = reserve_for(len(workers), self._batch_size)
        # Each worker has a task running and one waiting.
        size = min(self.reserve // (2 * len(workers)), -(-len(candidates) // len(workers)))
        size = min(max(size, 1), MAX_SHARE)
        parts = [candidates[first : first + size] for first in range(0, len(candidates), size)]
        for share in self._cluster.submit(self._job(workload), parts, where, workers):
            self._flying.add(share)
            self._watch(share)

    def take(self) -> Record:
        while not self._records:
            try:
                self._fetch([self._ended.get(timeout=POLL)])
            except Empty:
                for share in self._cluster.move_stranded(self._flying):
                    self._watch(share)
        return self._records.popleft()

    def finish(self) -> Iterator[Record]:
        """Dask cannot tell a task to end early, so those that have not ended are dropped."""
        self._fetch([])
        self.close()
        return iter(self._records)

    def close(self) -> None:
        while self._flying:
            self._flying.pop().future.release()

    def _watch(self, share: Share) -> None:
        share.future.add_done_callback(lambda _: self._ended.put(share))

    def _fetch(self, ended: list[Share]) -> None:
        while not self._ended.empty():
            ended.append(self._ended.get())
        shares = [share for share in dict.fromkeys(ended) if share in self._flying]
        self._cluster.fetch(shares)
        for share in shares:
            results = self._cluster.collect(share, lambda why: {"status": "crash", "error": why})
            self._flying.remove(share)
            for candidate, fields in zip(share.items, results):
                self._records.append(Record(candidate, **fields | {"timestamp": time.time()}))
