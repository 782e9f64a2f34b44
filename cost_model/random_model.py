"""The model that knows nothing: what every other one has to beat."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

import metaschedule as ms


class RandomModel(ms.CostModel):
    """Scores drawn evenly from [0, 1), and drawn again whenever there are new records."""

    def __init__(self, seed: int = 0) -> None:
        self._seed, self._records = seed, 0

    def resolved(self) -> dict[str, Any]:
        return {"seed": self._seed}

    def update(self, records: Sequence[ms.Record]) -> None:
        self._records += len(records)

    def predict(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        texts = (f"{self._seed} {self._records} {c.workload.key} {c.key}" for c in candidates)
        digests = (hashlib.blake2b(text.encode(), digest_size=6).digest() for text in texts)
        return np.array([int.from_bytes(digest) / 2**48 for digest in digests])
