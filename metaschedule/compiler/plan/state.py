"""What a schedule knows: a light state that primitives edit, with no syntax tree.

A loop is one or more digits. A digit is a place value of an axis: the axis is the sum of
`stride * counter` over its digits. So indices stay linear under any split, fuse and reorder.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.encode import unique_name
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import Load, Node, Var
from metaschedule.compiler.ir.program import Buffer
from metaschedule.compiler.ir.reducers import Reducer, reducer_of
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.target import Target
from metaschedule.core.errors import ScheduleError, suggest


class Digit(NamedTuple):
    """This digit and the less significant ones together stay below `span`.

    The most significant digit has no span: it covers whatever region its block must compute.
    `path` is its place in the splits of the axis, and sorts by significance.
    """

    axis: Var
    path: tuple[int, ...] = ()
    stride: int = 1
    span: int | None = None

    @property
    def name(self) -> str:
        return self.axis.name + "_".join(map(str, self.path))

    @functools.lru_cache(maxsize=4096)  # noqa: B019
    def cut(self, *inner_sizes: int) -> list[Digit]:
        """The digits that a split by `[None, *inner_sizes]` makes, the most significant first."""
        axis, path, stride, span = self
        parts = []
        for number, size in reversed(list(enumerate(inner_sizes, 1))):
            parts.append(Digit(axis, (*path, number), stride, stride * size))
            stride *= size
        return [Digit(axis, (*path, 0), stride, span), *parts[::-1]]


class LoopId(int):
    """Names a loop for as long as it exists."""


class _RootName(str):
    """Apart from the name of a tensor that is called so."""


ROOT, INLINE = LoopId(-1), LoopId(-2)
ROOT_BLOCK = _RootName("root")


class LoopState(NamedTuple):
    id: LoopId
    digits: tuple[Digit, ...]
    kind: str = "serial"  # or "parallel", "vectorized", "unrolled"

    @property
    def name(self) -> str:
        return "_".join(digit.name for digit in self.digits)


@dataclass(slots=True, eq=False)
class BlockState:
    """`buffer[axes] = finish(reducer(body))`, over the other axes of `extents`.

    `finish` is an expression of `total(dtype)`. Only steps whose `predicates` are all non-negative
    are reduced. The block runs inside the loop `attach`: first thing, or last if `after`.
    A packed copy for the block `packs` has no loops of its own; it follows that block's.
    """

    name: str
    buffer: Buffer
    axes: tuple[Var, ...]
    extents: dict[Var, Linear]
    body: Node
    reducer: Reducer | None = None
    finish: Node | None = None
    predicates: tuple[Linear, ...] = ()
    loops: tuple[LoopState, ...] = ()
    attach: LoopId | None = None
    after: bool = False
    packs: str | None = None
    annotations: dict[str, Any] = field(default_factory=dict)
    reduced: tuple[Linear, ...] = ()  # of the whole reduction, which `rfactor` may share out

    def copy(self) -> BlockState:
        """Fields are replaced, never edited, so they can be shared."""
        return BlockState(
            self.name, self.buffer, self.axes, self.extents, self.body, self.reducer, self.finish,
            self.predicates, self.loops, self.attach, self.after, self.packs, self.annotations,
            self.reduced,
        )  # fmt: skip

    @property
    def loads(self) -> tuple[Load, ...]:
        own = nodes.loads(self.body)
        return own if self.finish is None else own + nodes.loads(self.finish)

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the buffers that it reads, some perhaps twice."""
        own = _sources(self.body)
        return own if self.finish is None else own + _sources(self.finish)

    @property
    def inputs(self) -> list[Buffer]:
        """The buffers that it reads, in the order that `cache_read` counts them."""
        return list({each.buffer.name: each.buffer for each in self.loads}.values())

    @property
    def parts(self) -> tuple[Node, ...]:
        """Its expressions."""
        return (self.body,) if self.finish is None else (self.body, self.finish)

    @property
    def reduced_axes(self) -> list[Var]:
        return [axis for axis in self.extents if axis not in self.axes]

    def map_digits(self, change: Callable[[Digit], Digit]) -> None:
        self.loops = tuple([e._replace(digits=tuple(map(change, e.digits))) for e in self.loops])

    def reads(self, buffer: Buffer) -> list[Load]:
        return [each for each in self.loads if each.buffer.name == buffer.name]


@nodes.cached
def _sources(node: Node) -> tuple[str, ...]:
    return tuple([each.buffer.name for each in nodes.loads(node)])


