"""Where the measurements that ship lie, and how their runs and splits are named."""

from __future__ import annotations

from pathlib import Path

from metaschedule.core.record import Record

DATA = Path(__file__).parent / "data"
SUFFIX = ".json.xz"
TRAIN = "train"
SEARCHED = "cpu-search"  # the data set of searches' trials. The others hold random samples.


def space_of(record: Record) -> str:
    return record.run.partition("/")[0]
