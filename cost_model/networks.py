"""The two networks that papers compare with, under the extra `torch`.

They follow TenSet (Zheng et al., NeurIPS 2021) and TLP (Zhai et al., ASPLOS 2023), but are smaller,
so that they train on a CPU. Both learn only the order within a task, by LambdaRank's loss.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import metaschedule as ms
from cost_model.learned import Examples, LearnedModel

_BATCH = 64  # rows of one task
_LEAST_STEPS = 16  # after any update
_RATE = 1e-3
_PREDICTED = 1024  # rows at a time


class NetworkModel(LearnedModel):
    """Trains `network(examples.features)`, a PyTorch module that gives a score for each row.

    Each update trains on, for `epochs` passes over its new rows. It uses one thread.
    """

    def __init__(
        self, network: Callable[[np.ndarray], Any], features: Any, epochs: int, seed: int
    ) -> None:
        if not all(type(each) is int for each in (epochs, seed)) or epochs < 1 or seed < 0:
            raise ms.ArgumentError("epochs is a whole number from 1, and seed one from 0")
        super().__init__(features, prior="none", head_start="auto")
        self._make, self._epochs, self._seed = network, epochs, seed
        self._network: Any = None
        self._width = 0  # problems of plain parameters can bring new columns

    def resolved(self) -> dict[str, Any]:
        return super().resolved() | {"epochs": self._epochs, "seed": self._seed}

    def _fit(self, examples: Examples) -> None:
        import torch

        rng = np.random.default_rng([self._seed, len(examples)])
        with _alone(self._seed):
            if self._width != examples.features.shape[1]:
                self._network, self._width = self._make(examples.features), len(self._names)
                self._seen = 0
            new = examples.tasks[self._seen :]
            rows_of = {task: np.flatnonzero(examples.tasks == task) for task in np.unique(new)}
            gains = np.exp(-examples.behind(examples.speed)).astype("float32")
            steps = max(math.ceil(self._epochs * len(new) / _BATCH), _LEAST_STEPS)
            optimizer = torch.optim.AdamW(self._network.parameters(), _RATE)
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
            for task in rng.choice(new, steps):
                rows = rng.permutation(rows_of[task])[:_BATCH]
                scores = self._network(torch.from_numpy(examples.features[rows]))
                optimizer.zero_grad()
                _lambda_rank(scores, torch.from_numpy(gains[rows])).backward()
                optimizer.step()
                schedule.step()

    def _scores(self, features: np.ndarray) -> np.ndarray:
        import torch

        with _alone(self._seed), torch.no_grad():
            parts = map(self._network, torch.from_numpy(features).split(_PREDICTED))
            return np.asarray(torch.cat(list(parts)), float)


def _lambda_rank(scores: Any, gains: Any) -> Any:
    """The logistic loss of each pair, weighted by how much swapping it would change the nDCG."""
    import torch

    discounts = 1 / torch.log2(2.0 + scores.argsort(descending=True).argsort())
    weights = (gains[:, None] - gains).clamp(min=0) * (discounts[:, None] - discounts).abs()
    losses = torch.nn.functional.softplus(scores - scores[:, None])
    return (weights * losses).sum() / weights.sum().clamp(min=1e-9)


@contextlib.contextmanager
def _alone(seed: int) -> Iterator[None]:
    """One thread, as idle ones spin where kernels are timed, and none of the user's randomness."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def _module(name: str, width: int) -> Callable[[np.ndarray], Any]:
    if type(width) is not int or width < 4 or width % 4:
        raise ms.ArgumentError(f"width is a multiple of 4, not {width!r:.60}")
    try:
        modules = importlib.import_module("cost_model.network_modules")
    except ModuleNotFoundError as error:
        raise ms.PluginError(
            f"the networks need PyTorch ({error}). Install it: pip install 'metaschedule[torch]'"
        ) from None
    return functools.partial(getattr(modules, name), width=width)


def tenset(features: Any = None, width: int = 256, epochs: int = 20, seed: int = 0) -> NetworkModel:
    """A residual perceptron on flat features."""
    return NetworkModel(_module("Perceptron", width), features, epochs, seed)


def tlp(width: int = 48, epochs: int = 10, seed: int = 0) -> NetworkModel:
    """Self-attention over the trace's instructions. It needs no plan."""
    return NetworkModel(_module("TraceAttention", width), "trace-tokens", epochs, seed)
