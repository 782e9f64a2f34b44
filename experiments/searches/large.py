"""The default search, its rivals and the oracle on `large`. It replays on all cores, and resumes.

It needs the extras optuna and kernel-tuner.
"""

import metaschedule as ms
from experiments.harness.publishing import cached, geomean, publish, save_figure, source, table
from metaschedule.research import calls, figures
from metaschedule.research.comparison import spanned

SEEDS, TRIALS = 10, 100
# Under their usual names, arms get their usual colours. Searches that ask no model get `random`,
# which costs nothing to update.
ARMS = {
    "evolutionary": ("evolutionary", "xgboost"),
    "oracle": ("evolutionary", "oracle"),
    "random": ("random", "random"),
    "mcts": ("mcts", "random"),
    "classifier": ("classifier", "random"),
    "kernel-tuner": ("kernel-tuner:strategy=genetic_algorithm", "random"),
    "optuna": ("optuna", "random"),
}


def by_space(columns):
    """A table of regrets. A column is a comparison on `large`, and one of its arms."""
    cells = [
        [f"{row['regret']:.2f}" for row in rows if row["arm"] == arm]
        + [spanned(row, "regret") for row in rows.summary() if row["arm"] == arm]
        for rows, arm in columns.values()
    ]
    names = [*map("`{}`".format, ms.replay_spaces("large")), "**All**"]
    return table(["Regret", *columns], zip(names, *cells))


def main():
    spaces, out = [ms.ReplaySpace(name) for name in ms.replay_spaces("large")], cached("large")
    for name, arm in ARMS.items():
        batch_size = 1 if arm[0] == "optuna" else 16  # TPE is at its best told of every trial
        how = {"seeds": SEEDS, "trials": TRIALS, "batch_size": batch_size}
        ms.compare(spaces, arms={name: arm}, jobs=None, out=out, **how)
        print(name, flush=True)
    rows = ms.Comparison.load(out)
    save_figure(figures.regret(calls.load(out).regret_curves()), "regret")
    summary = rows.summary()
    ratios = [f"{spanned(row, 'ratio')}, p = {row['p_value']:.1g}" for row in summary[1:]]
    reported = [row for row in rows if row["workload"] in ms.replay_spaces("large-report")]
    means = [f"{geomean(r['regret'] for r in reported if r['arm'] == e):.2f}" for e in ARMS]
    publish(
        "results/searches.md",
        "large",
        f"{by_space({name: (rows, name) for name in ARMS})}\n"
        f"| ÷ the default | | {' | '.join(ratios)} |\n"
        f"| `large-report` alone | {' | '.join(means)} |\n\n"
        f"{SEEDS} seeds of {TRIALS} trials. {source()}",
    )
    regrets = [f"{row['regret']:.2f}" for row in summary]
    publish("../README.md", "large", table(["", *ARMS], [[f"After {TRIALS} trials", *regrets]]))


if __name__ == "__main__":
    main()
