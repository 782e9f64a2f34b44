"""Import a PyTorch module, by way of PyTorch's own ONNX exporter."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from metaschedule.core.errors import ArgumentError, MetaScheduleError, WorkloadError, suggest
from metaschedule.models.graph.graph import Graph
from metaschedule.models.onnx.from_onnx import from_onnx
from metaschedule.models.pytorch import kv_cache
from metaschedule.models.pytorch.guards import Conditions

_OPSET = 20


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
    model, sizes, conditions = export(module, example_inputs, dims, past)
    graph = from_onnx(model, sizes, winograd, past)
    graph.name, graph._interface.conditions = type(module).__name__, conditions.on(graph)
    return graph


def export(
    module: Any, example_inputs: Any, dims: Any = None, past: Any = None
) -> tuple[Any, dict[str, Any], Conditions]:
    """The ONNX model, the `dims` that go with it, and what the trace assumed of its sizes."""
    torch, title = import_torch(), type(module).__name__
    if not isinstance(module, torch.nn.Module):
        raise ArgumentError(f"from_torch takes a torch.nn.Module, not {module!r:.60}")
    args, kwargs, named = _arguments(module, example_inputs)
    wanted = {name: _axes(name, axes, named) for name, axes in (dims or {}).items()}
    unfolds = past is not None and kv_cache.cache_argument(module)
    if unfolds:
        module, named, wanted = kv_cache.unfolded(torch, module, args, kwargs, wanted, past)
        args, kwargs = (named,), {}
    shapes = torch.export.ShapesCollection()
    for name, axes in wanted.items():
        shapes[named[name]] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    names = {id(tensor): name for name, tensor in named.items()}
    leaves = [e for e in torch.utils._pytree.tree_leaves((args, kwargs)) if torch.is_tensor(e)]
    inputs = [names.get(id(each), f"input_{place}") for place, each in enumerate(leaves)]
    try:
        with _quiet(), torch.no_grad():
            free = shapes.dynamic_shapes(module, args, kwargs) if wanted else None
            exported = torch.export.export(module, args, kwargs, dynamic_shapes=free, strict=False)
            conditions = Conditions(exported, inputs)
            program = torch.onnx.export(
                exported, input_names=inputs, dynamo=True, opset_version=_OPSET, verbose=False
            )
    except Exception as error:
        cause = error.__cause__ or error
        reason = f"{type(cause).__name__}: {cause}".strip().partition("\n")[0]
        raise WorkloadError(f"PyTorch cannot export {title}: {reason}") from error
    signature = program.exported_program.graph_signature
    for changed in signature.buffers_to_mutate.values():
        raise WorkloadError(f"the module changes {changed!r} as it runs. Call .eval() first.")
    if signature.user_inputs_to_mutate:
        raise WorkloadError("the module changes an input as it runs")
    model = program.model_proto
    sizes = _sizes(model, wanted)
    if unfolds:
        kv_cache.relate(model, sizes)
    return model, sizes, conditions


def import_torch() -> Any:
    try:
        importlib.import_module("onnxscript")
        return importlib.import_module("torch")
    except ImportError:
        raise MetaScheduleError("PyTorch models need: pip install 'metaschedule[torch]'") from None


def _arguments(module: Any, given: Any) -> tuple[tuple[Any, ...], dict[str, Any], dict[str, Any]]:
    """The positional and the keyword arguments, and the tensors among them by name."""
    torch = import_torch()

    def own(value: Any) -> Any:
        """The exporter would take one tensor, given twice, for one input."""
        return value.detach().clone() if isinstance(value, torch.Tensor) else value

    listed = (
        () if isinstance(given, Mapping) else given if isinstance(given, tuple | list) else [given]
    )
    args = tuple(map(own, listed))
    kwargs = {name: own(each) for name, each in given.items()} if isinstance(given, Mapping) else {}
    try:
        bound = inspect.signature(module.forward).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise ArgumentError(f"the example inputs do not fit forward: {error}") from None
    named: dict[str, Any] = {}
    for name, value in (bound | kwargs).items():
        parts = enumerate(value) if isinstance(value, tuple | list) else ()
        named |= {name: value} | {f"{name}_{place}": part for place, part in parts}
    return args, kwargs, {k: v for k, v in named.items() if isinstance(v, torch.Tensor)}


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


def _sizes(model: Any, wanted: Mapping[str, Mapping[int, Any]]) -> dict[str, Any]:
    """Name each dimension after its first place. Those that must be equal have one name."""
    names: dict[str, str] = {}
    sizes: dict[str, Any] = {}
    for each in model.graph.input:
        for axis, given in wanted.get(each.name, {}).items():
            dimension = each.type.tensor_type.shape.dim[axis]
            if not dimension.dim_param:
                raise ArgumentError(
                    f"axis {axis} of {each.name!r} is fixed at {dimension.dim_value}. Give an "
                    "example of at least 2 there, and name in dims every axis that must equal it."
                )
            dimension.dim_param = names.setdefault(dimension.dim_param, f"{each.name}_{axis}")
            sizes.setdefault(dimension.dim_param, given)
    return sizes


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter tells of its own workings, which the user has not asked for."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
