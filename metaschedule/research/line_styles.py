"""How each arm's line looks. That follows from what the arm is, so it is the same in every figure.

Colour alone never tells two lines apart: those of one figure differ in their dashes or markers.
"""

from __future__ import annotations

import itertools
import re
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

# Mostly Okabe and Ito's, which readers with any colour blindness can tell apart.
_COLOURS = (
    "#0072b2", "#777777", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288",
    "#882255", "#999933",
)  # fmt: skip
_DASHES = ("-", (0, (1, 1.5)), (0, (5, 2)), (0, (5, 1.5, 1, 1.5)), (0, (2.5, 1.5)))
_MARKERS = "osD^vPX*<>hp"
_BUILT_IN = (
    "evolutionary", "random", "oracle", "annealing", "bayesian", "droplet", "mcts", "optuna",
    "pretrained", "analytic",
)  # fmt: skip
_DEFAULTS = re.compile(r"/xgboost(?=/)|/default(?=\+)|\+0$")


def of_arms(identities: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Matplotlib's options for each arm, given its identity: `strategy/model/space+offset`."""
    keys = {name: _short(each) for name, each in identities.items()}
    styles, taken = {}, set()
    for name in sorted(keys, key=lambda each: (keys[each] not in _BUILT_IN, keys[each])):
        if keys[name] in _BUILT_IN:
            colour = dash = marker = _BUILT_IN.index(keys[name])
        else:
            number = zlib.crc32(keys[name].encode(errors="replace"))
            colour, dash, marker = number >> 16, number >> 8, number
        dash %= len(_DASHES)
        # An arm that would look like another in grey takes the next marker.
        markers = [(marker + step) % len(_MARKERS) for step in range(len(_MARKERS))]
        marker = next(itertools.chain((e for e in markers if (dash, e) not in taken), markers))
        taken.add((dash, marker))
        styles[name] = {
            "color": _COLOURS[colour % len(_COLOURS)],
            "linestyle": _DASHES[dash],
            "marker": _MARKERS[marker],
            "markersize": 4,
        }
    return {name: styles[name] for name in identities}


def of_names(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    return of_arms({name: name for name in names})


def _short(identity: str) -> str:
    """Without the defaults, so that the default search with the oracle is just "oracle"."""
    short = _DEFAULTS.sub("", identity)
    model = short.removeprefix("evolutionary/")
    return short if model == "random" else "random" if short == "random/random" else model
