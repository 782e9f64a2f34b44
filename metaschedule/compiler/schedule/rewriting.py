"""What a primitive from outside the package sees of a schedule, and may do to it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from metaschedule import te
from metaschedule.compiler.ir import bounds, nodes
from metaschedule.compiler.ir.decode import MAX_AXES
from metaschedule.compiler.ir.encode import MAX_STAGES
from metaschedule.compiler.ir.expr import Expr, Size, Tensor, as_index, size_of
from metaschedule.compiler.ir.linear import Linear, linear
from metaschedule.compiler.ir.nodes import Load, Node, Var
from metaschedule.compiler.ir.program import MAX_EXTENT, Buffer, Stage
from metaschedule.compiler.ir.reducers import reducer_of
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.plan.state import BlockState
from metaschedule.compiler.schedule import blocks
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block
from metaschedule.core.errors import ScheduleError, WorkloadError


class Definition(NamedTuple):
    """A block computes `term(*index, *step)` for each index of `shape`.

    If it is a reduction, it combines them over the steps of `reduced`. `inputs` are the tensors
    that it reads, in the order that `cache_read` counts them.
    """

    inputs: list[Tensor]
    shape: tuple[Size, ...]
    reduced: tuple[Size, ...]
    term: Callable[..., Expr]


class ScheduleView(Schedule):
    """A schedule whose steps stay out of the trace, and whose blocks can be written anew in `te`.

    A tensor from `te.compute` that a new expression reads becomes a block ahead of its reader.
    Every read must be provably inside its tensor. That the result stays the same is up to the
    primitive: `testing.check_primitive` tries it.
    """

    _buffers: Mapping[Tensor, Buffer] = MappingProxyType({})  # replaced, never edited

    def definition(self, block: Block | str) -> Definition:
        """What a block computes."""
        own = self._find(block)
        axes = (*own.axes, *own.reduced_axes)
        sizes = tuple([size_of(own.extents[axis]) for axis in axes])

        def term(*indices: Any) -> Expr:
            _check_whole(own)
            if len(indices) != len(axes):
                raise ScheduleError(f"block {own.name!r} has {len(axes)} axes, not {len(indices)}")
            return Expr(nodes.substitute(own.body, dict(zip(axes, map(as_index, indices)))))

        inputs = list(map(self._tensor, own.inputs))
        return Definition(inputs, sizes[: len(own.axes)], sizes[len(own.axes) :], term)

    def replace_reads(self, block: Block | str, tensor: Tensor, value: Callable[..., Any]) -> None:
        """Wherever the block reads `tensor[index]`, let it compute `value(*index)`."""
        with self._atomically(check=True):
            own, source = self._find(block), self._buffers.get(tensor)
            if source is None or not own.reads(source):
                raise ScheduleError(f"{tensor!r:.60} is not among the inputs of {own.name!r}")
            self._check_not_packed(own)
            stage = self._replacement(source, value, own)
            if stage.reducer:
                raise ScheduleError("a read cannot become a reduction. Make that a te.compute.")
            blocks._redirect(own, source, stage.axes, stage.body)

    def redefine(self, block: Block | str, value: Callable[..., Any]) -> None:
        """Let the block be `te.compute(shape, value)`, with one new loop for each axis."""
        with self._atomically(check=True):
            state, own = self._state, self._find(block)
            _check_whole(own)
            self._check_not_packed(own)
            stage = self._replacement(own.buffer, value, own)
            own.axes, own.extents, own.body = stage.axes, stage.extents, stage.body
            own.reducer = reducer_of(stage.reducer)
            state.move_attached(own.loops, None)
            own.loops = state.plain_loops(own)

    def _tensor(self, buffer: Buffer) -> Tensor:
        tensor = Tensor(buffer.name, tuple([each.node() for each in buffer.shape]), buffer.dtype)
        self._buffers = {**self._buffers, tensor: buffer}
        return tensor

    def _check_not_packed(self, block: BlockState) -> None:
        if block.packs or any(each.packs for each in self._state.producers(block)):
            raise ScheduleError(f"cannot rewrite block {block.name!r} after packing. Do it first.")

    def _replacement(self, buffer: Buffer, value: Callable[..., Any], reader: BlockState) -> Stage:
        tensor = te.compute(tuple(map(size_of, buffer.shape)), value, name=buffer.name)
        if tensor.dtype != buffer.dtype:
            raise ScheduleError(
                f"{buffer.name!r} is {buffer.dtype}, and its new value {tensor.dtype}. Use .astype."
            )
        self._state.rewritten = True
        return self._stage(tensor, buffer, reader)

    def _stage(self, tensor: Tensor, buffer: Buffer, reader: BlockState) -> Stage:
        """A computed tensor in the state's terms. Those that it reads are added before `reader`."""
        body, reducer, steps = tensor._parts()
        written: list[Var] = [*tensor._axes, *steps]
        axes = blocks._fresh_axes(self._state, [axis.name for axis in written])
        renamed = dict(zip(written, axes))

        def change(node: Node) -> Node:
            if isinstance(node, Load):
                return nodes.load(self._ready(node.buffer, reader), node.args)
            return renamed.get(node, node) if isinstance(node, Var) else node

        rank, body = len(tensor._axes), nodes.rewrite(body, change)
        reduced = tuple(zip(axes[rank:], [linear(axis.extent) for axis in steps]))
        _check(self.workload._text, self.workload, buffer, axes[:rank], reduced, body)
        return Stage(buffer, axes[:rank], dict(reduced), reducer, body)

    def _ready(self, source: Tensor | Buffer, reader: BlockState) -> Buffer:
        """The buffer of a tensor, which is complete by the time that `reader` runs."""
        state = self._state
        if isinstance(source, Tensor) and source not in self._buffers:
            return self._add(source, reader)
        buffer = self._buffers[source] if isinstance(source, Tensor) else source
        order = list(state.blocks.values())
        earlier = [each.buffer for each in order[: order.index(reader)] if not each.packs]
        if buffer not in (*self.workload._program.inputs, *earlier):
            raise ScheduleError(f"{buffer.name!r} is not computed ahead of block {reader.name!r}")
        return buffer

    def _add(self, tensor: Tensor, reader: BlockState) -> Buffer:
        state = self._state
        if tensor._body is None:
            raise ScheduleError(
                f"{tensor.name!r} is not of this schedule. Take tensors from view.definition."
            )
        if len(state.blocks) >= 2 * MAX_STAGES:
            raise ScheduleError(f"a schedule holds at most {2 * MAX_STAGES} blocks")
        shape = tuple(map(linear, tensor._shape))
        stage = self._stage(tensor, Buffer(str(tensor.name), shape, tensor.dtype), reader)
        buffer = stage.buffer._replace(name=state.fresh_name(stage.buffer.name))
        reducer = reducer_of(stage.reducer)
        state.add(
            BlockState(buffer.name, buffer, stage.axes, stage.extents, stage.body, reducer), reader
        )
        self._buffers = {**self._buffers, tensor: buffer}
        return buffer