def total(dtype: str) -> Var:
    """Stands for the finished reduction in a block's `finish`."""
    return nodes.named("<total>", dtype)


class Assumption(NamedTuple):
    """`where` a condition on the sizes holds, no element of the `inputs` is NaN or past `limit`."""

    where: Node
    inputs: frozenset[str]
    limit: float


class State:
    """The blocks, producers first."""

    def __init__(self, workload: Workload, target: Target) -> None:
        self.workload, self.target = workload, target
        self.outputs = {each.name for each in workload._program.outputs}
        self.blocks: dict[str, BlockState] = {}
        self.names: tuple[str, ...] = ()  # of every block that there has been, oldest first
        self.owners: dict[LoopId, str] = {}
        self.annotations: dict[str, Any] = {}  # of the root; replaced, never edited
        self.rewritten = False  # whether a plug-in has defined a block
        self.assumptions: tuple[Assumption, ...] = ()  # which each call checks
        for stage in workload._checked.stages:
            buffer = stage.buffer
            block = BlockState(buffer.name, buffer, stage.axes, stage.extents, stage.body)
            if stage.reducer:
                block.reducer = reducer_of(stage.reducer)
                block.reduced = (*stage.reduced.values(),)
            self.add(block)

    def copy(self) -> State:
        other = State.__new__(State)
        vars(other).update(vars(self))
        other.blocks = {name: block.copy() for name, block in self.blocks.items()}
        other.owners = dict(self.owners)
        return other

    def fresh_name(self, wish: str) -> str:
        return unique_name(wish, [*self.names, *(i.name for i in self.workload._program.inputs)])

    def add(self, block: BlockState, beside: BlockState | None = None, after: bool = False) -> None:
        if not block.loops and block.packs is None:
            block.loops = self.plain_loops(block)
        order = list(self.blocks.values())
        order.insert(len(order) if beside is None else order.index(beside) + after, block)
        self.blocks = {each.name: each for each in order}
        self.names += (block.name,)

    def new_loop(self, block: BlockState, digits: tuple[Digit, ...]) -> LoopState:
        loop = LoopState(LoopId(len(self.owners)), digits)
        self.owners[loop.id] = block.name
        return loop

    def plain_loops(self, block: BlockState) -> tuple[LoopState, ...]:
        return tuple([self.new_loop(block, (Digit(axis),)) for axis in block.extents])

    def block(self, name: Any) -> BlockState:
        if not isinstance(name, str):
            raise ScheduleError("expected a block, from get_block")
        if name is ROOT_BLOCK:
            raise ScheduleError("the root computes nothing. get_child_blocks gives its blocks.")
        if name not in self.blocks:
            gone = "has been inlined" if name in self.names else "does not exist"
            raise ScheduleError(f"block {name!r} {gone}. {suggest(name, self.blocks)}")
        return self.blocks[name]

    def find(self, loop: Any) -> tuple[BlockState, int]:
        """A loop's block, and its place there."""
        if not isinstance(loop, LoopId) or loop < 0:
            raise ScheduleError("expected a loop, from get_loops, split or fuse")
        if block := self.blocks.get(self.owners[loop]):
            for place, each in enumerate(block.loops):
                if each.id == loop:
                    return block, place
        raise ScheduleError(
            f"that loop of block {self.owners[loop]!r} has been split, fused or inlined. "
            "Use the loops that replaced it."
        )

    def consumers(self, block: BlockState) -> list[BlockState]:
        name = block.buffer.name
        return [each for each in self.blocks.values() if name in each.sources]

    def producers(self, block: BlockState) -> list[BlockState]:
        read = block.sources
        return [each for each in self.blocks.values() if each.buffer.name in read]

    def enclosing(self, block: BlockState) -> list[tuple[BlockState, LoopState]]:
        """The other blocks' loops around `block`, outermost first."""
        path: list[tuple[BlockState, LoopState]] = []
        for _ in self.blocks:
            if block.attach is None:
                return path
            block, place = self.find(block.attach)
            path = [(block, loop) for loop in block.loops[: place + 1]] + path
        raise ScheduleError(f"block {block.name!r} cannot be computed inside itself")

    def move_attached(self, old: tuple[LoopState, ...], new: LoopId | None) -> None:
        """Blocks computed at any of the `old` loops go to the loop `new`."""
        for block in self.blocks.values():
            if block.attach is not None and block.attach in [loop.id for loop in old]:
                block.attach, block.after = new, block.after and new is not None
