"""An instruction as data, and the table of those that this process knows."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Node, Op
from metaschedule.compiler.ir.oracle import value_of
from metaschedule.compiler.ir.program import Buffer
from metaschedule.compiler.ir.workload import Workload
from metaschedule.core.errors import PluginError

WORD_BYTES = 4
INTRINSICS: dict[str, Intrinsic] = {}
BUILT_IN: set[str] = set()
GIVEN = ("%total", "%a", "%b")
LOCAL = re.compile(r"%[\w.]+", re.ASCII)
_CALL = re.compile(r"call ([^@]+@llvm\.[\w.]+\((?:[^,%]+%[\w.]+[,)])+)")
_MARK = "@"  # before its name, in the operation that stands for it
_MOST_LINES = 64


class Intrinsic:
    """An instruction that adds a short sum to each lane of a vector. Making one registers it.

    `program` says what it adds: `sum(term(a[lane, step], b[lane, step]))` over the steps, which
    fill 32 bits. `llvm` has lines `%name = ...`, of which the last gives the new sums from
    `%total`, `%a` and `%b`. The operands come as `<lanes x i32>`, the first step in the lowest
    bits. `features` are LLVM's names of what a target needs.
    """

    _kind = "llvm"  # of target

    def __init__(self, name: str, program: Workload, llvm: str, features: Sequence[str]) -> None:
        names = [name, *features] if isinstance(features, list | tuple) else [None]
        if not all(isinstance(e, str) and re.fullmatch(r"\w[\w.-]{0,99}", e, re.A) for e in names):
            raise PluginError(
                "an intrinsic has a plain name and a list of plain features, "
                f"not {name!r:.60} and {features!r:.60}"
            )
        if name in BUILT_IN:
            raise PluginError(f"{name} is a built-in intrinsic. Choose another name.")
        self.name, self.program, self.llvm, self.features = name, program, llvm, tuple(features)
        self._read_program()
        # A plan names its instruction, and has packed its operands for that one's program.
        if name in INTRINSICS and INTRINSICS[name].program.key != program.key:
            raise PluginError(
                f"the intrinsic {name} exists, with another program. Choose another name: "
                "only its llvm and its features can be replaced."
            )
        self._register()

    def _register(self) -> None:
        self._lines = _lines(self.name, self.llvm)
        self._instructions = max(sum(not e.startswith("bitcast") for _, e in self._lines), 1)
        # Only where it is declared does LLVM upgrade a call that is written for an older version.
        calls = filter(None, [_CALL.fullmatch(text) for _, text in self._lines])
        self._declarations = dict.fromkeys(f"declare {LOCAL.sub('', each[1])}" for each in calls)
        INTRINSICS[self.name] = self

    def _read_program(self) -> None:
        refusal = PluginError(
            f"the program of {self.name} must be one stage, sum(term(a[lane, step], b[lane, step]))"
            ", with 2 to 64 lanes of int32 or float32, and 2 or 4 steps that fill 32 bits"
        )
        if not isinstance(self.program, Workload):
            raise refusal
        stage, *others = self.program._program.stages
        shape = tuple(stage.extents.values())
        inputs = [e for e in self.program._program.inputs if isinstance(e, Buffer)]
        if others or stage.reducer != "sum" or (len(stage.axes), len(shape)) != (1, 2):
            raise refusal
        self._dtype, self._lanes, self._steps = stage.body.dtype, shape[0].offset, shape[1].offset
        self._operands = tuple([nodes.named(f"<{n}>", e.dtype) for n, e in zip("ab", inputs)])
        reads = [nodes.load(each, tuple(stage.extents)) for each in inputs]
        self._term = nodes.substitute(stage.body, dict(zip(reads, self._operands)))
        if (
            len(inputs) != 2
            or set(nodes.variables(self._term)) != set(self._operands)
            or nodes.loads(self._term)
            or self._dtype not in ("int32", "float32")
            or not (2 <= self._lanes <= 64 and self._steps > 1)
            or any(ITEM_BYTES[each.dtype] * self._steps != WORD_BYTES for each in inputs)
            or any(each.dtype == "bool" for each in inputs)
        ):
            raise refusal
        zeros = {each: nodes.const(0, each.dtype) for each in self._operands}
        if value_of(nodes.substitute(self._term, zeros), {}) != 0:
            raise PluginError(f"the term of {self.name} must be 0 for zeros, which fill the tails")

    @property
    def _multiplies(self) -> bool:
        factors = {nodes.cast(each, self._dtype) for each in self._operands}
        return nodes.is_op(self._term, "mul") and set(self._term.args) == factors

    def _applied(self, a: Node, b: Node) -> Node:
        """What it adds for two packed operands."""
        return nodes.op(_MARK + self.name, a, b, dtype=self._dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels with its traces: a worker may have none of the user's files."""
        return _received, (self.name, self.program, self.llvm, self.features)

    def __repr__(self) -> str:
        return f"<intrinsic {self.name}>"


