"""One strategy beside random search on five kinds of problem. It measures, and resumes.

It needs the extras kernel-tuner and tvm, and a C++ compiler.
"""

from experiments.harness.publishing import ROOT, cached, microseconds, publish, source, table
from metaschedule.core.plugins import load_file
from metaschedule.research.comparison import spanned

TRIALS, SEEDS = 16, 5


def main():
    example = load_file(ROOT / "examples" / "five_problems.py")
    rows = example.compare(TRIALS, SEEDS, out=cached("five-problems"))
    lines = []
    for chance, own in zip(rows[::2], rows[1::2]):
        times = (microseconds(each["best_seconds"]) for each in (chance, own))
        lines.append([own["workload"], *times, spanned(own, "ratio")])
    lines.append(["**All**", "", "", spanned(rows.summary()[1], "ratio")])
    text = table(["Problem", "`random`, µs", "`Climber`, µs", "`Climber` ÷ `random`"], lines)
    publish("../README.md", "five-problems", text)
    note = f"{SEEDS} seeds of {TRIALS} trials. {source()}"
    publish("results/searches.md", "five-problems", f"{text}\n\n{note}")


if __name__ == "__main__":
    main()
