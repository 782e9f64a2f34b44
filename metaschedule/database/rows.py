"""Records as rows of plain values and JSON texts, which is how they are stored and dumped."""

from __future__ import annotations

import functools
import json
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from metaschedule.core.candidate import Candidate
from metaschedule.core.errors import ArgumentError, FormatError, MetaScheduleError
from metaschedule.core.record import STATUSES, TIMED, Record
from metaschedule.core.stored import StoredTrace, as_tuples, plain_text, to_text
from metaschedule.core.tunable import kind_of_stored

# What reading JSON of the wrong shape raises.
MALFORMED = (
    MetaScheduleError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError,
    RecursionError,
)  # fmt: skip
LARGEST = 1e15
_NO_NUMBERS = {str, bool, list, dict, type(None)}  # the other types of JSON
_BySizes: TypeAlias = Iterable[tuple[Any, Any]]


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
    candidate = record.candidate
    try:
        timings, counted = record.timings.items(), record.counted.items()
        fields = _checked(record, candidate.workload, timings, counted)
        trace = candidate._stored_trace()
        return Row(
            timings=to_text(list(fields.pop("timings").items())),
            counted=to_text(list(fields.pop("counted").items())),
            metrics=to_text(fields.pop("metrics")),
            phases=to_text(fields.pop("phases")),
            key=candidate.key,
            decisions=_strictly_to_text(candidate.decisions),
            samples=_numbers_to_text(trace.samples),
            workload=candidate.workload._text,
            target=_target_text(candidate.target, *vars(candidate.target).values()),
            environment=_numbers_to_text(dict(record.environment)),
            sketch=trace.sketch,
            **fields,
        )
    except (FormatError, ValueError, TypeError) as error:
        raise ArgumentError(f"cannot store a record of {candidate!r:.80}: {error}") from None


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
    fields = _checked(row, candidate.workload, row.timings, row.counted)
    return Record(candidate, **fields, environment=_environment(row.environment))


def _checked(source: Any, workload: Any, timings: _BySizes, counted: _BySizes) -> dict[str, Any]:
    """The fields that a record and its row have in common, as plain values, from either."""
    if source.status not in STATUSES:
        raise FormatError(f"unknown status {source.status!r:.60}")
    times = {tuple(map(_whole, at)): tuple(map(amount, each)) for at, each in timings}
    if source.status in TIMED and not all(map(times.get, workload.tuning_sizes)):
        how = "succeeded" if source.status == "ok" else "was cut short"
        raise FormatError(f"it {how}, but lacks timings")
    if not source.drift:
        raise FormatError("its drift is zero")
    return {
        **{name: plain_text(getattr(source, name)) for name in ("run", "reference_kernel")},
        **{name: _whole(getattr(source, name)) for name in ("order", "final", "lowering")},
        **{name: amount(getattr(source, name)) for name in ("drift", "elapsed", "timestamp")},
        "status": source.status,
        "error": None if source.error is None else plain_text(str(source.error)),
        "reference": None if source.reference is None else amount(source.reference),
        "timings": times,
        "counted": {tuple(map(_whole, at)): tuple(map(_whole, each)) for at, each in counted},
        "metrics": as_metrics(source.metrics),
        "phases": {name: amount(seconds, -LARGEST) for name, seconds in source.phases.items()},
    }


def amount(value: Any, least: float = 0) -> float:
    if type(value) in _NO_NUMBERS or not least <= value < LARGEST:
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


def _whole(value: Any) -> int:
    if not hasattr(value, "__index__") or not 0 <= value < LARGEST:
        raise FormatError(f"{value!r:.40} is not a count")
    return int(value)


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