class HalfDot(Intrinsic):
    """Sums of pairs of bfloat16 products. Its program is made on demand: that type loads slowly."""

    def __init__(self, name: str, lanes: int, llvm: str, features: Sequence[str]) -> None:
        self.name, self.llvm, self.features = name, llvm, tuple(features)
        self._dtype, self._lanes, self._steps = "float32", lanes, 2
        self._operands = tuple([nodes.named(f"<{each}>", "bfloat16") for each in "ab"])
        self._term = nodes.op("mul", *(nodes.cast(each, self._dtype) for each in self._operands))
        self._register()

    @functools.cached_property
    def program(self) -> Workload:  # type: ignore[override]
        return dot_product(self._lanes, "bfloat16", "bfloat16", self._dtype)


class NibbleDot(Intrinsic):
    """Products of the low halves of four bytes and four signed bytes.

    The LLVM function `multiply` adds them in pairs of 16 bits, and `widen` adds those pairs. A
    quantised group widens only once.
    """

    def __init__(self, name: str, lanes: int, multiply: str, widen: str, feature: str) -> None:
        a, b = te.placeholder((lanes, 4), "uint8", "a"), te.placeholder((lanes, 4), "int8", "b")
        k = te.reduce_axis(4, "k")
        c = te.compute(
            (lanes,), lambda i: te.sum((a[i, k] & 15).astype("int32") * b[i, k].astype("int32"), k)
        )
        ints, shorts, chars = (f"<{n * lanes} x i{32 // n}>" for n in (1, 2, 4))
        llvm = f"""
            %low = and {ints} %a, splat (i32 {0x0F0F0F0F})
            %x = bitcast {ints} %low to {chars}
            %y = bitcast {ints} %b to {chars}
            %pairs = call {shorts} @{multiply}({chars} %x, {chars} %y)
            %sums = call {ints} @{widen}({shorts} %pairs, {shorts} splat (i16 1))
            %new = add {ints} %total, %sums
            """
        self.multiply, self.widen = multiply, widen
        super().__init__(name, Workload([a, b], [c], "dot"), llvm, [feature])


def _received(name: str, program: Workload, llvm: str, features: tuple[str, ...]) -> Intrinsic:
    old = INTRINSICS.get(name)
    known = old and (old.program.key, old.llvm, old.features) == (program.key, llvm, features)
    if old and not known and name not in BUILT_IN:
        del INTRINSICS[name]  # a worker may have served somebody else, and keeps no plans
    return old if old and known else Intrinsic(name, program, llvm, features)


def outside() -> list[Intrinsic]:
    return [each for name, each in INTRINSICS.items() if name not in BUILT_IN]


def intrinsic_of(node: Node) -> Intrinsic | None:
    applies = isinstance(node, Op) and node.name.startswith(_MARK)
    return INTRINSICS[node.name[1:]] if applies else None  # type: ignore[attr-defined]


def dot_product(lanes: int, left: str, right: str, total: str) -> Workload:
    """The program of the usual instruction: a sum of products."""
    steps = WORD_BYTES // ITEM_BYTES[left]
    a, b = te.placeholder((lanes, steps), left, "a"), te.placeholder((lanes, steps), right, "b")
    k = te.reduce_axis(steps, "k")
    c = te.compute((lanes,), lambda i: te.sum(a[i, k].astype(total) * b[i, k].astype(total), k))
    return Workload([a, b], [c], "dot")


def _lines(name: str, llvm: Any) -> list[tuple[str, str]]:
    """What each line defines, and as what."""
    written = [each.strip() for each in llvm.splitlines()] if isinstance(llvm, str) else []
    lines: dict[str, str] = {}
    for line in filter(None, [each.partition(";")[0].strip() for each in written]):
        result, _, text = (each.strip() for each in line.partition("="))
        known = {*GIVEN, *lines}
        if not LOCAL.fullmatch(result) or result in known or set(LOCAL.findall(text)) - known:
            raise PluginError(
                f"each line of {name} defines a new %name from {', '.join(GIVEN)} and earlier "
                f"lines, unlike {line!r:.100}"
            )
        lines[result] = text
    if not 0 < len(lines) <= _MOST_LINES:
        raise PluginError(f"the llvm of {name} must be text of 1 to {_MOST_LINES} lines")
    return list(lines.items())
