"""A task scheduler that treats all tasks alike."""

from collections import Counter
from collections.abc import Sequence

import metaschedule as ms


class RoundRobin(ms.TaskScheduler):
    """Gives each task a batch in turn; on resuming, first those with the fewest trials."""

    def __init__(self) -> None:
        self._turns: Counter[ms.Task] = Counter()

    def choose(self, tasks: Sequence[ms.Task]) -> ms.Task:
        task = min(tasks, key=lambda each: (self._turns[each], len(each.records)))
        self._turns[task] += 1
        return task
