"""Keep Python's garbage collector from walking many records again and again."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_YOUNG_OBJECTS = 200_000  # allocations between two runs of the collector


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """Candidates are many small objects without cycles, which the collector would walk in vain."""
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
