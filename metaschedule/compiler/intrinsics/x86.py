"""x86's dot products.

Without VNNI, bytes are widened to 16 bits first: `vpmaddubsw` would take them as they are, but it
saturates unless one operand has only four bits.
"""

from __future__ import annotations

from metaschedule.compiler.intrinsics.base import HalfDot, Intrinsic, NibbleDot, dot_product

for _lanes, _feature in ((16, "avx512vnni"), (8, "avxvnni")):
    _bits, _ints = 32 * _lanes, f"<{_lanes} x i32>"
    Intrinsic(
        f"vnni{_bits}",
        dot_product(_lanes, "uint8", "int8", "int32"),
        f"%new = call {_ints} @llvm.x86.avx512.vpdpbusd.{_bits}"
        f"({_ints} %total, {_ints} %a, {_ints} %b)",
        [_feature],
    )

for _lanes, _feature, _function, _of_bytes in (
    (16, "avx512bw", "llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.pmaddubs.w.512"),
    (8, "avx2", "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.pmadd.ub.sw"),
):
    _ints, _shorts = f"<{_lanes} x i32>", f"<{2 * _lanes} x i16>"
    Intrinsic(
        f"pmaddwd{32 * _lanes}",
        dot_product(_lanes, "int16", "int16", "int32"),
        f"""
        %x = bitcast {_ints} %a to {_shorts}
        %y = bitcast {_ints} %b to {_shorts}
        %pairs = call {_ints} @{_function}({_shorts} %x, {_shorts} %y)
        %new = add {_ints} %total, %pairs
        """,
        [_feature],
    )
    NibbleDot(f"pmaddubsw{32 * _lanes}", _lanes, _of_bytes, _function, _feature)
    Intrinsic(
        f"bytes{32 * _lanes}",
        dot_product(_lanes, "uint8", "int8", "int32"),
        f"""
        %x = bitcast {_ints} %a to {_shorts}
        %y = bitcast {_ints} %b to {_shorts}
        %x.even = and {_shorts} %x, splat (i16 255)
        %x.odd = lshr {_shorts} %x, splat (i16 8)
        %raised = shl {_shorts} %y, splat (i16 8)
        %y.even = ashr {_shorts} %raised, splat (i16 8)
        %y.odd = ashr {_shorts} %y, splat (i16 8)
        %even = call {_ints} @{_function}({_shorts} %x.even, {_shorts} %y.even)
        %odd = call {_ints} @{_function}({_shorts} %x.odd, {_shorts} %y.odd)
        %both = add {_ints} %even, %odd
        %new = add {_ints} %total, %both
        """,
        [_feature],
    )

HalfDot(
    "dpbf16ps512",
    16,
    "%x = bitcast <16 x i32> %a to <32 x bfloat>\n"
    "%y = bitcast <16 x i32> %b to <32 x bfloat>\n"
    "%new = call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512"
    "(<16 x float> %total, <32 x bfloat> %x, <32 x bfloat> %y)",
    ["avx512bf16"],
)
