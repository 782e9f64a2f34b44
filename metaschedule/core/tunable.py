"""What the bench knows of the things that it tunes.

A tensor program, a user's function and a workload of another tuner's log are all `Tunable`. What
differs between them is behind a `Kind`, which its own package registers here. So the bench imports
none of them.
"""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Protocol

from metaschedule.core.errors import ArgumentError
from metaschedule.core.runtime import Runtime
from metaschedule.core.stored import StoredTrace, to_text

PROGRAMS, FOREIGN = "tensor programs", "foreign"
KINDS: dict[str, Kind] = {}


class Tunable(ABC):
    """A workload of any kind. Two are equal when their `key` is.

    `features` names the extractor that suits its candidates: "plan" where they have a plan,
    "decisions" where they are values of its `parameters`, and "sequence" for traces alone.
    """

    key: str
    name: str
    features: str
    parameters: Mapping[str, tuple[Any, ...]] = MappingProxyType({})
    samples: Mapping[str, Any] = MappingProxyType({})
    objective = "seconds"  # what `tune` minimises unless it is told
    _kind_name: ClassVar[str]
    _imported = False  # then its records' runs and orders are only their files' names and lines
    _timed_by_user = False  # then each time is final, and no finalist is measured again

    @property
    def _kind(self) -> Kind:
        return KINDS[self._kind_name]

    @property
    @abstractmethod
    def family(self) -> str:
        """A key shared by the workloads that differ only in shapes and constants."""

    @property
    def size_names(self) -> tuple[str, ...]:
        """The symbolic sizes, in the order that every tuple of sizes follows."""
        return ()

    @property
    def tuning_sizes(self) -> dict[tuple[int, ...], float]:
        """The sizes that each candidate is timed at, with their weights; `{(): 1.0}` if static."""
        return {(): 1.0}

    @property
    def args_info(self) -> list[Any]:
        """The inputs in call order, then the outputs, where they are known."""
        return []

    def flops(self, **sizes: int) -> float | None:
        """The arithmetic operations of one call, where they are known."""
        return None

    def _input_shapes(self) -> list[tuple[Any, ...]]:
        """What tells the layers of a model apart in a table."""
        return []

    def _extents(self) -> list[float]:
        """Numbers by which the workloads of one family are near each other or far apart."""
        return []

    def _definition_text(self) -> str | None:
        return None

    def _current(self) -> Tunable:
        """Itself as it is now, with a key that stays. A function can change between two calls."""
        return self

    def _running(self) -> contextlib.AbstractContextManager[None]:
        """Around its trials, so that what those write does not change its key."""
        return contextlib.nullcontext()

    def _own_space(self, target: Any) -> Any:
        """The one space that it has, if it does not leave that to rules."""
        raise ArgumentError(f"{self.name} has no space of its own. Replay its records.")

    @abstractmethod
    def as_json(self) -> dict[str, Any]: ...

    @functools.cached_property
    def _text(self) -> str:
        return to_text(self.as_json())

    def ingredients(self) -> list[Any]:
        return [self.key, dict(self.samples)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tunable) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Session(Protocol):
    """A local runner's work on one workload and target. It remembers the times to beat."""

    def measure(self, build: Any) -> Any:
        """The `Measurement` of a `Build`."""


class Device(Protocol):
    """What a worker of a cluster can measure on."""

    @property
    def target(self) -> Any: ...

    def place_for(self, target: Any) -> str | None:
        """None if it cannot measure for `target`. Workers that give one name share the hardware."""


class Kind(ABC):
    """How workloads of one kind are read back, built and measured."""

    has_compiler = False  # then their records carry its lowering, and guide other workloads

    @abstractmethod
    def read_workload(self, data: Any) -> Tunable: ...

    @abstractmethod
    def read_target(self, data: Any) -> Any: ...

    @abstractmethod
    def target(self, spec: Any, runtime: Runtime | None = None) -> Any:
        """The target for a user's argument, and so what its times under `runtime` belong to."""

    @abstractmethod
    def read_trace(self, stored: StoredTrace) -> Any: ...

    @abstractmethod
    def write_trace(self, trace: Any) -> StoredTrace: ...

    @abstractmethod
    def configuration(self, candidate: Any) -> dict[str, Any]:
        """Its decisions by name."""

    def renaming(self, stored: Any, wanted: Any) -> Mapping[str, str] | None:
        """The names in a stored workload's traces, and what an equal workload calls them."""
        return None

    def require_plugins(self, stored: StoredTrace) -> None:  # noqa: B027
        """Raise `FormatError` if the trace needs code that is not loaded."""

    def plan(self, candidate: Any) -> Any:
        return None

    def build(self, candidates: Sequence[Any], builder: Any) -> list[Any]:
        """A `Build` for each, under the options of a `LocalBuilder`."""
        raise ArgumentError("a candidate imported from another tuner cannot be compiled")

    def session(self, workload: Any, target: Any, runner: Any) -> Session:
        """Under the options of a `LocalRunner`."""
        raise ArgumentError("a candidate imported from another tuner cannot be run")

    def conditions(self, workload: Any, target: Any, runner: Any) -> str:
        """The `Record.conditions` that a session's measurements will have."""
        return ""

    def prepare(self, workload: Any) -> None:  # noqa: B027
        """Refuse a workload that this machine cannot measure, before anything is stored."""

    def start_workers(self) -> None:  # noqa: B027
        """Start the processes that a search will need, without waiting for them."""

    def can_run_cold(self) -> bool:
        return False

    def devices(self) -> list[Device]:
        """Those of this machine, its own first."""
        return []

    def portable_samples(self, workload: Any) -> Mapping[str, Any]:
        """Its `samples`, for a machine that has none of the user's files."""
        return {}


def kind_of_stored(data: Any) -> Kind:
    """The kind of a stored workload or target."""
    return KINDS[FOREIGN if "foreign" in data else PROGRAMS]
