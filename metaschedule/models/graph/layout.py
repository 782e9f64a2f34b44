"""Choose how each tensor lies in memory.

Transpositions, slices and broadcasts are not stored: they become the indices of whoever reads them.
A product is stored as written, and any other stage takes the order of the tensor that it reads. So
a channels-last convolution between two transpositions turns the whole network channels-last.
Dimensions of 1 are dropped, and stages that read only constants become constants.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Expr, Reduction, Symbol, Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.nodes import Const, Load, Node, Var
from metaschedule.models.graph import folding, tensors
from metaschedule.models.graph.tensors import Alias, Appended, Constants
from metaschedule.ops.stages import simplified

_MAX_FORMULA = 64  # terms in a stage without loads that is recomputed wherever it is read


def arrange(outputs: Sequence[Tensor], constants: Constants) -> list[Tensor]:
    """The same network in its new layout. Outputs keep their order in memory, not their rank."""
    arranger = _Arranger(constants)
    for tensor, readers in tensors.consumers(outputs).items():
        arranger.add(tensor, readers)
    return [arranger.contiguous(each) for each in outputs]


def _long(axes: Sequence[Var], shape: Sequence[Node]) -> dict[Var, Node]:
    return {axis: extent for axis, extent in zip(axes, shape) if linear(extent).static != 1}


def _is_view(node: Node) -> bool:
    if not isinstance(node, Load):
        return not nodes.loads(node) and node.size <= _MAX_FORMULA
    return len(nodes.loads(node)) == 1 and all(
        isinstance(atom, Var) or all(isinstance(v, Symbol) for v in nodes.variables(atom))
        for index in node.args
        for atom in linear(index).terms
    )


class _Arranger:
    def __init__(self, constants: Constants) -> None:
        self.constants = constants
        self.views: dict[Tensor, tuple[Sequence[Var], Node]] = {}  # old tensors, in new terms
        self.stored: dict[Tensor, int] = {}  # new stages, and when they were made
        self.copies: dict[Tensor, Tensor] = {}
        self.cached: set[Tensor] = set()  # new stages that lie at the end of a cache

    def add(self, old: Tensor, readers: list[Tensor | None]) -> None:
        if old._body is None:
            axes = [Var(f"i{position}") for position in range(old.ndim)]
            source = self.contiguous(old.source) if isinstance(old, Alias) else old
            kept = _long(axes, old._shape)
            if isinstance(old, Appended):
                source = Appended(self._own_stage(old.source), list(map(Expr, kept.values())))
            self.views[old] = axes, self._load(self._alias(source, kept), tuple(kept))
            return
        kept = _long(old._axes, old._shape)
        reducer = old._body.reducer if isinstance(old._body, Reduction) else ""
        loops = tensors.reduced(old)
        if isinstance(reducer, str):  # a user's reducer may change even a single value
            loops = tuple(each for each in loops if linear(each.extent).static != 1)
        fixed: dict[Node, Node] = {axis: nodes.const(0) for axis in old._axes if axis not in kept}
        fixed |= {axis: axis.start for axis in tensors.reduced(old) if axis not in loops}
        node = folding.simplify(nodes.substitute(tensors.term(old), fixed), self._read)
        body = Reduction(reducer, node, loops) if loops else node
        stage = Tensor(old.name, tuple(kept.values()), old.dtype, axes=tuple(kept), body=body)
        if loops or not _is_view(node) or self._is_constant(stage):
            order = self._order(stage, old, readers)
            stage = tensors.restage(stage, node, order, [Expr(kept[axis]) for axis in order])
            node = self._load(self._store(stage), tuple(order))
        self.views[old] = old._axes, node

    def contiguous(self, old: Tensor) -> Tensor:
        """A stored tensor with the elements of `old` in row-major order."""
        if old not in self.copies:
            axes, node = self.views[old]
            kept = _long(axes, old._shape)
            copy = Tensor(old.name, tuple(kept.values()), old.dtype, axes=tuple(kept), body=node)
            aligned = isinstance(node, Load) and tensors.is_aligned(node, copy)
            self.copies[old] = tensors.reads(copy)[0] if aligned else self._store(copy)
        return self.copies[old]

    def _own_stage(self, old: Tensor) -> Tensor:
        """`old` in row-major order, as a stage whose memory one cache alone can decide."""
        stage = tensors.storage(self.contiguous(old))
        if stage not in self.stored or stage in self.cached:
            axes = tuple(Var(f"i{position}") for position in range(stage.ndim))
            stage = Tensor("copy", stage._shape, stage.dtype, False, axes, nodes.load(stage, axes))
        self.cached.add(stage)
        return stage

    def _is_constant(self, stage: Tensor) -> bool:
        known = all(each in self.constants for each in tensors.reads(stage))
        return known and not tensors.symbols([stage])

    def _store(self, stage: Tensor) -> Tensor:
        if self._is_constant(stage):
            return tensors.add_constant(self.constants, folding.evaluate(stage, self.constants))
        self.stored[stage] = len(self.stored)
        return stage

    def _alias(self, source: Tensor, dimensions: dict[Any, Node]) -> Tensor:
        shape = [simplified(Expr(each)) for each in dimensions.values()]
        if tensors.same_shape(source.shape, shape):
            return source
        if source in self.constants and all(isinstance(each, int) for each in shape):
            return tensors.add_constant(self.constants, self.constants[source].reshape(shape))
        return Alias(source, shape)

    def _load(self, tensor: Tensor, index: tuple[Node, ...]) -> Node:
        if tensor in self.constants and not _needs_check(tensor, index):
            return folding.element(tensor, index, self.constants)
        return nodes.load(tensor, index)

    def _read(self, old: Tensor, index: tuple[Node, ...]) -> Node:
        if _needs_check(old, index):  # against this very shape, which a view would forget
            return nodes.load(self._alias(self.contiguous(old), dict(enumerate(old._shape))), index)
        axes, node = self.views[old]
        return folding.simplify(nodes.substitute(node, dict(zip(axes, index))), self._load)

    def _order(self, stage: Tensor, old: Tensor, readers: list[Tensor | None]) -> list[Var]:
        axes = list(stage._axes)
        if tensors.factors(stage):
            wanted = [axis for axis in _transposed_to(old, readers) if axis in axes]
            return wanted if wanted[-1:] == axes[-1:] else axes
        leads = [
            each
            for each in tensors.loads(stage)
            if tensors.storage(each.buffer) in self.stored
            and all(any(axis in linear(i).terms for i in each.args) for axis in axes)
        ]
        if not leads:
            return axes
        lead = max(leads, key=lambda each: self.stored[tensors.storage(each.buffer)])
        forms = [linear(index).terms for index in lead.args]
        return sorted(
            axes, key=lambda a: min((p, -abs(f[a])) for p, f in enumerate(forms) if a in f)
        )


def _needs_check(tensor: Tensor, index: tuple[Node, ...]) -> bool:
    """Whether an index comes from data, or is a number that may be outside."""
    return any(
        nodes.loads(i)
        or (isinstance(i, Const) and not 0 <= i.value < folding.interval(linear(extent), 1)[0])
        for i, extent in zip(index, tensor._shape)
    )


def _transposed_to(stage: Tensor, readers: list[Tensor | None]) -> list[Var]:
    """The axes in the order of the stage's only reader, if that merely transposes it."""
    reader = readers[0]
    if len(readers) == 1 and reader is not None and isinstance(reader._body, Load):
        index = reader._body.args
        if (
            reader._body.buffer is stage
            and len(index) == reader.ndim
            and {*index} == {*reader._axes}
        ):
            return [stage._axes[index.index(axis)] for axis in reader._axes]
    return list(stage._axes)
