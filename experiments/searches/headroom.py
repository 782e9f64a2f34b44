"""How much a better model could win on `large`: at 32 trials, and blind. It replays and resumes."""

import metaschedule as ms
from experiments.harness.publishing import cached, publish, source, table
from experiments.searches.large import SEEDS, by_space
from metaschedule.research.comparison import spanned

SHORT, LONG = 32, 100
ARMS = {
    "evolutionary": ("evolutionary", "xgboost"),
    "oracle": ("evolutionary", "oracle"),
    "other seeds": {"strategy": "evolutionary", "cost_model": "xgboost", "seed_offset": 1000},
}


def compared(trials, blind):
    spaces = [ms.ReplaySpace(name, blind=blind) for name in ms.replay_spaces("large")]
    out = cached(f"headroom-{trials}")
    return ms.compare(spaces, arms=ARMS, seeds=SEEDS, trials=trials, jobs=None, out=out)


def versus(row):
    return f"{spanned(row, 'ratio', form='.3f')}, p = {row['p_value']:.1g}"


def main():
    short, blind = compared(SHORT, False), compared(LONG, True)
    columns = {
        f"Default, {SHORT} trials": (short, "evolutionary"),
        f"`oracle`, {SHORT}": (short, "oracle"),
        f"Blind, {LONG}": (blind, "evolutionary"),
        f"Blind `oracle`, {LONG}": (blind, "oracle"),
    }
    comparisons = {f"{SHORT} trials": short, f"Blind, {LONG} trials": blind}
    leads = table(
        ["Final time ÷ the default's", "`oracle`", "The default with other seeds"],
        [[title, *map(versus, rows.summary()[1:])] for title, rows in comparisons.items()],
    )
    text = f"{by_space(columns)}\n\n{leads}\n\n{SEEDS} seeds. {source()}"
    publish("results/searches.md", "headroom", text)


if __name__ == "__main__":
    main()
