"""LLVM text with which an export asks, once, whether its CPU has the instructions that it uses."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from metaschedule.compiler.codegen.templates import render
from metaschedule.compiler.target import ISAS
from metaschedule.core.errors import TargetError

# The place of each feature's bit: CPUID's leaf, its subleaf, and EAX, EBX, ECX or EDX as 0 to 3.
_CPUID = {
    (1, 0, 2): {
        "sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23,
        "avx": 28, "f16c": 29,
    },
    (1, 0, 3): {"sse": 25, "sse2": 26},
    (7, 0, 1): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512ifma": 21,
        "avx512cd": 28, "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, 2): {
        "avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11, "avx512bitalg": 12,
        "avx512vpopcntdq": 14,
    },
    (7, 0, 3): {"avx512fp16": 23},
    (7, 1, 0): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, 3): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10},
    (0x80000001, 0, 2): {"lzcnt": 5},
}  # fmt: skip
# On Arm, Linux tells: the argument of `getauxval`, which is AT_HWCAP or AT_HWCAP2.
_HWCAP = {
    (16,): {"neon": 1, "fullfp16": 10, "dotprod": 20, "fp16fml": 23},
    (26,): {"i8mm": 13, "bf16": 14},
}
_WORDS: dict[str, Mapping[Any, dict[str, int]]] = {"x86_64": _CPUID, "aarch64": _HWCAP}
KNOWN = {arch: {name for bits in _WORDS[arch].values() for name in bits} for arch in _WORDS}
_SAVES_AVX, _SAVES_AVX512 = 0x06, 0xE6


def cpu_check(isa: str, extensions: Collection[str]) -> str:
    """Defines `i1 @cpu_suffices()`, and the attributes `#0` of code that runs on any such CPU."""
    arch = ISAS[isa].arch
    features = {*ISAS[isa].features, *extensions} - {"avx512"}  # which names the whole set
    if unknown := sorted(features - KNOWN[arch]):
        raise TargetError(
            f"cannot export code that needs {unknown[0]}: it could not check its caller's CPU for "
            f"that. It can check {', '.join(sorted(KNOWN[arch]))}."
        )
    needed = {}  # the bits that must be set in the result of each call
    for place, bits in _WORDS[arch].items():
        call = f"@word({', '.join(f'i32 {each}' for each in place)})"
        needed[call] = sum(1 << bit for name, bit in bits.items() if name in features)
    if any(name.startswith("avx") for name in features):
        is_wide = any(name.startswith("avx512") for name in features)
        needed["@saved()"] = _SAVES_AVX512 if is_wide else _SAVES_AVX
    return render(__package__, "cpu_check.ll", arch=arch, needed=needed)
