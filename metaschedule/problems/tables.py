"""The fully measured spaces that have names, in their groups."""

from __future__ import annotations

from pathlib import Path

from metaschedule.core.errors import ArgumentError, suggest
from metaschedule.core.record import Record
from metaschedule.database import datasets, parts, rows
from metaschedule.problems import hub
from metaschedule.problems.logs.reading import read_records

# Where each group that ships lies, below the folder of the data.
_FOLDERS = {
    "small": ".",
    "large": "large/*",
    "large-choose": "large/choose",
    "large-report": "large/report",
}
GROUPS = (*_FOLDERS, "hub")


def replay_spaces(group: str = "small") -> list[str]:
    """The names of the fully measured spaces that `ReplaySpace` and `--replay` take.

    The groups are "small", "large" with its halves "large-choose" and "large-report", and "hub".
    """
    if (own := str(group).strip().lower()) not in GROUPS:
        raise ArgumentError(f"there is no group of spaces {group!r:.60}. {suggest(own, GROUPS)}")
    return sorted(hub.digests() if own == "hub" else _files(own))


def is_shipped(name: str) -> bool:
    return name.strip().lower() in _files("small") | _files("large")


def records_of(name: str) -> list[Record]:
    own, shipped = name.strip().lower(), _files("small") | _files("large")
    if own in shipped:
        return [rows.from_row(row) for batch in parts.read(shipped[own]) for row in batch.rows()]
    fetched = {each.lower(): each for each in hub.digests()}
    if own in fetched:
        return list(read_records(hub.fetch(fetched[own])))
    if own in GROUPS:
        raise ArgumentError(f"{own} is a group of spaces. ms.replay_spaces({own!r}) names them.")
    known = [*shipped, *fetched.values()]
    raise ArgumentError(f"{name!r:.60} is no file, and no space. {suggest(own, known)}")


def _files(group: str) -> dict[str, Path]:
    found = datasets.DATA.glob(f"{_FOLDERS[group]}/*{datasets.SUFFIX}")
    return {each.name.removesuffix(datasets.SUFFIX): each for each in found}
