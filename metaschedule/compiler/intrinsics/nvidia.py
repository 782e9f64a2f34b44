"""The instructions of NVIDIA's tensor cores, in which a warp adds a product of two matrices."""

from __future__ import annotations

import functools

from metaschedule import te
from metaschedule.compiler.intrinsics.base import INTRINSICS, Intrinsic
from metaschedule.compiler.ir.nodes import ITEM_BYTES, is_float
from metaschedule.compiler.ir.workload import Workload

ROWS, COLUMNS = 16, 8
_STEP_BYTES = 32
MMA: dict[tuple[str, str], Mma] = {}  # by the types of the rows and of the columns


class Mma(Intrinsic):
    """`llvm` names a function. It takes each word of the operands as a `register`."""

    _kind = "cuda"

    def __init__(self, name: str, left: str, right: str, ending: str, register: str = "i32"):
        self.name, self.features = name, ("mma",)
        self.left, self.right, self.register = left, right, register
        self.total = "float32" if is_float(left) else "int32"
        self.steps = steps = _STEP_BYTES // ITEM_BYTES[left]
        self.llvm = f"llvm.nvvm.mma.m{ROWS}n{COLUMNS}k{steps}.row.col.{ending}"
        INTRINSICS[name] = MMA[left, right] = self

    @functools.cached_property
    def program(self) -> Workload:  # type: ignore[override]
        """Made on demand, since bfloat16 loads slowly."""
        steps, total = self.steps, self.total
        a = te.placeholder((ROWS, steps), self.left, "a")
        b, k = te.placeholder((steps, COLUMNS), self.right, "b"), te.reduce_axis(steps, "k")
        c = te.compute(
            (ROWS, COLUMNS), lambda i, j: te.sum(a[i, k].astype(total) * b[k, j].astype(total), k)
        )
        return Workload([a, b], [c], "mma")


Mma("mma.f16", "float16", "float16", "f32.f32", "<2 x half>")
Mma("mma.bf16", "bfloat16", "bfloat16", "bf16")
Mma("mma.s8", "int8", "int8", "s8")
Mma("mma.u8", "uint8", "uint8", "u8")
Mma("mma.u8.s8", "uint8", "int8", "u8.s8")
Mma("mma.s8.u8", "int8", "uint8", "s8.u8")
