"""The time that a cost model takes while a strategy calls it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

_METHODS = ("update", "predict", "uncertainty")


@dataclass
class Stopwatch:
    """`search` and `model` are the seconds spent inside `watching`, outside the model and in it."""

    search: float = 0.0
    model: float = 0.0

    @contextlib.contextmanager
    def watching(self, model: Any) -> Iterator[None]:
        """The methods are shadowed on the model itself, since a proxy would not be that model."""
        own = getattr(model, "__dict__", {})
        before = {name: own[name] for name in _METHODS if name in own}
        timed = {n: _Timed(getattr(model, n), self) for n in _METHODS if hasattr(model, n)}
        own.update(timed)
        began = time.perf_counter() - self.model
        try:
            yield
        finally:
            self.search += time.perf_counter() - self.model - began
            for name in [name for name, each in timed.items() if own.get(name) is each]:
                del own[name]
                own.update({name: before[name]} if name in before else {})

    def take(self) -> dict[str, float]:
        """The seconds since the last call."""
        taken = {"search": self.search, "model": self.model}
        self.search = self.model = 0.0
        return taken


class _Timed:
    """A class and no closure, so that a model can be copied or pickled while it is watched."""

    def __init__(self, method: Callable[..., Any], watch: Stopwatch) -> None:
        self.__wrapped__, self._watch = method, watch

    def __call__(self, *args: Any, **options: Any) -> Any:
        before, began = self._watch.model, time.perf_counter()
        try:
            return self.__wrapped__(*args, **options)
        finally:  # from `before`, so that a call within a call is not counted twice
            self._watch.model = before + time.perf_counter() - began
