"""One run of a comparison."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

PHASES = ("search", "model", "build", "run")


@dataclass(frozen=True)
class Run:
    """One arm on one workload with one seed. `budget` is the trials that it was allowed.

    Each list has an entry for each trial. `seconds` is None for a failure, and for a trial that was
    cut short, which has a bound in `slower_than`. `references` is the untuned kernel's time at the
    same moment, if the runner took it. `winner` is the trial that won when the finalists were
    measured again, if they were, and `playoff` its time and reference beside the other arms'.
    `arm` is the name that the user gave, and the search's own seed is `seed + seed_offset`. The
    model had learned from `pretrained_on` workloads before, and `seen` says if this is among them.

    `options` are what the plug-ins resolved theirs to, and `planned` says whether the strategy read
    its budget. A live run's `records` are under that name in the folder's database. `mark` tells
    the arm from a later one of its name. Versions 1 and 2 lack these and `decisions`.

    `transfers` says whether the arm was given tables, and `transfer` which of them this run saw.
    """

    workload: str
    strategy: str
    cost_model: str
    space: str
    seed: int
    budget: int
    seconds: list[float | None]
    references: list[float | None]
    elapsed: list[float]
    phases: dict[str, list[float]]
    winner: int | None = None
    slower_than: list[float | None] = field(default_factory=list)
    arm: str = ""
    seed_offset: int = 0
    playoff: list[Any] | None = None
    pretrained_on: int = 0
    seen: bool = False
    decisions: list[Any] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    planned: bool = True
    records: str = ""
    mark: str = ""
    transfers: bool = False
    transfer: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        times = [self.seconds, self.references, self.elapsed, *(self.phases[p] for p in PHASES)]
        if np.array([*times, self.bounds], float).ndim != 2 or not isinstance(self.budget, int):
            raise ValueError("a run has one number for each trial")
        if self.winner not in (None, *range(len(self.seconds))):
            raise ValueError("its winner is none of its trials")
        if self.playoff is not None and (
            self.winner is None or np.array(self.playoff, float).shape != (2,)
        ):
            raise ValueError("a playoff is the winner's time and a reference")

    @property
    def bounds(self) -> list[float | None]:
        return self.slower_than or [None] * len(self.seconds)

    @property
    def failed(self) -> int:
        return sum(pair == (None, None) for pair in zip(self.seconds, self.bounds))

    def first(self, trials: int) -> Run:
        return dataclasses.replace(
            self,
            budget=trials,
            seconds=self.seconds[:trials],
            slower_than=self.slower_than[:trials],
            references=self.references[:trials],
            elapsed=self.elapsed[:trials],
            phases={name: each[:trials] for name, each in self.phases.items()},
            winner=self.winner if self.winner in range(trials) else None,
        )
