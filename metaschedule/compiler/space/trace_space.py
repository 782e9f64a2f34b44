"""A space of traces: sketches, and the decisions that fill them in."""

from __future__ import annotations

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.schedule.kinds import SAMPLERS
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Trace
from metaschedule.compiler.space.likeliest import likeliest
from metaschedule.compiler.space.mistakes import with_place
from metaschedule.compiler.space.sketches import Sketch, edited_by, plugin_name
from metaschedule.compiler.target import Target
from metaschedule.core.candidate import Candidate
from metaschedule.core.choice import Choice, Chooser, likeliest_option, uniform
from metaschedule.core.errors import InvalidCandidate, PluginError, ScheduleError
from metaschedule.core.space import Space

Mutator: TypeAlias = Callable[[Space, Candidate, np.random.Generator], Candidate | None]
Postprocessor: TypeAlias = Callable[[Schedule], object]

_ATTEMPTS = 200
_SUSPICIOUS = 30  # dead ends of a mutator that has yet to give anything
_WALKS = 48  # through a sketch that branches, to learn the names of its choices
_CODE_WIDTH = 3  # numbers for each decision in `encode`


class Part(NamedTuple):
    """A sketch, and what its own space does with it: first a schedule function, if it has one."""

    sketch: Sketch
    function: Callable[[Schedule], object] | None
    postprocs: tuple[Postprocessor, ...]
    priors: bool
    rivals_untuned: bool = False  # whether all the built-in rules had a part in it

    @property
    def is_traced(self) -> bool:
        """If not, a trace is made by running again. Few candidates are ever asked for theirs."""
        return bool(self.function or self.postprocs or not self.sketch.all_branch)

    def run(self, choose: Chooser) -> Schedule:
        sch = self.sketch.run(choose, self.is_traced)
        if self.function or self.postprocs:
            sch = edited_by(sch.copy(), choose)
        if self.function and isinstance(result := self.function(sch), Schedule):
            sch = result
        for postproc in self.postprocs:
            if (verdict := postproc(sch)) is not None and not verdict:
                raise InvalidCandidate(f"the postprocessor {plugin_name(postproc)} rejected it")
        return sch

    def choice_names(self, rng: np.random.Generator) -> list[str]:
        """Those met on its likeliest walk, and then on some random ones."""
        names: dict[str, None] = {}

        def note(turn: int, choice: Choice) -> Any:
            names[choice.name] = None
            return choice.draw(rng) if turn else likeliest_option(choice)

        for turn in range(_WALKS if self.sketch.rules else 1):
            with contextlib.suppress(ScheduleError):  # those up to a dead end will do
                self._replace(postprocs=()).run(functools.partial(note, turn))
        return list(names)

    def trace(self, decisions: Sequence[Any]) -> Trace:
        left = iter(decisions)
        return self.sketch.run(lambda choice: next(left), traced=True).trace


