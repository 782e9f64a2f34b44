"""Find attention: a product, a softmax of it, and a product with that. It becomes one kernel."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Reduction, Tensor
from metaschedule.compiler.ir.nodes import Const, Load, Node
from metaschedule.models.graph import tensors

_MAX_BETWEEN = 12


class Attention(NamedTuple):
    """Nothing else reads `scores`, or the stages `between` it and `result`."""

    scores: Tensor
    between: list[Tensor]
    result: Tensor


def find(readers: Mapping[Tensor, Sequence[Tensor | None]]) -> list[Attention]:
    starts = [
        stage
        for stage in readers
        if (operands := tensors.factors(stage)) and not any(e.buffer.constant for e in operands)
    ]
    return [found for each in starts if (found := _after(each, readers))]


def _after(scores: Tensor, readers: Mapping[Tensor, Sequence[Tensor | None]]) -> Attention | None:
    reached, ends = [scores], set()
    for stage in reached:  # which grows
        for reader in readers[stage]:
            if reader is None or reader._body is None or len(reached) > _MAX_BETWEEN:
                return None
            if tensors.is_product(reader):
                ends.add(reader)
            elif reader not in reached:
                reached.append(reader)
    reducers = [each._body.reducer for each in reached[1:] if isinstance(each._body, Reduction)]
    if len(ends) != 1 or "max" not in reducers or "sum" not in reducers:
        return None
    return Attention(scores, reached[1:], ends.pop())


def simplify(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Read queries, keys and values where they lie, and scale the scores instead of those.

    Exporters write scaled keys, and keys repeated for each head that shares them. Either would be a
    copy of a decoder's whole cache.
    """
    found = find(tensors.consumers(outputs))
    replacements: dict[Tensor, Tensor] = {}
    for scores, between, result in found:
        direct, factor = _direct(scores, (), scaled=True)
        if factor != 1:
            scale = nodes.const(factor, scores.dtype)
            body = nodes.op("mul", nodes.load(direct, scores._axes), scale)
            direct = Tensor(scores.name, scores._shape, scores.dtype, False, scores._axes, body)
        replacements[scores] = direct
        for stage in between:
            node = nodes.rewrite(tensors.term(stage), _without_bytes)
            replacements[stage] = tensors.restage(stage, node)
        replacements[result] = _direct(result, {scores, *between}, scaled=False)[0]
    return tensors.substitute(outputs, replacements)


def _without_bytes(node: Node) -> Node:
    """A graph holds a condition as a byte. A rule sees a mask only in the comparison itself."""
    if nodes.is_op(node, "ne") and node.args[1] is nodes.const(0, "uint8"):
        byte = node.args[0]
        if nodes.is_op(byte, "cast") and byte.args[0].dtype == "bool":
            return byte.args[0]
    return node


def _direct(product: Tensor, kept: Collection[Tensor], scaled: bool) -> tuple[Tensor, float]:
    """The product without the copies that it reads, and the factor that they had."""
    factor = 1.0

    def through(load: Load) -> Node:
        nonlocal factor
        stage = load.buffer
        if not isinstance(stage._body, Node) or stage in kept or len(nodes.loads(load)) > 1:
            return load
        inner, scale = _scaled_load(stage._body) if scaled else (stage._body, 1.0)
        if not isinstance(inner, Load) or len(nodes.loads(inner)) > 1:
            return load
        factor *= scale
        moved = nodes.substitute(inner, dict(zip(stage._axes, load.args)))
        assert isinstance(moved, Load)
        return through(moved)

    direct = tensors.edited(product, {each: through(each) for each in tensors.factors(product)})
    return direct, factor


def _scaled_load(node: Node) -> tuple[Node, float]:
    """`node` as a value times a moderate number, whose removal cannot make a sum overflow."""
    if nodes.is_op(node, "mul") and node.dtype in ("float32", "float64"):
        for value, number in (node.args, node.args[::-1]):
            if isinstance(number, Const) and 1e-3 <= abs(number.value) <= 1e3:
                return value, number.value
    return node, 1.0
