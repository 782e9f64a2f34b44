"""Write one LLVM function in SSA form.

An instruction without effects is written once, in the outermost scope that has its operands.
That is all the optimisation that our code needs, so none of LLVM's passes has to run.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from metaschedule.compiler.ir.dtypes import DTYPES, HALVES, UNSIGNED, numpy_type
from metaschedule.compiler.ir.nodes import INDEX, ITEM_BYTES, is_float

_TYPES = {name: each.llvm for name, each in DTYPES.items()}
_TYPES |= {"bool": "i1", "half": "half", "ptr": "ptr"}
_FLOAT_SUFFIXES = {"float32": "f32", "float64": "f64"}
_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {"smin": min, "smax": max}
_ON_NUMBERS |= {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "and": operator.and_}
_CARRIED_POINTERS = 4  # each takes a register, and an addition in every step


@functools.cache
def type_of(dtype: str, lanes: int = 1) -> str:
    """Several types with commas between them stand for a structure."""
    if "," in dtype:
        return f"{{{', '.join([type_of(each, lanes) for each in dtype.split(',')])}}}"
    return _TYPES[dtype] if lanes == 1 else f"<{lanes} x {_TYPES[dtype]}>"


class Value(NamedTuple):
    """An operand, made in the scope at `depth`. It prints with its type."""

    text: str
    dtype: str
    lanes: int = 1
    depth: int = 0

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells its type."""
        element = _FLOAT_SUFFIXES.get(self.dtype) or _TYPES[self.dtype]
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return f"{type_of(self.dtype, self.lanes)} {self.text}"


def constant(value: Any, dtype: str = INDEX) -> Value:
    return _constant(value, dtype, not value and math.copysign(1, value))


@functools.lru_cache(maxsize=4096)
def _constant(value: Any, dtype: str, sign_of_zero: float) -> Value:
    if dtype in HALVES:
        return Value(str(numpy_type(dtype).type(value).view("int16")), dtype)
    if is_float(dtype):
        return Value("0x" + struct.pack(">d", numpy_type(dtype).type(value)).hex(), dtype)
    if dtype == "bool":
        return Value("true" if value else "false", dtype)
    return Value(str(_wrapped(value)), dtype)


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def constants(values: Sequence[int], dtype: str) -> Value:
    """A vector of two or more."""
    return _constants(tuple(values), dtype)


@functools.lru_cache(maxsize=1024)
def _constants(values: tuple[int, ...], dtype: str) -> Value:
    listed = ", ".join([str(constant(each, dtype)) for each in values])
    return Value(f"<{listed}>", dtype, len(values))


@functools.lru_cache(maxsize=1024)
def _splat_constant(value: Value, lanes: int) -> Value:
    return Value(f"splat ({value})", value.dtype, lanes)


def as_value(number: Value | int) -> Value:
    return constant(number) if isinstance(number, int) else number


TRUE, FALSE = constant(True, "bool"), constant(False, "bool")
Operand = Value | float  # a plain number takes the type of the instruction's first operand
Body = Callable[[], Sequence[Value] | None]


@dataclass(slots=True, eq=False)
class _Scope:
    """Arithmetic may move out to the scope `floor`, and loads to the scope `loads`.

    A loop has a `counter`, and `pointers` that step with it, by their start, type and stride.
    """

    label: str
    floor: int
    loads: int
    lines: list[str] = field(default_factory=list)
    made: list[object] = field(default_factory=list)
    counter: Value | None = None
    pointers: dict[tuple[Value, str, int], Value] = field(default_factory=dict)


