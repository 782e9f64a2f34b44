"""Where experiments keep their state, and how their tables get into the manual."""

import re
import statistics
import sys
from pathlib import Path

import numpy as np

import metaschedule as ms
from metaschedule.core.identity import identity
from metaschedule.research.estimates import geometric_interval

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
STATE = Path.home() / ".cache" / "metaschedule" / "experiments"
geomean = statistics.geometric_mean


def state(name):
    """A path outside the repository, for what an interrupted experiment resumes from."""
    STATE.mkdir(parents=True, exist_ok=True)
    return STATE / name


def cached(name):
    """Like `state`, for results that hold only for today's script, package and machine."""
    script = sys.modules["__main__"].__file__
    key = identity(f"{script}:main", ms, "evolutionary", "xgboost", ms.Target().key)
    return state(f"{key[:12]}-{name}")


def across_workloads(ratios):
    """The geometric mean of ratios by workload and seed, with its 95% interval over the seeds."""
    return geometric_interval(np.exp(np.log(ratios).mean(axis=0)))


def machine():
    target = ms.Target()
    cache = f"{target.l2_bytes >> 10} KiB of L2 each"
    return f"{target.mcpu} ({target.num_cores} cores, {target.isa}, {cache})"


def source(arguments=""):
    """The sentence under a table that gives its command and its machine."""
    command = f"python -m {sys.modules['__main__'].__spec__.name} {arguments}".strip()
    return f"From `{command}`, on {machine()}."


def table(header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def figure_row(what, value, form="{:.2f}×"):
    return [what, "–" if value is None else form.format(value)]


def figures_table(rows):
    return table(["Figure", "Measured"], rows)


def microseconds(seconds):
    if seconds is None:
        return "–"
    return f"{seconds * 1e6:,.{0 if seconds >= 1e-4 else 1 if seconds >= 1e-6 else 2}f}"


def publish(page, section, text):
    """Print `text`, and put it between `<!-- section -->` and `<!-- end -->` in docs/`page`."""
    print(text)
    path = DOCS / page
    pattern = re.compile(rf"(<!-- {re.escape(section)} -->\n).*?(<!-- end -->)", re.DOTALL)
    updated, count = pattern.subn(lambda m: f"{m[1]}\n{text}\n\n{m[2]}", path.read_text())
    if count != 1:
        raise ValueError(f"{page} must have one section marked {section!r}")
    path.write_text(updated)


def save_figure(figure, name):
    figure.savefig(DOCS / "figures" / f"{name}.png", dpi=110, bbox_inches="tight")
