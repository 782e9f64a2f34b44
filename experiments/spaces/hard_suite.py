"""Choose the suite `hard`: of each kind of workload, those on which search pays most.

The seed is none of the bench's. The same command resumes.
"""

import metaschedule as ms
from experiments.harness.publishing import publish, source, state, table
from experiments.spaces.contenders import contenders

SEED, TRIALS = 500, 128
ARMS = {"evolutionary": ("evolutionary", "xgboost"), "random": ("random", "random")}


def main():
    kinds = contenders()
    workloads = {name: each for named in kinds.values() for name, each in named.items()}
    rows = ms.compare(
        workloads, spaces="wide", arms=ARMS, seeds=[SEED], trials=TRIALS, out=state("hard-suite")
    )
    chosen, lines = {each.name for each in ms.suite("hard")}, []
    for kind, named in kinds.items():
        for name in named:
            ours, random = (row for row in rows if row["workload"] == name)
            seconds = (ours["wall_seconds"] + random["wall_seconds"]) / 2 / TRIALS
            figures = f"{random['ratio']:.2f}×", f"{seconds * 1e3:.0f}"
            lines.append([f"`{name}`", kind, *figures, "yes" if name in chosen else "no"])
    header = ["Workload", "Kind", "Random ÷ evolutionary", "A trial, ms", "In the suite"]
    method = (
        f"One run of each search in the wide space, of {TRIALS} trials, with a seed that no other "
        f"experiment uses. {source()}"
    )
    publish("results/spaces.md", "hard", f"{table(header, lines)}\n\n{method}")


if __name__ == "__main__":
    main()
