"""The two halves of a measurement: building a candidate, and running what was built."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from metaschedule.core.candidate import Candidate


@dataclass(frozen=True)
class Build:
    """A candidate's object code, or the `error` that prevented it, and how long it took.

    A runner may cut it short, with the status "slow", once it takes `cutoff` times the best.
    """

    candidate: Candidate
    code: bytes = field(default=b"", repr=False)
    error: str | None = None
    seconds: float = 0.0
    cutoff: float = math.inf


@dataclass(frozen=True)
class Measurement:
    """What a runner found; see `Record` for the fields. `seconds` is how long finding it took.

    Timings are positive and finite. Only a runner that corrects for drift gives a `reference`.
    """

    timings: Mapping[tuple[int, ...], tuple[float, ...]] = field(default_factory=dict)
    status: str = "ok"
    error: str | None = None
    reference: float | None = None
    seconds: float = 0.0
    environment: Mapping[str, Any] = field(default_factory=dict, repr=False)
    reference_kernel: str = ""
    metrics: Mapping[str, float] = field(default_factory=dict)


class Builder(ABC):
    """Compiles candidates."""

    @abstractmethod
    def build(self, candidates: Sequence[Candidate]) -> Iterable[Build]:
        """One build for each candidate, in order. A failure is a build with an error."""


class Runner(ABC):
    """Checks and times builds.

    `target` is the machine that it measures on, if that is not this one. A `remote` runner leaves
    this machine's cores free, so the search goes on while it works, and `width` threads may call
    its `run` at once. An `exact` one always gives the same times, so finalists are not measured
    again.
    """

    target: Any = None
    remote: bool = False
    width: int = 1
    exact: bool = False

    @abstractmethod
    def run(self, builds: Sequence[Build]) -> Iterable[Measurement]:
        """One measurement for each build, in order. Each is stored as soon as it is yielded."""
