"""How many samples of PyTorch's OpInfo database `from_torch` gets right, refuses, or gets wrong.

It needs the extra `torch` and `expecttest`. Each sample is imported, compiled and run. The run
resumes, and a sample that crashes or hangs counts as failed. With any choice of samples, or before
all are done, nothing is published.
"""

import argparse
import functools
import json
import os
import re
import signal
import sys
import time
from collections import Counter

import torch

from experiments.harness.publishing import ROOT, publish, source, state, table
from metaschedule.compiler.space import likeliest
from metaschedule.models.deploy import compiled_graph, residency

sys.path.append(str(ROOT / "tests" / "support"))
from opinfo_cases import DTYPES, OPERATORS, outcome, samples

# The type, and whether they are the reference inputs.
PARTS = {dtype: (dtype, False) for dtype in DTYPES} | {
    f"{dtype}-reference": (dtype, True) for dtype in DTYPES
}
KINDS = ("right", "refused", "wrong", "error", "crashed", "invalid")
HANG_SECONDS = 300


def hurry():
    """Most of a sample's time would go into choosing an untuned schedule, which changes no value.

    So that choice is among 8 candidates, and equal workloads share their kernel.
    """
    likeliest._EFFORT = 0
    compiled_graph.compile_workload = functools.lru_cache(2048)(compiled_graph.compile_workload)
    residency.return_compiler_pages = lambda: None


def read(path):
    """The last outcome of each sample. One that has begun and not ended has crashed."""
    rows = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {(part, name, number): (kind, note) for part, name, number, kind, note in rows}


def work(path, parts, names, most, deadline):
    done = read(path)
    with path.open("a", buffering=1) as log:
        for part, name in ((part, name) for part in parts for name in names):
            dtype, reference = PARTS[part]
            if (part, name, f"at most {most}") in done:
                continue
            for number, sample in samples(name, dtype, reference, most).items():
                if time.monotonic() > deadline:
                    return
                if (part, name, number) not in done:
                    print(json.dumps([part, name, number, "crashed", ""]), file=log)
                    signal.alarm(HANG_SECONDS)
                    print(json.dumps([part, name, number, *outcome(name, sample)]), file=log)
            print(json.dumps([part, name, f"at most {most}", "done", ""]), file=log)


def in_child(function, *arguments):
    """Its exit status, which is negative after a signal."""
    if (child := os.fork()) == 0:
        try:
            function(*arguments)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def forget(path, parts, names, kinds):
    kept = {
        key: value
        for key, value in read(path).items()
        if not (key[0] in parts and key[1] in names and value[0] in (*kinds, "done"))
    }
    path.write_text("".join(json.dumps([*key, *value]) + "\n" for key, value in kept.items()))


def report(results, parts, names):
    rows, reasons = [], Counter()
    for part in parts:
        own = [(key, e) for key, e in results.items() if key[0] == part and key[1] in names]
        counts = Counter(kind for _, (kind, _) in own)
        total = sum(counts[kind] for kind in KINDS[:-1])
        by_float64 = sum(note == "by float64" for _, (_, note) in own)
        right = f"{counts['right']:,} ({counts['right'] / max(total, 1):.1%})"
        failed = counts["error"] + counts["crashed"]
        title = part.replace("-reference", ", reference inputs")
        refused = f"{counts['refused']:,}"
        rows.append([title, f"{total:,}", right, by_float64, refused, counts["wrong"], failed])
        for (_, name, number), (kind, note) in own:
            if kind in KINDS[2:-1]:
                print(kind, part, name, number, note[:200])
            reasons[name, re.sub(r"\d+", "#", note)[:110]] += kind == "refused"
    for (name, note), count in (+reasons).most_common():
        print(count, "refused", name, note)
    header = ["Samples", "Count", "Right", "Of those, by float64", "Refused", "Wrong"]
    return table([*header, "Other errors or crashes"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--operators", default=".*", help="a regular expression for their names")
    parser.add_argument("--most", type=int, help="samples of each operator, chosen by a seed")
    parser.add_argument("--again", nargs="+", choices=KINDS, default=[], help="outcomes to forget")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="to stop after")
    parser.add_argument("--name", default="opinfo", help="of the file that it resumes from")
    parser.add_argument("--usual-kernels", action="store_true", help="the untuned ones, slowly")
    options = parser.parse_args()
    path, parts = state(f"{options.name}-{torch.__version__}.jsonl"), options.parts
    names = [name for name in OPERATORS if re.fullmatch(options.operators, name)]
    torch.set_num_threads(1)
    if not options.usual_kernels:
        hurry()
    if options.again:
        forget(path, parts, names, options.again)
    deadline = time.monotonic() + options.seconds
    while (status := in_child(work, path, parts, names, options.most, deadline)) < 0:
        print(f"a sample ended by signal {-status}", flush=True)
    if status:
        raise SystemExit(status)
    text = report(read(path), parts, names)
    chosen = options.most or len(parts) < len(PARTS) or len(names) < len(OPERATORS)
    if chosen or time.monotonic() > deadline:
        return print(text, "\nNot all are done." * (time.monotonic() > deadline))
    publish(
        "results/correctness.md",
        "opinfo",
        f"{text}\n\nOf {len(names)} operators in PyTorch {torch.__version__}. {source()}",
    )


if __name__ == "__main__":
    main()
