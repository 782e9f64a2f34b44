"""How many of the `onnx` package's node cases we get right, refuse, or get wrong.

Training, strings, sequences, control flow, and types of under 4 bits or floats of under 16 are left
out. Inputs that give shapes or axes are taken as constants. The graphs are evaluated by the oracle.
"""

import argparse
import re
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import metaschedule as ms
from experiments.harness.publishing import ROOT, publish, source

sys.path.append(str(ROOT / "tests" / "support"))
from node_cases import DISPUTED, agrees, arrays, imported

LEFT_OUT = re.compile("training|STRING|sequence|optional|FLOAT8|FLOAT6|FLOAT4|INT2", re.IGNORECASE)
CONTROL_FLOW = {"If", "Loop", "Scan"}


def counts(case):
    graph = case.model.graph
    kinds = [each.type.WhichOneof("value") for each in (*graph.input, *graph.output)]
    types = [e.type.tensor_type.elem_type for e in (*graph.input, *graph.output)]
    words = [case.name, *kinds, *map(onnx.TensorProto.DataType.Name, types)]
    words += [f"{each.domain} {each.op_type}" for each in graph.node]
    flows = CONTROL_FLOW.intersection(each.op_type for each in graph.node)
    return not flows and not LEFT_OUT.search(" ".join(words))


def outcome(case):
    try:
        graph, feed = imported(case)
        found = graph.evaluate(**feed)
    except ms.MetaScheduleError as error:
        return "refused", str(error).splitlines()[-1].strip()[:70]
    for result, wanted in zip(found, arrays(case.data_sets[0][1]), strict=True):
        if not agrees(result, wanted, case):
            return "disputed" if case.name in DISPUTED else "wrong", case.name
    return "right", ""


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        found = Counter(outcome(case) for case in collect_testcases(None) if counts(case))
    totals = Counter(kind for kind, _ in found.elements())
    for (kind, reason), count in found.most_common():
        print(count, kind, reason)
    text = (
        f"Of {totals.total():,} node cases in onnx {onnx.__version__}, {totals['right']:,} are "
        f"right ({totals['right'] / totals.total():.0%}), {totals['refused']} are refused and "
        f"{totals['wrong']} are wrong. In {totals['disputed']} the expected values contradict the "
        f"specification. {source()}"
    )
    publish("results/correctness.md", "onnx-cases", text)


if __name__ == "__main__":
    main()
