"""TVM MetaSchedule's design space, as choices for our strategies."""

from __future__ import annotations

import functools
import itertools
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from metaschedule.core.candidate import Candidate
from metaschedule.core.choice import Choice, Chooser, uniform
from metaschedule.core.errors import InvalidCandidate, TuningError
from metaschedule.core.space import Space
from metaschedule.core.stored import StoredTrace, as_tuples
from metaschedule.measurement.worker import Failure
from metaschedule.problems.tvm.link import UNUSED, Program, Tiling, ask

_ATTEMPTS = 1000


class TvmSpace(Space):
    """Every candidate answers every parameter, with `UNUSED` where its sketch has no such one."""

    name = "tvm"

    def __init__(self, workload: Any, target: Any) -> None:
        self.workload, self.target = workload, target

    def ingredients(self) -> list[Any]:
        return [self.workload, self.target.key]

    def sample(self, rng: np.random.Generator, choose: Chooser | None = None) -> Candidate:
        if choose is not None:
            return self._walk(rng, choose)
        reasons: Counter[str] = Counter()
        for _ in range(_ATTEMPTS):
            try:
                return self._walk(rng, lambda choice: None)
            except InvalidCandidate as error:
                reasons[str(error)] += 1
        raise TuningError(
            f"TVM accepts none of {_ATTEMPTS} samples of {self.workload.name!r}. "
            f"The commonest reason: {reasons.most_common(1)[0][0]}"
        )

    def choices(self, candidate: Candidate) -> Sequence[Choice]:
        if candidate._choices is None or candidate._choices[0] is not self.workload:
            return self.choices(self.candidate(candidate.decisions))
        return candidate._choices[1]

    def encode(self, candidate: Candidate) -> np.ndarray:
        """The logarithm of each number. Those of a decision that the sketch lacks are 0."""
        widths = self.workload._widths.values()
        codes = np.zeros(sum(widths), "float32")
        for start, value in zip(itertools.accumulate(widths, initial=0), candidate.decisions):
            if value != UNUSED:
                codes[start : start + np.size(value)] = np.arcsinh(value)
        return codes

    def _follow(
        self, wishes: dict[str, Any], rng: np.random.Generator | None = None
    ) -> Candidate | None:
        return super()._follow({k: v for k, v in wishes.items() if v != UNUSED}, rng)

    def _walk(self, rng: np.random.Generator, choose: Chooser) -> Candidate:
        problem, choices, decisions = self.workload, [], []

        def decide(choice: Choice) -> Any:
            wish = choose(choice)
            value = choice.draw(rng) if wish is None else as_tuples(np.array(wish).tolist())
            if value not in choice.options:
                raise InvalidCandidate(f"{wish!r:.60} is no option of {choice.name!r}")
            choices.append(choice)
            decisions.append(choice.options[choice.options.index(value)])
            return decisions[-1]

        first, *others = problem.parameters
        path: tuple[Any, ...] = (decide(uniform(first, problem.parameters[first])),)
        sketch, used = problem._sketches[path[0]]
        for name in others:
            if name in used:
                path += (decide(_choice(name, self._step(path))),)
            else:
                decide(uniform(name, (UNUSED,)))
        key, samples = self._step(path)
        trace = StoredTrace(sketch, samples)
        candidate = Candidate._restore(problem, trace, self.target, tuple(decisions), key)
        candidate._choices = problem, choices
        return candidate

    def _step(self, path: tuple[Any, ...]) -> Any:
        found = _step(self.workload._program, path)
        if isinstance(found, InvalidCandidate):
            raise InvalidCandidate(str(found))
        return found


def path_of(decisions: Iterable[Any]) -> tuple[Any, ...]:
    """The sketch, and the decisions that it has."""
    return tuple(each for each in decisions if each != UNUSED)


@functools.lru_cache(maxsize=50_000)
def _step(program: Program, path: tuple[Any, ...]) -> Any:
    """A mutant shares the start of its path with its parent, and many are seen again."""
    try:
        return ask(program, "step", path)
    except Failure as failure:
        warnings.warn(f"TVM failed on the decisions {path}: {failure}", stacklevel=1)
        return InvalidCandidate(str(failure))


def _choice(name: str, options: Tiling | dict[Any, float]) -> Choice:
    if isinstance(options, Tiling):
        return uniform(name, _tiles(options))
    total = sum(options.values())
    return Choice(name, tuple(options), tuple(odds / total for odds in options.values()))


@functools.lru_cache(maxsize=256)
def _tiles(tiling: Tiling) -> tuple[tuple[int, ...], ...]:
    extent, levels, innermost, position, multiple = tiling
    small = [each for each in range(1, math.isqrt(extent) + 1) if extent % each == 0]
    divisors = sorted({*small, *(extent // each for each in small)})

    def products(rest: int, count: int) -> Iterator[tuple[int, ...]]:
        if count == 1:
            yield (rest,)
            return
        for factor in divisors:
            if rest % factor == 0:
                yield from ((*outer, factor) for outer in products(rest // factor, count - 1))

    found = (each for each in products(extent, levels) if each[-1] <= innermost)
    return tuple(each for each in found if math.prod(each[position:]) % multiple == 0)