def _check_whole(block: BlockState) -> None:
    if block.finish or block.predicates or block.packs or nodes.is_op(block.body, "tuple"):
        raise ScheduleError(
            f"block {block.name!r} is more than one expression. "
            "Rewrite it before reverse_compute_inline, rfactor and packing."
        )


@functools.lru_cache(maxsize=1024)
def _check(
    names: str,  # equal workloads may differ in them
    workload: Workload,
    buffer: Buffer,
    axes: tuple[Var, ...],
    reduced: tuple[tuple[Var, Linear], ...],
    body: Node,
) -> None:
    program, what = workload._program, f"the new {buffer.name!r}"
    stage = Stage(buffer, axes, dict(reduced), "sum" if reduced else None, body)
    extents = stage.extents
    known = {*extents, *program.sizes, *(e for e in program.inputs if isinstance(e, Var))}
    strays = [var for var in nodes.variables(body) if var not in known]
    strays += [v for each in extents.values() for v in each.variables() if v not in program.sizes]
    if strays:
        raise ScheduleError(f"{what} uses {strays[0].name!r}, which has no value there")
    if len(extents) > MAX_AXES or math.prod(e.static or 1 for e in buffer.shape) > MAX_EXTENT:
        raise ScheduleError(f"{what} has over {MAX_AXES} axes or 2**40 elements")
    try:
        doubts = bounds.check(dataclasses.replace(program, stages=(stage,))).messages
    except WorkloadError as error:
        raise ScheduleError(str(error)) from None
    if doubts:
        raise ScheduleError(
            f"it may be that {next(iter(doubts.values()))}. Guard it with te.if_then_else."
        )
