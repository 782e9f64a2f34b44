"""Kernels in LLVM text for `doubling()`, each with one fault that no generated kernel has."""

import metaschedule as ms
from metaschedule import te
from metaschedule.compiler.codegen.entry import Lowered
from metaschedule.compiler.measurement.builder import measurable

_RESERVE = """
  %reserve = load ptr, ptr %pool
  %scratch = call ptr %reserve(ptr %pool, i64 256)"""
# Each is the number of elements to compute, and what to do afterwards.
KINDS = {
    "right": (64, ""),
    "slow": (64, "call i32 @usleep(i32 30000)"),
    "half": (32, ""),
    "past the end": (64, "%p = getelementptr float, ptr %y, i64 64\nstore float 1.0, ptr %p"),
    "before the start": (64, "%p = getelementptr float, ptr %y, i64 -1\nstore float 1.0, ptr %p"),
    "stale scratch": (64, f"{_RESERVE}\n%s = load float, ptr %scratch\nstore float %s, ptr %y"),
    "past the scratch": (
        64,
        f"{_RESERVE}\n%p = getelementptr i8, ptr %scratch, i64 256\nstore i8 0, ptr %p",
    ),
    "wrong when warm": (
        64,
        "%n = atomicrmw add ptr @calls, i32 1 monotonic\n%late = icmp ne i32 %n, 0\n"
        "%old = load float, ptr %y\n%new = select i1 %late, float 9.0, float %old\n"
        "store float %new, ptr %y",
    ),
    "writes its input": (64, "store float 1.0, ptr %x"),
    "segfault": (64, "store volatile i32 0, ptr inttoptr (i64 8 to ptr)"),
    "hang": (64, "call i32 @usleep(i32 2000000000)"),
    "unknown function": (64, "call i32 @no_such_function(i32 0)"),
}


def doubling():
    x = te.placeholder((64,), name="x")
    return ms.Workload([x], [te.compute((64,), lambda i: x[i] * 2.0, name="y")], name="doubling")


def code(kind):
    count, afterwards = KINDS[kind]
    text = f"""
@calls = internal global i32 0
declare i32 @usleep(i32)
declare i32 @no_such_function(i32)
define i32 @kernel(ptr %pool, ptr %slots) {{
  %y.at = getelementptr ptr, ptr %slots, i64 1
  %x = load ptr, ptr %slots
  %y = load ptr, ptr %y.at
  %v = load <{count} x float>, ptr %x, align 4
  %twice = fadd <{count} x float> %v, %v
  store <{count} x float> %twice, ptr %y, align 4
  {afterwards}
  ret i32 0
}}"""
    return measurable(Lowered(text, (), frozenset(), ms.Target()))


def builds(*kinds):
    candidate = ms.Candidate(doubling(), ms.Trace())
    return [ms.Build(candidate, code(kind)) for kind in kinds]
