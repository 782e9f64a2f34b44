"""The fully measured spaces that have names, in their groups."""

from __future__ import annotations

import os
from pathlib import Path

from metaschedule.core.errors import ArgumentError, suggest
from metaschedule.core.record import Record
from metaschedule.database import datasets, parts
from metaschedule.problems import hub
from metaschedule.problems.logs.reading import read_records

# Where each group lies, below the folder of the data. `experiments/datasets` writes them.
_FOLDERS = {
    "small": ".",
    "large": "large/*",
    "large-choose": "large/choose",
    "large-report": "large/report",
}
AGAIN = "again"  # the split of a second collection, which only checks the optimum


def groups() -> list[str]:
    return [*filter(_files, _FOLDERS), "hub"]


def replay_spaces(group: str = "small") -> list[str]:
    """The names of the fully measured spaces that `ReplaySpace` and `--replay` take.

    The groups "small" and "large" ship with the package, and "hub" is downloaded. "large-choose" is
    the part of "large" for choosing settings, and "large-report" the rest.
    """
    if (own := str(group).strip().lower()) not in groups():
        raise ArgumentError(f"there is no group of spaces {group!r:.60}. {suggest(own, groups())}")
    return sorted(hub.digests() if own == "hub" else _files(own))


def in_group(name: str) -> list[str]:
    """The spaces of a group, or else only `name`."""
    is_group = name.strip().lower() in groups() and not os.path.isfile(name)
    return replay_spaces(name) if is_group else [name]


def named_or_read(given: str | os.PathLike[str]) -> tuple[str | Path, list[Record]]:
    """A space's name or a file's absolute path, and its records."""
    if isinstance(given, str) and not os.path.isfile(given) and not {*"./"} & {*given}:
        return str(given), records_of(given)
    return Path(given).absolute(), list(read_records(given))


def shipped_file(name: str) -> Path | None:
    return (_files("small") | _files("large")).get(name.strip().lower())


def records_of(name: str) -> list[Record]:
    if path := shipped_file(name):
        return read_table(path)
    own = name.strip().lower()
    fetched = {each.lower(): each for each in hub.digests()}
    if own in fetched:
        return list(read_records(hub.fetch(fetched[own])))
    if own in groups():
        raise ArgumentError(f"{own} is a group of spaces. ms.replay_spaces({own!r}) names them.")
    known = [*_files("small"), *_files("large"), *fetched.values()]
    raise ArgumentError(f"{name!r:.60} is no file, and no space. {suggest(own, known)}")


def read_table(path: Path, again: bool = False) -> list[Record]:
    """The records to replay, or with `again` those of the second collection."""
    batches = [each for each in parts.read(path) if (each.split == AGAIN) == again]
    return [record for batch in batches for record in batch.records()]


def _files(group: str) -> dict[str, Path]:
    found = datasets.DATA.glob(f"{_FOLDERS[group]}/*{datasets.SUFFIX}")
    return {each.name.removesuffix(datasets.SUFFIX): each for each in found}
