"""The outcome of one trial."""

from __future__ import annotations

import copy
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from metaschedule import version
from metaschedule.core.candidate import Candidate

STATUSES = ("ok", "build_error", "crash", "timeout", "wrong_result", "slow")
TIMED = ("ok", "slow")  # these have timings at every tuning size; the others are failures
# The fastest of many single measurements is partly the luckiest. It must lead by this much to
# rank above a finalist that was measured again.
UNCONFIRMED_HANDICAP = 1.15
# The runtime options that change a program's time, with their usual values.
_USUAL_CONDITIONS = {"cold": False, "emulate": False, "pin": False, "spin_us": 300}


@dataclass(eq=False)
class Record:
    """The outcome of one trial. Compare records by `cost`.

    Attributes:
        candidate: What was tried.
        status: "ok", "slow" if it was cut short, "build_error", "crash", "timeout" or
            "wrong_result".
        timings: Raw seconds in the order taken, for each tuple of sizes: `()` if it is static.
            Those of a "slow" record are lower bounds.
        error: The cause of a failure.
        final: If it was timed again, as a finalist or in passes, only so many last times count.
        counted: For each tuple of sizes, the positions among those that count, if not all do.
        reference: The time that the workload's untuned kernel took at about the same moment.
        reference_kernel: That kernel's key.
        drift: `reference` over the first such time of that kernel: how far the machine has slowed.
        run: The name of its run.
        order: Its place in that run.
        elapsed: The run's seconds so far.
        phases: This trial's share of those seconds, by phase.
        timestamp: Unix time.
        environment: The hardware, the software and the runtime configuration.
        lowering: The number of the compiler that built it. Times compare only where that is equal.
        metrics: Further named numbers that were measured, such as joules.
        objective: What its run minimises: "seconds", a metric, or with a leading "-" its inverse.
    """

    candidate: Candidate
    status: str = "ok"
    timings: Mapping[tuple[int, ...], tuple[float, ...]] = field(default_factory=dict)
    error: str | None = None
    final: int = 0
    reference: float | None = None
    drift: float = 1.0
    run: str = ""
    order: int = 0
    elapsed: float = 0.0
    phases: Mapping[str, float] = field(default_factory=dict)
    timestamp: float = 0.0
    environment: Mapping[str, Any] = field(default_factory=dict, repr=False)
    lowering: int = field(default_factory=lambda: version.LOWERING)
    reference_kernel: str = ""
    counted: Mapping[tuple[int, ...], tuple[int, ...]] = field(default_factory=dict, repr=False)
    metrics: Mapping[str, float] = field(default_factory=dict)
    objective: str = field(default="seconds", repr=False)

    def __post_init__(self) -> None:
        if not self.candidate.workload._kind.has_compiler:
            self.lowering = 1

    @property
    def failed(self) -> bool:
        """Whether something went wrong. Being cut short is no failure."""
        return self.status not in TIMED

    @property
    def conditions(self) -> str:
        """How it was timed, such as "cold pin", or "" as usual. Unlike ones are ranked apart."""
        return conditions_of(self.environment.get("runtime"))

    @property
    def run_secs(self) -> list[float]:
        """All raw times. A bound is not one."""
        measured = () if self.status == "slow" else self.timings.values()
        return [seconds for times in measured for seconds in times]

    def seconds_at(self, sizes: tuple[int, ...] = ()) -> float:
        """The median time at one tuple of sizes."""
        return statistics.median(self._counted_times(sizes))

    def _counted_times(self, sizes: tuple[int, ...]) -> Sequence[float]:
        if not self.final:
            return self.timings[sizes]
        last, positions = self.timings[sizes][-self.final :], self.counted.get(sizes, ())
        return [seconds for at, seconds in enumerate(last) if at in positions] or last

    @property
    def seconds(self) -> float | None:
        """The median time, or its weighted geometric mean over the sizes. None unless "ok"."""
        return self._mean_over_sizes() if self.status == "ok" else None

    @property
    def slower_than(self) -> float | None:
        """What `seconds` would have exceeded, had it not been cut short. None unless "slow"."""
        return self._mean_over_sizes() if self.status == "slow" else None

    def _mean_over_sizes(self) -> float:
        weights = self.candidate.workload.tuning_sizes
        return float(math.prod(self.seconds_at(at) ** weight for at, weight in weights.items()))

    @property
    def cost(self) -> float:
        """What to compare records by: the objective, by default `seconds` corrected for drift.

        It is infinite for a record without a time.
        """
        if (seconds := self.seconds) is None:
            return math.inf
        return seconds / self.drift if self.objective == "seconds" else self.cost_at()

    def cost_at(self, sizes: tuple[int, ...] = ()) -> float:
        """The objective at one tuple of sizes, or for a trial that was cut short its bound."""
        if self.objective == "seconds":
            return self.seconds_at(sizes) / self.drift
        value = self.metrics.get(self.objective.removeprefix("-"))
        if value is None or self.objective.startswith("-"):
            return 1 / value if value else math.inf
        return value

    @property
    def spread(self) -> float | None:
        """The standard deviation of the repeats over their mean, averaged over the sizes."""
        repeats = map(self._counted_times, self.timings)
        shares = [_variation(times) for times in repeats if len(times) > 1 and any(times)]
        return statistics.fmean(shares) if shares else None


