"""The search for one task: a strategy, and the book-keeping that its contract promises."""

from __future__ import annotations

import dataclasses
import heapq
import itertools
from collections.abc import Callable, Sequence

from metaschedule.core.candidate import Candidate
from metaschedule.core.errors import PluginError
from metaschedule.core.record import Record, best_of, comparable, copies, is_current, rank
from metaschedule.core.space import Space
from metaschedule.tuning.interfaces import SearchStrategy, Task

_STALE_ROUNDS = 200  # batches in a row with nothing new, after which a search has ended
_FINALISTS, _MORE_FINALISTS = 6, 6  # one more for each 64 trials: a long run has more lucky times
_FINALISTS_AT_A_SIZE = 2
_RIVALS = 3  # earlier records whose drift was measured against another kernel
_CARRIED, _SEEDS = 4, 16  # of another compiler's best: measured again at once, and suggested
_CONTENDER = 1.3  # times the best cost: a slower one does not owe its place to noise


class Search:
    def __init__(self, task: Task, strategy: SearchStrategy) -> None:
        self.task, self.strategy = task, strategy
        earlier = (*task.history, *task.records)
        self._known = {each.candidate.key: each for each in earlier if is_current(each)}
        self._inherited = {r.candidate.key for r in task.history}
        carried = {each.candidate.key: each.candidate for each in outdated(task, _CARRIED)}
        self._carried = [each for key, each in carried.items() if key not in self._known]
        self._waiting: dict[str, int] = {}  # how often each candidate in flight was asked for
        self._stale = 0

    def propose(self, count: int) -> list[Candidate]:
        """At most `count` candidates never measured before. Duplicates are answered at once."""
        if self._carried:  # whatever the strategy, the best of another compiler are not lost
            carried, self._carried = self._carried[:count], self._carried[count:]
            self._waiting |= dict.fromkeys([each.key for each in carried], 0)
            return carried
        asked = ask(self.strategy, count, self.task)
        fresh, repeated = [], []
        for candidate in asked:
            if candidate.key in self._known:
                repeated.append(self._earlier(candidate))
            else:
                if candidate.key not in self._waiting:
                    fresh.append(candidate)
                self._waiting[candidate.key] = self._waiting.get(candidate.key, 0) + 1
        if repeated:
            self.strategy.tell(copies(repeated))
        self._stale = 0 if fresh else self._stale + 1
        self.task.done = not self._waiting and (not asked or self._stale >= _STALE_ROUNDS)
        return fresh

    def tell(self, records: Sequence[Record]) -> None:
        told = []
        for record in records:
            self._known[record.candidate.key] = record
            told += [record] * self._waiting.pop(record.candidate.key)
        if told:
            self.strategy.tell(copies(told))

    def _earlier(self, candidate: Candidate) -> Record:
        """Another run may have reached the program in another space, by other decisions."""
        record = self._known[candidate.key]
        if candidate.key in self._inherited and record.candidate.decisions != candidate.decisions:
            return dataclasses.replace(record, candidate=candidate)
        return record


def ask(strategy: SearchStrategy, count: int, task: Task | Space) -> list[Candidate]:
    """What a strategy proposes, once it is checked against its contract."""
    given, name = strategy.ask(count), type(strategy).__name__
    if not hasattr(given, "__iter__"):
        raise PluginError(f"{name}.ask must give a list of candidates, not {given!r:.60}")
    if len(asked := list(given)) > count:
        raise PluginError(f"{name}.ask({count}) gave {len(asked)} candidates")
    own = task.workload.key, task.target.key
    for each in asked:
        if not isinstance(each, Candidate) or (each.workload.key, each.target.key) != own:
            raise PluginError(f"{name}.ask must give candidates of its space, not {each!r:.60}")
        if each.sizes:
            raise PluginError(f"{name}.ask must give the candidate itself, not its .at(...)")
    return asked


def outdated(task: Task, count: int = _SEEDS) -> list[Record]:
    """The best records of the latest other compiler: `count` overall, and one at each size."""
    good = comparable(each for each in task.history if each.status == "ok" and not is_current(each))
    chosen = heapq.nsmallest(count, good, key=rank)
    for sizes in task.workload.tuning_sizes if good else ():
        chosen.append(min(good, key=lambda each: each.cost_at(sizes)))
    return list(dict.fromkeys(chosen))


def finalists(task: Task) -> list[Record]:
    """The run's records that could be best, overall or at some size, and earlier runs' best."""
    good = [record for record in task.records if record.status == "ok"]
    if not good:
        return []
    timed_under = good[-1].conditions
    good = comparable(good, timed_under)
    count = _FINALISTS + min(len(good) // 64, _MORE_FINALISTS)
    # A correction for drift can err too, so every other finalist is chosen by its raw time.
    by_cost = _contenders(good, count, lambda each: each.cost)
    by_raw_time = _contenders(good, count, lambda each: each.cost * each.drift)
    in_turns = filter(None, itertools.chain(*itertools.zip_longest(by_cost, by_raw_time)))
    chosen = list(dict.fromkeys(in_turns))[:count]
    for sizes in task.workload.tuning_sizes:
        chosen += heapq.nsmallest(_FINALISTS_AT_A_SIZE, good, key=lambda each: each.cost_at(sizes))
    # One unlucky time must not put the untuned kernel behind a slower one.
    chosen += [each for each in good if each.candidate.key == each.reference_kernel]
    earlier = [each for each in task.history if each.status == "ok" and is_current(each)]
    earlier = [each for each in earlier if each.conditions == timed_under]
    chosen += filter(None, [best_of(good), best_of(earlier)])
    # A record that was timed beside another reference kernel is timed beside this one too. From
    # its two times, the database scales one kernel's baseline to the other's.
    bar = _CONTENDER * min(map(rank, good))
    rivals = [r for r in earlier if r.reference_kernel != good[-1].reference_kernel]
    chosen += [each for each in heapq.nsmallest(_RIVALS, rivals, key=rank) if rank(each) <= bar]
    return list(dict.fromkeys(chosen))


def _contenders(records: list[Record], count: int, key: Callable[[Record], float]) -> list[Record]:
    leaders = heapq.nsmallest(count, records, key=key)
    return [each for each in leaders if key(each) <= _CONTENDER * key(leaders[0])]
