"""All that the built-in schedule rules are written with, so that a copy of one runs anywhere."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from metaschedule.compiler.intrinsics.nvidia import COLUMNS as MMA_COLUMNS
from metaschedule.compiler.intrinsics.nvidia import ROWS as MMA_ROWS
from metaschedule.compiler.ir.nodes import ITEM_BYTES
from metaschedule.compiler.plan.kinds import UNROLLED
from metaschedule.compiler.plan.nest import TRANSPOSED
from metaschedule.compiler.schedule.chains import Chain, Link
from metaschedule.compiler.schedule.sampling import tile_sizes
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block, Loop
from metaschedule.compiler.schedule.views import AccessInfo, AxisInfo, BlockInfo, LoopInfo, volume
from metaschedule.core.checks import whole, whole_or_none
from metaschedule.core.errors import ArgumentError, ScheduleError, suggest

__all__ = [
    "ITEM_BYTES", "MMA_COLUMNS", "MMA_ROWS", "TRANSPOSED", "UNROLLED", "AccessInfo",
    "AxisInfo", "Block", "BlockInfo", "Chain", "Link", "Loop", "LoopInfo", "Rule", "RuleOptions",
    "Schedule", "ScheduleError", "ScheduleRule", "attempt", "moves", "tile_sizes", "volume",
]  # fmt: skip

_T = TypeVar("_T")
_MOST_LEVELS = 6
_PACKS = ("all", "constants", "none")


class ScheduleRule(ABC):
    """One step from a workload to its sketches. Rules apply in turn, each to every block.

    A rule runs once, when the space is made, and its instructions are replayed with other
    decisions. One that calls `sch.choose`, or gets a sampled value or the extent of a loop that
    such a value has cut, runs again for each candidate instead, and so do the rules after it.

    A rule that sets `branches` always does so, and faster. Its primitives are not planned one by
    one, so an illegal placement shows only at the end, where it makes the candidate invalid. It
    may not read `sch.trace`, and must do the same whenever the decisions are the same.
    """

    branches = False

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def apply(self, sch: Schedule, block: Block) -> Sequence[Schedule]:
        """The schedules that `sch` leads to: `[sch]`, changed or not, or copies that differ."""

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


@dataclass(frozen=True)
class RuleOptions:
    """The parameters `levels`, `largest` and `pack` of `ms.default_rules`, as `rule.options`."""

    levels: int = 4
    largest: int | None = None
    pack: str = "all"

    @staticmethod
    def checked(levels: Any, largest: Any, pack: Any) -> RuleOptions:
        if whole("levels", levels, 2) > _MOST_LEVELS:
            raise ArgumentError(f"a tile has at most {_MOST_LEVELS} levels, not {levels}")
        word = {"true": "all", "false": "none"}.get(str(pack).lower(), str(pack).lower())
        if word not in _PACKS:
            raise ArgumentError(f"unknown pack={pack!r:.60}. {suggest(word, _PACKS)}")
        return RuleOptions(int(levels), whole_or_none("largest", largest), word)

    def __str__(self) -> str:
        """Those that are not at their defaults, as in the name of a space."""
        usual = vars(RuleOptions())
        return ",".join(f"{k}={value}" for k, value in vars(self).items() if value != usual[k])


class Rule(ScheduleRule):
    """A rule for both the default and the wide space, which gives each option a weight.

    The default space draws by the weights, and lacks the options of weight 0. The wide one has
    all options, with equal odds. A subclass defines `edit`, or `apply` to give several schedules.
    """

    def __init__(self, options: RuleOptions | None = None, wide: bool = False) -> None:
        self.options, self.wide = options or RuleOptions(), wide
        self.branches = self.branches or wide

    def apply(self, sch: Schedule, block: Block) -> Sequence[Schedule]:
        self.edit(sch, block, sch.get(block))
        return [sch]

    def edit(self, sch: Schedule, block: Block, info: BlockInfo) -> None:
        """Change `sch` in place. `info` is `sch.get(block)`."""
        raise NotImplementedError(f"the rule {self.name} defines neither edit nor apply")

    def choose(self, sch: Schedule, name: str, weights: Mapping[_T, float]) -> _T:
        """An option, as a value to branch on."""
        return sch.choose(name, list(weights) if self.wide else _weighted(weights))

    def sample(self, sch: Schedule, name: str, weights: Mapping[Any, float]) -> Any:
        """An option to hand to a primitive. In the default space it stays open in the sketch."""
        if self.branches:
            return self.choose(sch, name, weights)
        kept = _weighted(weights)
        return sch.sample_categorical([*kept], [*kept.values()], name=name)

    def fork(
        self, sch: Schedule, name: str, weights: Mapping[_T, float]
    ) -> list[tuple[Schedule, _T]]:
        """Options with a schedule each. In the default space each becomes a sketch."""
        if self.branches:
            return [(sch, self.choose(sch, name, weights))]
        return [(sch.copy(), option) for option in _weighted(weights)]


def _weighted(weights: Mapping[_T, float]) -> dict[_T, float]:
    return {key: each for key, each in weights.items() if each} or dict.fromkeys(weights, 1.0)


def attempt(primitive: Callable[..., object], *arguments: Any, **options: Any) -> bool:
    """Call a primitive, and tell whether it applied."""
    try:
        primitive(*arguments, **options)
    except ScheduleError:
        return False
    return True


def moves(loop: LoopInfo) -> bool:
    """Whether a loop can take more than one step."""
    return loop.extent is None or loop.extent > 1
