"""Features from the instruction sequence alone, after TLP (Zhai et al., ASPLOS 2023).

Nothing is replayed, so logs of TVM MetaSchedule and Ansor serve as well as our own traces. TLP
gives its network a padded row for each instruction. Trees need a column to mean one thing, so
here an instruction's place is its kind and how many of that kind came before.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import metaschedule as ms

# For each kind: the first so many instructions are kept, and so many numbers of each.
_SLOTS = {
    "sample_categorical": (8, 3),
    "sample_compute_location": (3, 1),
    "split": (0, 0),
    "fuse": (3, 1),
    "reorder": (2, 1),
    "parallel": (0, 0),
    "vectorize": (0, 0),
    "unroll": (0, 0),
    "cache_read": (2, 1),
    "cache_write": (0, 0),
    "compute_at": (3, 3),
    "reverse_compute_at": (2, 1),
    "compute_inline": (0, 0),
    "reverse_compute_inline": (0, 0),
    "rfactor": (1, 2),
    "annotate": (6, 3),
    "pragma": (1, 3),
    "other": (0, 0),
}
TILERS = ("sample_perfect_tile", "sample_tile")
KINDS = (*_SLOTS, *TILERS)
_ANSOR = {
    "SP": "sample_tile", "FSP": "split", "FFSP": "split", "FU": "fuse", "RE": "reorder",
    "AN": "annotate", "PR": "pragma", "CA": "compute_at", "CI": "compute_inline",
    "CHR": "cache_read", "CHW": "cache_write", "RF": "rfactor",
}  # fmt: skip
# Spatial loops are cut into more levels than reductions. Of each, the last few tiles are kept.
_TILES = {"deep": (5, 4), "shallow": (4, 2)}
_SIZES = 2  # of a dynamic workload


def _names() -> Iterator[str]:
    yield from (f"size_{i}" for i in range(_SIZES))
    yield "instructions"
    for kind, (count, width) in _SLOTS.items():
        yield f"{kind}_count"
        yield from (f"{kind}_{i}_value_{j}" for i in range(count) for j in range(width))
    for depth, (count, levels) in _TILES.items():
        for j in range(levels):
            yield from (f"{depth}_level_{j}_volume", f"{depth}_level_{j}_cumulative")
            yield from (f"{depth}_tile_{i}_level_{j}" for i in range(count))
        yield from (f"{depth}_tile_{i}_alignment" for i in range(count))


class SequenceFeatures(ms.FeatureExtractor):
    """Counts of instructions, their numbers on a log scale, and tile sizes from the inside out."""

    names = tuple(_names())

    def extract(self, candidates: Sequence[ms.Candidate]) -> np.ndarray:
        rows = [_sizes(each) + _row(each.trace) for each in candidates]
        return np.array(rows, "float32").reshape(len(rows), len(self.names))


def _sizes(candidate: ms.Candidate) -> list[float]:
    sizes = [candidate.sizes.get(name, 0) for name in candidate.workload.size_names]
    return _padded([math.log2(1 + size) for size in sizes], _SIZES)


def _row(trace: ms.Trace) -> list[float]:
    seen: dict[str, list[Any]] = {kind: [] for kind in _SLOTS}
    tiles: dict[str, list[list[float]]] = {depth: [] for depth in _TILES}
    for instruction in trace.instructions:
        kind = kind_of(instruction.kind)
        if kind not in TILERS:
            seen[kind].append(instruction)
        elif tile := factors(instruction):
            tiles["deep" if len(tile) > 2 else "shallow"].append(tile[::-1])
    row: list[float] = [len(trace.instructions)]
    places = {handle: i for each in trace.instructions for i, handle in enumerate(each.outputs)}
    for kind, (count, width) in _SLOTS.items():
        row.append(len(seen[kind]))
        for instruction in seen[kind][:count]:
            numbers = arguments(kind, instruction, places)
            row += _padded([math.copysign(math.log2(1 + abs(n)), n) for n in numbers], width)
        row += [0.0] * width * max(count - len(seen[kind]), 0)
    for depth, (count, levels) in _TILES.items():
        logs = [_padded([math.log2(size) for size in tile], levels) for tile in tiles[depth][::-1]]
        cumulative = 0.0
        for level in range(levels):
            sizes = [tile[level] for tile in logs]
            cumulative += sum(sizes)
            row += [sum(sizes), cumulative, *_padded(sizes, count)]
        inner = [int(tile[0]) for tile in tiles[depth][::-1]]
        row += _padded([math.log2(size & -size) for size in inner], count)
    return row


@functools.lru_cache(maxsize=256)
def kind_of(name: str) -> str:
    kind = _ANSOR.get(name) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return kind if kind in KINDS else "other"


def factors(instruction: Any) -> list[float]:
    """The sizes that a loop is cut into, outermost first."""
    if instruction.kind != "SP":
        return [max(size, 1) for size in _numbers(instruction.decision)]
    # Ansor writes [stage, loop, extent, inner sizes, direction].
    numbers = list(_numbers((instruction.inputs, tuple(instruction.attrs.values()))))
    inner = [max(size, 1) for size in numbers[3:-1]]
    return [max(numbers[2] / math.prod(inner), 1), *inner] if inner else []


def arguments(kind: str, instruction: Any, places: dict[Any, int]) -> list[float]:
    """An instruction's decision if it has one, else its numbers and how deep its loop lies."""
    if instruction.decision is not None:
        return list(_numbers(_decided(instruction)))
    given = (*instruction.inputs, *instruction.attrs.values())
    if kind in ("fuse", "reorder"):
        return [
            sum(len(each) if isinstance(each, tuple | list) else 1 for each in instruction.inputs)
        ]
    loops = [places[each] for each in given if isinstance(each, ms.types.Loop) and each in places]
    return [*loops, *_numbers(given)]


def _decided(instruction: Any) -> Any:
    """A categorical decision is an index, and it is the value there that means something."""
    options = next(iter((*instruction.inputs, *instruction.attrs.values())), None)
    index = instruction.decision
    listed = isinstance(options, tuple) and isinstance(index, int) and 0 <= index < len(options)
    return options[index] if listed and options and list(_numbers(options[index])) else index


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, int | float):
        yield min(max(value, -(2**62)), 2**62) if value == value else 0
    elif isinstance(value, tuple | list):
        for each in value:
            yield from _numbers(each)
    elif isinstance(value, str) and (match := re.search(r"\$(\d{1,18})$", value)):
        yield int(match[1])  # Ansor's "auto_unroll_max_step$64"


def _padded(values: list[float], length: int) -> list[float]:
    return values[:length] + [0.0] * (length - len(values))
