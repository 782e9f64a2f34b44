"""The one table of instructions. Dispatch, printing and the checks of stored traces read it."""

from __future__ import annotations

import functools
import inspect
import keyword
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from metaschedule.compiler.schedule import blocks, loops, masks, sampling, tensorize


class Kind(NamedTuple):
    """`run(state, *inputs, **attrs)` gets its handles resolved: a block's name, a loop's id.

    A look-up or a primitive gives its results, if any, and a sampler gives a `Sample`. A `single`
    result is not handed over in a list. Where the first input is `data`, it is neither a block's
    name nor searched for handles. A plug-in has a `definition`, to be pickled with its traces.
    """

    run: Callable[..., Any]
    role: Literal["look-up", "primitive", "sampler"]
    single: bool = False
    data: bool = False
    definition: object = None


@functools.lru_cache(maxsize=1024)
def misfit(run: Callable[..., Any], inputs: int, keys: tuple[str, ...]) -> str | None:
    """Why an instruction does not take so many inputs with these attributes."""
    try:
        inspect.signature(run).bind(None, *range(inputs), **dict.fromkeys(keys))
    except TypeError as error:
        return str(error)
    return None


KINDS: dict[str, Kind] = {}
SAMPLERS: set[str] = set()


def is_sampler(name: str) -> bool:
    """Told by the name, so that a trace can be stored and printed without its plug-ins."""
    return name.startswith("sample_")


def is_free(name: str) -> bool:
    """Whether a plug-in may have this name."""
    plain = re.fullmatch(r"(?!get_)[a-zA-Z]\w{0,99}", name, re.ASCII)
    return bool(plain) and name not in BUILT_IN and not keyword.iskeyword(name)


def add(kind: Kind) -> None:
    KINDS[kind.run.__name__] = kind
    if kind.role == "sampler":
        SAMPLERS.add(kind.run.__name__)


for _kind in (
    Kind(blocks.get_block, "look-up", single=True, data=True),
    Kind(blocks.get_loops, "look-up"),
    Kind(blocks.get_producers, "look-up"),
    Kind(blocks.get_consumers, "look-up"),
    Kind(blocks.get_child_blocks, "look-up"),
    Kind(loops.split, "primitive"),
    Kind(loops.fuse, "primitive", single=True),
    Kind(loops.reorder, "primitive"),
    Kind(loops.parallel, "primitive"),
    Kind(loops.bind, "primitive"),
    Kind(loops.vectorize, "primitive"),
    Kind(loops.unroll, "primitive"),
    Kind(loops.annotate, "primitive"),
    Kind(loops.unannotate, "primitive"),
    Kind(blocks.cache_read, "primitive", single=True),
    Kind(blocks.cache_write, "primitive", single=True),
    Kind(blocks.compute_at, "primitive"),
    Kind(blocks.reverse_compute_at, "primitive"),
    Kind(blocks.compute_inline, "primitive"),
    Kind(blocks.reverse_compute_inline, "primitive"),
    Kind(blocks.rfactor, "primitive", single=True),
    Kind(tensorize.tensorize, "primitive"),
    Kind(blocks.reorder_storage, "primitive"),
    Kind(masks.skip_masked, "primitive"),
    Kind(sampling.sample_perfect_tile, "sampler"),
    Kind(sampling.sample_tile, "sampler"),
    Kind(sampling.sample_categorical, "sampler", single=True, data=True),
    Kind(sampling.sample_compute_location, "sampler", single=True),
):
    add(_kind)
BUILT_IN = frozenset(KINDS)
