"""ATen graphs as lists of calls, and PyTorch's decompositions of a call into simpler ones."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._decomp import get_decompositions
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from metaschedule.models.pytorch.sizes import SYMBOLIC
from metaschedule.models.stages.context import Unsupported

# These are core ATen, but PyTorch has decompositions of them that serve us.
_ALSO_DECOMPOSED = (
    "dist", "grid_sampler_2d", "narrow_copy", "native_batch_norm",
    "_native_batch_norm_legit", "native_group_norm", "permute_copy", "unbind_copy",
)  # fmt: skip
# The decompositions of these give other values than eager: for a repeated label, and for NaN.
_NEVER_DECOMPOSED = "aten.multilabel_margin_loss_forward.default", "aten.multi_margin_loss.default"


class Call(NamedTuple):
    """Its tensors are fake: they have a shape and a type, and their identity names a value."""

    name: str
    op: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any

    @property
    def inputs(self) -> list[Any]:
        return tensors_in((self.args, self.kwargs))

    @property
    def outputs(self) -> list[Any]:
        return tensors_in(self.result)


def tensors_in(values: Any) -> list[Any]:
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def mapped(given: Any, change: Callable[[Any], Any]) -> Any:
    """In plain lists and dicts."""
    if isinstance(given, dict):
        return {name: mapped(each, change) for name, each in given.items()}
    return [mapped(e, change) for e in given] if isinstance(given, list | tuple) else change(given)


def value_of(node: Any) -> Any:
    if node.target is operator.getitem:
        return value_of(node.args[0])[node.args[1]]
    return node.meta.get("val")


def calls_of(graph: Any) -> list[Call]:
    def value(each: Any) -> Any:
        return value_of(each) if isinstance(each, torch.fx.Node) else each

    return [
        Call(e.name, e.target, mapped(e.args, value), mapped(e.kwargs, value), value_of(e))
        for e in graph.nodes
        if e.op == "call_function" and e.target is not operator.getitem
    ]


def needed(calls: Sequence[Call], results: Any) -> list[Call]:
    """The calls behind `results`, and those that assert, print or draw random numbers."""
    wanted, found = set(map(id, tensors_in(results))), []
    for call in reversed(calls):
        tags = getattr(call.op, "tags", ())
        has_effect = call.result is None or torch.Tag.nondeterministic_seeded in tags
        idle = str(call.op).startswith(("aten._assert_tensor_metadata", "aten.sym_constrain"))
        if (has_effect and not idle) or wanted.intersection(map(id, call.outputs)):
            wanted.update(map(id, call.inputs))
            found.append(call)
    return found[::-1]


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED])
    return {**torch.export.default_decompositions().materialize(), **more}


def decomposed(call: Call, fake_mode: Any) -> tuple[list[Call], Any]:
    """Calls without side effects that do the same, and their result.

    One call at a time: to decompose the whole graph, PyTorch would trace it all again.
    """
    if str(call.op) in _NEVER_DECOMPOSED:
        raise Unsupported
    function = _decompositions().get(call.op, call.op.decompose)
    leaves, form = tree_flatten((call.args, call.kwargs))
    places = [n for n, each in enumerate(leaves) if isinstance(each, (torch.Tensor, *SYMBOLIC))]
    given = [leaves[n] for n in places]

    def run(*values: Any) -> Any:
        known = dict(zip(places, values))
        args, kwargs = tree_unflatten([known.get(n, e) for n, e in enumerate(leaves)], form)
        if (result := function(*args, **kwargs)) is NotImplemented:
            raise Unsupported
        if any(torch._functionalize_has_data_mutation(e.elem) for e in tensors_in(values)):
            raise Unsupported("it changes an argument")
        return tensors_in(result)

    with fake_mode:
        traced = make_fx(dispatch_functionalize(run, FunctionalTensorMode()))(*given)
    nodes = list(traced.graph.nodes)
    for node, value in zip(nodes, given):
        node.meta["val"] = value
    for node in traced.graph.find_nodes(op="get_attr"):
        node.meta["val"] = getattr(traced, node.target)
    return calls_of(traced.graph), list(map(value_of, nodes[-1].args[0]))
