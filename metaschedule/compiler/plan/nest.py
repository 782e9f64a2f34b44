"""The parts of a plan: a tree of loop nests, and the storage that they read and write."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from metaschedule.compiler.ir.linear import Linear, atom, linear
from metaschedule.compiler.ir.nodes import Node, Var
from metaschedule.compiler.ir.program import MAX_EXTENT
from metaschedule.compiler.plan.kinds import Scope
from metaschedule.compiler.plan.state import BlockState, Digit, LoopId

UNBOUNDED = 2 * MAX_EXTENT  # the `count` of a counter whose loop has a symbolic extent
TRANSPOSED = 4  # so many neighbours in memory are read together, where the lanes are far apart


class Level(NamedTuple):
    """One loop of a plan. Loops that run once are left out, and fused ones stand apart again.

    A step of `var` moves `axis` by `stride`. A vector loop that is wider than a register becomes
    two levels: a "striped" one over the registers, and a "vectorized" one over the lanes.
    """

    var: Var
    steps: int
    extent: Linear
    kind: str
    reduces: bool
    axis: Var
    stride: int


class Tile(NamedTuple):
    """A part of an axis. No offset from `origin` exists beyond any of the `limits`."""

    origin: Linear
    extent: Linear
    limits: tuple[Linear, ...]


class Coarse(Var):
    """A packed copy's counter that stands for several steps. `of` is its value in the consumer."""

    __slots__ = ("of",)

    def __init__(self, fine: Var, size: int, count: int) -> None:
        super().__init__(fine.name, count=count)
        self.of = atom(fine) // size


@dataclass(slots=True, eq=False)
class Storage:
    """Memory for a buffer, or for the part of it that starts at `origin`.

    One that follows from the `constants` may be computed ahead. A packed buffer is indexed by its
    consumer's `counters`.
    """

    name: str
    dtype: str
    shape: tuple[Linear, ...]
    scope: Scope
    origin: tuple[Linear, ...] = ()
    counters: tuple[Var, ...] | None = None
    constants: frozenset[str] | None = None


@dataclass(slots=True, eq=False)
class Notes:
    """What has been worked out about a nest. All plans that have the nest share it."""

    profiles: dict[Any, Any] = field(default_factory=dict)  # by sizes, target and storage


@dataclass(slots=True, eq=False)
class Nest:
    """A block, with its loops resolved.

    `values` gives each axis in terms of counters. The counters cover `region[axis]` elements from
    `origin[axis]` on, and an element exists only where all of `guards[axis]` are non-negative.
    `before[n]` and `after[n]` are the nests that run inside the first `n` levels; none does so
    beyond `floor`. A nest that runs after others reads the `finished` tile of each.

    The levels from `kernel` on are the micro-kernel, whose accumulators stay in registers:
    reduction loops, which may host other nests, and from `tile` on, unrolled or vector ones.

    `borders` are the guards that fail only where the region reaches beyond the tensor. On a GPU,
    `thread_group` names the nest that shares the work among threads: this one, or one around it.
    No one uses an element at which one of `needed` is negative, so loops may pass it over.
    """

    block: BlockState
    outer: list[Level]
    levels: list[Level] = field(default_factory=list)
    counters: dict[Digit, Var] = field(default_factory=dict)
    depths: dict[LoopId, int] = field(default_factory=dict)
    origin: dict[Var, Linear] = field(default_factory=dict)
    region: dict[Var, Linear] = field(default_factory=dict)
    values: dict[Var, Linear] = field(default_factory=dict)
    guards: dict[Var, list[Linear]] = field(default_factory=dict)
    predicates: list[Linear] = field(default_factory=list)
    finished: dict[str, dict[Var, Tile]] = field(default_factory=dict)
    layout: list[Level] = field(default_factory=list)  # of a packed copy: its dimensions
    host: str | None = None  # by name: a cycle would leave every plan to the garbage collector
    before: dict[int, list[Nest]] = field(default_factory=dict)
    after: dict[int, list[Nest]] = field(default_factory=dict)
    floor: int = 0
    kernel: int = 0
    tile: int = 0
    threads: int = 1
    notes: Notes = field(default_factory=Notes)
    borders: list[Linear] = field(default_factory=list)
    thread_group: str | None = None
    needed: list[Linear] = field(default_factory=list)

    def of(self, block: BlockState) -> Nest:
        """The same loops for an equal block of another plan, with nothing inside them yet."""
        return Nest(
            block, self.outer, self.levels, self.counters, self.depths, self.origin, self.region,
            self.values, self.guards, self.predicates, self.finished, self.layout, self.host,
            {}, {}, self.floor, self.kernel, self.tile, self.threads, self.notes, self.borders,
            self.thread_group, self.needed,
        )  # fmt: skip

    @property
    def vector(self) -> Level | None:
        return self.levels[-1] if self.levels and self.levels[-1].kind == "vectorized" else None

    @property
    def in_parallel(self) -> bool:
        """Whether a parallel loop of another block is around it."""
        return any(level.kind == "parallel" for level in self.outer)

    @property
    def takes_passes(self) -> bool:
        """Whether its accumulators wait in memory between the turns of a reduction loop."""
        return any(level.reduces for level in self.levels[: self.kernel])

    @property
    def leads(self) -> bool:
        """Whether all threads of a GPU's block compute it together."""
        return self.thread_group == self.block.name

    def tree(self) -> Iterator[Nest]:
        """This nest, and all those inside it."""
        yield self
        for group in (*self.before.values(), *self.after.values()):
            for child in group:
                yield from child.tree()

    def outward(self, nests: Mapping[str, Nest]) -> list[Nest]:
        """This nest, and all those around it."""
        return [self] if self.host is None else [self, *nests[self.host].outward(nests)]

    def split_guards(self) -> tuple[list[Linear], list[Linear]]:
        """The guards that decide whether an element exists, and whether a step is reduced."""
        spatial: list[Linear] = []
        reducing = list(self.predicates)
        for axis, guards in self.guards.items():
            (spatial if axis in self.block.axes or self.block.packs else reducing).extend(guards)
        return list(dict.fromkeys(spatial)), list(dict.fromkeys(reducing))

    def index(self, indices: tuple[Node, ...], storage: Storage) -> list[Linear]:
        """Where in its storage an element is, in terms of counters."""
        if storage.counters is not None:
            return [
                self.values.get(each) or (each.of if isinstance(each, Coarse) else atom(each))
                for each in storage.counters
            ]
        values = self.values
        forms = [values.get(each) or linear(each).substitute(values) for each in indices]  # type: ignore[call-overload]
        if storage.origin:
            return [form - origin for form, origin in zip(forms, storage.origin)]
        return forms
