"""`ms.Problem`: a user's own kernel, as named parameters and a way to measure them."""

from __future__ import annotations

import contextlib
import copy
import functools
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from metaschedule.core import host, user_code
from metaschedule.core.candidate import Candidate
from metaschedule.core.checks import check_timeout
from metaschedule.core.errors import ArgumentError
from metaschedule.core.identity import Identity
from metaschedule.core.runtime import Runtime
from metaschedule.core.space import Space
from metaschedule.core.stored import plain_text
from metaschedule.core.tunable import KINDS, Device, Tunable
from metaschedule.measurement.interfaces import Build
from metaschedule.measurement.worker import borrowed
from metaschedule.problems import harness
from metaschedule.problems.foreign import PROBLEM, ForeignTarget, ForeignWorkload
from metaschedule.problems.foreign_kind import ForeignKind
from metaschedule.problems.parameters import Parameters, ParameterSpace
from metaschedule.problems.session import ROLE, ProblemSession

Point = dict[str, Any]
_STORED_OPTIONS = 1000  # a longer list stays out of the database, where each line of a log has it
_MACHINE = "host: "


class Problem(Tunable):
    """Named parameters to tune, and either `measure` or `build`. Each takes a dict of their values.

    A parameter has a list or a range of options, an `ms.Permutation`, or a function that gives its
    options from the earlier parameters. `where(p)` says whether a combination is legal.

    `measure(p)` gives seconds, a dict of "seconds" and further metrics, or an `ms.Measurement`.
    `build(p)` gives a function. That is called on `inputs`, must return `expected` to within the
    relative `tolerance`, and is timed. Both run in a worker process, for at most `timeout` seconds,
    by default those of the runner.
    """

    features = "decisions"
    _kind_name = PROBLEM
    _harness: Any = harness  # the module whose steps a worker takes for `build`
    _key: str
    _identity: Identity | None = None  # of a copy that `_current` has fixed

    def __init__(
        self,
        name: str,
        parameters: Mapping[str, Any],
        *,
        where: Callable[[Point], object] | None = None,
        measure: Callable[[Point], Any] | None = None,
        build: Callable[[Point], Callable[..., Any]] | None = None,
        inputs: Sequence[Any] = (),
        expected: Any = None,
        tolerance: float | None = None,
        timeout: float | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise ArgumentError(f"a problem's name comes first, and is text, not {name!r:.60}")
        if (measure is None) == (build is None):
            raise ArgumentError("give a problem either measure= or build=")
        for each in (where, measure, build):
            if each is not None and not callable(each):
                raise ArgumentError(f"where, measure and build are functions, not {each!r:.60}")
        if not isinstance(inputs, tuple | list):
            raise ArgumentError("inputs is a tuple of the function's arguments, such as (a,)")
        if build is not None and expected is None:
            raise ArgumentError("give expected= beside build=: every function is checked")
        if measure is not None and (inputs or expected is not None or tolerance is not None):
            raise ArgumentError("inputs, expected and tolerance go with build=, not with measure=")
        if tolerance is not None and not (
            isinstance(tolerance, int | float) and 0 <= tolerance < 1
        ):
            raise ArgumentError(f"tolerance is a share from 0 to below 1, not {tolerance!r:.60}")
        self.name, self._parameters = plain_text(name), Parameters(parameters, where)
        self.parameters = self._parameters.listed
        self.measure, self.build, self.inputs = measure, build, tuple(inputs)
        self.expected, self.tolerance = expected, tolerance
        self.timeout = None if timeout is None else check_timeout(timeout)
        self._timed_by_user = build is None

    @property
    def key(self) -> str:  # type: ignore[override]
        """Follows its parameters and functions, what those capture, and the files they name."""
        return self._key if self._is_fixed else self._current().key

    @property
    def family(self) -> str:
        return self.name

    @property
    def _is_fixed(self) -> bool:
        return "_key" in vars(self)

    def _current(self) -> Problem:
        if self._is_fixed:
            return self
        fixed = copy.copy(self)
        fixed._identity = Identity(*self.ingredients(), versions=False)
        fixed._key = fixed._identity.key
        return fixed

    def _running(self) -> contextlib.AbstractContextManager[None]:
        return self._identity.running() if self._identity else contextlib.nullcontext()

    def ingredients(self) -> list[Any]:
        if self._is_fixed:
            return [self._key, self.timeout]
        checked = self.inputs, self.expected, self.tolerance
        return [self._parameters.specs, self._parameters.where, self.measure, self.build, checked]

    def _own_space(self, target: Any) -> Space:
        return ParameterSpace(self._current(), self._kind.target(target), self._parameters)

    def _point(self, decisions: Sequence[Any]) -> Point:
        """The dict that its functions get."""
        taken = iter(decisions)
        return self._parameters.walk(lambda choice: next(taken))

    def as_json(self) -> dict[str, Any]:
        listed = {k: v if len(v) <= _STORED_OPTIONS else () for k, v in self.parameters.items()}
        return ForeignWorkload(self.key, self.name, self.family, PROBLEM, listed).as_json()

    @functools.cached_property
    def _pickled(self) -> bytes:
        """With the code of the user's modules inside: a worker may have none of their files."""
        state = {name: each for name, each in vars(self).items() if name != "_identity"}
        try:
            return user_code.pickled((type(self), state))
        except pickle.PicklingError as error:
            raise ArgumentError(
                f"the problem {self.name!r} cannot be sent to a worker process: {error}. "
                "Open files, libraries and devices inside its function."
            ) from None

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (_unpickled, (self._pickled,)) if self._is_fixed else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"Problem({self.name!r})"


@functools.lru_cache(maxsize=4)
def _unpickled(data: bytes) -> Problem:
    kind, state = pickle.loads(data)
    problem: Problem = object.__new__(kind)
    vars(problem).update(state, _pickled=data)
    return problem


class _Machine(NamedTuple):
    target: ForeignTarget

    def place_for(self, target: ForeignTarget) -> str | None:
        """A target that the user has named is wherever the user's function measures."""
        return None if target.key.startswith(_MACHINE) and target != self.target else ""


@dataclass(frozen=True)
class _Problems(ForeignKind):
    """The default target is the `name` of a `device`, or else this machine."""

    device: Any = None

    def target(self, spec: Any, runtime: Runtime | None = None) -> ForeignTarget:
        if spec is None and self.device:
            spec = self.device.name
        elif spec is None:
            spec = f"{_MACHINE}{host.describe()['hardware']['cpu']}, {host.usable_cores()} cores"
        return super().target(spec)

    def configuration(self, candidate: Candidate) -> dict[str, Any]:
        return dict(candidate.workload._point(candidate.decisions))

    def build(self, candidates: Sequence[Candidate], builder: Any) -> list[Build]:
        """A function cannot leave the process that built it, so the runner's worker does that."""
        return [Build(each) for each in candidates]

    def session(self, workload: Problem, target: Any, runner: Any) -> ProblemSession:
        return ProblemSession(workload, runner)

    def prepare(self, workload: Problem) -> None:
        pickle.dumps(workload)
        if workload._identity:
            workload._identity.warn_of_doubt()
        workload._own_space("")

    def start_workers(self) -> None:
        with borrowed(ROLE, all_threads=True):
            pass

    def devices(self) -> list[Device]:
        return [_Machine(self.target(None))]


KINDS[PROBLEM] = _Problems()
