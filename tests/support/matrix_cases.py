"""Products of narrow values for the tensor cores: operators, a schedule by hand, random cases."""

import contextlib
import random

import numpy as np
import random_gpu_schedules
from gpu_cases import TARGET, runtime_for

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler.ir.dtypes import numpy_type
from metaschedule.compiler.measurement.inputs import make_inputs

TYPES = {
    "mma.f16": ("float16", "float16"),
    "mma.bf16": ("bfloat16", "bfloat16"),
    "mma.s8": ("int8", "int8"),
    "mma.u8": ("uint8", "uint8"),
    "mma.u8.s8": ("uint8", "int8"),
    "mma.s8.u8": ("int8", "uint8"),
}

# With `n` for one of the sizes.
OPERATORS = {
    "matmul": lambda n, dtype: ops.matmul(n, 48, 80, dtype=dtype),
    "odd matmul": lambda n, dtype: ops.matmul(19, 37, n, dtype=dtype),
    "transposed": lambda n, dtype: ops.batch_matmul(2, 32, n, 40, True, True, dtype),
    "dense": lambda n, dtype: ops.dense(n, 32, 64, activation="relu", dtype=dtype),
    "scores": lambda n, dtype: ops.transpose_batch_matmul(1, n, 2, 32, dtype),
    "conv1d": lambda n, dtype: ops.conv1d(2, n, 24, 16, 3, 2, 1, dtype=dtype),
    "conv2d": lambda n, dtype: ops.conv2d(1, n, 7, 32, 16, 3, 1, 1, dtype=dtype),
    "first layer": lambda n, dtype: ops.conv2d(1, n, 12, 3, 16, 7, 2, 3, dtype=dtype),
    "grouped": lambda n, dtype: ops.conv2d(1, n, 4, 32, 32, 3, 1, 2, 2, 2, dtype),
    "conv2d_transpose": lambda n, dtype: ops.conv2d_transpose(
        1, n, 3, 16, 16, 4, 2, 1, dtype=dtype
    ),
}


def operator(name, dtype, symbolic):
    return OPERATORS[name](te.var("n", sizes=[3, 21]) if symbolic else 20, dtype)


def product(m, n, k, left, right, a_t=False, b_t=False, spare=0):
    """The totals as they are. The operands have `spare` steps that the sum leaves out."""
    a = te.placeholder((k + spare, m) if a_t else (m, k + spare), left, "a")
    b = te.placeholder((n, k + spare) if b_t else (k + spare, n), right, "b")
    r, total = te.reduce_axis(k, "k"), "int32" if left.endswith("int8") else "float32"

    def element(i, j):
        x, y = a[r, i] if a_t else a[i, r], b[j, r] if b_t else b[r, j]
        return te.sum(x.astype(total) * y.astype(total), r)

    return ms.Workload([a, b], [te.compute((m, n), element, "c")])


def by_hand(workload, name, stages=0, twins=False, target=TARGET):
    """Two warps of 32 x 16 totals each, and chunks of 32 bytes of steps twice over."""
    sch = ms.Schedule(workload, target)
    block, lanes = sch.get_block("c"), 8 if "16" in name else 16
    i, j, k = sch.get_loops(block)
    i0, i1, *rows = sch.split(i, [None, 2, 16, 2] if twins else [None, 2, 32])
    j0, *columns = sch.split(j, [None, 8, 2] if twins else [None, 16])
    k0, k1 = sch.split(k, [None, 4 * lanes])
    sch.reorder(i0, j0, i1, k0, *rows[1:], *columns[1:], k1, rows[0], columns[0])
    sch.bind(sch.fuse(i0, j0), "blockIdx.x")
    sch.bind(i1, "threadIdx.y")
    for loop in rows[1:] + columns[1:]:
        sch.bind(loop, "vthread")
    sch.tensorize(k1, name)
    for operand in (0, 1):
        copy = sch.cache_read(block, operand, storage_scope="shared")
        sch.compute_at(copy, k0)
        sch.vectorize(sch.split(sch.get_loops(copy)[-1], [None, lanes])[1])
        sch.annotate(copy, "shared_pad", lanes)
        sch.annotate(copy, "stages", stages)
    return sch


