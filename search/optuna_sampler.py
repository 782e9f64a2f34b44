"""Optuna's samplers, as an outside baseline."""

from __future__ import annotations

import contextlib
import json
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import metaschedule as ms
from search.base import Explorer, check_option

_SURVEY = 48  # samples that show which values each decision can take
_ATTEMPTS = 12  # suggestions that are illegal or known, before a random candidate stands in
_JITTER = 0.75  # of a rung: reaches a value between two rungs, and never passes a whole one


class OptunaSearch(Explorer):
    """Measures `initial` samples of the space, then what Optuna's `sampler` suggests.

    `sampler` names a class of `optuna.samplers`, and gets the other `options`. A number, or each
    number of a tuple, is an ordered parameter: its rank among the values that the decision takes
    anywhere in the space. Where earlier decisions rule that value out, the nearest stands in.
    """

    def __init__(self, sampler: str = "tpe", initial: int = 10, **options: Any) -> None:
        check_option("initial", initial, 0)
        self.sampler, self.initial, self.options = sampler, initial, options
        self._new_sampler(0)

    def resolved(self) -> dict[str, Any]:
        """An option of the sampler that is an object is given as its `repr`."""
        options = json.loads(json.dumps(self.options, default=repr))
        return {"sampler": self.sampler, "initial": self.initial, **options}

    def _new_sampler(self, seed: int) -> Any:
        samplers = _optuna().samplers
        classes = (name for name in samplers.__all__ if name.endswith("Sampler"))
        known = {name.removesuffix("Sampler").lower(): name for name in classes}
        if (name := known.get(str(self.sampler).lower())) is None:
            raise ms.ArgumentError(
                f"the option sampler must be one of {sorted(known)}, not {self.sampler!r:.60}"
            )
        try:
            return getattr(samplers, name)(seed=seed, **self.options)
        except (TypeError, ValueError) as error:
            raise ms.ArgumentError(f"cannot make Optuna's {name}: {error}") from None

    def start(self, context: ms.SearchContext) -> None:
        super().start(context)
        self._trials: dict[str, Any] = {}
        self._told = 0
        values: dict[str, set[float]] = {}
        for _ in range(_SURVEY):
            for choice in self.space.choices(self.space.sample(self.rng)):
                for name, column in _columns(choice).items():
                    values.setdefault(name, set()).update(column)
        self._ladders = {name: sorted(each) for name, each in values.items()}
        with _quiet():
            sampler = self._new_sampler(int(self.rng.integers(2**32)))
            self._study = _optuna().create_study(sampler=sampler)
            for member, record in self.measured:
                self._add(member, record.cost)

    def ask(self, n: int) -> list[ms.Candidate]:
        waiting = self._told + len(self.pending)
        batch = self.fresh(min(n, self.initial - waiting) if self._told or not self.initial else n)
        with _quiet():
            return batch + self.fresh(n - len(batch), self._suggest)

    def tell(self, records: Sequence[ms.Record]) -> None:
        super().tell(records)
        with _quiet():
            for record in records:
                if (trial := self._trials.pop(record.candidate.key, None)) is None:
                    self._add(record.candidate, record.cost)
                else:
                    self._study.tell(trial, _value(record.cost))
                    self._told += 1

    def _suggest(self) -> list[ms.Candidate]:
        for _ in range(_ATTEMPTS):
            trial = self._study.ask()
            try:
                candidate = self.space.sample(self.rng, self._chooser(trial))
            except ms.InvalidCandidate:
                self._study.tell(trial, math.inf)
                continue
            if self.claim([candidate], 1):
                self._trials[candidate.key] = trial
                return [candidate]
            # Told its time again, a repeat would crowd the others out of the sampler's best.
            self._study.tell(trial, state=_optuna().trial.TrialState.FAIL)
        return []

    def _chooser(self, trial: Any) -> Callable[[ms.Choice], Any]:
        def choose(choice: ms.Choice) -> Any:
            places = list(range(len(choice.options)))
            columns = _columns(choice)
            if not columns and len(places) > 1:
                return choice.options[trial.suggest_categorical(_label(choice), places)]
            for name, column in columns.items():
                ladder = self._ladder(name, column)
                rung = trial.suggest_int(name, 0, len(ladder) - 1)
                allowed = sorted({column[place] for place in places})
                gaps = [abs(_rung(ladder, value) - rung) for value in allowed]
                value = allowed[(gaps + _JITTER * self.rng.random(len(gaps))).argmin()]
                places = [place for place in places if column[place] == value]
            return choice.options[places[0]]

        return choose

    def _add(self, candidate: ms.Candidate, cost: float) -> None:
        """Tell the study of a candidate that it did not suggest."""
        optuna = _optuna()
        params, ranges = {}, {}
        for choice, value in zip(self.space.choices(candidate), candidate.decisions):
            place, columns = choice.options.index(value), _columns(choice)
            if not columns and len(choice.options) > 1:
                name, places = _label(choice), range(len(choice.options))
                params[name] = place
                ranges[name] = optuna.distributions.CategoricalDistribution(places)
            for name, column in columns.items():
                ladder = self._ladder(name, column)
                params[name] = max(math.floor(_rung(ladder, column[place])), 0)
                ranges[name] = optuna.distributions.IntDistribution(0, len(ladder) - 1)
        trial = optuna.trial.create_trial(params=params, distributions=ranges, value=_value(cost))
        self._study.add_trial(trial)
        self._told += 1

    def _ladder(self, name: str, column: Sequence[float]) -> list[float]:
        return self._ladders.setdefault(name, sorted(set(column)))


def _columns(choice: ms.Choice) -> dict[str, Sequence[float]]:
    """The ordered parameters of a choice, each with its value in every option. Perhaps none."""
    rows = [each if isinstance(each, tuple) else (each,) for each in choice.options]
    numeric = all(type(part) in (int, float) for row in rows for part in row)
    if choice.name == "sketch" or not numeric or len(set(map(len, rows))) > 1:
        return {}
    return {f"{choice.name}[{part}]": column for part, column in enumerate(zip(*rows))}


def _label(choice: ms.Choice) -> str:
    """Optuna wants one list of categories under one name."""
    return f"{choice.name} of {choice.options}"


def _rung(ladder: list[float], value: float) -> float:
    place = bisect_left(ladder, value)
    return place if ladder[place : place + 1] == [value] else place - 0.5


def _value(cost: float) -> float:
    return math.log(max(cost, 1e-12))


def _optuna() -> Any:
    try:
        import optuna
    except ModuleNotFoundError:
        raise ms.PluginError(
            "the strategy optuna needs Optuna: pip install 'metaschedule[optuna]'"
        ) from None
    return optuna


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Optuna logs to standard error. A user's own studies keep their verbosity."""
    logging = _optuna().logging
    before = logging.get_verbosity()
    logging.set_verbosity(logging.ERROR)
    try:
        yield
    finally:
        logging.set_verbosity(before)
