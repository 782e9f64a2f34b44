"""Export the twelve workloads and some of bytes for NEON, and run them from C under QEMU.

Needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import metaschedule as ms
from experiments.harness import publishing
from metaschedule import ops
from metaschedule.compiler.measurement.checking import consult_oracle
from metaschedule.compiler.measurement.inputs import make_inputs

TARGET = "llvm -mcpu=neoverse-n1 -num-cores=2"
COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
BYTES = {  # with the instruction that each must use
    "int8 matmul": (lambda: ops.matmul(67, 100, 261, dtype="int8"), "sdot"),
    "uint8 matmul": (lambda: ops.matmul(64, 96, 256, b_t=True, dtype="uint8"), "udot"),
    "int8 conv2d": (lambda: ops.conv2d(1, 14, 14, 32, 40, 3, padding=1, dtype="int8"), "sdot"),
}
DRIVER = """
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include "kernels.h"

static void *mapped(const char *path) {
    int file = open(path, O_RDWR);
    return mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

int main(void) { return ms_kernel(ARGUMENTS); }
"""


def run(workload, folder):
    """The elements checked, what is wrong with them if anything, and the seconds in QEMU."""
    inputs = make_inputs(workload)
    native = ms.build(workload)(*inputs)
    (sampled,) = consult_oracle(workload, inputs, set(), seconds=1)
    assert sampled.fault(native) is None
    expected, output = sampled.completed(native), np.empty_like(native)
    expected.poison(output)
    for index, array in enumerate([*inputs, output]):
        array.tofile(folder / str(index))
    arguments = ", ".join(f'mapped("{index}")' for index in range(len(inputs) + 1))
    (folder / "main.c").write_text(DRIVER.replace("ARGUMENTS", arguments))
    ms.export({"kernel": workload}, folder / "kernels.o", target=TARGET)
    command = [COMPILER, "-static", "main.c", "kernels.o", "-lm", "-pthread"]
    subprocess.run(command, cwd=folder, check=True)
    began = time.perf_counter()
    subprocess.run([EMULATOR, "-cpu", "neoverse-n1", "a.out"], cwd=folder, check=True)
    seconds = time.perf_counter() - began
    output = np.fromfile(folder / str(len(inputs)), native.dtype).reshape(native.shape)
    return output.size, sampled.fault(output) or expected.fault(output), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few workloads; publishes nothing")
    quick = parser.parse_args().quick
    if not (shutil.which(COMPILER) and shutil.which(EMULATOR)):
        parser.error(f"needs {COMPILER} and {EMULATOR}")
    saved = publishing.cached("neon.json")
    passed = json.loads(saved.read_text()) if saved.exists() and not quick else {}
    makers = dict(ops.BENCHMARKS)
    for name, (make, instruction) in BYTES.items():
        assert instruction in ms.build(make(), target=TARGET).assembly
        makers[name] = make
    for name in ("GMM", "SFM", *BYTES) if quick else makers:
        if name not in passed:
            with tempfile.TemporaryDirectory() as folder:
                count, fault, seconds = run(makers[name](), Path(folder))
            if fault:
                raise SystemExit(f"{name}: {fault}")
            print(f"{name}: {count:,} elements are right, in {seconds:.1f} s", flush=True)
            passed[name] = count
            if not quick:
                saved.write_text(json.dumps(passed))
    if not quick:
        text = (
            f"For `{TARGET}`, the untuned kernels of {', '.join(passed)} match the oracle at its "
            f"sampled points, and the native kernels in all {sum(passed.values()):,} elements. "
            f"{publishing.source()}"
        )
        publishing.publish("results/correctness.md", "neon", text)
        saved.unlink()


if __name__ == "__main__":
    main()
