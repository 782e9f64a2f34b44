"""Small operators for a GPU, and the checks that their kernels go through."""

import re
import shutil
import subprocess
import tempfile

import numpy as np
from fences import as_tuple

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler.measurement.inputs import make_inputs

TARGET = ms.Target("cuda -arch=sm_90")
EMULATE = ms.Runtime(emulate=True)
HAS_PTXAS = shutil.which("ptxas") is not None

# The twelve and three more, with `n` for one of the sizes.
OPERATORS = {
    "C1D": lambda n: ops.conv1d(1, n, 8, 24, kernel=3, stride=2, padding=1),
    "C2D": lambda n: ops.conv2d(1, n, 14, 3, 16, kernel=7, stride=2, padding=3),
    "C3D": lambda n: ops.conv3d(1, 4, n, 6, 3, 8, kernel=3, stride=2, padding=1),
    "DEP": lambda n: ops.depthwise_conv2d(1, n, 9, 12, kernel=3, padding=1),
    "DIL": lambda n: ops.conv2d(1, n, 12, 3, 8, kernel=3, stride=2, padding=3, dilation=2),
    "GMM": lambda n: ops.batch_matmul(2, n, 40, 36),
    "GRP": lambda n: ops.conv2d(1, n, 6, 8, 16, kernel=3, stride=2, padding=1, groups=4),
    "T2D": lambda n: ops.conv2d_transpose(1, n, 3, 16, 8, kernel=4, stride=2, padding=1),
    "CBR": lambda n: ops.conv2d_bn_relu(1, n, 10, 3, 16, kernel=3, stride=2, padding=1),
    "TBG": lambda n: ops.transpose_batch_matmul(1, n, 3, 16),
    "NRM": lambda n: ops.norm(n, 72),
    "SFM": lambda n: ops.softmax(11, n),
    "dense": lambda n: ops.dense(n, 33, 50, activation="relu"),
    "layer_norm": lambda n: ops.layer_norm(n, 96),
    "attention": lambda n: ops.attention(2, n, 16, causal=True),
}


INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")
# Of three integers. `gpu/ptx.py` says what NVIDIA's assembler would make of them.
INTEGER_FORMULAS = {
    "max of negations": lambda a, b, c: te.max(te.max(-a, -b), -c),
    "min of negations": lambda a, b, c: te.min(-a, te.min(-b, -c)),
    "distance": lambda a, b, c: te.max(te.abs(a), te.abs(b - c)),
    "choices": lambda a, b, c: te.max(te.if_then_else(-a > -b, -a, -b), -c),
    "clamp": lambda a, b, c: te.min(te.max(te.min(-a, -b), 0), 100) + te.max(te.min(-c, a), 0),
    "signs": lambda a, b, c: te.if_then_else(-a > 0, b, c) + te.if_then_else(te.abs(b) < c, a, -c),
    "widened": lambda a, b, c: (-a).astype("int64") + te.abs(b).astype("int64") * c.astype("int64"),
    "as floats": lambda a, b, c: te.max((-a).astype("float64"), (b * c).astype("float64")),
    "differences": lambda a, b, c: (a - b).astype("int64") + (a * -1 - c * b).astype("int64"),
    "flags": lambda a, b, c: (
        te.if_then_else((a & 1) != 0, b, c) + te.if_then_else((a & 2) == 0, c, a)
    ),
    "division": lambda a, b, c: -a // b + c % -b + a // 7 - c % 10,
    "bits": lambda a, b, c: (-a >> b) ^ (c << b) | (~a >> 3) & -c,
}


def on_integers(name, dtype):
    """A workload, and inputs with each triple of some small and some extreme values."""
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([least, least + 1, -53, -1, 0, 1, 3, 94, most - 1, most]).astype(dtype)
    inputs = [each.ravel() for each in np.meshgrid(values, values, values)]
    a, b, c = (te.placeholder(inputs[0].shape, dtype, each) for each in "abc")
    result = te.compute(a.shape, lambda i: INTEGER_FORMULAS[name](a[i], b[i], c[i]))
    return ms.Workload([a, b, c], result), inputs


def runtime_for(target):
    """The emulator, unless the target names a GPU as `Target("cuda")` does."""
    return ms.Runtime(emulate=target.kind == "cuda" and not target.gpu)


def operator(name, symbolic):
    return OPERATORS[name](te.var("n", sizes=[3, 21]) if symbolic else 20)


def traces(workload, target, count, seed=0):
    """None for the untuned kernel, and then `count` samples of each space."""
    rng = np.random.default_rng(seed)
    spaces = [ms.load_plugin("space", name, workload, target) for name in ("default", "wide")]
    return [None, *(space.sample(rng).trace for space in spaces for _ in range(count))]


def assert_right(kernel, say=""):
    """At each size that the workload is tuned for, on outputs that start as NaN."""
    workload = kernel.workload
    for sizes in workload.tuning_sizes:
        inputs = make_inputs(workload, sizes)
        expected = as_tuple(workload.evaluate(*inputs))
        results = [
            np.full_like(each, np.nan if each.dtype.kind == "f" else 77) for each in expected
        ]
        kernel(*inputs, out=results)
        for result, right in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, right, 2e-5, 2e-6, err_msg=str(say))


def assemble(ptx, arch):
    """The most registers of any function, and the bytes that they all spill."""
    with tempfile.NamedTemporaryFile("w", suffix=".ptx") as file:
        file.write(ptx)
        file.flush()
        command = ["ptxas", "-v", f"-arch={arch}", "-o", "/dev/null", file.name]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    registers = map(int, re.findall(r"Used (\d+) registers", result.stderr))
    spills = map(int, re.findall(r"(\d+) bytes spill stores", result.stderr))
    return max(registers, default=0), sum(spills)


def tiled_matmul(m=70, n=68, k=36, doubled=0):
    """Blocks of 32 x 32 results, with 4 x 4 for each thread, and both operands in shared memory."""
    sch = ms.Schedule(ops.matmul(m, n, k), TARGET)
    block = sch.get_block(sch.block_names[-1])
    i, j, r = sch.get_loops(block)
    (i0, i1, i2), (j0, j1, j2) = sch.split(i, [None, 8, 4]), sch.split(j, [None, 8, 4])
    r0, r1 = sch.split(r, [None, 8])
    sch.reorder(i0, j0, i1, j1, r0, r1, i2, j2)
    for loop, axis in zip(
        (i0, j0, i1, j1), ("blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x")
    ):
        sch.bind(loop, axis)
    sch.unroll(r1)
    sch.vectorize(j2)
    for index in (0, 1):
        copy = sch.cache_read(block, index, storage_scope="shared")
        sch.compute_at(copy, r0)
        sch.vectorize(sch.split(sch.get_loops(copy)[-1], [None, 4])[1])
        sch.annotate(copy, "double_buffer", doubled)
    return sch
