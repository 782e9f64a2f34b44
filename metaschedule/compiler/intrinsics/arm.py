"""Arm's dot products of bytes."""

from __future__ import annotations

from metaschedule.compiler.intrinsics.base import Intrinsic, dot_product

for _name, _dtype in (("sdot", "int8"), ("udot", "uint8")):
    Intrinsic(
        _name,
        dot_product(4, _dtype, _dtype, "int32"),
        "%x = bitcast <4 x i32> %a to <16 x i8>\n"
        "%y = bitcast <4 x i32> %b to <16 x i8>\n"
        f"%new = call <4 x i32> @llvm.aarch64.neon.{_name}.v4i32.v16i8"
        "(<4 x i32> %total, <16 x i8> %x, <16 x i8> %y)",
        ["dotprod"],
    )
