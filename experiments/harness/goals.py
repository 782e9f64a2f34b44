"""Tables of figures beside the goals that were set for them."""

from common import machine, table

import metaschedule as ms


def at_least(what, value, goal, form="{:.2f}×"):
    return _row(what, value, f"≥ {form.format(goal)}", form, value is not None and value >= goal)


def at_most(what, value, goal, form="{:.2f}×"):
    return _row(what, value, f"≤ {form.format(goal)}", form, value is not None and value <= goal)


def _row(what, value, goal, form, met):
    verdict = "–" if value is None else "yes" if met else "**no**"
    return [what, "–" if value is None else form.format(value), goal, verdict]


def goals_table(rows):
    return table(["Figure", "Measured", "Goal", "Met"], rows)


def source(script):
    """Where a table comes from."""
    return f"From `python experiments/{script}` on {processor()}."


def processor():
    return f"{ms.Target().mcpu} ({machine()})"


def microseconds(seconds):
    if seconds is None:
        return "–"
    return f"{seconds * 1e6:,.{0 if seconds >= 1e-4 else 1}f}"
