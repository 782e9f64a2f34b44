"""From a module and example inputs to a graph: name the inputs and sizes, trace, and import."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from metaschedule import te
from metaschedule.compiler.ir.dtypes import in_memory
from metaschedule.core.errors import ArgumentError, WorkloadError, suggest
from metaschedule.models.graph.graph import Graph
from metaschedule.models.pytorch import kv_cache, tracing
from metaschedule.models.pytorch.calls import tensors_in
from metaschedule.models.pytorch.guards import Conditions
from metaschedule.models.pytorch.importer import Importer, type_of
from metaschedule.models.pytorch.operators.context import AtenContext
from metaschedule.models.pytorch.tracing import Example, Trace
from metaschedule.models.stages import inputs, network
from metaschedule.models.stages.context import Unsupported


def graph_of(
    module: Any, given: Any, dims: Any = None, winograd: bool = True, past: Any = None,
    at_size_1: bool = True,
) -> Graph:  # fmt: skip
    """As `from_torch`. Without `at_size_1`, no time goes into allowing that for symbolic sizes."""
    if not isinstance(module, torch.nn.Module):
        raise ArgumentError(f"from_torch takes a torch.nn.Module, not {module!r:.60}")
    with tracing.settings():
        example = _example(module, given)
        wanted = {name: _axes(name, axes, example.tensors) for name, axes in (dims or {}).items()}
        unfolds = past is not None and kv_cache.cache_argument(module) is not None
        if unfolds:
            decoder, tensors, wanted = kv_cache.unfolded(*example[:3], wanted, past)
            example = Example(decoder, (tensors,), {}, list(tensors))
        trace, context = Trace(example, wanted), AtenContext()
        declared, sizes = _dimensions(trace, example, wanted)
        if unfolds:
            kv_cache.relate(declared, sizes)
        caches, results = ({}, trace.results) if past is None else kv_cache.find(trace)
        shapes = dict(zip(declared, inputs.shapes(context, declared, sizes, caches, past)))
        conditions = Conditions(trace, shapes, ordinary=unfolds)
        parts = _imported(context, trace, shapes, caches, results)
        conditions.add_decompositions(trace, shapes)
        if at_size_1:
            conditions.widen(example, trace, shapes)
    parts[0].conditions = conditions
    if context.reads_strides:
        parts[0].strides = {name: tuple(fake.stride()) for name, fake in trace.inputs.items()}
    graph = Graph.__new__(Graph)
    graph._define(type(module).__name__, *parts, winograd)
    return graph


def _imported(
    context: AtenContext, trace: Trace, shapes: Mapping[str, Any], caches: Mapping[str, int],
    results: list[Any],
) -> tuple[Any, Any, Any]:  # fmt: skip
    """What defines the graph."""
    if not results:
        raise WorkloadError("the module gives no tensor")
    given = {
        name: te.placeholder(shapes[name], in_memory(type_of(fake)), name)
        for name, fake in trace.inputs.items()
    }
    context.caches = {given[name]: axis for name, axis in caches.items()}
    names = [f"output.{place}" for place in range(len(results))]
    outputs = list(zip(names, Importer(context, trace, given).run(trace.calls, results)))
    ends = [*trace.inputs.items(), *zip(names, results)]
    booleans = {name for name, each in ends if _is_bool(each)}
    return network.finish(context, given, outputs, booleans)


def _is_bool(value: Any) -> bool:
    return isinstance(value, bool | torch.SymBool) or getattr(value, "dtype", None) == torch.bool


def _example(module: Any, given: Any) -> Example:
    """Each tensor is a new one: the exporter would take one that is given twice for one input."""

    def own(tensor: Any) -> Any:
        try:
            type_of(tensor)
        except Unsupported as error:
            raise WorkloadError(f"an example input is not supported: {error}") from None
        return tensor.detach().clone()

    if isinstance(given, Mapping):
        args, kwargs = tree_map_only(torch.Tensor, own, ((), dict(given)))
    else:
        listed = tuple(given) if isinstance(given, tuple | list) else (given,)
        args, kwargs = tree_map_only(torch.Tensor, own, (listed, {}))
    try:
        bound = inspect.signature(module.forward).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise ArgumentError(f"the example inputs do not fit forward: {error}") from None
    names: dict[int, str] = {}
    for name, value in (bound | kwargs).items():
        parts = enumerate(value) if isinstance(value, tuple | list) else ()
        names |= {id(value): name} | {id(part): f"{name}_{place}" for place, part in parts}
    tensors = enumerate(tensors_in((args, kwargs)))
    example = Example(module, args, kwargs, [names.get(id(e), f"input_{n}") for n, e in tensors])
    if len(example.tensors) < len(example.names):
        raise ArgumentError(f"the inputs {example.names} need distinct names. Rename an argument.")
    return example


def _axes(name: str, axes: Any, tensors: Mapping[str, Any]) -> dict[int, Any]:
    if name not in tensors:
        raise ArgumentError(f"dims names {name!r}, which is no tensor. {suggest(name, tensors)}")
    rank = tensors[name].ndim
    if not isinstance(axes, Mapping) or not all(axis in range(-rank, rank) for axis in axes):
        raise ArgumentError(
            f"dims[{name!r}] maps some of its {rank} axes to sizes, as in {{1: (1, 256)}}, "
            f"unlike {axes!r:.60}"
        )
    return {axis % rank: sizes for axis, sizes in axes.items()}


def _dimensions(
    trace: Trace, example: Example, wanted: Mapping[str, Mapping[int, Any]]
) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """A number or a name for each dimension of each input, and the sizes to tune each name for.

    A dimension is named after its first place. Those that must be equal have one name.
    """
    declared = {name: list(tensor.shape) for name, tensor in example.tensors.items()}
    names: dict[Any, str] = {}
    sizes: dict[str, Any] = {}
    for name, fake in trace.inputs.items():
        for axis, given in wanted.get(name, {}).items():
            size, known = fake.shape[axis], declared[name][axis]
            if known < 2 or isinstance(size, int) or not size.node.expr.free_symbols:
                raise ArgumentError(
                    f"axis {axis} of {name!r} is fixed at {known}. Give an example of at least 2 "
                    "there, and name in dims every axis that must equal it. The module must not "
                    "make a Python number of it, as int() and math.sqrt do."
                )
            declared[name][axis] = names.setdefault(size.node.expr, f"{name}_{axis}")
            sizes.setdefault(declared[name][axis], given)
    return declared, sizes
