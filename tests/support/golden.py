"""The golden kernels: fixed traces, and the key and LLVM text that each must lead to.

`python tests/support/golden.py` writes `digests.txt` again. The traces stay as they are.
"""

import gzip
import hashlib
import json
from pathlib import Path

import metaschedule as ms
from metaschedule.compiler.codegen.entry import lower
from metaschedule.version import LOWERING

FOLDER = Path(__file__).resolve().parent.parent / "golden"
DIGESTS = FOLDER / "digests.txt"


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


if __name__ == "__main__":
    DIGESTS.write_text("".join(f"{line}\n" for line in lines()))
