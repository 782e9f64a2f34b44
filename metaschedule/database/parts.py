"""The compact form of the data that ships: JSON, compressed with xz.

A part is `{"version": 2, "batches": [...]}`. A batch holds records that share their workload,
target, environment, run and drift, as a column for each other field. Times keep four digits.

Traces take most of the room, since in the wide space no two share a sketch. Their instructions
recur, but for the numbers of their handles. So a batch has the distinct `instructions` with those
left out, and a sketch is their indices and the differences between its successive handles.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import lzma
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from metaschedule.core.candidate import Candidate
from metaschedule.core.record import Record
from metaschedule.core.stored import StoredTrace, as_tuples, to_text
from metaschedule.database import rows
from metaschedule.database.files import replacing
from metaschedule.database.rows import Row

FORMAT_VERSION = 2
_DRIFT = ("reference_kernel", "reference", "drift")
_SHARED = ("workload", "target", "environment", "run", "lowering", *_DRIFT)
_PLAIN = ("order", "status", "error", "key", "final")
_NESTED = ("timings", "phases", "counted", "metrics", "decisions")
_HANDLE = re.compile(r'(?<=\{"[blv]":)\d+(?=\})')


class Batch:
    """`split` is what the records are for, and `task` the keys of their workload and target.

    `origin` is a digest of its file.
    """

    def __init__(self, data: Mapping[str, Any], origin: str) -> None:
        self.origin = origin
        self._data, self.split, self.run = data, str(data["split"]), str(data["run"])
        self.workload = rows.parse_workload(data["workload"])
        self.target = rows.parse_target(data["target"])
        self.task: tuple[str, str] = self.workload.key, self.target.key

    def records(self) -> list[Record]:
        """A table has tens of thousands, so a trace is unpacked only when it is asked for."""
        data, points = self._data, list(self.workload.tuning_sizes)
        shared = {name: data[name] for name in ("run", "lowering", "timestamp", *_DRIFT)}
        shared["environment"] = json.loads(data["environment"])
        none = itertools.repeat(())
        columns = [data.get(name, none) for name in (*_PLAIN, *_NESTED)]
        found, elapsed = [], 0.0
        for place, row in enumerate(zip(*columns)):
            order, status, error, key, final, timings, phases, counted, metrics, point = row
            trace = functools.partial(self._trace, place)
            candidate = Candidate._restore(self.workload, trace, self.target, as_tuples(point), key)
            elapsed += sum(phases)
            found.append(
                Record(
                    candidate,
                    status,
                    dict(zip(points, map(tuple, timings))),
                    error,
                    final,
                    order=order,
                    elapsed=elapsed,
                    phases=dict(zip(("build", "run"), phases)),
                    counted=dict(as_tuples(counted)) if counted else {},
                    metrics=dict(metrics),
                    **shared,
                )
            )
        return found

    def _trace(self, place: int) -> StoredTrace:
        data, number = self._data, self._data["sketch"][place]
        texts = [data["instructions"][index] for index in data["sketches"][number]]
        body = ",".join(texts) % tuple(itertools.accumulate(data["handles"][number]))
        sampled = [at for at, text in enumerate(texts) if text.startswith('["sample_')]
        samples = tuple(zip(sampled, as_tuples(data["samples"][place])))
        return StoredTrace(f'{{"version":1,"instructions":[{body}]}}', samples, shipped=True)


def read(path: Path) -> list[Batch]:
    origin = hashlib.sha256(packed := path.read_bytes()).hexdigest()
    return [Batch(each, origin) for each in json.loads(lzma.decompress(packed))["batches"]]


def write(path: Path, records: Iterable[tuple[Record, str]]) -> None:
    """Each record comes with its split."""
    groups: dict[tuple[Any, ...], list[tuple[Record, Row]]] = {}
    for record, split in records:
        row = rows.to_row(record)
        groups.setdefault((split, *[getattr(row, e) for e in _SHARED]), []).append((record, row))
    batches = [dict(zip(("split", *_SHARED), key)) | _columns(own) for key, own in groups.items()]
    text = to_text({"version": FORMAT_VERSION, "batches": batches})
    with replacing(path) as file:
        file.write(lzma.compress(text.encode(), preset=9 | lzma.PRESET_EXTREME))


def _columns(pairs: Sequence[tuple[Record, Row]]) -> dict[str, Any]:
    records, found = zip(*pairs)
    numbers = {text: n for n, text in enumerate(dict.fromkeys(row.sketch for row in found))}
    known: dict[str, int] = {}
    sketches, handles = [], []
    for sketch in numbers:
        texts = [to_text(e).replace("%", "%%") for e in json.loads(sketch)["instructions"]]
        sketches.append([known.setdefault(_HANDLE.sub("%d", text), len(known)) for text in texts])
        used = [0, *map(int, _HANDLE.findall(sketch))]
        handles.append([after - before for before, after in itertools.pairwise(used)])
    points = records[0].candidate.workload.tuning_sizes
    return {name: [getattr(row, name) for row in found] for name in _PLAIN} | {
        "timestamp": found[0].timestamp,
        "timings": [
            [_rounded(each.timings[at], 4) for at in points if not each.failed] for each in records
        ],
        "phases": [_rounded([e.phases.get(p, 0) for p in ("build", "run")], 2) for e in records],
        "counted": [json.loads(row.counted) for row in found],
        "metrics": [json.loads(row.metrics) for row in found],
        "decisions": [json.loads(row.decisions) for row in found],
        "samples": [[value for _, value in json.loads(row.samples)] for row in found],
        "instructions": list(known),
        "sketch": [numbers[row.sketch] for row in found],
        "sketches": sketches,
        "handles": handles,
    }


def _rounded(values: Iterable[float], digits: int) -> list[float]:
    return [float(f"{each:.{digits}g}") for each in values]
