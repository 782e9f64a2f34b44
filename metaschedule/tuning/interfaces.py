"""What the tuning loop asks of its plug-ins."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from metaschedule.core.candidate import Candidate
from metaschedule.core.record import Record, best_of
from metaschedule.core.space import Space
from metaschedule.tuning.sources import Source


class CostModel(ABC):
    """Ranks candidates without running them.

    A model may also have `uncertainty(candidates)`, in the units of its scores, `save(path)`,
    `load(path)`, and `for_space(space)`, which is told of each space before its search. One that
    has learned beforehand has `trained_on`: the number of records for each workload's key. With
    `transfer_limit(source)`, it gets at most so many records of a table that `compare` transfers.
    """

    @abstractmethod
    def update(self, records: Sequence[Record]) -> None:
        """Learn from more records: of any workloads, failures included, perhaps none."""

    @abstractmethod
    def predict(self, candidates: Sequence[Candidate]) -> np.ndarray | Sequence[float]:
        """A score for each candidate. Within a workload, higher is faster."""


class FeatureExtractor(ABC):
    """Turns candidates into numbers. `names` may label the columns."""

    names: Sequence[str] = ()

    @abstractmethod
    def extract(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """A matrix with one row for each candidate."""


class _Budget:
    """Notes that it was read: a search that plans by its budget is another search with another."""

    def __get__(self, context: SearchContext | None, owner: object = None) -> int | None:
        if context is None:
            return None
        vars(context)["_planned"] = True
        return cast("int | None", vars(context)["_trials"])

    def __set__(self, context: SearchContext, trials: int | None) -> None:
        vars(context).update(_trials=trials, _planned=False)


@dataclass(frozen=True)
class SearchContext:
    """What a strategy has to work with: `workload`, `target`, `space`, `cost_model`, and these.

    Attributes:
        rng: Draw only from this, so that a seed repeats the run.
        history: This compiler's earlier records of this workload and target, those of a resumed
            run included. They may come from another space: use `space.adopt`.
        trials: The most that is left to spend, or None under a time limit alone.
        related: The best records of another compiler, of the nearest shapes and of other devices.
            They are seeds, whose times do not compare with yours.
        transfer: The whole tables of those devices and shapes.
    """

    workload: Any
    target: Any
    space: Space
    cost_model: CostModel
    rng: np.random.Generator
    history: Sequence[Record] = ()
    trials: int | None = None
    related: Sequence[Record] = ()
    transfer: Sequence[Source] = ()


SearchContext.trials = _Budget()  # type: ignore[assignment]


class SearchStrategy(ABC):
    """Proposes candidates, and is told how they did.

    Like a cost model, it may have `resolved()`: its options, with what each default came to.
    """

    context: SearchContext

    def start(self, context: SearchContext) -> None:
        """Called once, before the first `ask`. It keeps `self.context`."""
        self.context = context

    @abstractmethod
    def ask(self, n: int) -> Sequence[Candidate]:
        """At most `n` candidates. `[]` ends the search, as do 200 rounds of repeats."""

    def tell(self, records: Sequence[Record]) -> None:  # noqa: B027
        """Each candidate asked is told once, perhaps late. The cost model has seen it already.

        A duplicate is told its earlier record, and costs no trial. When a run is interrupted, those
        still waiting are not told. The records are copies.
        """


@dataclass(eq=False)
class Task:
    """A `workload` being tuned for a `target`, with this run's `records` and the earlier `history`.

    `weight` is how often it occurs, and `done` tells that its search has ended.
    """

    workload: Any
    target: Any
    weight: float = 1.0
    records: list[Record] = field(default_factory=list)
    history: list[Record] = field(default_factory=list, repr=False)
    done: bool = False
    _leader: tuple[int, Record | None] = field(default=(0, None), init=False, repr=False)

    @property
    def best(self) -> Record | None:
        """The run's best; the best from earlier runs while it has none."""
        seen, leader = self._leader  # callbacks ask after every trial, so look only at the new
        leader = best_of(filter(None, [leader, *self.records[seen:]]))
        self._leader = len(self.records), leader
        return leader or best_of(self.history)


class TaskScheduler(ABC):
    """Shares a budget among workloads.

    It may also have `trials_for(task, most)`, to give the task that it chose a smaller batch.
    """

    @abstractmethod
    def choose(self, tasks: Sequence[Task]) -> Task:
        """Which of the unfinished `tasks` gets the next batch of trials."""


class Callback:
    """Watches a run. A plain function of `(task, record)` serves as `on_record`."""

    def on_start(self, tasks: Sequence[Task], trials: int | None) -> None:
        """`trials` is the run's total, those of a resumed run included."""

    def on_record(self, task: Task, record: Record) -> None:
        """A record has been stored."""

    def on_finish(self, tasks: Sequence[Task]) -> None:
        """The run is over, however it ended."""
