"""Records as rows of plain values and JSON texts, which is how they are stored and dumped."""

from __future__ import annotations

import functools
import json
import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

from metaschedule.core.candidate import Candidate
from metaschedule.core.errors import ArgumentError, FormatError, MetaScheduleError
from metaschedule.core.record import STATUSES, Record
from metaschedule.core.stored import StoredTrace, as_tuples, plain_text, to_text
from metaschedule.core.tunable import kind_of_stored

# What reading JSON of the wrong shape raises.
MALFORMED = (
    MetaScheduleError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError,
    RecursionError,
)  # fmt: skip
LARGEST = 1e15


class Row(NamedTuple):
    """A record. The fields from `timings` on are JSON; from `workload` on, records share them."""

    run: str
    order: int
    status: str
    error: str | None
    key: str
    final: int
    reference: float | None
    drift: float
    elapsed: float
    timestamp: float
    lowering: int
    reference_kernel: str
    timings: str
    counted: str
    metrics: str
    phases: str
    decisions: str
    samples: str
    workload: str
    target: str
    environment: str
    sketch: str

    @property
    def shared(self) -> tuple[str, ...]:
        return self.workload, self.target, self.environment, self.sketch


FIRST_JSON = Row._fields.index("timings")
FIRST_SHARED = Row._fields.index("workload")


def to_row(record: Record) -> Row:
    """A record that could not be read back is refused: it would spoil its workload's queries."""
    if not isinstance(record, Record):
        raise ArgumentError(f"a database stores records, not {record!r:.60}")
    try:
        _check(record)
        return _to_row(record)
    except (FormatError, ValueError, TypeError) as error:
        raise ArgumentError(f"cannot store a record of {record.candidate!r:.80}: {error}") from None


def _check(record: Record) -> None:
    if record.status not in STATUSES:
        raise FormatError(f"unknown status {record.status!r:.60}")
    wanted = record.candidate.workload.tuning_sizes
    if not record.failed and not all(map(record.timings.get, wanted)):
        how = "succeeded" if record.status == "ok" else "was cut short"
        raise FormatError(f"it {how}, but lacks timings")
    own = record.order, record.final, record.reference or 0, record.elapsed, record.timestamp
    for group in ((*own, record.drift, record.lowering), *record.timings.values()):
        for number in group:
            if not 0 <= number < LARGEST:
                raise FormatError(f"{number!r:.40} is not a time or a count")
    if not all(0 <= each < LARGEST for own in record.counted.values() for each in own):
        raise FormatError("`counted` must list positions among its final times")
    if not record.drift:
        raise FormatError("its drift is zero")


def _to_row(record: Record) -> Row:
    candidate = record.candidate
    trace = candidate._stored_trace()
    return Row(
        plain_text(record.run),
        int(record.order),
        record.status,
        None if record.error is None else plain_text(str(record.error)),
        candidate.key,
        int(record.final),
        record.reference and float(record.reference),
        float(record.drift),
        float(record.elapsed),
        float(record.timestamp),
        int(record.lowering),
        plain_text(record.reference_kernel),
        _numbers_to_text([[sizes, times] for sizes, times in record.timings.items()]),
        _numbers_to_text(list(record.counted.items())),
        to_text(as_metrics(record.metrics)),
        _numbers_to_text({name: _finite(seconds) for name, seconds in record.phases.items()}),
        _strictly_to_text(candidate.decisions),
        _numbers_to_text(trace.samples),
        candidate.workload._text,
        _target_text(candidate.target, *vars(candidate.target).values()),
        _numbers_to_text(dict(record.environment)),
        trace.sketch,
    )


def from_row(row: Row, workload: Any = None) -> Record:
    """The record of a row, holding `workload` in place of the equal one that was stored."""
    try:
        fields: list[Any] = list(row)
        fields[FIRST_JSON:FIRST_SHARED] = map(json.loads, fields[FIRST_JSON:FIRST_SHARED])
        return restore(Row(*fields), workload)
    except MALFORMED as error:
        raise FormatError(f"a stored record of run {row.run!r} is damaged: {error}") from None


