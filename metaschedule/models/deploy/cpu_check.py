"""LLVM text with which an export asks, once, whether its CPU has the instructions that it uses."""

from __future__ import annotations

from collections.abc import Collection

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
    16: {"neon": 1, "fullfp16": 10, "dotprod": 20, "fp16fml": 23},
    26: {"i8mm": 13, "bf16": 14},
}
KNOWN = {
    arch: {name for bits in table for name in bits}
    for arch, table in (("x86_64", _CPUID.values()), ("aarch64", _HWCAP.values()))
}
# Code that runs before the check may use only what every CPU of the architecture has.
PLAIN = {"x86_64": 'nounwind "target-cpu"="x86-64"', "aarch64": 'nounwind "target-cpu"="generic"'}

# LLVM has no intrinsic for CPUID, and llvmlite assembles only for this machine. So it is bytes:
# push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid; four stores at r8; pop rbx; ret.
_CPUID_CODE = bytes.fromhex("53 4989d0 89f8 89f1 0fa2 418900 41895804 41894808 4189500c 5b c3")
_CPUID_TEXT = "".join(f"\\{each:02X}" for each in _CPUID_CODE)
_X86 = f"""
define internal void @cpuid(i32 %leaf, i32 %subleaf, ptr %out) naked noinline nounwind
    prologue [{len(_CPUID_CODE)} x i8] c"{_CPUID_TEXT}" {{
  unreachable
}}
define internal i32 @word(i32 %leaf, i32 %subleaf, i32 %register) {PLAIN["x86_64"]} {{
  %out = alloca [4 x i32]
  %range = and i32 %leaf, u0x80000000
  call void @cpuid(i32 %range, i32 0, ptr %out)
  %last = load i32, ptr %out
  call void @cpuid(i32 %leaf, i32 %subleaf, ptr %out)
  %at = getelementptr i32, ptr %out, i32 %register
  %bits = load i32, ptr %at
  %exists = icmp ule i32 %leaf, %last
  %word = select i1 %exists, i32 %bits, i32 0
  ret i32 %word
}}
; Which registers the operating system saves. Only with the bit OSXSAVE may that be asked.
define internal i32 @saved() {PLAIN["x86_64"]} "target-features"="+xsave" {{
  %word = call i32 @word(i32 1, i32 0, i32 2)
  %bit = and i32 %word, u0x8000000
  %enabled = icmp ne i32 %bit, 0
  br i1 %enabled, label %ask, label %none
ask:
  %state = call i64 @llvm.x86.xgetbv(i32 0)
  %low = trunc i64 %state to i32
  ret i32 %low
none:
  ret i32 0
}}
"""
_ARM = """
declare i64 @getauxval(i64)
define internal i32 @word(i64 %kind) nounwind {
  %bits = call i64 @getauxval(i64 %kind)
  %word = trunc i64 %bits to i32
  ret i32 %word
}
"""
_SAVES_AVX, _SAVES_AVX512 = 0x06, 0xE6


def cpu_check(isa: str, extensions: Collection[str]) -> str:
    """Defines `i1 @cpu_suffices()`. It keeps its answer, since a virtual machine traps CPUID."""
    arch = ISAS[isa].arch
    features = {*ISAS[isa].features, *extensions} - {"avx512"}  # which names the whole set
    if unknown := sorted(features - KNOWN[arch]):
        raise TargetError(
            f"cannot export code that needs {unknown[0]}: it could not check its caller's CPU for "
            f"that. It can check {', '.join(sorted(KNOWN[arch]))}."
        )
    if arch == "aarch64":
        words = {f"@word(i64 {kind})": bits for kind, bits in _HWCAP.items()}
    else:
        words = {"@word(i32 {}, i32 {}, i32 {})".format(*at): bits for at, bits in _CPUID.items()}
    needed = {
        call: sum(1 << bit for name, bit in bits.items() if name in features)
        for call, bits in words.items()
    }
    if any(name.startswith("avx") for name in features):
        is_wide = any(name.startswith("avx512") for name in features)
        needed["@saved()"] = _SAVES_AVX512 if is_wide else _SAVES_AVX
    tests = "".join(
        f"""
  %word{n} = call i32 {call}
  %bits{n} = and i32 %word{n}, {mask}
  %has{n} = icmp eq i32 %bits{n}, {mask}
  %all{n + 1} = and i1 %all{n}, %has{n}"""
        for n, (call, mask) in enumerate(needed.items())
    )
    return f"""{_ARM if arch == "aarch64" else _X86}
@suffices = internal global i8 0
define internal i1 @cpu_suffices() {PLAIN[arch]} {{
  %known = load atomic i8, ptr @suffices monotonic, align 1
  %all0 = icmp eq i8 %known, 0
  br i1 %all0, label %ask, label %yes
yes:
  ret i1 true
ask:{tests}
  %answer = zext i1 %all{len(needed)} to i8
  store atomic i8 %answer, ptr @suffices monotonic, align 1
  ret i1 %all{len(needed)}
}}
"""
