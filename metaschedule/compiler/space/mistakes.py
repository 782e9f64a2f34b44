"""Where in a user's code a schedule went wrong.

A space treats a `ScheduleError` as a dead end and tries again, so no traceback would show it.
"""

from __future__ import annotations

import sys
import traceback
from types import FrameType


def with_place(error: Exception) -> str:
    """The message, after the user's last line on the way to it, and the method that it called."""
    frames = list(traceback.walk_tb(error.__traceback__))
    users = [depth for depth, (frame, _) in enumerate(frames) if _is_users(frame)]
    if not users:
        return str(error)
    (frame, line), *inner = frames[users[-1] :]
    place = f"{frame.f_code.co_filename}, line {line}, in {frame.f_code.co_name}"
    # A plug-in's primitive runs in a function of ours, and its name is in the variable `kind`.
    kinds = [each.f_locals["kind"] for each, _ in inner if each.f_code.co_name == "_do"]
    called = [*kinds, *(each.f_code.co_name for each, _ in inner)][:1]
    return ": ".join([place, *called, str(error)])


def _is_users(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package != "metaschedule" and package not in sys.stdlib_module_names
