"""The files that a piece of text or code names, and a digest of each."""

from __future__ import annotations

import contextlib
import dis
import hashlib
import importlib.util
import itertools
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

from metaschedule.core import plugins
from metaschedule.core.user_code import is_installed_file, our_package

_MOST_FILES = 1000  # in a folder that an option names
_LONGEST_PATH = 4096
_ENDING = re.compile(r"[\w-]*\.\w{1,12}")
_C_LIKE = re.compile(r"\.([ch](c|h|pp|xx)?|cuh?|hip|(open)?cl|inc|inl|f\d*)", re.IGNORECASE)
_INCLUDE = re.compile(r"^[ \t]*#?[ \t]*include[ \t]*[\"'<]([^\"'>\n]+)", re.MULTILINE)
_HEADER_FOLDER = re.compile(r"(?:^|\s)-I\s*(\S+)")


class NamedFiles:
    """Gathers files' `digests`, which of them are `sources`, and `environment` variables."""

    def __init__(self) -> None:
        self.digests: dict[Path, str] = {}
        self.environment: dict[str, str | None] = {}
        self.sources: dict[Path, Path] = {}  # where each would lie below a folder to import from
        self.libraries: set[str] = set()  # the files of installed plug-ins that are named
        self._code_folders = {Path.cwd(), Path(tempfile.gettempdir())}
        self._included: list[Path] = []  # relative to any of the header folders
        self._header_folders = {Path.cwd()}

    def stand_in(self, text: str) -> str:
        """What an option or a captured text counts as. A path counts by what it holds."""
        self._note_headers(text)
        if not _could_be_path(text):
            return repr(text)
        path = Path(os.path.abspath(os.path.expanduser(text)))
        if os.path.isfile(path):
            return f"file {path.name} {self.add(path)}"
        if not os.path.isdir(path):
            return self._plugin(text)
        # A folder that holds the code itself, or the results, is no input as a whole.
        if any(each.is_relative_to(path) for each in self._code_folders):
            return "a working folder" if os.path.isabs(text) else repr(text)
        found = list(itertools.islice(files_in(path), _MOST_FILES + 1))
        if len(found) > _MOST_FILES:
            raise ValueError(f"the folder {text} has over {_MOST_FILES} files")
        held = sorted(f"{each.relative_to(path)} {self.add(each)}" for each in found)
        return f"folder {path.name} {held} {'' if os.path.isabs(text) else self._plugin(text)}"

    def add(self, path: Path) -> str:
        if path not in self.digests:
            self.digests[path] = content_digest(path)
            if _C_LIKE.fullmatch(path.suffix):
                self._note_headers(path.read_text(errors="replace"), path.parent)
        return self.digests[path]

    def add_headers(self) -> None:
        """What the sources include: from here, from beside them, and from folders after -I."""
        while self._included:
            name = self._included.pop()
            for path in filter(os.path.isfile, [each / name for each in self._header_folders]):
                self.add(Path(os.path.abspath(path)))

    def _note_headers(self, text: str, beside: Path | None = None) -> None:
        self._header_folders.update(Path(each) for each in _HEADER_FOLDER.findall(text))
        for name in _INCLUDE.findall(text):
            self._included += [Path(name), *([beside / name] if beside else [])]

    def add_code(self, code: CodeType, file: str | None) -> None:
        """What its constants name, here or beside its `file`, and the modules that it imports."""
        beside = Path(file).absolute().parent if file else Path.cwd()
        self._code_folders.add(beside)
        steps = list(dis.get_instructions(code))
        formats = any(each.opname in ("BUILD_STRING", "BINARY_OP") for each in steps)
        folders = dict.fromkeys([Path.cwd(), beside])
        self._note_headers("\n".join(_texts(code.co_consts)))
        for text in filter(_could_be_path, _texts(code.co_consts)):
            for path in [each / os.path.expanduser(text) for each in folders]:
                if os.path.isfile(path):
                    self.add(Path(os.path.abspath(path)))
                elif os.path.isdir(path):  # as in HERE / "data" / "weights.npy"
                    folders[path] = None
                elif formats and _ENDING.fullmatch(text):  # as in f"weights{n}.npy"
                    for each in filter(Path.is_file, path.parent.glob(f"*{text}")):
                        self.add(each)
            if text.isidentifier() and {"environ", "getenv"} & {*code.co_names}:
                self.environment[text] = os.environ.get(text)
            self._plugin(text)
        for step in steps:
            if step.opname == "IMPORT_NAME":
                self._add_module(step.argval, beside)
        for each in code.co_consts:
            if isinstance(each, CodeType):
                self.add_code(each, file)

    def add_source(self, path: Path, below: Path | None = None) -> None:
        """A Python file, which is read but not run."""
        if (path := path.absolute()) not in self.sources:
            self.sources[path] = path.relative_to(below or path.parent)
            self.add(path)
            self.add_code(compile(path.read_bytes(), path, "exec", dont_inherit=True), str(path))

    def _plugin(self, text: str) -> str:
        """The text may be a plug-in's name, with options that name files in turn."""
        name, options = plugins.parse(text)
        if (file := plugins.user_file(text)) and file.is_file():
            self.add_source(file)
            name = f"{file.name}:{name.rpartition(':')[2]}"
        for module in plugins.modules_named(name):
            self._add_module(module, None)
        written = {k: self.stand_in(v) if isinstance(v, str) else v for k, v in options.items()}
        return repr((name, written))

    def _add_module(self, name: str, beside: Path | None) -> None:
        """All of a user's module or package, which may be imported only once a run is under way."""
        package = name.partition(".")[0]
        places = [beside / f"{package}.py", beside / package / "__init__.py"] if beside else []
        with contextlib.suppress(ImportError, ValueError):
            places.insert(0, Path(getattr(importlib.util.find_spec(package), "origin", "") or ""))
        for place in filter(Path.is_file, places):
            if is_installed_file(str(place)):
                if beside is None or our_package(str(place)):
                    self.libraries.add(str(place))
            elif place.name != "__init__.py":
                self.add_source(place) if place.suffix == ".py" else self.add(place)
            else:
                for each in sorted(place.parent.rglob("*.py")):
                    self.add_source(each, place.parents[1])
            return


def content_digest(path: Path) -> str:
    """SQLite reads a database, since closing one ourselves would drop this process's locks."""
    with (
        contextlib.suppress(sqlite3.DatabaseError),
        contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection,
    ):
        if connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            return hashlib.sha256(connection.serialize()).hexdigest()
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path) -> Iterator[Path]:
    """Without Python's caches, and without the folders of comparisons, which are results."""
    for inner, folders, names in os.walk(folder):
        if os.path.basename(inner) == "__pycache__" or "experiment.json" in names:
            folders.clear()
        else:
            yield from filter(Path.is_file, (Path(inner, name) for name in names))


def _could_be_path(text: str) -> bool:
    return 0 < len(text) < _LONGEST_PATH and text.isprintable()


def _texts(constants: object) -> Iterator[str]:
    if isinstance(constants, str):
        yield constants
    elif isinstance(constants, tuple | frozenset):
        for each in constants:
            yield from _texts(each)