class Function:
    """Unless the target `converts_halves`, float16 is converted with integer instructions.

    One that `links_c` may call the C library, as an exact multiply-add does unless it `fuses`.
    """

    def __init__(
        self, declarations: dict[str, None], converts_halves: bool = True, links_c: bool = True
    ) -> None:
        self.links_c, self.fuses = links_c, converts_halves  # only the oldest x86 lacks either
        self.declarations, self.converts_halves = declarations, converts_halves
        self._scopes = [_Scope("entry", 0, 0)]
        self._known: dict[object, Value] = {}
        self._names = 0

    @property
    def place(self) -> object:
        """Stands for the innermost open scope. A value from it may be gone in any other."""
        return self._scopes[-1]

    def is_invariant(self, value: Value) -> bool:
        """Whether it is the same in every turn of the innermost loop."""
        return any(each.counter for each in self._scopes[value.depth + 1 :])

    def finish(self, head: str, last: str) -> str:
        return "\n".join([f"define {head} #0 {{\nentry:", *self._scopes[0].lines, last, "}"])

    def pure(
        self, text: str, dtype: str, lanes: int, *operands: Value, loads: bool = False
    ) -> Value:
        """An instruction without effects. It `loads` only what the innermost loop never writes."""
        known = self._known.get(text)
        if known is None:
            scopes = self._scopes
            depth = scopes[-1].loads if loads else scopes[-1].floor
            for operand in operands:
                if operand.depth > depth:
                    depth = operand.depth
            self._names += 1
            name, scope = f"%v{self._names}", scopes[depth]
            known = self._known[text] = tuple.__new__(Value, (name, dtype, lanes, depth))
            scope.lines.append(f"{name} = {text}")
            scope.made.append(text)
        return known

    def here(self, text: str, dtype: str, lanes: int = 1) -> Value:
        """An instruction that must stay where it is."""
        value = Value(f"%{self._name('v')}", dtype, lanes, len(self._scopes) - 1)
        self.write(f"{value.text} = {text}")
        return value

    def read(self, text: str, dtype: str, lanes: int, uses: list[Value], changing: bool) -> Value:
        """An instruction that reads memory. If that is `changing`, it reads afresh each time."""
        if changing:
            return self.here(text, dtype, lanes)
        return self.pure(text, dtype, lanes, *uses, loads=True)

    def load(self, pointer: Value, dtype: str, lanes: int, changing: bool = False) -> Value:
        text = f"load {type_of(dtype, lanes)}, ptr {pointer.text}, align {ITEM_BYTES[dtype]}"
        return self.read(text, dtype, lanes, [pointer], changing)

    def allocate(self, kind: str, align: int = 8) -> Value:
        """Room on the stack, taken once for the whole call."""
        value = Value(f"%{self._name('v')}", "ptr")
        self._scopes[0].lines.insert(0, f"{value.text} = alloca {kind}, align {align}")
        return value

    def table(self, values: Sequence[Value]) -> Value:
        """Room on the stack that holds these values, 8 bytes apart."""
        cells = self.allocate(f"[{len(values)} x i64]")
        for place, value in enumerate(values):
            self.write(f"store {value}, {self.offset(cells, INDEX, place)}")
        return cells

    def write(self, line: str) -> None:
        self._scopes[-1].lines.append(line)

    @contextlib.contextmanager
    def at_entry(self) -> Iterator[None]:
        """Write at the function's outermost level, ahead of the loops that are open."""
        scopes, known = self._scopes, self._known
        self._scopes, self._known = scopes[:1], {k: v for k, v in known.items() if v.depth == 0}
        try:
            yield
        finally:
            self._scopes, self._known = scopes, self._known | known

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """What is loaded inside is loaded afresh afterwards."""
        outer = self._scopes[-1]
        self._scopes.append(_Scope(outer.label, outer.floor, len(self._scopes)))
        yield
        inner = self._close()
        outer.lines += inner.lines
        outer.label = inner.label

    def branch(self, condition: Value, then: Body, otherwise: Body | None = None) -> list[Value]:
        """`then()` or `otherwise()`, and the values that the one taken returns."""
        outer, depth = self._scopes[-1], len(self._scopes)
        if condition in (TRUE, FALSE):
            body = then if condition == TRUE else otherwise
            return list((body and body()) or ())
        labels, done = (self._name("then"), self._name("else")), self._name("join")
        lines, ends = [f"br {condition}, label %{labels[0]}, label %{labels[1]}"], []
        for label, body in zip(labels, (then, otherwise)):
            self._scopes.append(_Scope(label, depth, depth))
            values = (body and body()) or ()
            inner = self._close()
            lines += [f"{label}:", *inner.lines, f"br label %{done}"]
            ends.append((values, inner.label))
        outer.lines += lines
        return self._join(done, *ends)

    def choose(self, condition: Value, then: Callable[[], Value], otherwise: Value) -> Value:
        """Like `select`, but the code of `then()` runs only if the condition holds."""
        return self.branch(condition, lambda: [then()], lambda: [otherwise])[0]

    def loop(
        self,
        low: Value | int,
        high: Value | int,
        body: Callable[[Value, list[Value]], Sequence[Value] | None],
        carried: Sequence[Value] = (),
        hoists: bool = False,
    ) -> list[Value]:
        """`carried = body(counter, carried)` over `low..high`. With `hoists`, loads may leave."""
        static = isinstance(low, int) and isinstance(high, int)
        if static and low >= high:  # type: ignore[operator]
            return list(carried)
        first, stop = as_value(low), as_value(high)
        runs = TRUE if static else self.compare("lt", first, stop)
        outer, depth = self._scopes[-1], len(self._scopes) + 1
        ahead, head, done = self._name("ahead"), self._name("loop"), self._name("done")
        self._scopes.append(_Scope(ahead, outer.floor, depth - 1))
        self._scopes.append(_Scope(head, outer.floor, depth - 1 if hoists else depth))
        counter, *inside = (
            Value(f"%{self._name('v')}", each.dtype, each.lanes, depth)
            for each in (first, *carried)
        )
        self._scopes[-1].counter = counter
        results = list(body(counter, inside) or ())
        starts = [first, *carried]
        for (base, dtype, stride), pointer in self._scopes[-1].pointers.items():
            inside.append(pointer)
            starts.append(self.offset(base, dtype, self.fold("mul", low, stride)))
            results.append(self.offset(pointer, dtype, stride))
        following = self.here(f"add nsw {counter}, 1", INDEX)
        more = self.here(f"icmp ne {following}, {stop.text}", "bool")
        inner, preheader = self._close(), self._close()
        phis = [
            f"{phi.text} = phi {phi.type} [{start.text}, %{ahead}], [{end.text}, %{inner.label}]"
            for phi, start, end in zip((counter, *inside), starts, (following, *results))
        ]
        enter = f"br label %{ahead}" if static else f"br {runs}, label %{ahead}, label %{done}"
        outer.lines += [enter, f"{ahead}:", *preheader.lines, f"br label %{head}"]
        outer.lines += [f"{head}:", *phis, *inner.lines, f"br {more}, label %{head}, label %{done}"]
        skipped = [] if static else [(carried, outer.label)]
        return self._join(done, (results[: len(carried)], inner.label), *skipped)

    def _join(self, label: str, *ends: tuple[Sequence[Value], str]) -> list[Value]:
        self.write(f"{label}:")
        self._scopes[-1].label = label
        merged = []
        for values in zip(*[values for values, _ in ends]):
            sources = ", ".join([f"[{v.text}, %{source}]" for v, (_, source) in zip(values, ends)])
            merged.append(self.here(f"phi {values[0].type} {sources}", *values[0][1:3]))
        return merged

    def _close(self) -> _Scope:
        scope = self._scopes.pop()
        for text in scope.made:
            self._known.pop(text, None)
        return scope

    def _name(self, kind: str) -> str:
        self._names += 1
        return f"{kind}{self._names}"

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes >= lanes:
            return value
        if not value.text.startswith("%"):
            return _splat_constant(value, lanes)
        key = value, lanes
        if (known := self._known.get(key)) is None:
            dtype, kind = value.dtype, type_of(value.dtype, lanes)
            first = self.pure(f"insertelement {kind} poison, {value}, i32 0", dtype, lanes, value)
            text = (
                f"shufflevector {kind} {first.text}, {kind} poison, <{lanes} x i32> zeroinitializer"
            )
            known = self._known[key] = self.pure(text, dtype, lanes, first)
            self._scopes[known.depth].made.append(key)
        return known

    def widen(self, *operands: Any) -> Sequence[Value]:
        """All as vectors, if any is one. A plain number takes the type of the first."""
        _, dtype, lanes, _ = operands[0]
        for each in operands:
            if not isinstance(each, Value) or each.lanes != lanes:
                values = [e if isinstance(e, Value) else constant(e, dtype) for e in operands]
                lanes = max([each.lanes for each in values])
                return [e if e.lanes == lanes else self.splat(e, lanes) for e in values]
        return operands

    def binary(self, opcode: str, left: Value, right: Operand) -> Value:
        if not isinstance(right, Value):
            right = constant(right, left.dtype)
        if left.lanes != right.lanes:
            left, right = self.widen(left, right)
        text, dtype, lanes, _ = left
        text = f"{opcode} {type_of(dtype, lanes)} {text}, {right.text}"
        return self.pure(text, dtype, lanes, left, right)

    def fold(self, name: str, left: Value | int, right: Value | int) -> Value | int:
        """Arithmetic on sizes and counters, which emits nothing if both are known."""
        if isinstance(left, int) and isinstance(right, int):
            return _ON_NUMBERS[name](left, right)
        emit = self.intrinsic if name in ("smin", "smax") else self.binary
        return emit(name, as_value(left), right)

    def compare(self, name: str, left: Value, right: Operand) -> Value:
        """Only "ne" and "uno" hold for NaN."""
        left, right = self.widen(left, right)
        if is_float(left.dtype):
            test = "fcmp " + {"ne": "une", "uno": "uno"}.get(name, f"o{name}")
        else:
            sign = "" if name in ("eq", "ne") else "u" if left.dtype in UNSIGNED else "s"
            test = f"icmp {sign}{name}"
        return self.pure(f"{test} {left}, {right.text}", "bool", left.lanes, left, right)

    def both(self, left: Value, right: Value) -> Value:
        if left == TRUE:
            return right
        if right == TRUE:
            return left
        return FALSE if FALSE in (left, right) else self.binary("and", left, right)

    def negate(self, condition: Value) -> Value:
        if condition in (TRUE, FALSE):
            return FALSE if condition == TRUE else TRUE
        return self.binary("xor", condition, TRUE)

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        if condition in (TRUE, FALSE):
            return then if condition == TRUE else otherwise
        lanes = max(condition.lanes, then.lanes, otherwise.lanes)
        then, otherwise = self.splat(then, lanes), self.splat(otherwise, lanes)
        text = f"select {condition}, {then}, {otherwise}"
        return self.pure(text, then.dtype, then.lanes, condition, then, otherwise)

    def convert(self, opcode: str, value: Value, dtype: str, lanes: int = 0) -> Value:
        """Only a bitcast may give another number of `lanes`."""
        lanes = lanes or value.lanes
        return self.pure(f"{opcode} {value} to {type_of(dtype, lanes)}", dtype, lanes, value)

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """One whose operands and result all have one type."""
        alike = self.widen(*operands)
        _, dtype, lanes, _ = alike[0]
        kind = type_of(dtype, lanes)
        listed = f", {kind} ".join([each.text for each in alike])
        text = f"call {kind} @llvm.{name}.{alike[0].suffix}({kind} {listed})"
        return self.pure(text, dtype, lanes, *alike)

    def call(self, name: str, dtype: str, lanes: int, *operands: Value) -> Value:
        """A function without effects."""
        text = f"call {type_of(dtype, lanes)} @{name}({', '.join(map(str, operands))})"
        return self.pure(text, dtype, lanes, *operands)

    def reduce(self, name: str, *operands: Value) -> Value:
        """Combine the lanes of the last operand. "fadd" takes a starting value ahead of it."""
        vector = operands[-1]
        return self.call(f"llvm.vector.reduce.{name}.{vector.suffix}", vector.dtype, 1, *operands)

    def insert(self, vector: Value, value: Value, lane: int) -> Value:
        text = f"insertelement {vector}, {value}, i32 {lane}"
        return self.pure(text, vector.dtype, vector.lanes, vector, value)

    def extract(self, vector: Value, lane: int) -> Value:
        if vector.lanes == 1:
            return vector
        return self.pure(f"extractelement {vector}, i32 {lane}", vector.dtype, 1, vector)

    def pack(self, parts: Sequence[Value]) -> Value:
        """One value, or a structure of several with equal lanes."""
        if len(parts) == 1:
            return parts[0]
        whole = Value("poison", ",".join([each.dtype for each in parts]), parts[0].lanes)
        for place, part in enumerate(parts):
            whole = self.pure(f"insertvalue {whole}, {part}, {place}", *whole[1:3], whole, part)
        return whole

    def unpack(self, whole: Value) -> list[Value]:
        if "," not in whole.dtype:
            return [whole]
        return [
            self.pure(f"extractvalue {whole}, {place}", dtype, whole.lanes, whole)
            for place, dtype in enumerate(whole.dtype.split(","))
        ]

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        text = f"shufflevector {first}, {second}, {constants(lanes, 'int32')}"
        return self.pure(text, first.dtype, len(lanes), first, second)

    def offset(self, pointer: Value, dtype: str, elements: Value | int) -> Value:
        if elements == 0:
            return pointer
        head = f"getelementptr {_TYPES[dtype]}, ptr {pointer.text}"
        if isinstance(elements, int):
            return self.pure(f"{head}, i64 {_wrapped(elements)}", "ptr", 1, pointer)
        return self.pure(f"{head}, {elements}", "ptr", 1, pointer, elements)

    def stride(self, pointer: Value, dtype: str, index: Value, stride: int) -> Value:
        """`index * stride` elements on. The innermost loop carries a few such pointers itself."""
        loop = self._scopes[index.depth]
        if (
            loop.counter == index
            and pointer.depth < index.depth
            and not any(each.counter for each in self._scopes[index.depth + 1 :])
        ):
            key = pointer, dtype, stride
            if key not in loop.pointers and len(loop.pointers) < _CARRIED_POINTERS:
                loop.pointers[key] = Value(f"%{self._name('v')}", "ptr", 1, index.depth)
            if key in loop.pointers:
                return loop.pointers[key]
        return self.offset(pointer, dtype, self.scaled(index, stride))

    def scaled(self, value: Value, factor: int) -> Value:
        return value if factor == 1 else self.binary("mul", value, factor)