def _variation(times: Sequence[float]) -> float:
    """`statistics.stdev` works in exact fractions, which is too slow for a million records."""
    total, count = math.fsum(times), len(times)
    return math.sqrt(sum((each / total * count - 1) ** 2 for each in times) / (count - 1))


def copies(records: Iterable[Record]) -> list[Record]:
    """What a plug-in is handed, so that nothing that it does to them changes a result."""
    found = [copy.copy(each) for each in records]
    for each in found:
        each.timings = {sizes: tuple(times) for sizes, times in each.timings.items()}
        each.phases, each.metrics = dict(each.phases), dict(each.metrics)
        each.counted, each.environment = dict(each.counted), dict(each.environment)
    return found


def rank(record: Record) -> float:
    """What the best record is chosen by; lower is better."""
    return record.cost * handicap(record.final)


def handicap(final: int) -> float:
    return 1.0 if final else UNCONFIRMED_HANDICAP


def is_current(record: Record) -> bool:
    """Whether measuring it today would time the same code."""
    return record.lowering == version.LOWERING or not record.candidate.workload._kind.has_compiler


def preference(lowering: int) -> tuple[bool, int]:
    """A sort key: today's lowering, and then the newest."""
    return lowering != version.LOWERING, -lowering


def conditions_of(runtime: Any) -> str:
    """`Record.conditions` for a mapping of runtime options: a word for each unusual one."""
    if not isinstance(runtime, Mapping):
        return ""
    return " ".join(
        name if isinstance(usual, bool) else f"{name}={runtime[name]}"
        for name, usual in _USUAL_CONDITIONS.items()
        if runtime.get(name) not in (None, usual)
    )


def is_conditions(text: Any) -> bool:
    return isinstance(text, str) and all(
        word.partition("=")[0] in _USUAL_CONDITIONS for word in text.split()
    )


def likeness(found: str, wanted: str) -> tuple[bool, int, str]:
    """A sort key for conditions: the wanted ones, then those nearest. Cold or warm matters most."""
    differences = set(found.split()) ^ set(wanted.split())
    return "cold" in differences, len(differences), found


def measured_under(record: Record, wanted: str) -> bool:
    """Whether it has these conditions. A trial that never ran goes with any."""
    return record.conditions == wanted or (record.failed and not record.environment)


def comparable(records: Iterable[Record], wanted: str = "") -> list[Record]:
    """Those of one lowering and one set of conditions: the preferred among the successful records.

    That is today's lowering or else the newest, and the conditions nearest to `wanted`.
    """
    listed = list(records)
    successful = [each for each in listed if each.status == "ok"]
    kinds = {(each.lowering, each.conditions) for each in successful or listed}
    if not kinds:
        return []
    lowering, chosen = min(kinds, key=lambda each: (preference(each[0]), likeness(each[1], wanted)))
    return [each for each in listed if each.lowering == lowering and measured_under(each, chosen)]


def best_of(records: Iterable[Record], wanted: str = "") -> Record | None:
    successful = (each for each in records if each.status == "ok")
    return min(comparable(successful, wanted), key=rank, default=None)
