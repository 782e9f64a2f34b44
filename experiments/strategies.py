"""Every strategy on one of the spaces that ship, replayed. It measures nothing, and resumes."""

from common import publish, save_figure, state, table

import metaschedule as ms
from metaschedule.research import calls, figures
from metaschedule.research.comparison import arms_table

SPACE, SEEDS, TRIALS = "stencil", 20, 100  # the space that is hardest for random search
STRATEGIES = ["random", "annealing", "droplet", "mcts", "bayesian", "evolutionary"]


def main():
    out = state("strategies")
    rows = ms.compare(ms.ReplaySpace(SPACE), STRATEGIES, seeds=SEEDS, trials=TRIALS, out=out)
    experiment = calls.load(out)
    header, lines = arms_table(rows, experiment.threshold)
    shown = ["Arm", "Score", "Best, µs", "p", "Within 5%", "At trial"]
    cells = [[line[header.index(name)] for name in shown] for line in lines]
    save_figure(figures.curves(experiment.curves(), "trials"), "strategies")
    publish(
        "strategies.md",
        "strategies",
        f"{table(shown, cells)}\n\n![Best time against trials](figures/strategies.png)\n\n"
        f"From `python experiments/strategies.py`: {SEEDS} seeds of {TRIALS} trials on `{SPACE}`.",
    )


if __name__ == "__main__":
    main()
