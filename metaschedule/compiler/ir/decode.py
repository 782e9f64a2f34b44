"""From a stored definition to a program, trusting nothing.

definition ::= {"symbols": [[dtype, domain or null]], "tensors": [tensor],
                "inputs": [["tensor" or "symbol", position]], "outputs": [position]}
domain     ::= [low, high, sizes, weights]
tensor     ::= {"dtype", "shape": [node], "constant"}
             | {"dtype", "shape": [node], "reducer": reducer, "reduced": [node], "body": node}
reducer    ::= null | "sum" | "max" | "min" | {"starts": [node], "steps": [node], "pick": position}
node       ::= integer | ["const", dtype, value] | ["symbol", position] | ["axis", position]
             | ["load", position, node...] | ["cast", dtype, node] | [operation, node...]

A reducer's steps have for axes the parts of the earlier value, then those of the later one. With
several parts, its stage's body is ["tuple", node...].
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.custom import custom_reducer
from metaschedule.compiler.ir.dtypes import HALVES, INTEGERS, check_dtype, check_scalar_dtype
from metaschedule.compiler.ir.encode import MAX_STAGES
from metaschedule.compiler.ir.linear import SIZE_OPERATIONS, Linear, linear
from metaschedule.compiler.ir.nodes import INDEX, Node, Var, is_float
from metaschedule.compiler.ir.program import MAX_EXTENT, Buffer, Domain, Program, Stage
from metaschedule.compiler.ir.reducers import REDUCERS, Reducer, operands
from metaschedule.core.errors import FormatError, WorkloadError

MAX_AXES = 24
MAX_SIZES = 8
# What reading raises where the data does not follow the grammar.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
_T = TypeVar("_T")


def decode(definition: Any, names: Any) -> Program:
    try:
        return _Decoder(definition, names).program
    except _MALFORMED as error:
        raise FormatError(f"not a workload definition: {error}") from None


def _at(items: Sequence[_T], position: Any) -> _T:
    if type(position) is not int or not 0 <= position < len(items):
        raise ValueError(f"nothing at position {position!r}")
    return items[position]


def _distinct(names: list[Any], identifiers: bool) -> None:
    valid = all(isinstance(e, str) and (e.isidentifier() or not identifiers) for e in names)
    if not valid or len(set(names)) != len(names):
        raise ValueError(f"the names {names} are not distinct identifiers")


class _Decoder:
    def __init__(self, definition: Any, names: Any) -> None:
        _distinct(names["symbols"] + names["tensors"], identifiers=False)
        self.symbols: list[Var] = []
        self.sizes: dict[Var, Domain] = {}
        for name, (dtype, domain) in zip(names["symbols"], definition["symbols"], strict=True):
            self.symbols.append(nodes.named(name, check_scalar_dtype(dtype)))
            if domain is not None:
                low, high, listed, weights = domain
                self.sizes[self.symbols[-1]] = Domain(low, high, tuple(listed), tuple(weights))
        if len(self.sizes) > MAX_SIZES or any(e.dtype not in INTEGERS for e in self.sizes):
            raise WorkloadError(f"a workload has at most {MAX_SIZES} sizes, all integers")

        self.buffers: list[Buffer] = []
        stages: list[Stage] = []
        constants = set()
        entries = zip(names["tensors"], names["axes"], definition["tensors"], strict=True)
        for name, axes, entry in entries:
            _distinct(axes + names["symbols"], identifiers=True)
            shape = tuple(map(self._size, entry["shape"]))
            buffer = Buffer(name, shape, check_dtype(entry["dtype"]))
            if max(len(axes), len(buffer.shape)) > MAX_AXES or len(stages) > MAX_STAGES:
                raise WorkloadError(f"the limits are {MAX_AXES} axes and {MAX_STAGES} stages")
            if math.prod(dimension.static or 1 for dimension in buffer.shape) > MAX_EXTENT:
                raise WorkloadError(f"tensor {name!r} has over 2**40 elements")
            if "body" in entry:
                stages.append(self._stage(buffer, tuple(map(nodes.named, axes)), entry))
            elif entry["constant"]:
                constants.add(name)
            self.buffers.append(buffer)

        pools: dict[str, Sequence[Buffer | Var]] = {"tensor": self.buffers, "symbol": self.symbols}
        inputs = tuple(_at(pools[kind], position) for kind, position in definition["inputs"])
        outputs = tuple(_at(self.buffers, position) for position in definition["outputs"])
        computed = {stage.buffer for stage in stages}
        if not outputs or len(set(outputs)) != len(outputs) or not computed.issuperset(outputs):
            raise WorkloadError("a workload needs at least one computed output, each listed once")
        given = {each for each in inputs if isinstance(each, Buffer)}
        if len(set(inputs)) != len(inputs) or given != set(self.buffers) - computed:
            raise WorkloadError("a workload lists each of its inputs once")
        read = {each.buffer for stage in stages for each in nodes.loads(stage.body)}
        if computed - read - set(outputs):
            raise ValueError("a stage is never used")
        for symbol in self.symbols:
            if symbol not in self.sizes and symbol not in inputs:
                raise WorkloadError(f"scalar {symbol.name!r} is used, but is not among the inputs")
        self.program = Program(inputs, frozenset(constants), self.sizes, tuple(stages), outputs)

    def _stage(self, buffer: Buffer, axes: tuple[Var, ...], entry: Any) -> Stage:
        rank = len(buffer.shape)
        reduced = dict(zip(axes[rank:], map(self._size, entry["reduced"]), strict=True))
        if reduced and isinstance(entry["reducer"], dict):
            return Stage(buffer, axes[:rank], reduced, *self._custom(entry, buffer, axes))
        body = nodes.limited(self._node(entry["body"], axes))
        reducers = tuple(REDUCERS) if reduced else (None,)
        if reduced and body.dtype in (*HALVES, "bool"):
            raise ValueError(f"stage {buffer.name!r} accumulates in {body.dtype}")
        if len(axes) < rank or body.dtype != buffer.dtype or entry["reducer"] not in reducers:
            raise ValueError(f"stage {buffer.name!r} does not match its tensor")
        return Stage(buffer, axes[:rank], reduced, entry["reducer"], body)

    def _custom(self, entry: Any, buffer: Buffer, axes: tuple[Var, ...]) -> tuple[Reducer, Node]:
        own, data = entry["reducer"], entry["body"]
        starts = [self._node(each, ()) for each in own["starts"]]
        constants = tuple(each for each in starts if isinstance(each, nodes.Const))
        dtypes = [each.dtype for each in constants]
        earlier, later = operands(dtypes)
        steps = tuple(nodes.limited(self._node(each, (*earlier, *later))) for each in own["steps"])
        is_tuple = len(starts) > 1 and data[0] == "tuple"
        parts = [self._node(each, axes) for each in (data[1:] if is_tuple else [data])]
        if (
            any([each.dtype for each in group] != dtypes for group in (starts, steps, parts))
            or _at(dtypes, own["pick"]) != buffer.dtype
            or {*HALVES, "bool"}.intersection(dtypes)
        ):
            raise ValueError(f"stage {buffer.name!r} does not match its reducer")
        body = nodes.op("tuple", *parts, dtype=buffer.dtype) if parts[1:] else parts[0]
        return custom_reducer(constants, steps, parts, own["pick"]), nodes.limited(body)

    def _size(self, data: Any) -> Linear:
        node = nodes.limited(self._node(data, ()))
        for part in nodes.walk(node):
            plain = isinstance(part, nodes.Const) or nodes.is_op(part, *SIZE_OPERATIONS, "cast")
            if node.dtype != INDEX or not (part in self.sizes or (plain and part.dtype == INDEX)):
                raise WorkloadError(f"a shape is arithmetic on sizes, unlike {nodes.show(node)}")
        size = linear(node)
        if not 0 <= (size.static or 0) <= MAX_EXTENT:
            raise WorkloadError(f"the extent {size} is not within 0..2**40")
        return size

    def _node(self, data: Any, axes: tuple[Var, ...]) -> Node:
        if type(data) is int:
            return nodes.const(data)
        name, *rest = data
        if name == "const":
            dtype, value = rest
            dtype = check_dtype(dtype)
            return nodes.const(float(value) if is_float(dtype) else value, dtype)
        if name in ("symbol", "axis"):
            return _at(self.symbols if name == "symbol" else axes, *rest)
        if name == "cast":
            dtype, operand = rest
            return nodes.cast(self._node(operand, axes), check_dtype(dtype))
        if name == "load":
            buffer, indices = _at(self.buffers, rest[0]), [self._node(i, axes) for i in rest[1:]]
            if [index.dtype for index in indices] != [INDEX] * len(buffer.shape):
                raise ValueError(f"wrong indices for {buffer.name!r}")
            return nodes.load(buffer, tuple(indices))
        args = [self._node(arg, axes) for arg in rest]
        if not _well_typed(name, [arg.dtype for arg in args]):
            raise ValueError(f"no operation {name!r} on {[arg.dtype for arg in args]}")
        return nodes.op(name, *args)


def _well_typed(name: str, types: list[str]) -> bool:
    last = types[-1]
    if name in ("and", "or", "not"):
        return types == ["bool"] * (1 if name == "not" else 2)
    if name == "select":
        return types == ["bool", last, last]
    if last == "bool" or last in HALVES:
        return False
    if name in nodes.BITWISE:
        alike = name in nodes.SHIFTS or types[0] == last
        return alike and len(types) == 2 and INTEGERS.issuperset(types)
    if name in ("div", *nodes.FUNCTIONS) and not is_float(last):
        return False
    if name in ("floordiv", "mod") and is_float(last):
        return False
    if name in ("pow", *nodes.ARITHMETIC, *nodes.COMPARISONS):
        return types == [last, last]
    return name in ("neg", "abs", *nodes.FUNCTIONS) and len(types) == 1
