"""Tables of single figures, and where they come from."""

from common import machine, table


def figure_row(what, value, form="{:.2f}×"):
    return [what, "–" if value is None else form.format(value)]


def figures_table(rows):
    return table(["Figure", "Measured"], rows)


def source(script):
    """Where a table comes from."""
    return f"From `python experiments/{script}` on {machine()}."


def microseconds(seconds):
    if seconds is None:
        return "–"
    return f"{seconds * 1e6:,.{0 if seconds >= 1e-4 else 1 if seconds >= 1e-6 else 2}f}"
