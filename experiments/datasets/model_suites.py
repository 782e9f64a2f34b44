"""Write the tasks of the pretrained models into the package, where `ms.suite` reads them.

It downloads the models, and needs the extra `torch` and `transformers`. With names, it keeps the
other models' tasks as they are.
"""

import argparse
import gzip
import json
from collections import Counter
from pathlib import Path

from experiments.models.pretrained import MODELS, chosen, graph_of
from metaschedule.compiler import suites


def tasks_of(name):
    counts, found = Counter(), []
    for workload in graph_of(name).tasks():
        counts[workload.name] += 1
        workload.name = f"{name}.{workload.name}.{counts[workload.name]}"
        found.append(workload.as_json())
    print(f"{name}: {len(found)} tasks", flush=True)
    return found


def main():
    names = chosen(argparse.ArgumentParser(description=__doc__)).names
    path = Path(suites.__file__).with_name(suites.MODEL_TASKS)
    stored = json.loads(gzip.decompress(path.read_bytes())) if names and path.exists() else {}
    stored |= {name: tasks_of(name) for name in names or MODELS}
    text = json.dumps({e: stored[e] for e in MODELS if e in stored}, separators=(",", ":"))
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
