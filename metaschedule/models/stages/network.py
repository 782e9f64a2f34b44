"""Name the stages of an imported model, and make them a graph's parts."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.core.errors import WorkloadError
from metaschedule.models.graph import tensors
from metaschedule.models.graph.calls import Interface
from metaschedule.models.graph.tensors import Appended, Constants
from metaschedule.models.stages.context import Context
from metaschedule.ops.stages import stage

_T = TypeVar("_T")


def name_stages(results: Iterable[Tensor], name: str, named: set[Tensor]) -> None:
    """Give `name`, as `kind@node`, to the stages behind `results` that are not yet in `named`."""
    for tensor in tensors.in_order(results, lambda e: () if e in named else tensors.reads(e)):
        if tensor not in named:
            named.add(tensor)
            tensor.name = name


def finish(
    context: Context, inputs: Mapping[str, Tensor], results: Sequence[tuple[str, Tensor]],
    booleans: Collection[str],
) -> tuple[Interface, list[Tensor], Constants]:  # fmt: skip
    """What defines a graph. `inputs` include the caches, and `booleans` names the bool tensors."""
    outputs = [stage(each.shape, each.__getitem__, name) for name, each in results]
    caches = {name: each for name, each in inputs.items() if each in context.caches}
    if caches:
        _check_caches(outputs, context.caches)
    given = {name: each for name, each in inputs.items() if name not in caches}
    interface = Interface(given, outputs, booleans, context.requirements, caches)
    interface.checks = [meaning for meaning, _ in context.checks]
    for each in outputs:
        each.name = f"copy@{each.name}"
    return interface, outputs + [flag for _, flag in context.checks], context.constants


def refusal(problems: Mapping[str, int]) -> WorkloadError:
    """One error for all that is not supported, given how often each occurs."""
    lines = [f"  {text} ({n} times)" if n > 1 else f"  {text}" for text, n in problems.items()]
    return WorkloadError("\n".join(["the model uses what is not supported:", *sorted(lines)]))


def caches_of(joins: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    """`joins` names the inputs that a model gives back with new rows at their end, and says how."""
    found: dict[str, _T] = {}
    for name, how in joins:
        if name in found:
            raise WorkloadError(f"the cache {name!r} is continued in two ways")
        found[name] = how
    if not found:
        raise WorkloadError(
            "past= is for a model with a cache: inputs of a symbolic length that it gives back "
            "with new rows joined to their end. This one has none."
        )
    return found


def _check_caches(outputs: Sequence[Tensor], caches: Collection[Tensor]) -> None:
    """Refuse a network whose past cannot stay where it is."""
    order = tensors.in_order(outputs)
    for each in set(order).intersection(caches):
        raise WorkloadError(f"the model reads its cache {each.name!r} before it has added to it")
    kept = [each for each in order if isinstance(each, Appended)]
    if not kept:
        raise WorkloadError("no output of the model depends on its cache")
    if len(kept) > len(caches) or len({linear(each._shape[0]) for each in kept}) > 1:
        raise WorkloadError("each cache of the model must grow once, and all by as many rows")
