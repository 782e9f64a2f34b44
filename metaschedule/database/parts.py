"""The compact form of the data that ships: JSON, compressed with xz.

A part is `{"version": 2, "batches": [...]}`. A batch holds records that share their workload,
target, environment, run and drift, as a column for each other field. Times keep four digits.

Traces take most of the room, since in the wide space no two share a sketch. Their instructions
recur, but for the numbers of their handles. So a batch has the distinct `instructions` with those
left out, and a sketch is their indices and the differences between its successive handles.
"""

from __future__ import annotations

import itertools
import json
import lzma
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from metaschedule.core.record import Record
from metaschedule.core.stored import to_text
from metaschedule.database import rows
from metaschedule.database.files import replacing
from metaschedule.database.rows import Row

FORMAT_VERSION = 2
_DRIFT = ("reference_kernel", "reference", "drift")
_SHARED = ("workload", "target", "environment", "run", "lowering", *_DRIFT)
_PLAIN = ("order", "status", "error", "key", "final")
_HANDLE = re.compile(r'(?<=\{"[blv]":)\d+(?=\})')


class Batch:
    """`split` is what the records are for, and `task` the keys of their workload and target."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        self._data, self.split, self.run = data, str(data["split"]), str(data["run"])
        self.workload = rows.parse_workload(data["workload"])
        self.target = rows.parse_target(data["target"])
        self.task: tuple[str, str] = self.workload.key, self.target.key

    def rows(self) -> Iterator[Row]:
        data, elapsed = self._data, 0.0
        shared = {name: data[name] for name in (*_SHARED, "timestamp")}
        texts, points = data["instructions"], list(self.workload.tuning_sizes)
        samplers = [text.startswith('["sample_') for text in texts]
        for place, number in enumerate(data["sketch"]):
            indices, steps = data["sketches"][number], data["handles"][number]
            body = ",".join([texts[i] for i in indices]) % tuple(itertools.accumulate(steps))
            sampled = [at for at, index in enumerate(indices) if samplers[index]]
            elapsed += sum(data["phases"][place])
            yield Row(
                **shared,
                **{name: data[name][place] for name in _PLAIN},
                elapsed=elapsed,
                timings=to_text(list(zip(points, data["timings"][place]))),
                counted=to_text(data["counted"][place]) if "counted" in data else "[]",
                metrics=to_text(data["metrics"][place]) if "metrics" in data else "{}",
                phases=to_text(dict(zip(("build", "run"), data["phases"][place]))),
                decisions=to_text(data["decisions"][place]),
                samples=to_text(list(zip(sampled, data["samples"][place]))),
                sketch=f'{{"version":1,"instructions":[{body}]}}',
            )


def read(path: Path) -> list[Batch]:
    return [Batch(each) for each in json.loads(lzma.decompress(path.read_bytes()))["batches"]]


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
