"""The search for one task: a strategy, and the book-keeping that its contract promises."""

from __future__ import annotations

from collections.abc import Sequence

from metaschedule.database.record import Record, best_of, rank
from metaschedule.errors import PluginError
from metaschedule.space.candidate import Candidate
from metaschedule.tuning.interfaces import SearchStrategy, Task

_STALE_ROUNDS = 200
_FINALISTS = 6
_CONTENDER = 1.3


class Search:
    def __init__(self, task: Task, strategy: SearchStrategy) -> None:
        self.task, self.strategy = task, strategy
        self._known = {each.candidate.key: each for each in (*task.history, *task.records)}
        self._waiting: dict[str, int] = {}  # how often each candidate in flight was asked for
        self._stale = 0
        earlier = sorted(self._known.values(), key=lambda each: each.timestamp)
        self._baseline = next((r.reference / r.drift for r in earlier if r.reference), None)

    @property
    def in_flight(self) -> int:
        return len(self._waiting)

    def propose(self, count: int) -> list[Candidate]:
        """At most `count` candidates never measured before. Duplicates are answered at once."""
        asked = list(self.strategy.ask(count))
        name = type(self.strategy).__name__
        if len(asked) > count:
            raise PluginError(f"{name}.ask({count}) gave {len(asked)} candidates")
        fresh, repeated = [], []
        for candidate in asked:
            if not isinstance(candidate, Candidate) or candidate.workload.key != self.task.workload.key:
                raise PluginError(f"{name}.ask must give candidates of its space, not {candidate!r:.60}")
            if candidate.key in self._known:
                repeated.append(self._known[candidate.key])
            else:
                if candidate.key not in self._waiting:
                    fresh.append(candidate)
                self._waiting[candidate.key] = self._waiting.get(candidate.key, 0) + 1
        if repeated:
            self.strategy.tell(repeated)
        self._stale = 0 if fresh else self._stale + 1
        self.task.done = not self._waiting and (not asked or self._stale >= _STALE_ROUNDS)
        return fresh

    def correct(self, record: Record) -> None:
        """Set the record's drift from its reference time."""
        if record.reference:
            self._baseline = self._baseline or record.reference
            record.drift = record.reference / self._baseline

    def tell(self, records: Sequence[Record]) -> None:
        told = []
        for record in records:
            self._known[record.candidate.key] = record
            told += [record] * self._waiting.pop(record.candidate.key)
        self.strategy.tell(told)

    def finalists(self) -> list[Record]:
        """The records that could be best, overall or at some size, and the best of earlier runs."""
        good = sorted((r for r in self.task.records if r.status == "ok"), key=lambda r: r.cost)
        if not good:
            return []
        chosen = [each for each in good[:_FINALISTS] if each.cost <= _CONTENDER * good[0].cost]
        for sizes in self.task.workload.tuning_sizes:
            chosen += sorted(good, key=lambda each: each.seconds_at(sizes) / each.drift)[:2]
        chosen += [min(good, key=rank), *filter(None, [best_of(self.task.history)])]
        return list(dict.fromkeys(chosen))
