"""Kernel Tuner's strategies, as outside baselines.

Such a strategy calls its runner, where ours are called. So it runs in a thread, which takes turns
with the search: only one of the two is ever awake.
"""

from __future__ import annotations

import contextlib
import math
import threading
import weakref
from collections.abc import Sequence
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any

import metaschedule as ms
from search.base import Explorer
from search.grid import Grid, OwnRandomness, Point

_IDLE_TURNS = 2000  # in which it asks only for what it knows, before a random candidate is taken


class KernelTunerSearch(Explorer):
    """Runs Kernel Tuner's `strategy` with its `options`. One that ends early starts again."""

    def __init__(self, strategy: str = "genetic_algorithm", **options: Any) -> None:
        if strategy not in (known := list(_interface().strategy_map)):
            raise ms.ArgumentError(
                f"the option strategy must be one of {', '.join(known)}, not {strategy!r:.60}"
            )
        self.strategy, self.options = strategy, options

    def resolved(self) -> dict[str, Any]:
        return {"strategy": self.strategy, **self.options}

    def start(self, context: ms.SearchContext) -> None:
        super().start(context)
        self._grid, self._randomness = Grid(self.space, "Kernel Tuner"), OwnRandomness(self.rng)
        self._runner: _Runner | None = None
        self._wanted: list[ms.Candidate] = []

    def ask(self, n: int) -> list[ms.Candidate]:
        begun = False
        for _ in range(_IDLE_TURNS if self._grid.members else 0):
            if (batch := self.claim(self._wanted, n)) or self.pending or n < 1:
                return batch
            if self._runner is None:
                if begun:  # it has ended again, with nothing new
                    break
                self._runner, begun = self._begin(), True
            with self._randomness():
                points = self._runner.resume([self.costs[each.key] for each in self._wanted])
            self._wanted = [self._grid.members[each] for each in points or ()]
            if points is None:
                self._runner = None
        return self.fresh(1)

    def _begin(self) -> _Runner:
        left = (self.context.trials or len(self._grid.members)) - self.spent
        runner = _Runner(
            self.strategy, self.options, self._grid, left, int(self.rng.integers(2**31))
        )
        weakref.finalize(self, runner.stop)
        return runner


class _Stopped(BaseException):
    """Ends the strategy's thread, whatever it catches."""


class _Runner:
    """What Kernel Tuner takes for its runner. `run` is called in the strategy's thread."""

    dev = SimpleNamespace(max_threads=2**31)

    def __init__(self, name: str, options: Any, grid: Grid, trials: int, seed: int) -> None:
        from kernel_tuner.util import TuningBudget

        trials, as_options = min(max(trials, 1), len(grid.members)), _interface().Options
        self._name, self._grid = name, grid
        budget = {} if name == "brute_force" else {"max_fevals": trials}  # that one refuses any
        self._options = as_options(
            strategy=name,
            strategy_options=as_options(budget | options),
            tune_params=grid.values,
            objective=["time"],
            objective_higher_is_better=[False],
            max_fevals=trials,
            budget=TuningBudget(None, trials),
            seed=seed,
            **dict.fromkeys(("verbose", "simulation_mode"), False),
        )
        self._seen: set[Point] = set()
        self._requests: SimpleQueue[Any] = SimpleQueue()
        self._answers: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def resume(self, costs: Sequence[float]) -> list[Point] | None:
        """Answer its last request, and give the next, or None at its end."""
        self._answers.put(costs)
        if isinstance(request := self._requests.get(), Exception):
            raise ms.PluginError(f"Kernel Tuner's {self._name} has failed: {request}") from request
        return request  # type: ignore[no-any-return]

    def stop(self) -> None:
        self._answers.put(None)

    def _answer(self) -> Any:
        if (answer := self._answers.get()) is None:
            raise _Stopped
        return answer

    def _work(self) -> None:
        from kernel_tuner.searchspace import Searchspace
        from kernel_tuner.util import StopCriterionReached

        try:
            self._answer()
            entries = {n: dict(zip(self._grid.values, e)) for n, e in enumerate(self._grid.members)}
            table = {"tune_params": self._grid.values, "cache": entries}
            space = Searchspace(None, None, None, from_cache=table)
            with contextlib.suppress(StopCriterionReached):  # some let it pass
                _interface().strategy_map[self._name].tune(space, self, self._options)
        except _Stopped:
            pass
        except Exception as error:
            self._requests.put(error)
        else:
            self._requests.put(None)

    def add_strategy_time(self, seconds: float) -> None:
        """The search keeps its own clock."""

    def run(self, configurations: Any, options: Any) -> list[dict[str, Any]]:
        from kernel_tuner.util import RuntimeFailedConfig

        points = list(map(tuple, configurations))
        legal = [each for each in points if each in self._grid.members]
        self._requests.put(legal)
        costs = dict(zip(legal, self._answer()))
        options.budget.add_evaluations(len(costs.keys() - self._seen))
        self._seen.update(costs)
        return [
            dict(zip(self._grid.values, point))
            | (
                {"time": cost * 1e3}
                if math.isfinite(cost)
                else {"__error__": RuntimeFailedConfig()}
            )
            for point in points
            for cost in [costs.get(point, math.inf)]
        ]


def _interface() -> Any:
    try:
        from kernel_tuner import interface
    except ModuleNotFoundError:
        raise ms.PluginError(
            "the strategy kernel-tuner needs Kernel Tuner: pip install 'metaschedule[kernel-tuner]'"
        ) from None
    return interface
