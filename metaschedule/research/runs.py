"""One run of a comparison, and the JSON files that a comparison's folder is made of."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from metaschedule.core.errors import FormatError
from metaschedule.database.files import replacing

FORMAT_VERSION = 2  # 1 lacks the fields that have defaults, from `slower_than` on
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

    def save(self, path: Path) -> None:
        write(path, vars(self))

    @staticmethod
    def load(path: Path) -> Run:
        try:
            return Run(**read(path))
        except (TypeError, ValueError, KeyError) as error:
            raise FormatError(f"{path} is damaged ({error}). Delete it to run it again.") from None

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


def write(path: Path, data: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps({"version": FORMAT_VERSION, **data}).encode())


def read(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError, FileNotFoundError) as error:
        raise FormatError(f"cannot read {path} ({error}). Delete it and compare again.") from None
    if not isinstance(data, dict) or data.pop("version", None) not in (1, FORMAT_VERSION):
        raise FormatError(f"{path} is not of format {FORMAT_VERSION}. Upgrade metaschedule.")
    return data
