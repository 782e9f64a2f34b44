"""The folder of a comparison: a set of runs that only grows, and the calls that asked for them.

experiment.json   says what the folder is. In versions 1 and 2 it lists the runs of the last call
calls/*.json      the settings of a call, its labels, and the versions that it ran with
runs/*.json       one finished run each, named after its identity and its trials
finals/*.json     the winners of one workload and seed, timed side by side
spaces/*.json     the size of a space, and a replayed one's times
source/           the plug-ins' files: see `sources.py`
records.db        the records of live runs, finished or not
"""

from __future__ import annotations

import contextlib
import fnmatch
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from metaschedule.core.errors import ArgumentError, FormatError
from metaschedule.database.files import replacing
from metaschedule.research.runs import Run

FORMAT_VERSION = 3
INDEX, DATABASE = "experiment.json", "records.db"


class Folder:
    """JSON files by their path below `path`. Without one, they stay in memory."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None else Path(path)
        self._read: dict[str, dict[str, Any]] = {}

    def create(self) -> None:
        if self.path is not None and self.path.exists() and not self.path.is_dir():
            raise ArgumentError(
                f"out names the folder of a comparison, and {str(self.path)!r} is a file"
            )
        if self.read(INDEX) is None:
            self.write(INDEX, {"format": "metaschedule-comparison"})

    def names(self, pattern: str) -> list[str]:
        if self.path is None:
            return sorted(fnmatch.filter(self._read, pattern))
        return sorted(each.relative_to(self.path).as_posix() for each in self.path.glob(pattern))

    def remember(self, name: str, data: dict[str, Any]) -> None:
        """Have this file in memory alone."""
        self._read[name] = data

    def write(self, name: str, data: dict[str, Any]) -> None:
        self.remember(name, data)
        if self.path is not None:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path / name) as file:
                file.write(json.dumps({"version": FORMAT_VERSION, **data}).encode())

    def read(self, name: str) -> dict[str, Any] | None:
        if name not in self._read and self.path is not None and (self.path / name).is_file():
            with self.reading(name):
                data = json.loads((self.path / name).read_bytes())
                version = data.pop("version")
            if version not in range(1, FORMAT_VERSION + 1):
                raise FormatError(
                    f"{self.path / name} is not of format {FORMAT_VERSION}. Upgrade metaschedule."
                )
            self._read[name] = data
        return self._read.get(name)

    def run(self, name: str) -> Run | None:
        with self.reading(name):
            data = self.read(name)
            return None if data is None else Run(**data)

    def add_run(self, name: str, run: Run) -> None:
        self.write(name, vars(run))

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
            raise FormatError(
                f"{Path(self.path or '', name)} is damaged ({error!r}). "
                "Delete it, and compare again."
            ) from None

    def claimed(self, name: str) -> contextlib.AbstractContextManager[object]:
        """Wait while another process makes this file."""
        if self.path is None:
            return contextlib.nullcontext()
        from filelock import FileLock

        (self.path / "locks").mkdir(exist_ok=True)
        return FileLock(self.path / "locks" / Path(name).stem)
