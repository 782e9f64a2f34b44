"""Every error that the package raises on purpose."""

import difflib
from collections.abc import Iterable


class MetaScheduleError(Exception):
    """The root of all our errors."""


class WorkloadError(MetaScheduleError):
    """A tensor program is ill-formed, or past a limit."""


class ScheduleError(MetaScheduleError):
    """A schedule primitive or a trace cannot be applied."""


class InvalidCandidate(ScheduleError):
    """A series of decisions leads to no legal program."""


class TargetError(MetaScheduleError):
    """A target or run-time option is unknown, or does not fit this machine."""


class ArgumentError(MetaScheduleError):
    """An argument of a kernel, a function or a command is wrong."""


class BuildError(MetaScheduleError):
    """A kernel cannot be compiled, linked or loaded."""


class DeviceError(MetaScheduleError):
    """A kernel has faulted on a GPU, or the emulator has caught it at something that could."""


class FormatError(MetaScheduleError):
    """Stored data is damaged, or comes from a newer version."""


class DatabaseError(MetaScheduleError):
    """A database cannot be opened, read or written."""


class PluginError(MetaScheduleError):
    """A plug-in cannot be found, or breaks its contract."""


class TuningError(MetaScheduleError):
    """A search cannot produce a working kernel."""


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or else lists them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(word)[:100], choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
