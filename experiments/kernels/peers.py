"""Our kernels and tuning times beside those of TVM MetaSchedule, PyTorch and NumPy.

    python -m experiments.kernels.tvm_rival              # once per machine
    python -m experiments.kernels.peers [NAME ...] [--fresh]

Our tuning runs are kept and reused, so give --fresh after changing the tuner. Only a run of all
the workloads writes to the docs.
"""

import argparse
import contextlib
import json
import sys

import metaschedule as ms
from experiments.harness.publishing import DOCS
from experiments.harness.tuning import folder_of, forget, in_new_process, seconds_to_build, tuned
from experiments.harness.turns import Host, alternate, check_agreement, fastest_way, medians
from experiments.kernels import cases, peers_report, tvm_rival
from metaschedule.database import benchmark_log
from metaschedule.models.deploy import benchmark_entry

CHECKPOINTS = (1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4)  # shares of our tuning time
PASSES, PASS_SECONDS = 4, 2
MEMORY_BYTES = 512 << 20  # far more than any cache
ENGINES = {
    "ours": ("metaschedule", "metaschedule", "native"),
    "ours from Python": ("metaschedule-python", "metaschedule", "python"),
    "frozen": ("metaschedule-frozen", "metaschedule", "native"),
    "untuned": ("metaschedule-untuned", "metaschedule", "native"),
    "tvm": ("tvm", "apache-tvm", "native"),
    "torch": ("pytorch", "torch", "python"),
    "numpy": ("numpy", "numpy", "python"),
}


def milestones(run):
    """Our best kernel so far at each checkpoint, by the time at which it was found."""
    found = {}
    for share in CHECKPOINTS:
        earlier = [each for each in run.milestones if each[0] <= share * run.seconds]
        found |= dict((earlier or run.milestones[:1])[-1:])
    return found


def enter(case, run, hosts, traces, rival):
    """Load and check every side of one workload. Our earlier `traces` take part by name."""
    problem = case.kind, case.options, case.shapes
    entrants = hosts["ours"].load(
        "benchmark_sides", case.workload, run.database, case.weights, traces
    )
    entrants |= hosts["roofline"].load("sides", case.nbytes)
    if rival:
        entrants |= hosts["tvm"].load("tvm_sides", *rival)
    ways = hosts["torch"].load("torch_sides", *problem)
    ways |= hosts["numpy"].load("numpy_sides", *problem)
    check_agreement(entrants | ways, next(iter(ways)))
    return entrants, ways


def contenders(ways):
    """A way of writing the operator that is far behind its library's best takes no more turns."""
    trial = alternate(ways, 0, least=2)
    median = medians(trial)
    return [way for way in ways if median[way] < 1.5 * median[fastest_way(trial, way.split()[0])]]


def measure(name, run, hosts, passes):
    """Time one workload. A small kernel's speed depends on where its arrays lie, so each pass
    has new ones."""
    case, cached = cases.case(name), tvm_rival.CACHE / name
    summary = cached / "summary.json"
    rival = json.loads(summary.read_text()) if summary.exists() else None
    kernel = rival and (cached / "kernel.so", rival["shapes"])
    traces = milestones(run) if rival else {}
    labelled = {f"after {when} s": trace for when, trace in traces.items()}

    times, kept = {}, None
    for _ in range(passes):
        entrants, ways = enter(case, run, hosts, labelled, kernel)
        kept = kept or contenders(ways)
        entrants |= {way: ways[way] for way in kept}
        for side, raw in alternate(entrants, PASS_SECONDS, least=2, most=8).items():
            times.setdefault(side, []).extend(raw)
    chosen = {library: fastest_way(times, library) for library in ("torch", "numpy")}
    times |= {library: times[way] for library, way in chosen.items() if way}

    median = medians(times)
    history = [*zip(traces, labelled), (run.seconds, "ours")] if rival else []
    return peers_report.Result(
        name=name,
        times=times,
        ways=chosen,
        flops=case.workload.flops(),
        run=run,
        rival=rival,
        matched=next((when for when, side in history if median[side] <= median["tvm"]), None),
        ready=in_new_process(seconds_to_build, case.workload),
    )


def log_entries(result, versions):
    for side, (engine, distribution, timer) in ENGINES.items():
        if side in result.times:
            config = {"variant": result.ways[side].partition(" ")[2]} if side in result.ways else {}
            if side == "tvm":
                config = {key: result.rival[key] for key in ("trials", "tuning_seconds")}
            elif distribution == "metaschedule" and side != "untuned":
                config = {"trials": result.run.trials, "tuning_seconds": result.run.seconds}
            workload = cases.case(result.name).workload
            workload.name = result.name
            yield benchmark_entry.entry(
                engine,
                workload,
                result.times[side],
                engine_version=versions[distribution],
                engine_config=config,
                execution_config={"timer": timer},
            )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=" ".join(cases.NAMES))
    parser.add_argument("--fresh", action="store_true", help="tune these workloads again")
    parser.add_argument("--quick", action="store_true", help="a smoke test with 16 trials")
    args = parser.parse_args()
    if unknown := set(args.names) - set(cases.NAMES):
        parser.error(f"no workload is named {min(unknown)}. Choose from {' '.join(cases.NAMES)}")
    names = args.names or (["GMM", "NRM", "128x1x1408"] if args.quick else cases.NAMES)
    whole = not args.names and not args.quick
    needed = [name for name in names if name in cases.TWELVE]
    if missing := [n for n in needed if not (tvm_rival.CACHE / n / "summary.json").exists()]:
        message = f"TVM has not tuned {' '.join(missing)}: run experiments/kernels/tvm_rival.py"
        print(message, file=sys.stderr)
        if whole:
            sys.exit(1)

    folder = folder_of("peers-quick" if args.quick else "peers")
    for name in names if args.fresh or args.quick else []:
        forget(folder / name)
    runs = {
        name: tuned(
            folder / name,
            cases.case(name).workload,
            16 if args.quick else tvm_rival.TRIALS,
        )
        for name in names
    }

    with contextlib.ExitStack() as stack:
        modules = {"ours": "harness.ours", "roofline": "kernels.roofline"}
        modules |= dict.fromkeys(("tvm", "torch", "numpy"), "harness.rivals")
        hosts = {
            name: stack.enter_context(Host(module, ms.Target().num_cores))
            for name, module in modules.items()
        }
        results = []
        for name in names:
            results.append(measure(name, runs[name], hosts, 1 if args.quick else PASSES))
            print(results[-1], flush=True)
        memory = alternate({"read": hosts["roofline"].load("sides", MEMORY_BYTES)["read"]}, 0)
        versions = {each: hosts["numpy"].call("version", each) for _, each, _ in ENGINES.values()}

    log = DOCS / "results" / "peers.jsonl" if whole else folder / "latest.jsonl"
    log.parent.mkdir(exist_ok=True)
    log.unlink(missing_ok=True)
    benchmark_log.append(log, [e for result in results for e in log_entries(result, versions)])
    peers_report.report(results, MEMORY_BYTES / medians(memory)["read"], versions, whole)


if __name__ == "__main__":
    main()
