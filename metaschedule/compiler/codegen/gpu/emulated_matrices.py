"""`mma.sync`, `ldmatrix` and `cp.async` in the emulator, together with `emulator_matrices.ll`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from importlib import resources

from metaschedule.compiler.codegen import arithmetic
from metaschedule.compiler.codegen.function import Function, Value, constant, type_of
from metaschedule.compiler.codegen.gpu import frame
from metaschedule.compiler.intrinsics.nvidia import MMA, Mma
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.compiler.plan.gpu.launches import Launch

_NOTE = r" ; buffer (\d+) at (\S+)"
_COPY = re.compile(rf"{frame.COPY}\.c[ag]\.shared\.global\.(\d+)\.s\((.*)\){_NOTE}{_NOTE}")
_LOAD = re.compile(
    rf"call (\{{.*\}}) {frame.LOAD_MATRICES}\.x(\d)(\.trans)?\.b16\((.*)\) convergent{_NOTE}"
)
_MULTIPLY = re.compile(rf"@({'|'.join(each.llvm for each in MMA.values())})\(")


def redirected(text: str, places: Iterator[int]) -> str:
    """A function's text with these calls replaced. Each place where a warp meets has a number."""

    def load(found: re.Match[str]) -> str:
        kind, count, trans, row, buffer, start = found.groups()
        arguments = f"i32 -{next(places)}, i1 {int(bool(trans))}, {row}, i64 {buffer}, ptr {start}"
        return f"call {kind} @emulator.ldmatrix.x{count}({arguments})"

    text = _COPY.sub(r"@emulator.copy(i64 \1, \2, i64 \3, ptr \4, i64 \5, ptr \6)", text)
    text = _MULTIPLY.sub(lambda found: f"@emulator.{found[1]}(i32 -{next(places)}, ", text)
    return (
        re.sub(r" addrspace\(\d\)", "", _LOAD.sub(load, text))
        .replace("addrspacecast", "bitcast")
        .replace(frame.COMMIT, "@emulator.commit")
        .replace(frame.WAIT, "@emulator.await")
    )


def definitions(launches: Sequence[Launch]) -> list[str]:
    if not any(each.products or each.stages for each in launches):
        return []
    used = dict.fromkeys(e.instruction for each in launches for e in each.products.values())
    shared = resources.files(__package__).joinpath("emulator_matrices.ll").read_text()
    return [shared, *map(_instruction, used)]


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
