"""Our default search and TVM MetaSchedule's, both in TVM's own design space. Needs the extra `tvm`.

    python -m experiments.searches.tvm_space                 # everything; it resumes
    python -m experiments.searches.tvm_space --only tvm      # one side's searches, and no report

Kernels have one thread, and each core runs one search at a time. The winners are then timed in
turns, with nothing else running.
"""

import argparse
import functools
import itertools
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import (
    across_workloads,
    geomean,
    publish,
    source,
    state,
    table,
)
from experiments.harness.turns import arguments
from metaschedule.core.identity import identity
from metaschedule.problems.tvm.link import worker_module

WORKLOADS, SEEDS = ("GMM", "C1D", "DEP", "GRP", "TBG"), range(3)
TRIALS = {"tvm": 256, "ours": 128}
FINALISTS = 6  # as many as our search times again, so that no lucky time chooses TVM's winner
ROUNDS = 15


@functools.cache
def target():
    worker_module("schedules")
    import tvm

    cpu = tvm.target.codegen.llvm_get_system_cpu()
    return tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": 1})


def program(name):
    worker_module("schedules")._register_intrinsics(target())
    from tvm.s_tir.meta_schedule.testing import te_workload

    return te_workload.create_te_workload(name, 0)


def search_tvm(name, seed):
    function = program(name)
    from tvm.driver import build
    from tvm.s_tir import meta_schedule as theirs

    # TVM's default builder imports every tensor intrinsic in each worker, past its own timeout.
    builder = theirs.builder.LocalBuilder(max_workers=1, f_build=lambda m, t, _: build(m, target=t))
    timing = theirs.runner.EvaluatorConfig(number=3, repeat=1, min_repeat_ms=20)
    with tempfile.TemporaryDirectory() as folder:
        database = theirs.tune_tir(
            function,
            target(),
            folder,
            TRIALS["tvm"],
            builder=builder,
            runner=theirs.runner.LocalRunner(evaluator_config=timing),
            num_tuning_cores=1,
            seed=seed + 1,
        )
        records = database.get_all_tuning_records()
    records = sorted(records, key=lambda each: float(each.run_secs[0]))[:FINALISTS]
    return [each.as_measure_candidate().sch.mod for each in records]


def search_ours(name, seed):
    problem = ms.from_tvm(program(name), target(), name=name)
    return [problem.schedule(ms.tune(problem, TRIALS["ours"], seed=seed).best).mod]


def result_path(side, name, seed):
    key = identity(ms, "evolutionary", "xgboost")[:12] if side == "ours" else "tvm"
    return state(f"tvm-space-{ms.Target().mcpu}-{key}-{name}-{seed}.json")


def search(run):
    side, name, seed = run
    start, path = time.perf_counter(), result_path(*run)
    modules = {"tvm": search_tvm, "ours": search_ours}[side](name, seed)
    import tvm

    saved = {"seconds": time.perf_counter() - start, "modules": [*map(tvm.ir.save_json, modules)]}
    path.write_text(json.dumps(saved))
    print(*run, f"{saved['seconds']:.0f} s", flush=True)


def take_core(cores):
    os.sched_setaffinity(0, {cores.get()})


def search_all(sides):
    runs = [(side, *each) for each in itertools.product(WORKLOADS, SEEDS) for side in sides]
    context, usable = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    cores = context.SimpleQueue()
    for each in usable:
        cores.put(each)
    with ProcessPoolExecutor(len(usable), context, take_core, (cores,)) as pool:
        list(pool.map(search, [each for each in runs if not result_path(*each).exists()]))


def time_in_turns(kernels, shapes):
    """The median seconds of each kernel. All must give one result."""
    import tvm

    inputs, output = arguments(shapes)
    times, results = [], []
    for turn in range(ROUNDS):
        tensors = [tvm.runtime.tensor(each) for each in (*inputs, output)]
        times.append([])
        for kernel in kernels:
            timer = kernel.time_evaluator("main", tvm.cpu(), number=1, min_repeat_ms=10)
            times[-1].append(timer(*tensors).mean)
            results += [] if turn else [tensors[-1].numpy()]
    np.testing.assert_allclose(results, [results[0]] * len(results), rtol=1e-3, atol=1e-3)
    return np.median(times, axis=0)


def final_times(name):
    """The winners' times and the searches' lengths, each by side and seed."""
    shapes = [tuple(map(int, each.ty.shape)) for each in program(name).params]
    import tvm

    runs = [(side, name, seed) for side in TRIALS for seed in SEEDS]
    saved = [json.loads(result_path(*each).read_text()) for each in runs]
    winners = []
    for each in saved:
        kernels = [tvm.tirx.build(tvm.ir.load_json(e), target()) for e in each["modules"]]
        winners.append(kernels[time_in_turns(kernels, shapes).argmin()])
    found = [time_in_turns(winners, shapes), [each["seconds"] for each in saved]]
    return np.reshape(found, (2, len(TRIALS), len(SEEDS)))


def report():
    times, lengths = np.stack([final_times(name) for name in WORKLOADS], axis=1)
    ratios = times[:, 0] / times[:, 1]
    rows = [
        [name, *(", ".join(f"{e * 1e6:.0f}" for e in side) for side in own), f"{geomean(lead):.2f}"]
        for name, own, lead in zip(WORKLOADS, times, ratios)
    ]
    overall = across_workloads(ratios)
    rows.append(["**All**", "", "", "{:.2f} ({:.2f} to {:.2f})".format(*overall)])
    header = [
        "µs, by seed",
        *(f"{n} trials of {e}" for e, n in zip(("TVM", "ours"), TRIALS.values())),
    ]
    theirs, ours = lengths.mean(axis=(0, 2))
    note = f"A search took {theirs:.0f} s with TVM and {ours:.0f} s with ours. {source()}"
    publish("results/searches.md", "tvm-space", f"{table([*header, 'TVM ÷ ours'], rows)}\n\n{note}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=TRIALS)
    only = parser.parse_args().only
    os.environ |= {"TVM_NUM_THREADS": "1", "TVM_BIND_THREADS": "0"}
    search_all([only] if only else TRIALS)
    if not only:
        report()
