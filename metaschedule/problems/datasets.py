"""`ms.dataset`: measured tensor programs that ship, to train and test cost models on."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from metaschedule.core import cache, host, plugins
from metaschedule.core.candidate import Candidate
from metaschedule.core.digest import digest
from metaschedule.core.errors import ArgumentError, DatabaseError, suggest
from metaschedule.core.identity import identity
from metaschedule.core.processes import in_processes
from metaschedule.core.record import Record
from metaschedule.database import datasets, parts, rows, writing
from metaschedule.database.database import Database
from metaschedule.database.rows import Row
from metaschedule.problems import arrays
from metaschedule.problems.arrays import Arrays

_CHUNK = 512
_T = TypeVar("_T")


class Dataset(Database):
    """A database that cannot be changed, with fixed splits."""

    def __init__(self, name: str, batches: Sequence[parts.Batch]) -> None:
        super().__init__(":memory:")
        self.name, self._batches, self._indexed = name, batches, False
        self._key = digest(sorted({each.origin for each in batches}))

    def __repr__(self) -> str:
        return f"dataset({self.name!r})"

    def splits(self) -> dict[str, list[tuple[Any, Any]]]:
        """The pairs of a workload and a target in "train", and in each hold-out."""
        found: dict[str, dict[Any, tuple[Any, Any]]] = {}
        for batch in self._batches:
            found.setdefault(batch.split, {})[batch.task] = batch.workload, batch.target
        return {split: list(tasks.values()) for split, tasks in found.items()}

    def tasks(self) -> list[tuple[Any, Any]]:
        return list({e.task: (e.workload, e.target) for e in self._batches}.values())

    def runs(self) -> list[str]:
        return list(dict.fromkeys(batch.run for batch in self._batches))

    def records(
        self, workload: Any = None, target: Any = None, run: str | None = None
    ) -> list[Record]:
        batches = self._selected(workload, target, run)
        if any(workload is not None and workload is not each.workload for each in batches):
            return super().records(workload, target, run)  # with the caller's names
        return [record for batch in batches for record in batch.records()]

    def arrays(self, split: str) -> Arrays:
        """The timed programs of a split, each once. They are made once, and then read from disk."""
        if split not in (known := list(self.splits())):
            raise ArgumentError(f"there is no split {split!r:.60}. {suggest(str(split), known)}")
        extractors = (plugins.ingredients("features", each) for each in arrays.EXTRACTORS.values())
        return cache.kept(identity(self._key, split, *extractors), lambda: self._arrays(split))

    def _arrays(self, split: str) -> Arrays:
        tasks: dict[Any, dict[str, Record]] = {}
        for batch in (each for each in self._batches if each.split == split):
            for record in (each for each in batch.records() if not each.failed):
                tasks.setdefault(batch.task, {}).setdefault(record.candidate.key, record)
        records = [list(each.values()) for each in tasks.values()]
        candidates = [each.candidate for own in records for each in own]
        return arrays.assemble(records, _on_all_cores(arrays.inputs, candidates))

    def _make_plans(self, candidates: Sequence[Candidate]) -> None:
        """Put those plans into the cache that can be kept there, on all cores."""
        static = [each for each in candidates if not each.workload.size_names]
        key = digest([self._key, sorted(each.key for each in static)])
        cache.kept(key, lambda: _on_all_cores(_count_plans, static))

    def _selected(self, workload: Any, target: Any, run: str | None) -> list[parts.Batch]:
        self._file.require_open()

        def is_asked(batch: parts.Batch) -> bool:
            pair = batch.workload if workload is None else workload, target or batch.target
            return self._keys(*pair) == batch.task and run in (None, batch.run)

        return list(filter(is_asked, self._batches))

    def _matching(
        self,
        workload: Any = None,
        target: Any = None,
        run: str | None = None,
        tasks: Iterable[tuple[Any, Any]] | None = None,
    ) -> Iterator[Row]:
        wanted = None if tasks is None else {(each.key, goal.key) for each, goal in tasks}
        for batch in self._selected(workload, target, run):
            if wanted is None or batch.task in wanted:
                yield from map(rows.to_row, batch.records())

    def _query(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """Filling the tables takes seconds, and reading the records does not need them."""
        if not self._indexed:
            with self._file.transaction() as connection:
                for batch in self._batches:
                    writing.write(connection, [(e, rows.to_row(e)) for e in batch.records()], False)
            self._indexed = True
        return super()._query(statement, values)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise DatabaseError(
            f"the data set {self.name} is read-only. To add to it, merge it into a database of "
            f"your own: ms.Database('mine.db').merge(ms.dataset({self.name!r}))"
        )

    _store = _transaction = _claimed = _refuse


def _on_all_cores(
    function: Callable[[Sequence[Candidate]], _T], candidates: Sequence[Candidate]
) -> list[_T]:
    """`function` of each chunk. Traces travel as they are stored, and are read on arrival."""
    packed = ((each.workload, each._stored, each.target, (), each.key) for each in candidates)
    chunks = iter(lambda: list(itertools.islice(packed, _CHUNK)), [])
    jobs = host.usable_cores() if len(candidates) > 4 * _CHUNK else 1
    return list(in_processes(jobs, _on_chunk, ((function, each) for each in chunks)))


def _on_chunk(function: Callable[[Sequence[Candidate]], _T], packed: Sequence[Any]) -> _T:
    return function(list(itertools.starmap(Candidate._restore, packed)))


def _count_plans(candidates: Sequence[Candidate]) -> int:
    return sum(each.plan is not None for each in candidates)


def dataset(name: str) -> Dataset:
    """The measured programs that ship under this name: "cpu-search" or "cpu"."""
    known = sorted({each.parent.name for each in datasets.DATA.glob(f"*/*{datasets.SUFFIX}")})
    if (own := str(name).strip().lower()) not in known:
        raise ArgumentError(f"there is no data set {name!r:.60}. {suggest(own, known)}")
    files = sorted((datasets.DATA / own).glob(f"*{datasets.SUFFIX}"))
    return Dataset(own, list(itertools.chain(*map(parts.read, files))))
