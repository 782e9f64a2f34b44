"""Measure spaces of over 20,000 candidates in full, and pack them as the group `large`.

    python -m experiments.datasets.large build [NAME]...     # needs no quiet machine
    python -m experiments.datasets.large measure [NAME]...   # with nothing else running
    python -m experiments.datasets.large card                # puts a table of them into the docs

Each step resumes, and a table that is packed is never written again. Every candidate is checked
and timed once, in random order and with warm caches. The faster it is, the more passes it gets, up
to 59. A second collection of the fastest tenth, in another process, checks the optimum.
"""

import argparse

import numpy as np

from experiments.datasets.shipped import large, tables
from experiments.harness.publishing import publish, table
from metaschedule.database import parts
from metaschedule.database.datasets import DATA, SUFFIX
from metaschedule.problems.tables import AGAIN, read_table


def path_of(name):
    return DATA / "large" / ("choose" if name in large.FOR_CHOOSING else "report") / (name + SUFFIX)


def measure(name):
    first, again = tables.measure(name)
    path_of(name).parent.mkdir(parents=True, exist_ok=True)
    parts.write(path_of(name), [(e, "replay") for e in first] + [(e, AGAIN) for e in again])


def row(name):
    first = {each.candidate.key: each.cost for each in read_table(path_of(name))}
    again = {each.candidate.key: each.cost for each in read_table(path_of(name), again=True)}
    costs, optimum = np.array(list(first.values())), min(first, key=first.get)
    return [
        f"`{name}`",
        large.ABOUT[name],
        path_of(name).parent.name,
        f"{len(costs):,}",
        f"{costs.min() * 1e6:.1f}",
        f"{np.median(costs) / costs.min():.1f}×",
        int((costs <= 1.05 * costs.min()).sum()),
        f"{again[optimum] / min(again.values()):.3f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=("build", "measure", "card"))
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(large.SPACES))
    options = parser.parse_args()
    if options.step == "card":
        header = ["Space", "Workload", "Group", "Candidates", "Best, µs", "Median ÷ best"]
        header += ["Within 5% of the best", "Optimum again ÷ that run's best"]
        shipped = [name for name in large.SPACES if path_of(name).exists()]
        return publish("reference/datasets.md", "large", table(header, map(row, shipped)))
    for name in options.names or large.SPACES:
        if not path_of(name).exists():
            tables.build(name)
            if options.step == "measure":
                measure(name)
        print(name, flush=True)


if __name__ == "__main__":
    main()
