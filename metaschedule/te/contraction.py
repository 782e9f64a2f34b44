"""Sums of products in Einstein's notation."""

from __future__ import annotations

import functools
import operator
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from metaschedule.compiler.ir import expr, nodes
from metaschedule.compiler.ir.dtypes import HALVES
from metaschedule.compiler.ir.expr import Expr, Size, Tensor
from metaschedule.compiler.ir.linear import Linear, linear
from metaschedule.core.errors import WorkloadError
from metaschedule.te import core

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Operand(NamedTuple):
    tensor: Tensor
    labels: list[str]


def einsum(subscripts: str, *operands: Tensor, name: str = "einsum") -> Tensor:
    """As in NumPy. Operands are contracted two at a time, from the left. Bytes sum in int32."""
    if not isinstance(subscripts, str) or not all(isinstance(e, Tensor) for e in operands):
        raise WorkloadError('einsum takes subscripts such as "ij,jk->ik", and then tensors')
    given, arrow, wanted = "".join(subscripts.split()).partition("->")
    if len(terms := given.split(",")) != len(operands):
        raise WorkloadError(f"{subscripts!r:.60} is for {len(terms)} tensors, not {len(operands)}")
    first, *others = parts = [_Operand(t, _labels(s, t.ndim)) for s, t in zip(terms, operands)]
    counts = Counter(label for each in parts for label in each.labels)
    batch = sorted((label for label in counts if label[1:]), key=lambda label: -int(label[1:]))
    result = batch + sorted(label for label, n in counts.items() if n == 1 and label not in batch)
    what = f"the result of {subscripts!r:.60}"
    if arrow and batch and "..." not in wanted:
        raise WorkloadError(f"{what} needs '...', as its inputs have")
    if arrow:
        result = _labels(wanted, len(wanted.replace("...", "")) + len(batch))
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise WorkloadError(f"{what} must name distinct axes of the inputs")

    extents = _extents(parts)
    while others[1:]:
        needed = {*result, *(label for each in others[1:] for label in each.labels)}
        pair = [first, others.pop(0)]
        kept = [e for e in dict.fromkeys(pair[0].labels + pair[1].labels) if e in needed]
        first = _Operand(_contract(pair, kept, extents, f"{name}_part", None), kept)
    types = {each.dtype for each in operands}
    stored = types.pop() if len(types) == 1 and types <= {*HALVES, "bool"} else None
    return _contract([first, *others], result, extents, name, stored)


def _labels(term: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end, as they are broadcast."""
    if not (found := _TERM.fullmatch(term)):
        raise WorkloadError(f"subscripts are letters and at most one '...', unlike {term!r:.60}")
    before, ellipsis, after = found.groups()
    count = rank - len(before + after)
    if count < 0 or (count and not ellipsis):
        raise WorkloadError(f"the subscripts {term!r:.60} do not fit {rank} dimensions")
    return [*before, *(f"b{count - 1 - place}" for place in range(count)), *after]


def _extents(parts: Sequence[_Operand]) -> dict[str, Size]:
    found: dict[str, Size] = {}
    for tensor, labels in parts:
        if len(set(zip(labels, map(_form, tensor.shape)))) > len(set(labels)):
            raise WorkloadError(
                f"the diagonal of {tensor.name!r} needs equal sizes, not {tensor.shape}"
            )
        for label, extent in zip(labels, tensor.shape):
            known = found.setdefault(label, extent)
            if _is_one(known):
                found[label] = extent
            elif not _is_one(extent) and _form(known) != _form(extent):
                raise WorkloadError(
                    f"axis {label!r} is {extent} in {tensor.name!r}, but {known} too"
                )
    return found


def _form(size: Size) -> Linear:
    """Sizes of one name are one, whichever call of `te.var` made them."""
    node = expr.as_size(size)
    names = {var: linear(nodes.named(var.name)) for var in nodes.variables(node)}
    return linear(node).substitute(names)


def _is_one(size: Size) -> bool:
    return isinstance(size, int) and size == 1


def _contract(
    parts: Sequence[_Operand], kept: list[str], extents: dict[str, Size], name: str, stored: Any
) -> Tensor:
    summed = dict.fromkeys(label for each in parts for label in each.labels if label not in kept)
    axes = {label: core.reduce_axis(extents[label], label) for label in summed}

    def factor(part: _Operand, at: dict[str, Expr]) -> Expr:
        index = [0 if _is_one(n) else at[e] for e, n in zip(part.labels, part.tensor.shape)]
        value = part.tensor(*index)
        return value.astype("int32") if value.dtype.endswith("int8") else expr.unrounded(value)

    def element(*index: Expr) -> Any:
        at = dict(zip(kept, index)) | axes
        term = functools.reduce(operator.mul, [factor(each, at) for each in parts])
        if not axes:
            return term.astype(stored) if stored else term
        total = core.sum(term, list(axes.values()))
        total.stored = stored
        return total

    return core.compute([extents[label] for label in kept], element, name)  # type: ignore[no-any-return]
