"""What `Schedule.get` tells a rule about a block or a loop."""

from __future__ import annotations

import functools
from collections.abc import Container
from typing import NamedTuple

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear, linear
from metaschedule.compiler.ir.nodes import Load, Node, Var
from metaschedule.compiler.plan.state import BlockState, LoopId, State
from metaschedule.compiler.plan.strides import term_strides
from metaschedule.compiler.schedule import loops

_Sizes = tuple[tuple[str, int], ...]


class AxisInfo(NamedTuple):
    """`extent` is None if symbolic; `largest` is its value at the top of the sizes' ranges."""

    name: str
    extent: int | None
    largest: int
    reduces: bool


class LoopInfo(NamedTuple):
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
    `constant` tells whether the buffer follows from constant inputs alone.
    """

    buffer: str
    index: int  # type: ignore[assignment]
    strides: dict[str, int | None]
    constant: bool


class BlockInfo(NamedTuple):
    """`reads` are those of the main body. `operations` weighs its work: 1 an add, 16 an `exp`.

    `is_plain` means that no primitive has touched its loops or its place.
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


def _tops(state: State) -> _Sizes:
    sizes = state.workload._program.sizes
    return tuple([(each.name, domain.high) for each, domain in sizes.items()])


def _largest(tops: _Sizes, size: Linear) -> int:
    return max(size.evaluate(dict(tops)), 0)


def describe_loop(state: State, loop: LoopId) -> LoopInfo:
    block, place = state.find(loop)
    own, extent = block.loops[place], loops.extent(state, loop)
    axes = tuple(digit.axis.name for digit in own.digits)
    reduces = loops.reduces(block, own)
    return LoopInfo(
        own.name, extent.static, _largest(_tops(state), extent), reduces, own.kind, axes, block.name
    )


def describe_block(state: State, name: str) -> BlockInfo:
    block = state.block(name)
    constants = set(state.workload._program.constants)
    for each in state.blocks.values():
        if constants.issuperset(each.sources) and _is_static(each):
            constants.add(each.buffer.name)
    axes, reads, conditional = _shape_of(
        block.body, block.axes, tuple(block.extents.items()), _tops(state)
    )
    untouched = [(loop.digits[0].axis, loop.kind) for loop in block.loops if len(loop.digits) == 1]
    return BlockInfo(
        name=block.name,
        axes=axes,
        reducer=block.reducer.name if block.reducer else None,
        reads=tuple([AccessInfo(name, n, dict(s), name in constants) for name, n, s in reads]),
        dtype=block.buffer.dtype,
        lanes=state.target.vector_bytes // nodes.widest(block.body),
        operations=nodes.work(block.body),
        is_output=block.buffer.name in state.outputs,
        is_constant=block.buffer.name in constants,
        is_conditional=conditional,
        is_packed=block.packs is not None,
        is_attached=block.attach is not None,
        is_plain=block.attach is None
        and not block.packs
        and untouched == [(a, "serial") for a in block.extents],
    )


def _is_static(block: BlockState) -> bool:
    symbols = [var for var in nodes.variables(block.body) if var not in block.extents]
    return not symbols and not any(extent.terms for extent in block.extents.values())


@functools.lru_cache(maxsize=1024)
def _shape_of(
    body: Node, spatial: tuple[Var, ...], extents: tuple[tuple[Var, Linear], ...], tops: _Sizes
) -> tuple[tuple[AxisInfo, ...], list[tuple[str, int, dict[str, int | None]]], bool]:
    """What no loop changes: the axes, the reads, and whether any of those has a condition."""
    axes = [AxisInfo(a.name, e.static, _largest(tops, e), a not in spatial) for a, e in extents]
    sources = list(dict.fromkeys(each.buffer.name for each in nodes.loads(body)))
    reads = [
        (each.buffer.name, sources.index(each.buffer.name), _strides(each, dict(extents), tops))
        for each in nodes.loads(body)
    ]
    return tuple(axes), reads, any(path for _, path in nodes.guarded_loads(body))


def _strides(access: Load, axes: Container[Var], tops: _Sizes) -> dict[str, int | None]:
    strides: dict[str, int | None] = {}
    shape = [max(_largest(tops, dimension), 1) for dimension in access.buffer.shape]
    for term, coefficient, step in term_strides(list(map(linear, access.args)), shape):
        for axis in nodes.variables(term):
            if axis in axes:
                known = strides.get(axis.name, 0)
                strides[axis.name] = (
                    known + coefficient * step if axis is term and known is not None else None
                )
    return strides
