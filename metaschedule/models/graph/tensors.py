"""Walk and rewrite a network of `te` tensors.

The values of constants are kept in a dictionary beside the network. Expressions are interned and
die slowly, so a tensor that owned its array would keep a model's weights alive.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from metaschedule import te
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import ReduceAxis, Reduction, Symbol, Tensor, as_index
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.nodes import Load, Node, Var

Constants: TypeAlias = dict[Tensor, np.ndarray]


class Past(Symbol):
    """The number of rows that a decoder's cache holds. No other size of a graph may be 0."""

    __slots__ = ()


class Stored(Tensor):
    """A tensor that has no stage of its own, since it lies in memory with `source`."""

    def __init__(self, source: Tensor, shape: Sequence[Any]) -> None:
        super().__init__(source.name, tuple(map(as_index, shape)), source.dtype)
        self.source = storage(source)


class Alias(Stored):
    """The memory of `source` under another shape."""


class Appended(Stored):
    """The rows that earlier calls left in a cache, and then the elements of `source`.

    The rows are the first dimension, so a longer cache starts with the shorter one. The kernel that
    computes `source` writes to the end of it, and nothing is copied.
    """


def storage(tensor: Tensor) -> Tensor:
    return tensor.source if isinstance(tensor, Alias) else tensor


def producer(tensor: Tensor) -> Tensor:
    """The stage or placeholder that must have its value before `tensor` can be read."""
    return producer(tensor.source) if isinstance(tensor, Stored) else tensor


def add_constant(constants: Constants, array: np.ndarray, name: str = "constant") -> Tensor:
    tensor = te.placeholder(array.shape, array.dtype.name, name, constant=True)
    constants[tensor] = array
    return tensor


def kind(tensor: Tensor) -> str:
    """What a stage does. An imported stage is named `kind@node`, after its node in the file."""
    return str(tensor.name).partition("@")[0].lower()


def term(stage: Tensor) -> Node:
    """What a stage stores, or what it reduces."""
    assert stage._body is not None
    return stage._body.body if isinstance(stage._body, Reduction) else stage._body


def reduced(stage: Tensor) -> tuple[ReduceAxis, ...]:
    return stage._body.axes if isinstance(stage._body, Reduction) else ()


def restage(
    stage: Tensor, node: Node, axes: Sequence[Var] | None = None, shape: Sequence[Any] | None = None
) -> Tensor:
    """A stage like `stage`, with another term, and perhaps other axes."""
    old = stage._body
    body = Reduction(old.reducer, node, old.axes) if isinstance(old, Reduction) else node
    return Tensor(
        stage.name,
        stage._shape if shape is None else tuple(map(as_index, shape)),
        node.dtype,
        axes=stage._axes if axes is None else tuple(axes),
        body=body,
    )


def edited(stage: Tensor, parts: Mapping[Any, Node]) -> Tensor:
    """A stage like `stage`, with these parts of its term replaced."""
    return restage(stage, nodes.substitute(term(stage), parts))


def loads(stage: Tensor) -> tuple[Load, ...]:
    return () if stage._body is None else nodes.loads(term(stage))


def reads(tensor: Tensor) -> list[Tensor]:
    if isinstance(tensor, Stored):
        return [tensor.source]
    return list(dict.fromkeys(each.buffer for each in loads(tensor)))


def map_loads(node: Node, change: Callable[[Load], Node]) -> Node:
    return nodes.rewrite(node, lambda each: change(each) if isinstance(each, Load) else each)


def outside_loads(node: Node) -> set[Var]:
    """The variables that `node` uses other than as indices."""
    return set(nodes.variables(map_loads(node, lambda each: nodes.const(0, each.dtype))))


def symbols(tensors: Iterable[Tensor]) -> list[Symbol]:
    """The sizes and scalars that these tensors mention, one for each name."""
    found: dict[str, Symbol] = {}
    for tensor in tensors:
        parts = [
            *tensor._shape,
            *(n for axis in reduced(tensor) for n in (axis.start, axis.extent)),
        ]
        parts += [] if tensor._body is None else [term(tensor)]
        for variable in (each for part in parts for each in nodes.variables(part)):
            if isinstance(variable, Symbol):
                found.setdefault(variable.name, variable)
    return list(found.values())


def same_shape(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return [linear(as_index(n)) for n in first] == [linear(as_index(n)) for n in second]


def is_aligned(load: Load, stage: Tensor) -> bool:
    """Whether each element of `stage` reads the element at its own place."""
    return load.args == stage._axes and same_shape(load.buffer.shape, stage.shape)


def factors(stage: Tensor) -> list[Load]:
    """The two operands of a product, such as a dense layer or a convolution; else nothing."""
    body = stage._body
    if (
        not isinstance(body, Reduction)
        or body.reducer != "sum"
        or not nodes.is_op(body.body, "mul")
    ):
        return []
    operands = [each.args[0] if nodes.is_op(each, "cast") else each for each in body.body.args]
    found = [each for each in dict.fromkeys(operands) if isinstance(each, Load)]
    return found if len(found) == 2 else []


def is_product(stage: Tensor) -> bool:
    """Whether it has two factors, or else unpacks quantised weights as it sums."""
    loops = set(reduced(stage))
    return bool(factors(stage)) or (
        isinstance(stage._body, Reduction)
        and stage._body.reducer == "sum"
        and nodes.is_float(stage.dtype)
        and any(
            each.dtype in ("uint8", "uint32") and loops & {*nodes.variables(each)}
            for each in loads(stage)
            if each.buffer.constant
        )
    )


def in_order(
    outputs: Iterable[Tensor], follow: Callable[[Tensor], Iterable[Tensor]] = reads
) -> list[Tensor]:
    """All tensors behind `outputs`, each after those it reads. Models are too deep to recurse."""
    done: dict[Tensor, None] = {}
    stack = [(each, False) for each in reversed(list(outputs))]
    while stack:
        tensor, ready = stack.pop()
        if ready:
            done[tensor] = None
        elif tensor not in done:
            stack += [(tensor, True), *[(each, False) for each in reversed(list(follow(tensor)))]]
    return list(done)


def consumers(outputs: Collection[Tensor]) -> dict[Tensor, list[Tensor | None]]:
    """Who reads each tensor, in order. None stands for the graph's caller."""
    found: dict[Tensor, list[Tensor | None]] = {each: [] for each in in_order(outputs)}
    for tensor in found:
        for source in reads(tensor):
            found[source].append(tensor)
    for tensor in outputs:
        found[tensor].append(None)
    return found


def substitute(outputs: Sequence[Tensor], replacements: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """The network with some tensors replaced. A replacement reads the old tensors."""
    new: dict[Tensor, Tensor] = {}
    for old in in_order(outputs, lambda each: reads(replacements.get(each, each))):
        tensor = replacements.get(old, old)
        if all(new[each] is each for each in reads(tensor)):
            new[old] = tensor
        elif isinstance(tensor, Stored):
            new[old] = type(tensor)(new[tensor.source], tensor.shape)
        else:
            node = map_loads(term(tensor), lambda each: nodes.load(new[each.buffer], each.args))
            new[old] = restage(tensor, node)
    return [new[each] for each in outputs]


def in_use(outputs: Sequence[Tensor], constants: Constants) -> Constants:
    return {each: constants[each] for each in in_order(outputs) if each in constants}
