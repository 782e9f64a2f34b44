"""How much room the group `large` leaves: the default's regret, blind too, beside the oracle's.

It replays on all cores, and resumes. Its first comparison is timed, with an empty cache of plans,
so run nothing else.
"""

import os
import time

from common import cached, machine, publish, save_figure, table

import metaschedule as ms
from metaschedule.research import calls, figures
from metaschedule.research.comparison import spanned

SEEDS, SHORT, LONG = 10, 32, 100
ARMS = {
    "evolutionary": ("evolutionary", "xgboost"),
    "oracle": ("evolutionary", "oracle"),
    "other seeds": {"strategy": "evolutionary", "cost_model": "xgboost", "seed_offset": 1000},
}


def compared(spaces, arms, trials, name):
    return ms.compare(spaces, arms=arms, seeds=SEEDS, trials=trials, jobs=None, out=cached(name))


def versus(row):
    return f"{spanned(row, 'ratio', form='.3f')}, p = {row['p_value']:.1g}"


def main():
    os.environ["XDG_CACHE_HOME"] = str(cached("cache"))
    names, began = ms.replay_spaces("large"), time.perf_counter()
    spaces = [ms.ReplaySpace(name) for name in names]
    two = {"evolutionary": ARMS["evolutionary"], "random": ("random", "xgboost")}
    if not (note := cached("seconds.txt")).exists():
        compared(spaces, two, LONG, "long")
        note.write_text(f"{time.perf_counter() - began:.0f}")
    long = compared(spaces, two | {"oracle": ARMS["oracle"]}, LONG, "long")
    short = compared(spaces, ARMS, SHORT, "short")
    del spaces
    blind = compared([ms.ReplaySpace(name, blind=True) for name in names], ARMS, LONG, "blind")
    comparisons = {f"{SHORT} trials": short, f"Blind, {LONG} trials": blind}
    columns = {
        f"Default, {SHORT} trials": (short, "evolutionary"),
        f"`oracle`, {SHORT}": (short, "oracle"),
        f"Default, {LONG}": (long, "evolutionary"),
        f"`random`, {LONG}": (long, "random"),
        f"Blind, {LONG}": (blind, "evolutionary"),
        f"Blind `oracle`, {LONG}": (blind, "oracle"),
    }
    cells = [
        [f"{row['regret']:.2f}" for row in rows if row["arm"] == arm]
        + [spanned(row, "regret") for row in rows.summary() if row["arm"] == arm]
        for rows, arm in columns.values()
    ]
    regrets = table(["Regret", *columns], zip([*map("`{}`".format, names), "**All**"], *cells))
    leads = table(
        ["Final time ÷ the default's", "`oracle`", "The default with other seeds"],
        [[title, *map(versus, rows.summary()[1:])] for title, rows in comparisons.items()],
    )
    save_figure(figures.regret(calls.load(cached("long")).regret_curves()), "regret")
    publish(
        "strategies.md",
        "headroom",
        f"![Regret against trials and time](figures/regret.png)\n\n{regrets}\n\n{leads}\n\n"
        f"From `python experiments/headroom.py`, with {SEEDS} seeds. Loading the tables and "
        f"running `evolutionary` and `random` for {LONG} trials on all of them took "
        f"{note.read_text()} s, with an empty cache and `jobs=None`, on {machine()}.",
    )


if __name__ == "__main__":
    main()
