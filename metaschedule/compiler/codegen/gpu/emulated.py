"""The text of a GPU's functions, with calls into `emulator.ll` for all that a CPU lacks.

`mma.sync`, `ldmatrix` and `cp.async` are in `emulator_matrices.ll`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from importlib import resources

from metaschedule.compiler.codegen import arithmetic
from metaschedule.compiler.codegen.function import Function, Value, constant, type_of
from metaschedule.compiler.codegen.gpu import frame
from metaschedule.compiler.codegen.gpu.frame import DeviceFunction
from metaschedule.compiler.codegen.objects import text_constant
from metaschedule.compiler.codegen.templates import render
from metaschedule.compiler.intrinsics.nvidia import MMA, Mma
from metaschedule.compiler.ir.nodes import ITEM_BYTES, is_float
from metaschedule.compiler.plan.kinds import LOCAL, SHARED

_NOTE = r" ; buffer (\d+) at (\S+)"
_COPY = re.compile(rf"{frame.COPY}\.ca\.shared\.global\.(\d+)\.s\((.*)\){_NOTE}{_NOTE}")
_LOAD = re.compile(
    rf"call (\{{.*\}}) {frame.LOAD_MATRICES}\.x(\d)(\.trans)?\.b16\((.*)\) convergent{_NOTE}"
)
_MULTIPLY = re.compile(rf"@({'|'.join(each.llvm for each in MMA.values())})\(")
_ACCESS = re.compile(rf"^(store|\S+ = load) .*, (ptr \S+), align (\d+){_NOTE}$", re.M)
_MEETING = re.compile(rf"({frame.BARRIER}|{frame.SHUFFLE})\(")
_STACK_BYTES = 256 << 10
_UNWATCHED, _IN_BLOCK, _IN_GRID = range(3)  # who could race on a buffer


def definitions(functions: Sequence[DeviceFunction]) -> str:
    lines = [line for each in functions for line in (_watched(each.text), _record(each))]
    launches = [each.launch for each in functions]
    if any(each.products or each.stages for each in launches):
        used = dict.fromkeys(e.instruction for each in launches for e in each.products.values())
        lines.append(resources.files(__package__).joinpath("emulator_matrices.ll").read_text())
        lines += map(_instruction, used)
    return "\n".join(lines)


def _watched(text: str) -> str:
    """Each place where threads meet gets a number: negative for a warp, positive for a block."""
    places = itertools.count(1)

    def check(found: re.Match[str]) -> str:
        writes, pointer, align, number, start = found[1] == "store", *found.groups()[1:]
        arguments = f"i64 {number}, ptr {start}, {pointer}, i64 {align}, i1 {int(writes)}"
        access = found[0].rpartition(", align")[0]  # a CPU's arrays need not start where a GPU's do
        return f"call void @emulator.access({arguments})\n{access}, align 1"

    def meet(found: re.Match[str]) -> str:
        if found[1] == frame.BARRIER:
            return f"@emulator.wait(i32 {next(places)}"
        return f"@emulator.shuffle(i32 -{next(places)}, "

    def load(found: re.Match[str]) -> str:
        kind, count, trans, row, buffer, start = found.groups()
        arguments = f"i32 -{next(places)}, i1 {int(bool(trans))}, {row}, i64 {buffer}, ptr {start}"
        return f"call {kind} @emulator.ldmatrix.x{count}({arguments})"

    text = _MEETING.sub(meet, _ACCESS.sub(check, text))
    text = _COPY.sub(r"@emulator.copy(i64 \1, \2, i64 \3, ptr \4, i64 \5, ptr \6)", text)
    text = _MULTIPLY.sub(lambda found: f"@emulator.{found[1]}(i32 -{next(places)}, ", text)
    text = (
        _LOAD.sub(load, text)
        .replace("define void", "define internal void", 1)
        .replace(f"call i32 {frame.THREAD_INDEX}()", "load i32, ptr @emulator.thread")
        .replace(f"call i32 {frame.BLOCK_INDEX}()", "load i32, ptr @emulator.block")
        .replace(frame.SHARED_MEMORY, "load ptr, ptr @emulator.shared")
        .replace(frame.COMMIT, "@emulator.commit")
        .replace(frame.WAIT, "@emulator.await")
    )
    return re.sub(r" addrspace\(\d\)", "", text).replace("addrspacecast", "bitcast")


def _record(function: DeviceFunction) -> str:
    """What the emulator needs to launch a function, and to watch its buffers."""
    buffers = []
    for storage, written in function.buffers.items():
        rivals = _IN_GRID if written and storage.scope is not LOCAL else _UNWATCHED
        rivals = _IN_BLOCK if storage.scope is SHARED else rivals
        buffers.append((storage.name, ITEM_BYTES[storage.dtype], rivals))
    stack = _STACK_BYTES + function.launch.local_bytes + len(function.text) // 64 * 16
    values = {"function": function, "buffers": buffers, "stack": stack, "c_string": text_constant}
    return render(__package__, "emulator_record.ll", **values)


def _instruction(mma: Mma) -> str:
    """Each total takes in the products of its row and its column, in the order of the steps."""
    fn = Function({})
    accumulators = [Value(f"%c{number}", mma.total) for number in range(4)]
    given = [f"{mma.register} %{name}" for name in ("a0", "a1", "a2", "a3", "b0", "b1")]
    words = [fn.here(f"bitcast {each} to i32", "uint32") for each in given]
    fn.write(f"call void @pool.operands(i32 %place, {', '.join(map(str, words))})")

    def line(operand: str, number: int, dtype: str) -> Value:
        pointer = fn.here(f"call ptr @{operand}.of.total(i32 {number})", "ptr")
        text = f"load {type_of(dtype, mma.steps)}, {pointer}, align 1"
        return arithmetic.cast(fn, fn.here(text, dtype, mma.steps), mma.total)

    results = []
    for number, old in enumerate(accumulators):
        factors = line("row", number, mma.left), line("column", number, mma.right)
        terms = arithmetic.apply(fn, "mul", factors, mma.total)
        zero = constant(0, mma.total)
        added = fn.reduce("fadd", zero, terms) if is_float(mma.total) else fn.reduce("add", terms)
        results.append(arithmetic.apply(fn, "add", [old, added], mma.total))
    result, listed = fn.pack(results), ", ".join([*given, *map(str, accumulators)])
    head = f"internal {result.type} @emulator.{mma.llvm}(i32 %place, {listed})"
    return fn.finish(head, f"ret {result}")
