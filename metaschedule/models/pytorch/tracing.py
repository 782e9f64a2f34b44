"""Trace a module with `torch.export`, into ATen calls that change nothing in place."""

from __future__ import annotations

import contextlib
import logging
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental import _config as shape_config
from torch.utils._pytree import tree_map_only

from metaschedule.core.errors import WorkloadError
from metaschedule.models.pytorch.calls import calls_of, tensors_in, value_of


class Example(NamedTuple):
    """A module, its arguments, and a name for each tensor among those."""

    module: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    names: list[str]

    @property
    def tensors(self) -> dict[str, Any]:
        return dict(zip(self.names, tensors_in((self.args, self.kwargs)), strict=True))

    def resized(self, shapes: Mapping[str, Sequence[int]]) -> Example:
        """A trace reads no values, so the new tensors have none."""
        names = iter(self.names)
        args, kwargs = tree_map_only(
            torch.Tensor, lambda old: old.new_empty(shapes[next(names)]), (self.args, self.kwargs)
        )
        return self._replace(args=args, kwargs=kwargs)


@contextlib.contextmanager
def settings() -> Iterator[None]:
    """PyTorch must record what it assumes of a size of 1, and not tell of its own workings."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.inference_mode(False),
            torch.no_grad(),
            shape_config.patch(backed_size_oblivious=True),
        ):
            yield
    finally:
        logging.disable(before)


class Trace:
    """The `calls` that give the `results` from the `inputs`, all in fake tensors.

    `weights` has the real tensor for the id of each other one. `varying` names the symbolic axes.
    """

    def __init__(self, example: Example, varying: Mapping[str, Collection[int]]) -> None:
        program = _exported(example, varying)
        nodes, signature = list(program.graph.nodes), program.graph_signature
        held, given = program.state_dict | program.constants, []
        self.weights: dict[int, Any] = {}
        for spec, node in zip(signature.input_specs, nodes):
            if spec.kind is InputKind.USER_INPUT:
                given.append(value_of(node))
            elif spec.target in held:
                self.weights[id(value_of(node))] = held[spec.target]
        for spec in signature.output_specs:
            if spec.kind is not OutputKind.USER_OUTPUT:
                raise WorkloadError(_side_effect(example.module, spec))
        self.inputs = dict(zip(example.names, tensors_in(given), strict=True))
        self.calls = calls_of(program.graph)
        self.results = [e for e in torch.fx.map_arg(nodes[-1].args[0], value_of) if e is not None]
        self.fake_mode = torch._guards.detect_fake_mode([value_of(each) for each in nodes])

    @property
    def guards(self) -> list[Any]:
        """What PyTorch has assumed of the sizes so far, as SymPy's conditions."""
        known = getattr(self.fake_mode, "shape_env", None)
        return [each.expr for each in known.guards] if known else []

    def symbols(self, shapes: Mapping[str, Sequence[Any]]) -> dict[Any, Any]:
        """For each of PyTorch's symbols, the size that stands at its place in `shapes`."""
        return {
            size.node._expr: shapes[name][axis]
            for name, fake in self.inputs.items()
            for axis, size in enumerate(fake.shape)
            if not isinstance(size, int) and size.node._expr.is_Symbol
        }


def _exported(example: Example, varying: Mapping[str, Collection[int]]) -> Any:
    (module, args, kwargs, _), free = example, torch.export.ShapesCollection()
    for name, axes in varying.items():
        free[example.tensors[name]] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    try:
        shapes = free.dynamic_shapes(module, args, kwargs) if varying else None
        program = torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=False)
        # A second trace turns changes in place into values, and autocast into conversions.
        if torch.is_autocast_enabled("cpu") or not all(map(_is_plain, program.graph.nodes)):
            return program.run_decompositions({})
        return program
    except Exception as error:
        cause = error.__cause__ or error
        reason = f"{type(cause).__name__}: {cause}".strip().partition("\n")[0]
        if "DataDependent" in reason:
            reason = f"its Python takes a path that depends on data. {reason}"
        raise WorkloadError(f"PyTorch cannot export {type(module).__name__}: {reason}") from error


def _is_plain(node: Any) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return not node.target._schema.is_mutable or node.target is torch.ops.aten.detach_.default
    return not isinstance(node.target, torch._ops.HigherOrderOperator)


def _side_effect(module: Any, output: Any) -> str:
    if output.kind is OutputKind.USER_INPUT_MUTATION:
        return "the module changes an input as it runs"
    if output.target is None:
        return "the module has a side effect, such as printing"
    owner = module.get_submodule(output.target.rpartition(".")[0])
    advice = (
        "Call .eval() first." if owner.training else "A graph keeps no state: use torch.compile."
    )
    return f"the module changes {output.target!r} as it runs. {advice}"
