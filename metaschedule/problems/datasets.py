"""`ms.dataset`: measured tensor programs that ship, to train and test cost models on."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

from metaschedule.core.errors import ArgumentError, DatabaseError, suggest
from metaschedule.database import datasets, parts, rows, writing
from metaschedule.database.database import Database
from metaschedule.database.rows import Row


class Dataset(Database):
    """A database that cannot be changed, with fixed splits. Each run is named after its space."""

    def __init__(self, name: str, batches: Sequence[parts.Batch]) -> None:
        super().__init__(":memory:")
        self.name, self._batches, self._indexed = name, batches, False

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

    def _matching(
        self,
        workload: Any = None,
        target: Any = None,
        run: str | None = None,
        tasks: Iterable[tuple[Any, Any]] | None = None,
    ) -> Iterator[Row]:
        self._file.require_open()
        wanted = None if tasks is None else {(each.key, goal.key) for each, goal in tasks}
        for batch in self._batches:
            pair = batch.workload if workload is None else workload, target or batch.target
            asked = self._keys(*pair) == batch.task and (wanted is None or batch.task in wanted)
            if asked and run in (None, batch.run):
                yield from batch.rows()

    def _query(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """Filling the tables takes seconds, and reading the records does not need them."""
        if not self._indexed:
            with self._file.transaction() as connection:
                for batch in self._batches:
                    writing.write(connection, [(rows.from_row(e), e) for e in batch.rows()], False)
            self._indexed = True
        return super()._query(statement, values)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise DatabaseError(
            f"the data set {self.name} is read-only. To add to it, merge it into a database of "
            f"your own: ms.Database('mine.db').merge(ms.dataset({self.name!r}))"
        )

    _store = _transaction = _claimed = _refuse


def dataset(name: str) -> Dataset:
    """The measured random programs that ship under this name: "cpu"."""
    known = sorted({each.parent.name for each in datasets.DATA.glob(f"*/*{datasets.SUFFIX}")})
    if (own := str(name).strip().lower()) not in known:
        raise ArgumentError(f"there is no data set {name!r:.60}. {suggest(own, known)}")
    files = sorted((datasets.DATA / own).glob(f"*{datasets.SUFFIX}"))
    return Dataset(own, list(itertools.chain(*map(parts.read, files))))
