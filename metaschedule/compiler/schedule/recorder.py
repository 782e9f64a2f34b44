"""How a schedule runs an instruction: it is checked, then written to the trace."""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.plan.state import LoopId, State
from metaschedule.compiler.schedule.kinds import KINDS, SAMPLERS, misfit
from metaschedule.compiler.schedule.sampling import categorical_prior
from metaschedule.compiler.schedule.trace import Block, Factor, Instruction, Loop, Trace, frozen
from metaschedule.compiler.schedule.views import BlockInfo
from metaschedule.compiler.target import Target, TargetLike, as_target
from metaschedule.core.choice import Choice, Chooser
from metaschedule.core.errors import ScheduleError

NO_INIT = Block(-1)  # what `decompose_reduction` gives
NO_INIT_REASON = (
    "there is no block that initialises a reduction: its accumulators start in registers, "
    "and follow the loops of the reduction itself. Schedule those."
)
_HANDLES = frozenset([Block, Loop, Factor])
_PLAIN = frozenset([int, bool, str, type(None), LoopId])
_T = TypeVar("_T")


class Mode(enum.Enum):
    """Who is editing a schedule."""

    USER = enum.auto()  # a script, a schedule function or a postprocessor
    SKETCH = enum.auto()  # a rule, while its space is made: reading a sample raises `Branches`
    RULE = enum.auto()  # a rule, for one candidate: the space takes every decision, even one given
    UNCHECKED_RULE = enum.auto()  # the same, but only the finished schedule is planned
    UNTRACED_RULE = enum.auto()  # the same, with no trace: names and loop ids serve as handles


class Branches(BaseException):
    """A rule has asked for something that another decision would change.

    It is no `Exception`, so that it passes through the rule's own handlers.
    """