def restore(row: Any, workload: Any = None) -> Record:
    """Like `from_row`, for a row whose own JSON is parsed already. The sketch is not read."""
    stored, target = parse_workload(row.workload), parse_target(row.target)
    decisions, samples = as_tuples(list(row.decisions)), as_tuples(list(row.samples))
    key = plain_text(row.key)
    most = row.sketch.count("],[") + 1  # no sketch has more instructions than lists
    if not all(type(index) is int and 0 <= index < most for index, _ in samples):
        raise FormatError("it has a decision for no instruction")
    if ('"foreign":' in row.target) == stored._kind.has_compiler:
        raise FormatError("its workload and its target come from different tuners")
    trace = StoredTrace(row.sketch, samples, workload and stored._kind.renaming(stored, workload))
    candidate = Candidate._restore(workload or stored, trace, target, decisions, key)
    timings = {tuple(map(_whole, at)): tuple(map(amount, times)) for at, times in row.timings}
    record = Record(
        candidate,
        row.status,
        timings,
        None if row.error is None else plain_text(row.error),
        _whole(row.final),
        None if row.reference is None else amount(row.reference),
        amount(row.drift),
        plain_text(row.run),
        _whole(row.order),
        amount(row.elapsed),
        {name: _finite(seconds) for name, seconds in row.phases.items()},
        amount(row.timestamp),
        _environment(row.environment),
        _whole(row.lowering),
        plain_text(row.reference_kernel),
        {tuple(map(_whole, at)): tuple(map(_whole, positions)) for at, positions in row.counted},
        as_metrics(row.metrics),
    )
    _check(record)
    return record


def amount(value: Any) -> float:
    if type(value) not in (float, int) or not 0 <= value < LARGEST:
        raise FormatError(f"{value!r:.40} is not a time")
    return float(value)


def as_metrics(given: Any) -> dict[str, float]:
    if isinstance(given, Mapping) and all(
        isinstance(name, str) and is_finite_number(value) for name, value in given.items()
    ):
        return {name: float(value) for name, value in given.items()}
    raise FormatError(f"metrics map names to finite numbers, unlike {given!r:.60}")


def is_finite_number(value: Any) -> bool:
    try:
        return isinstance(value, numbers.Real) and math.isfinite(value)
    except OverflowError:  # an integer beyond any float
        return False


def _finite(value: Any) -> float:
    if not -LARGEST < value < LARGEST:
        raise FormatError(f"{value!r:.40} is not a time")
    return float(value)


def _whole(value: Any) -> int:
    if type(value) is not int or not 0 <= value < LARGEST:
        raise FormatError(f"{value!r:.40} is not a count")
    return value


@functools.lru_cache(maxsize=1024)
def parse_workload(text: str) -> Any:
    data = json.loads(text)
    return kind_of_stored(data).read_workload(data)


@functools.lru_cache(maxsize=256)
def parse_target(text: str) -> Any:
    data = json.loads(text)
    return kind_of_stored(data).read_target(data)


@functools.lru_cache(maxsize=256)
def _target_text(target: Any, *_fields: Any) -> str:
    """Equal targets may differ in their cache sizes, so the fields are part of the cache's key."""
    return to_text(target.as_json())


@functools.lru_cache(maxsize=256)
def _environment(text: str) -> Mapping[str, Any]:
    return dict(json.loads(text).items())


def _plain(value: Any) -> Any:
    """A plug-in may hand over NumPy's numbers, or any mapping."""
    if isinstance(value, Mapping):
        return dict(value)
    if not hasattr(value, "tolist"):
        raise FormatError(f"{value!r:.60} is not JSON data")
    return value.tolist()


_numbers_to_text = json.JSONEncoder(separators=(",", ":"), default=_plain).encode
_strictly_to_text = json.JSONEncoder(separators=(",", ":"), default=_plain, allow_nan=False).encode
