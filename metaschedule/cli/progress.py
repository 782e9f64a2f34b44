"""The progress of a run: a live table on a terminal, plain lines in a pipe.

All drawing happens inside the callbacks, between measurements. A refresh thread would take a
core from the kernel that is being timed.
"""

from __future__ import annotations

import datetime
import math
import time
from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live

from metaschedule.cli.output import duration, gflops, label, printable, rate, table
from metaschedule.core.record import Record, best_of
from metaschedule.tuning.interfaces import Callback, Task

_REDRAW_SECONDS = 0.25
_LINE_SECONDS = 2.0


def estimate(bests: dict[Task, Record | None]) -> float | None:
    """The time of all tasks, each as often as it occurs; None until each has a kernel."""
    times = [task.weight * (best.seconds or 0.0) for task, best in bests.items() if best]
    return sum(times) if len(times) == len(bests) else None


class Progress(Callback):
    def __init__(self, console: Console, time_limit: float | None) -> None:
        self.tasks: Sequence[Task] = ()
        self.measured = 0  # by this call, without the trials of a resumed run
        self._console, self._time_limit = console, time_limit
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._started = time.monotonic()

    def on_start(self, tasks: Sequence[Task], trials: int | None) -> None:
        self.tasks, self._trials = tasks, trials
        self._bests = {task: task.best for task in tasks}
        self._earlier = self._done = sum(len(task.records) for task in tasks)
        self._drawn = -math.inf
        what = label(tasks[0].workload) if len(tasks) == 1 else f"{len(tasks)} workloads"
        resumed = f", resuming after {self._earlier} trials" if self._earlier else ""
        self._say(f"Tuning {what} for {tasks[0].target}{resumed}")
        if self._console.is_interactive:
            self._live.start()
            self._draw(tasks[0])

    def on_record(self, task: Task, record: Record) -> None:
        self.measured += 1
        self._done += 1
        if self._done == self._earlier + 1:  # the pace counts from here, without the start-up
            self._began = time.monotonic()
        self._bests[task] = best_of(filter(None, [self._bests[task], record]))
        pause = _REDRAW_SECONDS if self._console.is_interactive else _LINE_SECONDS
        last = self._done == self._trials
        if last or time.monotonic() - self._drawn >= pause:
            self._draw(task)
            self._drawn = time.monotonic()

    def on_finish(self, tasks: Sequence[Task]) -> None:
        self._live.stop()

    def _draw(self, current: Task) -> None:
        if not self._console.is_interactive:
            name, _, _, seconds, speed = self._row(current)
            self._say(
                f"{self._status()}; {name}: best {seconds}" + f", {speed} GFLOP/s" * (speed != "-")
            )
            return
        # More tasks than lines: show the screenful that holds the one being tuned.
        room = max(self._console.height - 4, 1)
        first = self.tasks.index(current) // room * room
        rows = map(self._row, self.tasks[first : first + room])
        header = ("workload", "weight", "trials", "best", "GFLOP/s")
        self._live.update(Group(table(header, rows), self._status()), refresh=True)

    def _row(self, task: Task) -> tuple[object, ...]:
        best = self._bests[task]
        speed = duration(best.seconds if best else None), rate(gflops(best))
        return label(task.workload), f"{task.weight:g}", len(task.records), *speed

    def _status(self) -> str:
        done, now = self._done, time.monotonic()
        parts = [f"{done} trials" if self._trials is None else f"{done}/{self._trials} trials"]
        left = [] if self._time_limit is None else [self._started + self._time_limit - now]
        if self._trials is not None and done > self._earlier + 1:
            left.append((self._trials - done) * (now - self._began) / (done - self._earlier - 1))
        if left and min(left) < datetime.timedelta.max.total_seconds() / 2:
            parts.append(f"{datetime.timedelta(seconds=round(max(min(left), 0)))} left")
        if len(self.tasks) > 1:
            parts.append(f"estimated total {duration(estimate(self._bests))}")
        return ", ".join(parts)

    def _say(self, line: str) -> None:
        self._console.print(printable(line), soft_wrap=True)
