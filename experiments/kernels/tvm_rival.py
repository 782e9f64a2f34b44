"""Tune the benchmark workloads with TVM MetaSchedule, once per machine.

    python -m experiments.kernels.tvm_rival [NAME ...]

Each workload leaves TVM's database, its best kernel as a shared library, and its tuning time
in a cache outside the repository. Workloads already in the cache are skipped.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

THREADS = len(os.sched_getaffinity(0))
CACHE = Path.home() / ".cache" / "metaschedule" / f"tvm-{THREADS}-threads"
TWELVE = ["GMM", "C1D", "NRM", "SFM", "DEP", "GRP", "T2D", "TBG", "C2D", "CBR", "DIL", "C3D"]
TRIALS = 256


def _build(module, target, _params):
    # TVM's default builder imports every tensor intrinsic in each worker, past its own timeout.
    import tvm

    return tvm.driver.build(module, target=target)


def tune(name):
    import tvm
    import tvm.s_tir.tensor_intrin
    from tvm.s_tir import meta_schedule
    from tvm.s_tir.meta_schedule.testing import te_workload

    program = te_workload.create_te_workload(name, 0)
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": THREADS})
    folder = CACHE / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    start = time.perf_counter()
    database = meta_schedule.tune_tir(
        program,
        target,
        str(folder),
        TRIALS,
        builder=meta_schedule.builder.LocalBuilder(f_build=_build),
        seed=0,
    )
    seconds = time.perf_counter() - start
    best = meta_schedule.tir_integration.compile_tir(database, program, target)
    tvm.driver.build(best.mod, target=target).export_library(str(folder / "kernel.so"))
    shapes = [info.as_json()[2] for info in meta_schedule.arg_info.ArgInfo.from_prim_func(program)]
    summary = {"tuning_seconds": seconds, "trials": len(database), "shapes": shapes}
    (folder / "summary.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    os.environ["TVM_NUM_THREADS"] = str(THREADS)
    for workload in sys.argv[1:] or TWELVE:
        if not (CACHE / workload / "summary.json").exists():
            tune(workload)
