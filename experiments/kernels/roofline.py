"""What this machine can do at best, measured by two small LLVM kernels on every core."""

import ctypes
import functools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm

import metaschedule as ms
from experiments.harness.turns import Side, aligned

TARGET = ms.Target()
LANES = TARGET.vector_bytes // 4
CHAINS = TARGET.registers - 4  # independent sums, enough to hide the latency of every FMA unit
STREAMS = 8  # a core fetches more from memory when it reads at several places at once
PEAK_FLOPS = 2 * LANES * CHAINS * TARGET.num_cores  # of one call of the side "peak"
_VECTOR = f"<{LANES} x float>"


def _loop(name, count, step):
    """A function of (data, rounds, length) that takes `step` on `count` sums in a double loop."""
    sums = range(count)
    lines = [
        f"define void @{name}(ptr %data, i64 %rounds, i64 %length)",
        '"min-legal-vector-width"="512" {',
        "entry:",
        f"  %x = load {_VECTOR}, ptr %data",
        *(f"  %at{n} = getelementptr {_VECTOR}, ptr %data, i64 {n}" for n in sums),
        *(f"  %start{n} = load {_VECTOR}, ptr %at{n}" for n in sums),
        "  br label %round",
        "round:",
        "  %r = phi i64 [0, %entry], [%r.next, %again]",
        *(f"  %outer{n} = phi {_VECTOR} [%start{n}, %entry], [%new{n}, %again]" for n in sums),
        "  br label %loop",
        "loop:",
        "  %i = phi i64 [0, %round], [%i.next, %loop]",
        *(f"  %sum{n} = phi {_VECTOR} [%outer{n}, %round], [%new{n}, %loop]" for n in sums),
        *map(step, sums),
        "  %i.next = add i64 %i, 1",
        "  %more = icmp slt i64 %i.next, %length",
        "  br i1 %more, label %loop, label %again",
        "again:",
        "  %r.next = add i64 %r, 1",
        "  %repeat = icmp slt i64 %r.next, %rounds",
        "  br i1 %repeat, label %round, label %exit",
        "exit:",
        *(f"  store {_VECTOR} %new{n}, ptr %at{n}" for n in sums),
        "  ret void",
        "}",
    ]
    return "\n".join(lines)


def _multiply_add(n):
    operands = f"{_VECTOR} %x, {_VECTOR} %x, {_VECTOR} %sum{n}"
    return f"  %new{n} = call {_VECTOR} @llvm.fmuladd.v{LANES}f32({operands})"


def _read(n):
    return (
        f"  %first{n} = mul i64 %length, {n}\n"
        f"  %base{n} = getelementptr {_VECTOR}, ptr %data, i64 %first{n}\n"
        f"  %from{n} = getelementptr {_VECTOR}, ptr %base{n}, i64 %i\n"
        f"  %value{n} = load volatile {_VECTOR}, ptr %from{n}\n"
        f"  %new{n} = fadd {_VECTOR} %sum{n}, %value{n}"
    )


@functools.cache
def _engine():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    text = [
        f"declare {_VECTOR} @llvm.fmuladd.v{LANES}f32({_VECTOR}, {_VECTOR}, {_VECTOR})",
        _loop("peak", CHAINS, _multiply_add),
        _loop("read", STREAMS, _read),
    ]
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=3
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(text)), machine)
    engine.finalize_object()
    return engine, ThreadPoolExecutor(TARGET.num_cores)


def _on_every_core(name, floats, counts):
    """A side whose threads each run `name` on zeros of their own, with `counts(calls)`."""
    engine, pool = _engine()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    function = signature(engine.get_function_address(name))
    parts = {core: aligned(floats) for core in sorted(os.sched_getaffinity(0))[: TARGET.num_cores]}
    for part in parts.values():
        part[:] = 0  # pages never written are all one page
    barrier = threading.Barrier(len(parts))

    def work(core, calls):
        os.sched_setaffinity(0, {core})
        address, (rounds, length) = parts[core].ctypes.data, counts(calls)
        barrier.wait()
        start = time.perf_counter()
        function(address, rounds, length)
        return time.perf_counter() - start

    def seconds(calls):
        # Rates add up: a kernel that shares its work well does not wait for its slowest core.
        spans = list(pool.map(work, parts, [calls] * len(parts)))
        return len(spans) / sum(1 / span for span in spans) / calls

    return Side(seconds)


def sides(nbytes):
    """A call of "peak" does `PEAK_FLOPS` operations, and one of "read" reads `nbytes`."""
    # An odd number of cache lines for each stream keeps the streams in different cache sets.
    lines = nbytes // (64 * STREAMS * TARGET.num_cores) | 1
    length, floats = lines * 16 // LANES, lines * 16 * STREAMS
    read = _on_every_core("read", floats, lambda calls: (calls, length))
    scale = nbytes / (4 * floats * TARGET.num_cores)
    return {
        "peak": _on_every_core("peak", CHAINS * LANES, lambda calls: (1, calls)),
        "read": Side(lambda calls: read.time(calls) * scale),
    }
