"""What a comparison was given, kept in its folder so that it can be run again elsewhere.

Each plug-in or workload is stored as a little JSON object, with paths below the folder:

    {"name": "source/3f2a/0/mine.py:Climber:brood=4", "code": [...]}    a name, with its files
    {"pickle": "source/3f2a/object.pickle", "code": [...]}              an object, with its source
    {"workload": {...}}                                                 a tensor program
    {"table": "source/3f2a/0/cache.json.gz", "blind": false}            a space to replay
    {"transfer": "source/3f2a/0/other.json.gz"}                         a table to learn from
    {"lost": "why"}                                                     what cannot be kept
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import shutil
import stat
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metaschedule.core import plugins, user_code
from metaschedule.core.errors import ArgumentError
from metaschedule.core.identity import Identity
from metaschedule.core.tunable import Tunable
from metaschedule.database import dump, rows
from metaschedule.database.files import is_database, replacing, replacing_log
from metaschedule.problems.replay import ReplaySpace
from metaschedule.research.transfer import TransferTable

SOURCE = "source"
_PYTHON = sys.implementation.cache_tag
_LARGEST_COPY = 256 << 20


def keep(value: Any, folder: Path) -> dict[str, Any]:
    """Copy what `value` needs into the folder, and give what `restore` takes."""
    if isinstance(value, Tunable) and value._kind.has_compiler and not value.samples:
        return {"workload": value.as_json()}
    identity = Identity(value)
    copies = _Copies(folder, Path(SOURCE, identity.key[:16]))
    if isinstance(value, ReplaySpace):
        return {"table": _keep_table(value, copies), "blind": value._blind}
    if isinstance(value, TransferTable):
        return {"transfer": _keep_table(value, copies)}
    code = copies.of_code(identity)
    if isinstance(value, str):
        return {"name": plugins.relocated(value, copies.of_named), **code}
    try:
        data = user_code.pickled(value)
    except pickle.PicklingError as error:
        return {"lost": f"{plugins.name_of(value)} cannot be pickled: {error}", **code}
    with replacing(folder / (path := copies.place("object.pickle"))) as file:
        file.write(data)
    return {"pickle": path.as_posix(), "python": _PYTHON, **code}


def restore(kept: Mapping[str, Any], folder: Path) -> Any:
    """This runs the code that `code_of` names."""

    def below(text: str) -> Path | None:
        return folder / text if text.startswith(f"{SOURCE}/") else None

    for root in kept.get("import_from", ()):
        plugins.import_from((folder / root).resolve())
    match kept:
        case {"workload": data}:
            return rows.parse_workload(json.dumps(data))
        case {"table": str(name)}:
            return ReplaySpace(below(name) or name, kept.get("blind", False))
        case {"transfer": str(name)}:
            return below(name) or name
        case {"name": str(name)}:
            return plugins.relocated(name, below)
        case {"pickle": str(), "python": python} if python != _PYTHON:
            kept = {"lost": f"it holds objects that only {python} can load"}
        case {"pickle": str(path)}:
            try:
                return pickle.loads((folder / path).read_bytes())
            except Exception as error:  # its code can raise anything
                kept = {"lost": f"{path} does not load in this Python: {error!r}"}
    raise ArgumentError(
        f"cannot run the comparison in {folder} again: {kept.get('lost')}. "
        "Run the script that made it, with this folder as `out`."
    )


def code_of(kept: Mapping[str, Any]) -> list[str]:
    """What restoring and running it would execute, besides installed plug-ins."""
    found = [*kept.get("code", ()), *filter(None, [kept.get("pickle")])]
    texts = [kept.get("name", "")]
    for text in texts:  # the folder may come from anyone, so its own list is not enough
        name, options = plugins.parse(text)
        texts += [each for each in options.values() if isinstance(each, str)]
        found += filter(None, [name.rpartition(":")[0]])
    return found + [f"the modules in {root}" for root in kept.get("import_from", ()) if not found]


def _keep_table(space: ReplaySpace | TransferTable, copies: _Copies) -> str:
    if isinstance(space._source, str):
        return space._source  # every installation knows that name
    if space._source and (copy := copies.of_named(str(space._source))):
        return copy.as_posix()
    path = copies.place("table.jsonl.gz")
    if not (copies.folder / path).exists():
        with replacing_log(copies.folder / path) as file:
            dump.write_json_lines(map(rows.to_row, space.records), file)
    return path.as_posix()


class _Copies:
    """Files below `home`, in a numbered folder for each folder that they come from."""

    def __init__(self, folder: Path, home: Path) -> None:
        self.folder, self._home = folder, home
        self._roots: list[Path] = []

    def place(self, *parts: str | Path) -> Path:
        path = self._home.joinpath(*parts)
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        return path

    def of_code(self, identity: Identity) -> dict[str, list[str]]:
        """The user's modules, and the files beside them that their code names."""
        sources = dict(identity.files.sources)
        for name, module in identity.modules.items():
            if (file := vars(module).get("__file__")) and os.path.isfile(file):
                depth = name.count(".") + file.endswith("__init__.py")
                path = Path(file).absolute()
                sources.setdefault(path, path.relative_to(path.parents[depth]))
        for path, inner in sources.items():
            if (root := path.parents[len(inner.parts) - 1]) not in self._roots:
                self._roots.append(root)
        roots = [self.place(str(number)).as_posix() for number in range(len(self._roots))]
        for path in identity.files.digests:
            inside = [path.relative_to(e) for e in self._roots if path.is_relative_to(e)]
            # The folder is for handing on. A hidden file, or one for its owner alone, may be a key.
            hidden = not inside or any(part.startswith(".") for part in inside[0].parts)
            if not hidden and path.stat().st_mode & stat.S_IROTH:
                self._copy(path)
        code = [copy.as_posix() for copy in map(self._copy, sources) if copy]
        return {"code": code, "import_from": roots} if code else {}

    def of_named(self, text: str) -> Path | None:
        """The copy of the file that an option names, if it names one."""
        with contextlib.suppress(OSError, ValueError):
            if (path := Path(os.path.abspath(os.path.expanduser(text)))).is_file():
                return self._copy(path)
        return None

    def _copy(self, path: Path) -> Path | None:
        if path.stat().st_size > _LARGEST_COPY or is_database(path):
            return None
        if not any(map(path.is_relative_to, self._roots)):
            self._roots.append(path.parent)
        number, root = next(each for each in enumerate(self._roots) if path.is_relative_to(each[1]))
        copy = self.place(str(number), path.relative_to(root))
        if not (self.folder / copy).exists():
            with open(path, "rb") as source, replacing(self.folder / copy) as file:
                shutil.copyfileobj(source, file)
        return copy