class Recorder:
    """A schedule's state, handles and trace. `Schedule` adds the instructions."""

    def __init__(
        self, workload: Workload, target: TargetLike = None, seed: int | None = None
    ) -> None:
        if not isinstance(workload, Workload):
            raise ScheduleError(f"a schedule needs an ms.Workload, not {workload!r:.60}")
        self._state = State(workload, as_target(target))
        self._values: dict[int, Any] = {}  # of the handles, by their numbers
        self._next_handle = 0
        self._instructions: list[Instruction] = []
        self._plan: Plan | None = None
        self._described: dict[object, BlockInfo] = {}  # shared with its copies
        self._chooser: Chooser = functools.partial(Choice.draw, rng=np.random.default_rng(seed))
        self._mode = Mode.USER

    @property
    def workload(self) -> Workload:
        return self._state.workload

    @property
    def target(self) -> Target:
        return self._state.target

    @property
    def trace(self) -> Trace:
        """The instructions so far, with their decisions."""
        return Trace(self._instructions)

    @property
    def plan(self) -> Plan:
        """The loops and buffers that they lead to."""
        return self._draft()._checked()

    def _draft(self) -> Plan:
        if self._plan is None:
            self._plan = Plan(self._state)
        return self._plan

    @property
    def block_names(self) -> list[str]:
        """The blocks that there are now, producers first."""
        return list(self._state.blocks)

    def __str__(self) -> str:
        """The loop nest."""
        return str(self._draft())

    def copy(self) -> Self:
        """An independent schedule, in which the handles made so far work too."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._state, other._values = self._state.copy(), dict(self._values)
        other._instructions, other._plan = list(self._instructions), None
        return other

    def choose(self, name: str, options: Sequence[_T] | dict[_T, float]) -> _T:
        """One of `options`, as a value to branch on: from a list, or from a dict of their weights.

        The trace holds it as a `sample_categorical`. A single option is no decision.
        """
        if len(options) == 1:
            return next(iter(options))
        if self._mode is Mode.SKETCH:
            raise Branches
        weights = tuple(options.values()) if isinstance(options, dict) else None
        choice = _categorical(name, weights, *options)
        value: _T = self._chooser(choice)
        if self._mode is not Mode.UNTRACED_RULE:
            attrs = {"probs": frozen(weights), "name": name} if weights else {"name": name}
            results = value if isinstance(value, tuple) else (value,)
            index = choice.options.index(value)
            self._append("sample_categorical", (choice.options,), attrs, results, index)
        return value

    def _get_block(self, name: str) -> Block:
        if name == "root" and name not in self._state.names:
            return self._block("get_block", name, position=-1)
        position = self._state.names.index(self._state.block(name).name)
        return self._block("get_block", name, position=position)

    def _sample(self, kind: str, subject: Any, decision: Any, **attrs: Any) -> list[Any]:
        given = {key: value for key, value in attrs.items() if value is not None}
        return self._do(kind, subject, decision=decision, **given)

    def _block(self, kind: str, *inputs: Any, **attrs: Any) -> Block:
        block: Block = self._do(kind, *inputs, **attrs)[0]
        return block

    def _do(self, kind: str, /, *inputs: Any, decision: Any = None, **attrs: Any) -> list[Any]:
        """Run a new instruction, and give its handles."""
        if self._mode is Mode.UNTRACED_RULE and kind not in SAMPLERS:
            self._plan = None
            for key, value in attrs.items():
                attrs[key] = self._argument(value)
            return KINDS[kind].run(self._state, *self._argument(inputs), **attrs) or []
        if self._mode in (Mode.UNCHECKED_RULE, Mode.UNTRACED_RULE):
            return self._run(kind, inputs, attrs, None)
        with self._atomically(check=KINDS[kind].role == "primitive"):
            decision = None if self._mode is Mode.RULE else frozen(decision)
            return self._run(kind, inputs, attrs, decision)

    def _run(self, kind: str, inputs: Any, attrs: dict[str, Any], decision: Any) -> list[Any]:
        if inputs and isinstance(inputs[0], str) and not KINDS[kind].data:
            inputs = (self._get_block(inputs[0]), *inputs[1:])
        inputs, attrs = frozen(inputs), {key: frozen(value) for key, value in attrs.items()}
        return self._append(kind, inputs, attrs, *self._evaluate(kind, inputs, attrs, decision))

    def _append(
        self, kind: str, inputs: Any, attrs: dict[str, Any], results: Sequence[Any], decision: Any
    ) -> list[Any]:
        outputs = []
        for value in results:
            handle = Loop if type(value) is LoopId else Factor if kind in SAMPLERS else Block
            outputs.append(handle(self._next_handle))
            self._values[self._next_handle] = value
            self._next_handle += 1
        self._instructions.append(Instruction(kind, inputs, attrs, tuple(outputs), decision))
        return outputs

    def _replay(self, trace: Trace) -> None:
        for each in trace.instructions:
            keys = [key for key in each.attrs if key != "name" or each.kind not in SAMPLERS]
            if reason := misfit(KINDS[each.kind].run, len(each.inputs), tuple(keys)):
                raise ScheduleError(f"wrong arguments in `{each}`: {reason}")
        with self._atomically(check=True):
            self._execute([each.renumbered(self._next_handle) for each in trace.instructions])

    def _execute(self, instructions: Iterable[Instruction]) -> None:
        """Run instructions whose handles are numbered already. Only `plan` checks the result."""
        for each in instructions:
            kind, inputs, attrs, outputs, decision = each
            results, decision = self._evaluate(kind, inputs, attrs, decision)
            if len(results) != len(outputs):
                raise ScheduleError(f"`{each}` gives {len(results)} results here")
            for handle, value in zip(outputs, results):
                self._values[handle.number] = value
                if handle.number >= self._next_handle:
                    self._next_handle = handle.number + 1
            if kind == "get_block":  # the workload may have other names than the trace
                each = Instruction(kind, tuple(results), attrs, outputs)
            elif decision is not None:
                each = Instruction(kind, inputs, attrs, outputs, decision)
            self._instructions.append(each)

    @contextlib.contextmanager
    def _atomically(self, check: bool) -> Iterator[None]:
        """Undo what is done inside if it raises; with `check`, also if the result has no plan."""
        before = dict(vars(self))
        vars(self).update(vars(self.copy()))
        try:
            yield
            if check:
                self._plan = Plan(self._state)
        except BaseException:
            self.__dict__ = before
            raise

    def _evaluate(
        self, kind: str, inputs: Any, attrs: dict[str, Any], decision: Any
    ) -> tuple[Sequence[Any], Any]:
        """An instruction's results, and for a sampler the decision that the trace stores."""
        own = KINDS[kind]
        if not own.data:
            inputs = self._resolve(inputs)
            attrs = attrs and {key: self._resolve(value) for key, value in attrs.items()}
        if own.role == "primitive":
            self._plan = None
        if own.role != "sampler":
            return own.run(self._state, *inputs, **attrs) or (), None
        attrs = dict(attrs)
        name = attrs.pop("name", None) or f"{kind}#{len(self._instructions)}"
        sample = own.run(self._state, *inputs, **attrs)
        if decision is None:
            option = self._chooser(Choice(name, sample.options, sample.prior))
            decision = sample.options.index(option) if sample.indexed else option
        return sample.outputs(decision), decision

    def _argument(self, value: Any) -> Any:
        """`value` as a primitive takes it, with a short cut for the usual case."""
        if type(value) in (list, tuple) and _PLAIN.issuperset(map(type, value)):
            return tuple(value)
        return self._resolve(frozen(value))

    def _resolve(self, value: Any) -> Any:
        """`value`, with each handle replaced by what it stands for."""
        if type(value) is tuple:
            return tuple(map(self._resolve, value))
        if type(value) not in _HANDLES:
            return value
        if value.number not in self._values:
            stranger = f"{value} is no handle of this schedule"
            raise ScheduleError(NO_INIT_REASON if value == NO_INIT else stranger)
        return self._values[value.number]


@functools.lru_cache(maxsize=4096, typed=True)  # or (0, 1) would stand for (False, True)
def _categorical(name: str, weights: tuple[float, ...] | None, *options: Any) -> Choice:
    return Choice(name, frozen(options), categorical_prior(options, frozen(weights)))