def uses_tensor_cores(plan):
    return any(each.products for each in plan.profiles)


def samples(workload, target, space, count, seed=0):
    """The first traces of a space that use the tensor cores."""
    rng, found = np.random.default_rng(seed), ms.load_plugin("space", space, workload, target)
    drawn = (found.sample(rng) for _ in range(200 * count))
    using = (each.trace for each in drawn if uses_tensor_cores(each.plan))
    return [next(using) for _ in range(count)]


def assert_exact(kernel, say="", change=lambda inputs: None):
    """Bytes take all their values, and sums of the floats never round."""
    workload, rng = kernel.workload, np.random.default_rng(0)
    for sizes in workload.tuning_sizes:
        inputs = make_inputs(workload, sizes)
        for each in inputs:
            if getattr(each, "itemsize", 0) == 1:
                each[...] = rng.integers(0, 256, each.shape, "uint8").view(each.dtype)
        change(inputs)
        right = workload.evaluate(*inputs)
        result = np.full_like(right, 77)
        kernel(*inputs, out=result)
        np.testing.assert_array_equal(result.astype(float), right.astype(float), err_msg=str(say))


def poison(inputs, k, a_t, b_t):
    """NaN in the steps of a `product` from `k` on."""
    for array, steps_first in zip(inputs, (a_t, not b_t)):
        if array.itemsize == 2:
            (array if steps_first else array.T)[k:] = numpy_type(array.dtype.name).type("nan")


def random_case(number, target=TARGET):
    """A random product or convolution, a sample of either space, and then random primitives.

    Checks it against the oracle, and gives the kernel.
    """
    rng = random.Random(number)
    left, right = rng.choice([*TYPES.values(), TYPES["mma.f16"], TYPES["mma.bf16"]])

    def size(symbolic=0.0):
        found = rng.choice((2, 3, 5, 8, 13, 16, 24, 32, 33, 40, 48, 64, 72, 96))
        return te.var("n", sizes=[found // 2, found + 1]) if rng.random() < symbolic else found

    def change(inputs):
        if spare:
            poison(inputs, k, *flags)

    spare, flags = 0, (rng.random() < 0.4, rng.random() < 0.4)
    if rng.random() < 0.6:
        sizes = [size(), size(), size() * rng.choice((1, 1, 2, 8))]
        place = rng.randrange(3)
        sizes[place] = size(symbolic=0.4) if rng.random() < 0.7 else sizes[place]
        m, n, k = sizes
        spare = rng.choice((0, 0, 8, 3)) if isinstance(k, int) else 0
        workload = product(m, n, k, left, right, *flags, spare)
    else:
        groups, kernel = rng.choice((1, 1, 1, 2)), rng.choice((1, 2, 3, 3, 5))
        height = te.var("n", sizes=[5, 9]) if rng.random() < 0.3 else rng.randint(5, 9)
        channels = rng.choice((3, 4, 8, 16, 24, 32, 64)), rng.choice((8, 16, 24, 32))
        workload = ops.conv2d(
            rng.randint(1, 2), height, rng.randint(5, 9), *[groups * each for each in channels],
            kernel, rng.randint(1, 2), rng.randint(0, kernel // 2), 1, groups, left,
        )  # fmt: skip
    (trace,) = samples(workload, target, rng.choice(("default", "wide")), 1, number)
    sch, moves = ms.Schedule(workload, target), random_gpu_schedules.MOVES
    trace.apply(sch)
    for move in rng.choices(list(moves), moves.values(), k=rng.choice((0, 0, 4, 12))):
        trial = sch.copy()
        with contextlib.suppress(ms.ScheduleError):
            move(trial, trial.get_block(rng.choice(sch.block_names)), rng)
            _ = trial.plan
            sch = trial
    kernel = ms.build(workload, sch.trace, target, runtime_for(target))
    assert_exact(kernel, f"{workload}\n{sch.trace}", change)
    return kernel
