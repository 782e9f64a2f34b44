"""`ms.from_torch`. PyTorch is an extra, and slow to import, so only a call imports it."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

from metaschedule.core.errors import MetaScheduleError
from metaschedule.models.graph.graph import Graph


def from_torch(
    module: Any,
    example_inputs: Sequence[Any] | Mapping[str, Any],
    dims: Mapping[str, Mapping[int, Any]] | None = None,
    winograd: bool = True,
    past: Any = None,
) -> Graph:
    """The graph of a module, with a copy of its weights as they are now.

    `example_inputs` is a tuple of positional arguments or a dict of keyword arguments. The tensors
    among them become inputs, named after `forward`'s arguments. `dims` gives, by argument and
    axis, the sizes to tune for: a range `(low, high)` or a list. With `past`, the lengths to tune
    for, a decoder keeps a cache.
    """
    if importlib.util.find_spec("torch") is None:
        raise MetaScheduleError("PyTorch models need: pip install 'metaschedule[torch]'")
    from metaschedule.models.pytorch.modules import graph_of

    return graph_of(module, example_inputs, dims, winograd, past)
