"""Combine parallel operators. The result is a new graph, to be both tuned and compiled."""

from __future__ import annotations

from typing import Any

from metaschedule.core.errors import ArgumentError, suggest
from metaschedule.models.graph import tensors
from metaschedule.models.graph.graph import Graph
from metaschedule.models.graph.stored_form import Combination


def combine_parallel_dense(graph: Graph, min_branches: int = 3, to_batch: bool = False) -> Graph:
    """Make one product of at least `min_branches` dense layers that share an input.

    Their weights are concatenated, and may differ in width. With `to_batch`, those of one width
    are stacked into a batched product. A bias or an activation that all have comes along.
    """
    return _graph(graph).combined("batch" if to_batch else "concat", min_branches)


def combine_parallel(graph: Graph, kind: str | None = None, min_branches: int = 3) -> Graph:
    """Make one batched kernel of at least `min_branches` equal kernels that share an input.

    `kind` limits this to kernels with a stage of that name, such as "conv" or "softmax".
    """
    stages = [each for each in tensors.in_order(_graph(graph)._outputs) if each._body is not None]
    if kind is not None:
        kind, known = str(kind).lower(), set(map(tensors.kind, stages))
        if kind not in known:
            raise ArgumentError(
                f"{graph.name} has no stage of kind {kind!r}. {suggest(kind, known)}"
            )
    return graph._with((graph._choice or Combination()).for_kind(kind, min_branches))


def _graph(graph: Any) -> Graph:
    if not isinstance(graph, Graph):
        raise ArgumentError(f"parallel operators are combined in a graph, not in {graph!r:.60}")
    return graph
