"""What a schedule tells a rule about a block or a loop. The answers are shared: edit none."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterable
from typing import NamedTuple

from metaschedule.compiler.intrinsics.grouped import grouped
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import atom, linear
from metaschedule.compiler.ir.nodes import Const, Load, Node, Var
from metaschedule.compiler.plan.state import BlockState, Digit, LoopId, State
from metaschedule.compiler.plan.strides import term_strides
from metaschedule.compiler.schedule import loops


class AxisInfo(NamedTuple):
    """An axis: its `name`, whether it `reduces`, and its `extent`, or None if that is symbolic.

    `largest` is the extent at the top of the sizes' ranges.
    """

    name: str
    extent: int | None
    largest: int
    reduces: bool


class LoopInfo(NamedTuple):
    """A loop: the fields of an `AxisInfo`, its `kind`, its `block`, and its `axes` by name."""

    name: str
    extent: int | None
    largest: int
    reduces: bool
    kind: str
    axes: tuple[str, ...]
    block: str


class AccessInfo(NamedTuple):
    """One read. `strides` has the elements that a step of each axis it depends on moves by.

    A stride is None where the index is not linear. `index` is what `cache_read` takes.
    `constant` tells whether the buffer follows from constant inputs alone. `indices` names the
    axis of each dimension, or has None for any other expression. `periods` tells for how many
    steps of an axis the read stays on one element: 32 for `k` in `scales[k // 32]`.
    """

    buffer: str
    index: int  # type: ignore[assignment]
    strides: dict[str, int | None]
    constant: bool
    dtype: str
    indices: tuple[str | None, ...]
    periods: dict[str, int]


class BlockInfo(NamedTuple):
    """What `Schedule.get` tells of the block `name`, which writes a `buffer` of a `dtype`.

    Attributes:
        axes: The spatial ones, and those that it reduces.
        reducer: Its name, or None.
        reads: Those of the main body, without a fused epilogue's.
        lanes: Elements in a vector.
        operations: The work for each, where an add is 1 and an `exp` 16.
        is_output: Whether the workload returns it. `is_constant`, `is_conditional` and `is_packed`
            tell whether it follows from constants alone, has a condition, or is a packed copy.
        is_attached: Whether it is computed in another block's loop.
        is_plain: Whether no primitive has touched its loops or its place.
        is_untiled: The same, but its loops may have been reordered.
        is_shared: Whether it is stored in a GPU's shared memory.
        reorders: Whether its reduction, if any, may take its steps in any order.
        resumes: Whether its reduction, if any, may go on from a stored partial result.
        dimensions: The axes that index its buffer.
        extents: By axis, and as text if symbolic.
        divisors: By axis, each n of an `axis // n` in its expression.
    """

    name: str
    axes: tuple[AxisInfo, ...]
    reducer: str | None
    reads: tuple[AccessInfo, ...]
    dtype: str
    lanes: int
    operations: int
    is_output: bool
    is_constant: bool
    is_conditional: bool
    is_packed: bool
    is_attached: bool
    is_plain: bool
    is_untiled: bool
    is_shared: bool
    reorders: bool
    resumes: bool
    buffer: str
    dimensions: tuple[str, ...]
    extents: dict[str, int | str]
    divisors: dict[str, list[int]]

    @property
    def spatial_axes(self) -> list[AxisInfo]:
        """Those that take more than one step."""
        return [axis for axis in self.axes if not axis.reduces and axis.largest > 1]

    @property
    def reduced_axes(self) -> list[AxisInfo]:
        """Those that take more than one step."""
        return [axis for axis in self.axes if axis.reduces and axis.largest > 1]

    @property
    def shape(self) -> list[int | str]:
        """The extents of its dimensions."""
        return [self.extents[name] for name in self.dimensions]

    def reuse(self, read: AccessInfo) -> int:
        """How often the block reads the same element, for the axes that the read lacks."""
        return volume([axis for axis in self.axes if axis.name not in read.strides])


def volume(axes: Iterable[AxisInfo | LoopInfo]) -> int:
    """The steps that some axes or loops take together, at most."""
    return math.prod([axis.largest for axis in axes])


def largest_sizes(state: State) -> dict[str, int]:
    return {each.name: domain.high for each, domain in state.workload._program.sizes.items()}


def describe_loop(state: State, loop: LoopId) -> LoopInfo:
    block, place = state.find(loop)
    own, extent = block.loops[place], loops.extent(state, loop)
    info = describe_digits(block.name, describe_block(state, block.name).axes, own.digits, own.kind)
    largest = max(extent.evaluate(largest_sizes(state)), 0)
    return info._replace(extent=extent.static, largest=largest)


@functools.lru_cache(maxsize=4096)
def describe_digits(
    block: str, axes: tuple[AxisInfo, ...], digits: tuple[Digit, ...], kind: str
) -> LoopInfo:
    """A loop, with the extent that it has if its block stands at the root."""
    by_name = {axis.name: axis for axis in axes}
    pairs = [(digit, by_name[digit.axis.name]) for digit in digits]
    largest = math.prod([-(-(digit.span or axis.largest) // digit.stride) for digit, axis in pairs])
    static = all(digit.span or axis.extent is not None for digit, axis in pairs)
    name, reduces = "_".join(e.name for e in digits), any(axis.reduces for _, axis in pairs)
    names = tuple([axis.name for _, axis in pairs])
    return LoopInfo(name, largest if static else None, largest, reduces, kind, names, block)


def describe_block(state: State, name: str) -> BlockInfo:
    block = state.block(name)
    constants = set(state.workload._program.constants)
    for each in state.blocks.values():
        if constants.issuperset(each.sources) and _is_static(each):
            constants.add(each.buffer.name)
    uncut = all(loop.kind == "serial" and len(loop.digits) == 1 for loop in block.loops)
    at_root = block.attach is None and not block.packs
    untiled = at_root and uncut and len(block.loops) == len(block.extents)
    sizes, extents = largest_sizes(state), block.extents.items()
    axes = [
        AxisInfo(a.name, e.static, max(e.evaluate(sizes), 0), a not in block.axes)
        for a, e in extents
    ]
    reads = _describe_reads(block.body, (*block.extents,), (*sizes.items(),), frozenset(constants))
    return BlockInfo(
        name=block.name,
        axes=tuple(axes),
        reducer=block.reducer.name if block.reducer else None,
        reads=reads,
        dtype=block.buffer.dtype,
        lanes=state.target.vector_bytes // nodes.widest(block.body),
        operations=term.operations if (term := grouped(block.body)) else nodes.work(block.body),
        is_output=block.buffer.name in state.outputs,
        is_constant=block.buffer.name in constants,
        is_conditional=any(path for _, path in nodes.guarded_loads(block.body)),
        is_packed=block.packs is not None,
        is_attached=block.attach is not None,
        is_plain=untiled and [e.digits[0].axis for e in block.loops] == list(block.extents),
        is_untiled=untiled,
        is_shared="storage_scope" in block.annotations,
        reorders=block.reducer is None or block.reducer.reorders,
        resumes=block.reducer is None or block.reducer.resumes,
        buffer=block.buffer.name,
        dimensions=tuple([axis.name for axis in block.axes]),
        extents={axis.name: str(e) if e.terms else e.offset for axis, e in extents},
        divisors={axis.name: _divisors(block.body, axis) for axis in block.extents},
    )


def _is_static(block: BlockState) -> bool:
    symbols = [var for var in nodes.variables(block.body) if var not in block.extents]
    return not symbols and not any(extent.terms for extent in block.extents.values())


@functools.lru_cache(maxsize=1024)
def _describe_reads(
    body: Node, axes: tuple[Var, ...], sizes: tuple[tuple[str, int], ...], constants: frozenset[str]
) -> tuple[AccessInfo, ...]:
    sources = list(dict.fromkeys(each.buffer.name for each in nodes.loads(body)))
    return tuple(
        AccessInfo(
            load.buffer.name,
            sources.index(load.buffer.name),
            _strides(load, axes, dict(sizes)),
            load.buffer.name in constants,
            load.dtype,
            tuple([e.name if isinstance(e, Var) and e in axes else None for e in load.args]),
            {axis.name: _period(load, axis) for axis in axes},
        )
        for load in nodes.loads(body)
    )


def _strides(load: Load, axes: Container[Var], tops: dict[str, int]) -> dict[str, int | None]:
    strides: dict[str, int | None] = {}
    shape = [max(dimension.evaluate(tops), 1) for dimension in load.buffer.shape]
    for term, coefficient, step in term_strides(list(map(linear, load.args)), shape):
        for axis in nodes.variables(term):
            if axis in axes:
                known = strides.get(axis.name, 0) if axis is term else None
                strides[axis.name] = None if known is None else known + coefficient * step
    return strides


def _divisor(node: Node, axis: Var) -> int | None:
    """n, if the node is `axis // n`."""
    if nodes.is_op(node, "floordiv") and isinstance(size := node.args[1], Const):
        return size.value if linear(node.args[0]) == atom(axis) else None
    return None


@functools.lru_cache(maxsize=4096)
def _divisors(body: Node, axis: Var) -> list[int]:
    return [size for node in nodes.walk(body) if (size := _divisor(node, axis))]


def _period(load: Load, axis: Var) -> int:
    terms = [term for index in load.args for term in linear(index).terms]
    return math.gcd(*[_divisor(e, axis) or 1 for e in terms if axis in nodes.variables(e)]) or 1
