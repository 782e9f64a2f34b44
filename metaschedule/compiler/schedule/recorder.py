"""How a schedule runs an instruction: it is checked, then written to the trace."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, overload

import numpy as np

from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.plan.state import LoopId, State
from metaschedule.compiler.schedule import views
from metaschedule.compiler.schedule.kinds import KINDS, SAMPLERS
from metaschedule.compiler.schedule.sampling import Sample
from metaschedule.compiler.schedule.trace import (
    Block,
    Factor,
    Handle,
    Instruction,
    Loop,
    Trace,
    frozen,
)
from metaschedule.compiler.target import Target, TargetLike, as_target
from metaschedule.core.choice import Choice, Chooser
from metaschedule.core.errors import ScheduleError

NO_INIT = Block(-1)  # what `decompose_reduction` gives
NO_INIT_REASON = (
    "there is no block that initialises a reduction: its totals start in registers, "
    "and follow the loops of the reduction itself. Schedule those."
)


class Recorder:
    """A schedule's state, handles and trace. `Schedule` adds the instructions."""

    def __init__(
        self, workload: Workload, target: TargetLike = None, seed: int | None = None
    ) -> None:
        if not isinstance(workload, Workload):
            raise ScheduleError(f"a schedule needs an ms.Workload, not {workload!r:.60}")
        self._state = State(workload, as_target(target))
        self._values: dict[int, Any] = {}
        self._instructions: list[Instruction] = []
        self._plan: Plan | None = None
        self._rng = np.random.default_rng(seed)
        self._choose: Chooser | None = None  # a space takes the decisions

    @property
    def workload(self) -> Workload:
        return self._state.workload

    @property
    def target(self) -> Target:
        return self._state.target

    @property
    def trace(self) -> Trace:
        return Trace(self._instructions)

    @property
    def plan(self) -> Plan:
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
        other._instructions = list(self._instructions)
        return other

    @overload
    def get(self, handle: Block) -> views.BlockInfo: ...
    @overload
    def get(self, handle: Loop) -> views.LoopInfo: ...
    @overload
    def get(self, handle: Factor) -> Any: ...
    def get(self, handle: Handle) -> Any:
        """A block's axes and accesses, a loop's extent and kind, or a sampled value."""
        value = self._resolve(handle)
        if isinstance(handle, Factor):
            return value
        describe = views.describe_loop if isinstance(handle, Loop) else views.describe_block
        return describe(self._state, value)

    def _get_block(self, name: str) -> Block:
        if name == "root" and name not in self._state.names:
            return self._block("get_block", name, position=-1)
        position = self._state.names.index(self._state.block(name).name)
        return self._block("get_block", name, position=position)

    def _sample(
        self, kind: str, subject: Any, decision: Any, name: str | None, **attrs: Any
    ) -> list[Any]:
        given = {key: value for key, value in (attrs | {"name": name}).items() if value is not None}
        return self._do(kind, subject, decision=decision, **given)

    def _block(self, kind: str, *inputs: Any, **attrs: Any) -> Block:
        block: Block = self._do(kind, *inputs, **attrs)[0]
        return block

    def _do(self, kind: str, /, *inputs: Any, decision: Any = None, **attrs: Any) -> list[Any]:
        values = {key: frozen(value) for key, value in attrs.items()}

        def change(sch: Recorder) -> None:
            given = inputs
            if given and isinstance(given[0], str) and not KINDS[kind].data:
                given = (sch._get_block(given[0]), *given[1:])
            instruction = Instruction(kind, frozen(given), values, (), frozen(decision))
            results, taken = sch._evaluate(instruction, sch._choose)
            first = max(sch._values, default=-1) + 1
            outputs = tuple(_handle_for(kind, each)(first + i) for i, each in enumerate(results))
            sch._commit(instruction._replace(outputs=outputs), results, taken)

        self._atomically(change, check=KINDS[kind].role == "primitive")
        return list(self._instructions[-1].outputs)

    def _replay(self, trace: Trace) -> None:
        shift = max(self._values, default=-1) + 1
        for each in trace.instructions:
            keys = [key for key in each.attrs if key != "name" or each.kind not in SAMPLERS]
            if reason := KINDS[each.kind].misfit(len(each.inputs), tuple(keys)):
                raise ScheduleError(f"wrong arguments in `{each}`: {reason}")
        steps = [each.renumbered(shift) for each in trace.instructions]
        self._atomically(lambda sch: sch._execute(steps, sch._choose), check=True)

    def _atomically(self, change: Callable[[Self], None], check: bool) -> None:
        trial = self.copy()
        change(trial)
        if check:
            trial._plan = Plan(trial._state)
        vars(self).update(vars(trial))

    def _execute(self, instructions: Iterable[Instruction], choose: Chooser | None) -> None:
        """Run instructions whose handles are numbered already. Only `plan` checks the result."""
        self._plan = None
        for each in instructions:
            self._commit(each, *self._evaluate(each, choose))

    def _evaluate(
        self, instruction: Instruction, choose: Chooser | None
    ) -> tuple[Sequence[Any], Any]:
        kind, decision = instruction.kind, instruction.decision
        if kind not in SAMPLERS:
            arguments, options = self._arguments(instruction)
            return KINDS[kind].run(self._state, *arguments, **options) or (), None
        sample, choice = self._offer(instruction)
        if decision is None:
            return sample.taking(choose(choice) if choose else choice.draw(self._rng))
        return sample.outputs(decision), decision

    def _offer(self, instruction: Instruction) -> tuple[Sample, Choice]:
        """What a sampling instruction would choose among, if it came next."""
        arguments, options = self._arguments(instruction)
        name = options.pop("name", None) or f"{instruction.kind}#{len(self._instructions)}"
        sample = KINDS[instruction.kind].run(self._state, *arguments, **options)
        return sample, Choice(name, sample.options, sample.prior)

    def _arguments(self, instruction: Instruction) -> tuple[Any, dict[str, Any]]:
        kind, inputs, attrs, _, _ = instruction
        if KINDS[kind].data:  # which is often long
            return inputs, dict(attrs)
        return self._resolve(inputs), {key: self._resolve(value) for key, value in attrs.items()}

    def _commit(self, instruction: Instruction, results: Sequence[Any], decision: Any) -> None:
        kind, inputs, attrs, outputs, _ = instruction
        if len(results) != len(outputs):
            raise ScheduleError(f"`{instruction}` gives {len(results)} results here")
        if kind == "get_block" and inputs != tuple(results):  # the workload has other names
            instruction = instruction._replace(inputs=tuple(results))
        for handle, value in zip(outputs, results):
            self._values[handle.number] = value
        self._instructions.append(
            instruction if decision is None else Instruction(kind, inputs, attrs, outputs, decision)
        )

    def _resolve(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._resolve, value))
        if not isinstance(value, Handle):
            return value
        if value.number not in self._values:
            raise ScheduleError(
                NO_INIT_REASON if value == NO_INIT else f"{value} is no handle of this schedule"
            )
        return self._values[value.number]


def _handle_for(kind: str, value: Any) -> type[Handle]:
    return Loop if isinstance(value, LoopId) else Factor if kind in SAMPLERS else Block
