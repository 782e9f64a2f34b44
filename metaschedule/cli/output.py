"""How workloads and records are shown: as JSON for programs, and as text for people."""

from __future__ import annotations

import contextlib
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from metaschedule.core.plugins import name_of
from metaschedule.core.record import TIMED, Record

INTERRUPTED = 130  # what a shell reports for Ctrl-C
_PIPE_WIDTH = 10_000  # a pipe has no edge to wrap or crop at


def open_console(stderr: bool = False) -> Console:
    """A console that prints names as they are, whatever markup they resemble."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    """Text without the control characters that would steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def prints_aside(as_json: bool) -> contextlib.AbstractContextManager[object]:
    """What a plug-in prints must not end up inside the JSON."""
    return contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, default=name_of))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> Table:
    """A table whose first `left` columns are text, and the rest numbers."""
    result = Table(box=None, pad_edge=False)
    for position, title in enumerate(header):
        numeric = position >= left
        result.add_column(title, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        result.add_row(*map(printable, row))
    return result


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.4g} {unit}"
    return f"{seconds / 1e-9:.4g} ns"


def pairs(values: dict[str, Any], separator: str) -> str:
    return separator.join(f"{name}={value}" for name, value in values.items())


def rate(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def label(workload: Any) -> str:
    """The name and the input shapes, which tell the layers of a model apart."""
    shapes = [f"[{','.join(map(str, shape))}]" for shape in workload._input_shapes()[:2]]
    return " ".join([workload.name, *shapes])


def gflops(record: Record | None, sizes: tuple[int, ...] | None = None) -> float | None:
    """The speed at `sizes`, or over all of them. Foreign records do not say what they compute."""
    if record is None:
        return None
    workload = record.candidate.workload
    seconds = record.seconds if sizes is None else record.seconds_at(sizes)
    flops = workload.flops(**dict(zip(workload.size_names, sizes or ())))
    return flops / seconds / 1e9 if seconds and flops is not None else None


def describe_task(
    workload: Any, target: Any, outcomes: Counter[tuple[str, str | None]], best: Record | None
) -> dict[str, Any]:
    """What `tune --json` and `show --json` say about one workload on one target.

    `outcomes` has the number of records with each status and error.
    """
    causes = Counter({each: count for each, count in outcomes.items() if each[0] not in TIMED})
    return {
        "workload": workload.name,
        "key": workload.key,
        "label": label(workload),
        "args_info": [info.as_json() for info in workload.args_info] or None,
        "target": target.key,
        "trials": outcomes.total(),
        "failed": causes.total(),
        "slow": sum(count for (status, _), count in outcomes.items() if status == "slow"),
        "failures": [
            {"status": status, "error": error, "count": count}
            for (status, error), count in causes.most_common()
        ],
        "best": None if best is None else _describe_best(best),
    }


def _describe_best(record: Record) -> dict[str, Any]:
    workload = record.candidate.workload
    return {
        "seconds": record.seconds,
        "gflops": gflops(record),
        "spread": record.spread,
        "run": record.run,
        "order": record.order,
        "lowering": record.lowering,
        "sizes": [
            {
                "at": dict(zip(workload.size_names, sizes)),
                "seconds": record.seconds_at(sizes),
                "gflops": gflops(record, sizes),
            }
            for sizes in workload.tuning_sizes
            if sizes
        ],
        "trace": str(record.candidate.trace),
        "configuration": record.candidate.configuration if workload.parameters else {},
        "metrics": dict(record.metrics),
    }


RESULT_HEADER = ("trials", "failed", "best", "spread", "GFLOP/s")


def result_cells(task: dict[str, Any]) -> list[object]:
    """The columns of `RESULT_HEADER`, from what `describe_task` gave."""
    best = task["best"] or {}
    seconds, speed = duration(best.get("seconds")), rate(best.get("gflops"))
    return [task["trials"], task["failed"], seconds, percent(best.get("spread")), speed]


def failure_lines(task: dict[str, Any], limit: int) -> list[str]:
    """The commonest causes of failure, a line each."""
    lines = [
        f"{each['count']} {each['status']}: {' '.join((each['error'] or 'no cause').split()):.200}"
        for each in task["failures"]
    ]
    return lines[:limit] + ([f"and {len(lines) - limit} more causes"] if lines[limit:] else [])


def counter(unit: str) -> Callable[[int, int], None]:
    """Progress on standard error: one line on a terminal, and at most twenty in a pipe."""

    def progress(done: int, total: int) -> None:
        text = f"{done} of {total} {unit}"
        if sys.stderr.isatty():
            print(f"{text}\r", end=" " * len(text) + "\r" if done == total else "", file=sys.stderr)
        elif done * 20 // total > (done - 1) * 20 // total:
            print(text, file=sys.stderr, flush=True)

    return progress
