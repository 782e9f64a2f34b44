"""The named parameters of a `Problem`, and the space of their legal combinations."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from metaschedule.core.candidate import Candidate
from metaschedule.core.choice import Choice, Chooser, uniform
from metaschedule.core.errors import ArgumentError, InvalidCandidate
from metaschedule.core.space import Space
from metaschedule.problems.foreign import foreign_candidate

MOST_OPTIONS = 100_000  # of one parameter
_ATTEMPTS = 1000  # random points, before a sample is taken from near a legal one
_SEARCHED = 100_000  # points, in order and again at random, before a space counts as empty
_NEIGHBORS = 8  # of a category


class Permutation:
    """A parameter whose value is a tuple of all of `items`, in any order."""

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = tuple(items)


class Options(NamedTuple):
    """A choice among decisions, which can be stored, and the `values` that they stand for."""

    choice: Choice
    values: dict[Any, Any]


def options_of(name: str, given: Any) -> Options:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise ArgumentError(
            f"the parameter {name!r} needs a list of options, a range, an ms.Permutation or a "
            f"function of the earlier parameters, not {given!r:.60}"
        )
    listed = list(itertools.islice(given, MOST_OPTIONS + 1))
    if len(listed) > MOST_OPTIONS:
        raise ArgumentError(
            f"the parameter {name!r} has over {MOST_OPTIONS:,} options. Give its range a step."
        )
    values: dict[Any, Any] = {}
    for each in sorted(listed, key=repr) if isinstance(given, set | frozenset) else listed:
        value = each.item() if isinstance(each, np.generic) else each
        if (first := values.setdefault(_decision(value), value)) is not value and first != value:
            raise ArgumentError(
                f"two options of {name!r} are both called {_decision(value)!r}. "
                "Give names as the options, and look the objects up in your function."
            )
    ordered = all(isinstance(each, int | float) for each in values)
    decisions = tuple(sorted(values) if ordered else values)
    return Options(uniform(name, decisions) if values else Choice(name, (), ()), values)


def _decision(value: Any) -> Any:
    """What an option is stored as: itself if it is plain data, and else its name."""
    if type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, tuple | list):
        return tuple(_decision(e.item() if isinstance(e, np.generic) else e) for e in value)
    name = getattr(value, "__name__", None) or str(value)
    return type(value).__name__ if " at 0x" in name else name


class Parameters:
    """Named parameters in order. A permutation is one decision for each of its positions."""

    def __init__(self, given: Any, where: Callable[[dict[str, Any]], object] | None) -> None:
        if not isinstance(given, Mapping) or not given:
            raise ArgumentError(f"parameters are a dict of names and options, not {given!r:.60}")
        self.where = where
        self.specs: dict[str, Options | Permutation | Callable[[dict[str, Any]], Any]] = {}
        self.listed: dict[
            str, tuple[Any, ...]
        ] = {}  # each decision's options, where they are fixed
        for name, spec in given.items():
            if not isinstance(name, str) or not name or name.endswith("]"):
                raise ArgumentError(f"a parameter's name is text that ends in no ], not {name!r}")
            if callable(spec) and not isinstance(spec, Iterable):
                self.specs[name], self.listed[name] = spec, ()
                continue
            items = spec.items if isinstance(spec, Permutation) else None
            options = options_of(name, spec if items is None else items)
            if not options.values or len(options.values) < len(items or ()):
                raise ArgumentError(f"the parameter {name!r} has no options, or repeats an item")
            self.specs[name] = options if items is None else spec
            names = [name] if items is None else [f"{name}[{n}]" for n in range(len(items))]
            self.listed |= dict.fromkeys(names, options.choice.options)

    def walk(self, choose: Chooser) -> dict[str, Any]:
        """The value of each parameter, for the decisions that `choose` takes."""
        point: dict[str, Any] = {}
        for name, spec in self.specs.items():
            if isinstance(spec, Permutation):
                left = {_decision(each): each for each in spec.items}
                choices = (uniform(f"{name}[{n}]", tuple(left)) for n in range(len(left)))
                point[name] = tuple([left.pop(choose(choice)) for choice in choices])
            else:
                options = spec if isinstance(spec, Options) else _dependent(name, spec, point)
                point[name] = options.values[choose(options.choice)]
        return point


def _dependent(name: str, function: Callable[..., Any], point: dict[str, Any]) -> Options:
    try:
        options = options_of(name, function(dict(point)))
    except KeyError as error:
        raise ArgumentError(
            f"the options of {name!r} may depend on the earlier {list(point)}, not on {error}"
        ) from error
    if not options.values:
        raise InvalidCandidate(f"{name!r} has no option here")
    return options


class ParameterSpace(Space):
    """Samples are uniform over each decision's options, and then filtered by the constraint."""

    name = "parameters"

    def __init__(self, workload: Any, target: Any, parameters: Parameters) -> None:
        self.workload, self.target, self._parameters = workload, target, parameters
        self._all: list[Candidate] = []  # where the legal points are so rare that they were listed
        self._latest = self._first_legal()

    def ingredients(self) -> list[Any]:
        return [self.workload, self.target.key]

    def sample(self, rng: np.random.Generator, choose: Chooser | None = None) -> Candidate:
        if choose is not None:
            return self._walk(rng, choose)
        if self._all:
            return self._all[int(rng.random() * len(self._all))]
        self._latest = self._draw(rng, _ATTEMPTS) or self.mutate(self._latest, rng)
        return self._latest

    def choices(self, candidate: Candidate) -> Sequence[Choice]:
        if candidate._choices is None or candidate._choices[0] is not self._parameters:
            return self.choices(self.candidate(candidate.decisions))
        return candidate._choices[1]

    def mutate(self, candidate: Candidate, rng: np.random.Generator) -> Candidate:
        """A number moves by a few options or by many, and a permutation swaps two items."""
        taken = self._taken(candidate)
        open_choices = [each for each in self.choices(candidate) if len(each.options) > 1]

        def change() -> dict[str, Any]:
            name, options, _ = open_choices[int(rng.random() * len(open_choices))]
            place, count = options.index(taken[name]), len(options)
            step = (
                int(count ** rng.random()) if _is_ordered(name, options) else rng.integers(1, count)
            )
            return _changed(taken, name, options[(place + step * rng.choice((-1, 1))) % count])

        return self._first_new(candidate, change, rng) if open_choices else candidate

    def neighbors(self, candidate: Candidate) -> list[Candidate]:
        taken, found = self._taken(candidate), []
        for name, options, _ in self.choices(candidate):
            place, reach = (
                options.index(taken[name]),
                1 if _is_ordered(name, options) else _NEIGHBORS,
            )
            near = options[max(place - reach, 0) : place + reach + 1]
            found += [self._follow(_changed(taken, name, each)) for each in near]
        return [each for each in dict.fromkeys(found) if each and each != candidate]

    def encode(self, candidate: Candidate) -> np.ndarray:
        """A number's logarithm, and a category's place among its options."""
        codes = [
            math.asinh(value)
            if isinstance(value, int | float)
            else (self._parameters.listed[choice.name] or choice.options).index(value)
            for choice, value in zip(self.choices(candidate), candidate.decisions)
        ]
        return np.array(codes, "float32")

    def _walk(self, rng: np.random.Generator, choose: Chooser | None) -> Candidate:
        choices, decisions = [], []

        def decide(choice: Choice) -> Any:
            wish, options = choose(choice) if choose else None, choice.options
            try:
                place = (
                    int(rng.random() * len(options))
                    if wish is None
                    else options.index(_decision(wish))
                )
            except ValueError:
                raise InvalidCandidate(f"{wish!r:.60} is no option of {choice.name!r}") from None
            choices.append(choice)
            decisions.append(options[place])
            return options[place]

        point, where = self._parameters.walk(decide), self._parameters.where
        if where is not None and not where(point):
            raise InvalidCandidate("the constraint `where` rules it out")
        candidate = foreign_candidate(self.workload, self.target, decisions)
        candidate._choices = self._parameters, choices
        return candidate

    def _draw(self, rng: np.random.Generator, attempts: int) -> Candidate | None:
        for _ in range(attempts):
            with contextlib.suppress(InvalidCandidate):
                return self._walk(rng, None)
        return None

    def _first_legal(self) -> Candidate:
        rng = np.random.default_rng(0)
        if found := self._draw(rng, _ATTEMPTS):
            return found
        paths = list(itertools.islice(self._paths(), _SEARCHED + 1))
        legal, complete = [each for each in paths if each], len(paths) <= _SEARCHED
        self._all = legal if complete else []
        if found := next(iter(legal), None) or self._draw(rng, 0 if complete else _SEARCHED):
            return found
        tried = f"its {len(paths):,}" if complete else f"the {2 * _SEARCHED:,} tried"
        raise ArgumentError(
            f"the problem {self.workload.name!r} has no legal point among {tried}. Loosen `where`, "
            "or say a tight constraint as options that depend on earlier parameters."
        )


def _is_ordered(name: str, options: tuple[Any, ...]) -> bool:
    return isinstance(options[0], int | float) and not name.endswith("]")


def _changed(taken: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    """One decision changed. In a permutation, the item that gives way takes the other's place."""
    prefix = name[: name.rfind("[") + 1] if name.endswith("]") else None
    other = [
        key for key, each in taken.items() if prefix and key.startswith(prefix) and each == value
    ]
    return taken | dict.fromkeys(other, taken[name]) | {name: value}
