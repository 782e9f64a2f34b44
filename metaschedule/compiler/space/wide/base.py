"""What the wide rules share. They run for every candidate, so they read the schedule's state."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeVar

from metaschedule.compiler.plan.state import BlockState, LoopState
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block, Loop
from metaschedule.compiler.space.branching import Untraced
from metaschedule.compiler.space.rules.base import ScheduleRule
from metaschedule.compiler.space.rules.options import RuleOptions
from metaschedule.core.choice import Choice, uniform

_T = TypeVar("_T")


class WideRule(ScheduleRule):
    """A rule that branches on its samples, and leaves it to the plan to refuse its result."""

    _wide = True
    is_wide = True  # whether its space is one that hands out no default

    def __init__(self, options: RuleOptions) -> None:
        self.options = options

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        state = sch._state.block(sch._resolve(block))
        self.edit(sch, block, state)
        return [sch]

    @abstractmethod
    def edit(self, sch: Schedule, block: Block, state: BlockState) -> None: ...


def pick(
    sch: Schedule, name: str, options: Sequence[_T], weights: Sequence[float] | None = None
) -> _T:
    """One of `options`, with equal odds or by `weights`. A single one is no decision."""
    if len(options) == 1:
        return options[0]
    value: _T
    if isinstance(sch, Untraced) and sch._choose:
        choice = uniform(name, tuple(options))
        if weights:
            choice = Choice(name, choice.options, tuple([each / sum(weights) for each in weights]))
        value = sch._choose(choice)
    else:
        value = sch.get(sch.sample_categorical(options, weights, name=name))
    return value


def either(sch: Schedule, name: str) -> bool:
    return pick(sch, name, (False, True))


def own_loops(sch: Schedule, block: Block, state: BlockState) -> list[Loop]:
    loops = sch.get_loops(block)
    return loops[len(loops) - len(state.loops) :]


def is_plain(state: BlockState) -> bool:
    """Whether the block stands at the root, with one serial loop for each axis."""
    simple = all(loop.kind == "serial" and len(loop.digits) == 1 for loop in state.loops)
    return simple and state.attach is None and len(state.loops) == len(state.extents)


def loops_by_axis(sch: Schedule, block: Block, state: BlockState) -> dict[str, Loop]:
    """The loops of a plain block."""
    return dict(zip([loop.digits[0].axis.name for loop in state.loops], sch.get_loops(block)))


def moves(state: BlockState, loop: LoopState) -> bool:
    """Whether a loop can take more than one step."""
    for axis, _, stride, span in loop.digits:
        whole = span or state.extents[axis].static
        if whole is None or whole > stride:
            return True
    return False
