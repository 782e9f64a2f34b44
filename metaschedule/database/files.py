"""Files from others, gzipped or not, read within limits; and files of ours, written whole."""

from __future__ import annotations

import contextlib
import gzip
import io
import json
import os
import sqlite3
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

from metaschedule.core.errors import ArgumentError, FormatError

MAX_LINE = 64 << 20
MAX_DOCUMENT = 512 << 20
# Logs shrink by a factor of 5 to 100. Only long runs of one short pattern come near this.
MAX_EXPANSION = 500
_ALWAYS_EXPANDED = 4 << 20
_SAMPLED_LINES = 100

PathLike: TypeAlias = str | os.PathLike[str]


def is_database(path: PathLike) -> bool:
    """SQLite is asked, since closing the file ourselves would drop this process's locks on it."""
    if not os.path.isfile(path) or os.path.getsize(path) < 512:
        return False
    address = Path(os.path.realpath(path)).as_uri() + "?immutable=1"
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as connection:
            connection.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_CORRUPT
    return True


def is_gzip(path: PathLike) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"\x1f\x8b"


class _DamagedGzip(FormatError):
    """What came before the damage has been read."""


class _Expanding(io.RawIOBase):
    """What a gzip file holds, up to the limit on its expansion."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._packed, self._unpacked = packed, gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._unpacked.readinto1(buffer)
        if self._unpacked.tell() > max(MAX_EXPANSION * self._packed.tell(), _ALWAYS_EXPANDED):
            raise FormatError(
                f"{self._packed.name} expands more than {MAX_EXPANSION} times, "
                "which is past the limit on decompressed size"
            )
        return count


@contextlib.contextmanager
def _text(path: PathLike) -> Iterator[IO[str]]:
    """Bytes that are not UTF-8 are kept for `require_utf8`, so that they spoil only their line."""
    if not os.path.isfile(path):
        raise ArgumentError(f"there is no file {os.fspath(path)!r}")
    try:
        with open(path, "rb") as file:
            data = io.BufferedReader(_Expanding(file)) if is_gzip(path) else file
            with io.TextIOWrapper(data, "utf-8-sig", "surrogateescape") as text:
                yield text
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise _DamagedGzip(f"{os.fspath(path)}: its gzip data is damaged or cut short") from None
    except OSError as error:
        raise ArgumentError(f"cannot read {os.fspath(path)!r}: {error.strerror}") from None


def require_utf8(text: str, subject: str = "it") -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        byte = ord(text[error.start]) & 0xFF
        raise FormatError(
            f"{subject} is not UTF-8 (byte {byte:#x} at character {error.start + 1}). "
            "Save the file as UTF-8."
        ) from None
    return text


def lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers, for `parse`.

    Where gzip data breaks off, "" is last.
    """
    number = 0
    try:
        with _text(path) as text:
            while line := text.readline(MAX_LINE + 1):
                number += 1
                if len(line) > MAX_LINE:
                    raise FormatError(
                        f"{os.fspath(path)}, line {number}: past the limit of {MAX_LINE >> 20} MiB"
                    )
                if not line.isspace():
                    yield number, line
    except _DamagedGzip:
        yield number + 1, ""


def sample(path: PathLike) -> Iterator[Any]:
    """Those of the first lines that are JSON, to tell a file's format by."""
    with contextlib.suppress(_DamagedGzip), _text(path) as text:
        for _ in range(_SAMPLED_LINES):
            if len(line := text.readline(MAX_LINE + 1)) > MAX_LINE:
                return
            with contextlib.suppress(ValueError, RecursionError):
                yield json.loads(line)


def start(path: PathLike) -> str:
    """The first few pages of a file."""
    with _text(path) as text:
        return require_utf8(text.read(1 << 16), os.fspath(path))


def whole(path: PathLike) -> str:
    if os.path.getsize(path) <= MAX_DOCUMENT:
        with _text(path) as text:
            if len(content := text.read(MAX_DOCUMENT + 1)) <= MAX_DOCUMENT:
                return require_utf8(content, os.fspath(path))
    raise FormatError(
        f"{os.fspath(path)} is past the limit of {MAX_DOCUMENT >> 20} MiB for one JSON document"
    )


def parse(line: str) -> Any:
    """The value of one of `lines`."""
    if not line:
        raise FormatError("the gzip data is damaged or cut short from here on")
    require_utf8(line)
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise FormatError(f"not JSON ({error.msg}: character {error.pos + 1})") from None
    except (ValueError, RecursionError):
        raise FormatError("its JSON is nested too deeply, or has too long a number") from None


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` once it is complete, and never a database's."""
    name, goal = os.fspath(path), Path(os.path.realpath(path))
    if is_database(goal) or (os.path.exists(goal) and not os.path.isfile(goal)):
        raise ArgumentError(
            f"cannot write {name!r}: it is a database, a folder or a device. Name a file to write."
        )
    partial = goal.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
        _sync(partial, os.O_WRONLY)  # or a power cut could leave the name on an empty file
        partial.replace(goal)
        with contextlib.suppress(OSError):  # not every system can sync a folder
            _sync(goal.parent, os.O_RDONLY)
    except OSError as error:
        raise ArgumentError(f"cannot write {name!r}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing_log(path: PathLike) -> Iterator[IO[bytes]]:
    """Like `replacing`, and a `.gz` name compresses it."""
    with replacing(path) as file:
        if os.fspath(path).lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
                yield packed  # type: ignore[misc]
        else:
            yield file
