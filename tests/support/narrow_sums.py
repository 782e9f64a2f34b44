"""Random sums of narrow products, and random schedules that tensorize them."""

import contextlib
import random

import numpy as np
import random_schedules
from fences import call

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler import host
from metaschedule.compiler.intrinsics.base import INTRINSICS
from metaschedule.compiler.target import supported_isas

CPUS = "icelake-server", "cooperlake", "alderlake", "znver3", "neoverse-n1"
BYTES = "int8", "uint8"


def size(rng, name, most, sizes):
    value = rng.choice([rng.randint(1, most), 4 * rng.randint(1, most // 4)])
    if rng.random() < 0.25:
        sizes[name] = rng.choice([0, value, value, value])
        return te.var(name, 1, most)
    return value


def product(rng, sizes):
    m, n, k = (size(rng, *each, sizes) for each in (("m", 12), ("n", 72), ("k", 72)))
    pairs = [(a, b) for a in BYTES for b in BYTES] + [("int16", "int8"), ("bfloat16",) * 2]
    left, right = rng.choice(pairs)
    total = "float32" if left == "bfloat16" else "int32"
    a_t, b_t, extra = rng.random() < 0.3, rng.random() < 0.5, rng.choice([0, 0, 0, 1, 4])
    a = te.placeholder((k, m) if a_t else (m, k + extra), left, "a")
    b = te.placeholder((n, k) if b_t else (k, n), right, "b", constant=rng.random() < 0.5)
    zero, r = te.placeholder((n,), right, "zero"), te.reduce_axis(k, "r")
    kind = rng.choice(["plain", "plain", "zero", "nibble"]) if right in BYTES else "plain"

    def term(i, j):
        y = b[j, r] if b_t else b[r, j]
        y = (y & 15 if kind == "nibble" else y).astype(total)
        y = y - zero[j].astype(total) if kind == "zero" else y
        return (a[r, i] if a_t else a[i, r + extra]).astype(total) * y

    c = te.compute((m, n), lambda i, j: te.sum(term(i, j), r), "c")
    if rng.random() < 0.4:
        stored = rng.choice([total, left])
        c = te.compute((m, n), lambda i, j, c=c: te.max(c[i, j], 3).astype(stored), "d")
    return ms.Workload([a, b, zero][: 2 + (kind == "zero")], [c])


def convolution(rng, sizes):
    groups = rng.choice([1, 1, 2])
    ci, co = groups * rng.choice([1, 3, 4, 6, 8, 12]), groups * rng.choice([3, 16, 20])
    width = te.var("w", 5, 9) if rng.random() < 0.3 else 7
    sizes["w"] = 6
    options = {"stride": rng.choice([1, 2]), "padding": rng.choice([0, 1]), "groups": groups}
    dtype, constant = rng.choice([*BYTES, "bfloat16"]), rng.random() < 0.5
    return ops.conv2d(
        1, 4, width, ci, co, rng.choice([1, 3]), **options, dtype=dtype, constant=constant
    )


def tensorize(sch, block, rng):
    loops = random_schedules.own_loops(sch, block)
    loop = random_schedules.pick([each for each in loops if sch.get(each).reduces], rng)
    if rng.random() < 0.3:
        loop = sch.split(loop, [None, rng.choice([2, 4, 8])])[1]
    for name in rng.sample(sorted(INTRINSICS), len(INTRINSICS)):
        with contextlib.suppress(ms.ScheduleError, ms.TargetError):
            return sch.tensorize(loop, name)
    raise ms.ScheduleError("none fits")


def inputs_of(workload, sizes, rng):
    """Integers are often at their limits. Halves are small whole numbers, so sums are exact."""
    found = []
    for info in workload.args_info[:-1]:
        shape = info.shape_at(sizes)
        if info.dtype == "bfloat16":
            found.append(rng.integers(-4, 5, shape).astype("float32").astype("bfloat16"))
            continue
        low, high = np.iinfo(info.dtype).min, np.iinfo(info.dtype).max
        values = rng.integers(low - (high - low) // 4, high + (high - low) // 4, shape)
        found.append(values.clip(low, high).astype(info.dtype))
    return found


def check(seed):
    """Whether the case used an instruction. It runs natively where this machine has that."""
    rng, sizes = random.Random(seed), {}
    workload = rng.choice([product, product, convolution])(rng, sizes)
    target = ms.Target(f"llvm -mcpu={rng.choice(CPUS)} -num-cores=2")
    if (way := rng.choice(["default", "wide", "primitives"])) == "primitives":
        moves = random_schedules.MOVES | {tensorize: 30}
        trace = random_schedules.random_schedule(workload, target, seed, 14, moves).trace
    else:
        space, draws = ms.load_plugin("space", way, workload, target), np.random.default_rng(seed)
        samples = (space.sample(draws).trace for _ in range(8))
        trace = next((each for each in samples if "tensorize" in str(each)), None)
    if "tensorize" not in str(trace):
        return False
    native = target.isa in supported_isas() and target.features <= host.features()
    runtime = ms.Runtime(emulate=not native or rng.random() < 0.1)
    kernel = ms.build(workload, ms.Trace.from_json(trace.as_json()), target, runtime)
    inputs = inputs_of(workload, sizes, np.random.default_rng(seed))
    expected = workload.evaluate(*inputs)
    for at_end in (True, False):
        (found,) = call(kernel, inputs, [expected], at_end)
        assert np.array_equal(found, expected), f"case {seed}: {workload}\n{trace}"
    return True