@dataclass(eq=False, repr=False)
class TraceSpace(Space):
    """The first decision picks a sketch, and the others fill it in."""

    name: str
    workload: Workload
    target: Target
    sketches: Sequence[Part]
    mutators: Sequence[Mutator]
    has_default: bool
    _made_of: Sequence[Any]  # the arguments that it was made from

    def __post_init__(self) -> None:
        self._first, self._token = uniform("sketch", tuple(range(len(self.sketches)))), object()
        self._dead_ends = [0] * len(self.mutators)  # of each mutator, until it first returns

    def sample(self, rng: np.random.Generator, choose: Chooser | None = None) -> Candidate:
        if choose is not None:
            return self._walk(rng, choose)
        errors: dict[str, list[InvalidCandidate]] = {}
        for _ in range(_ATTEMPTS):
            try:
                return self._walk(rng, None)
            except InvalidCandidate as error:
                errors.setdefault(str(error), []).append(error)
        commonest = max(errors.values(), key=len)
        raise InvalidCandidate(
            f"no legal schedule of {self.workload.name} in {_ATTEMPTS} samples. "
            f"In {len(commonest)} of them: {commonest[-1]}"
        ) from commonest[-1]

    def _walk(self, rng: np.random.Generator, choose: Chooser | None) -> Candidate:
        choices: list[Choice] = []
        decisions: list[Any] = []
        names: dict[str, int] = {}
        priors = True

        def decide(choice: Choice) -> Any:
            names[choice.name] = repeat = names.get(choice.name, 0) + 1
            if repeat > 1:
                choice = choice._replace(name=f"{choice.name}#{repeat}")
            if not priors:
                choice = uniform(choice.name, choice.options)
            decision = choose(choice) if choose else None
            if decision is None:
                decision = choice.draw(rng)
            else:
                decision = tuple(decision) if isinstance(decision, list) else decision
                try:
                    decision = choice.options[choice.options.index(decision)]
                except ValueError:
                    message = f"{decision!r:.60} is no option of {choice.name!r}"
                    raise InvalidCandidate(message) from None
            choices.append(choice)
            decisions.append(decision)
            return decision

        part = self.sketches[decide(self._first)]
        priors = part.priors
        try:
            sch = part.run(decide)
            plan = sch.plan
        except InvalidCandidate:
            raise
        except ScheduleError as error:
            raise InvalidCandidate(with_place(error)) from error
        trace = sch.trace if part.is_traced else functools.partial(part.trace, decisions[1:])
        candidate = Candidate(self.workload, trace, self.target)
        candidate.decisions, candidate.plan = tuple(decisions), plan
        candidate._choices, candidate._rivals_untuned = (self._token, choices), part.rivals_untuned
        return candidate

    def choices(self, candidate: Candidate) -> Sequence[Choice]:
        if candidate._choices is None or candidate._choices[0] is not self._token:
            candidate._choices = self.candidate(candidate.decisions)._choices
        assert candidate._choices is not None
        return candidate._choices[1]

    def mutate(self, candidate: Candidate, rng: np.random.Generator) -> Candidate:
        candidate = self._own(candidate)
        turn = int(rng.integers(len(self.mutators) + 1)) if self.mutators else 0
        mutant = self._users_mutant(turn - 1, candidate, rng) if turn else None
        return super().mutate(candidate, rng) if mutant is None else mutant

    def _users_mutant(self, turn: int, parent: Candidate, rng: np.random.Generator) -> Any:
        name = plugin_name(self.mutators[turn])
        try:
            mutant = self.mutators[turn](self, parent, rng)
        except InvalidCandidate as error:
            self._dead_ends[turn] += 1
            if self._dead_ends[turn] == _SUSPICIOUS:
                what = f"the mutator {name} has failed in all {_SUSPICIOUS} calls so far"
                warnings.warn(f"{what}, last at {with_place(error)}", stacklevel=3)
            return None
        if not isinstance(mutant, Candidate | None):
            raise PluginError(
                f"the mutator {name} must return a candidate or None, not a {type(mutant).__name__}"
            )
        self._dead_ends[turn] = _SUSPICIOUS
        return mutant

    def ingredients(self) -> list[Any]:
        return [self.workload, self.target.as_json(), self._made_of]

    def default(self) -> Candidate | None:
        return self._default if self.has_default else None

    @functools.cached_property
    def _default(self) -> Candidate:
        return likeliest(self)

    def adopt(self, candidate: Candidate) -> Candidate | None:
        """Decisions carry over by name; by position if the workload's stages have other names."""
        if not candidate.decisions:
            return None
        if (same := super().adopt(candidate)) is not None and same == candidate:
            return same
        wishes = named_decisions(candidate.trace)
        shared = [len(wishes.keys() & names) / (len(names) + 1) for names in self._names]
        if max(shared):
            return self._follow({"sketch": shared.index(max(shared)), **wishes})
        sketch = self._first.nearest(candidate.decisions[0])
        return self._follow({"sketch": sketch, **dict(zip(self._names[sketch], wishes.values()))})

    def _own(self, candidate: Candidate) -> Candidate:
        if candidate._choices is not None and candidate._choices[0] is self._token:
            return candidate
        member = self.adopt(candidate)
        if member is None:
            raise InvalidCandidate(
                f"the space {self.name} has nothing like {candidate}. Start from space.sample(rng)."
            )
        return member

    def encode(self, candidate: Candidate) -> np.ndarray:
        """Logarithms of the sizes, with a place for each decision of any sketch."""
        candidate = self._own(candidate)
        code = np.zeros((len(self._places), _CODE_WIDTH), "float32")
        for choice, value in zip(self.choices(candidate), candidate.decisions):
            if choice.name in self._places:
                parts = value if isinstance(value, tuple) else (value,)
                if not all(isinstance(each, int | float) for each in parts):
                    parts = (choice.options.index(value),)
                for column, part in enumerate(parts[-_CODE_WIDTH:]):
                    code[self._places[choice.name], column] = math.asinh(part)
        return code.ravel()

    @functools.cached_property
    def _names(self) -> list[list[str]]:
        rng = np.random.default_rng(0)
        return [each.choice_names(rng) for each in self.sketches]

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        names = dict.fromkeys(["sketch", *(name for names in self._names for name in names)])
        return {name: place for place, name in enumerate(names)}

    def __repr__(self) -> str:
        return f"<space {self.name} of {self.workload.name}: {len(self.sketches)} sketches>"


def named_decisions(trace: Trace) -> dict[str, Any]:
    wishes = {}
    for place, each in enumerate(trace.instructions):
        if each.kind in SAMPLERS and each.decision is not None:
            indexed = each.kind == "sample_categorical"
            name = each.attrs.get("name") or f"{each.kind}#{place}"
            wishes[name] = each.inputs[0][each.decision] if indexed else each.decision
    return wishes
