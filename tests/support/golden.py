"""The golden kernels: fixed traces, and the key and LLVM text that each must lead to.

`python tests/support/golden.py` writes `digests.txt` again, if no digest changes or `LOWERING` has
risen. The traces stay as they are.
"""

import gzip
import hashlib
import json
import sys
from pathlib import Path

import metaschedule as ms
from metaschedule.compiler.codegen.entry import lower
from metaschedule.version import LOWERING

FOLDER = Path(__file__).resolve().parent.parent / "golden"
DIGESTS = FOLDER / "digests.txt"
# For each lowering that was released: how many lines the file had, and their checksum.
RELEASED = {"lowering 2": (339, "40a968db0588a60e"), "lowering 3": (339, "22d1221b315d1f7d")}


def candidates():
    """Each line of `traces.jsonl.gz` is a workload, with its traces and their targets."""
    with gzip.open(FOLDER / "traces.jsonl.gz", "rt") as lines:
        for line in map(json.loads, lines):
            workload = ms.Workload.from_json(line["workload"])
            for number, (target, trace) in enumerate(line["traces"]):
                candidate = ms.Candidate(workload, ms.Trace.from_json(trace), target)
                yield f"{line['name']}.{number}", candidate


def lines():
    yield f"lowering {LOWERING}"
    for name, candidate in candidates():
        text = hashlib.sha256(lower("kernel", [candidate.plan]).text.encode()).hexdigest()
        yield f"{name} {candidate.workload.key[:12]} {candidate.key} {text[:16]}"


def checksum(lines):
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def refusal(old, new):
    """Why the lines `new` may not replace `old`, if so. Further kernels may always be added."""
    before, after = (int(each[0].removeprefix("lowering ")) for each in (old, new))
    kernels = {name: rest for name, *rest in map(str.split, new[1:])}
    if after < before:
        return f"LOWERING must not fall from {before} to {after}."
    for name, *keys, digest in map(str.split, old[1:]):
        if name not in kernels or kernels[name][:-1] != keys:
            return f"The keys of {name} changed or are gone, so stored records would be lost."
        if kernels[name][-1] != digest and after == before:
            return f"The code of {name} changed. Undo that, or raise LOWERING in version.py."
    return None


def rewrite():
    new = list(lines())
    if reason := refusal(DIGESTS.read_text().splitlines(), new):
        sys.exit(reason)
    DIGESTS.write_text("".join(f"{line}\n" for line in new))


if __name__ == "__main__":
    rewrite()
