"""What the experiments share: where they keep their state, and how they update the docs."""

import re
import statistics
import sys
from pathlib import Path

import metaschedule as ms
from metaschedule.core.identity import identity

DOCS = Path(__file__).resolve().parent.parent / "docs"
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


def machine():
    target = ms.Target()
    cache = f"{target.l2_bytes >> 10} KiB of L2 each"
    return f"{target.mcpu} ({target.num_cores} cores, {target.isa}, {cache})"


def table(header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(page, section, text):
    """Print `text`, and put it between `<!-- section -->` and `<!-- end -->` in docs/`page`."""
    print(text)
    path = DOCS / page
    pattern = re.compile(rf"(<!-- {re.escape(section)} -->\n).*?(<!-- end -->)", re.DOTALL)
    updated, count = pattern.subn(lambda m: f"{m[1]}{text}\n{m[2]}", path.read_text())
    if count != 1:
        raise ValueError(f"{page} must have one section marked {section!r}")
    path.write_text(updated)


def save_figure(figure, name):
    (DOCS / "figures").mkdir(exist_ok=True)
    figure.savefig(DOCS / "figures" / f"{name}.png", dpi=110, bbox_inches="tight")
