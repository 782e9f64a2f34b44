"""Find a decoder's cache. One of Hugging Face's `transformers` first gets it as plain tensors."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from metaschedule import te
from metaschedule.core.errors import ArgumentError, WorkloadError
from metaschedule.models.pytorch.operators.movement import passed_on
from metaschedule.models.pytorch.sizes import Sizes
from metaschedule.models.pytorch.tracing import Trace
from metaschedule.models.stages import network
from metaschedule.models.stages.context import Unsupported

AXIS = 2  # of the positions, in (batch, heads, positions, width)
MASK = "attention_mask"  # which covers the past too
_TOKENS = ("input_ids", "inputs_embeds")
_ARGUMENTS = ("cache", "past_key_values")


def cache_argument(module: Any) -> str | None:
    """The name under which the module takes and gives an object that holds its cache."""
    parameters = inspect.signature(module.forward).parameters
    names = [each for each in _ARGUMENTS if each in parameters]
    return names[0] if names and hasattr(module, "config") else None


def unfolded(
    module: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dims: Mapping[str, dict[int, Any]],
    lengths: Any,
) -> tuple[Any, dict[str, Any], dict[str, dict[int, Any]]]:
    """A module that takes a dict of tensors, an example of that, and the sizes of their axes."""
    argument = str(cache_argument(module))
    given = dict(zip(inspect.signature(module.forward).parameters, args)) | dict(kwargs)
    if given.pop(argument, None) is not None:
        raise ArgumentError(f"with past=, leave {argument!r} out of the example inputs")
    fixed = {name: each for name, each in given.items() if not torch.is_tensor(each)}
    fixed |= {"use_cache": True, "return_dict": True}
    tensors = {name: each for name, each in given.items() if name not in fixed}
    if not tensors.keys() & _TOKENS:
        raise ArgumentError(f"the example inputs of a decoder need {' or '.join(_TOKENS)}")
    with torch.no_grad():
        cache: Any = getattr(module(**tensors, **fixed), argument, None)
    try:
        layers = [(each.keys, each.values) for each in cache.layers]
        past = {  # longer than the example, lest PyTorch take both lengths for one size
            f"past_{number}_{part}": torch.cat([each, each], AXIS)
            for number, pair in enumerate(layers)
            for part, each in zip(("key", "value"), pair)
        }
    except (AttributeError, TypeError, IndexError):
        raise WorkloadError(
            f"{type(module).__name__} gives no cache with keys and values for each layer"
        ) from None
    batch = next(({0: axes[0]} for axes in dims.values() if 0 in axes), {})
    dims = {**dims, **{name: batch | {AXIS: lengths} for name in past}}
    if MASK in tensors:
        tensors[MASK] = tensors[MASK].repeat(1, 3)
        dims[MASK] = batch | {1: lengths}
    kind, names = type(cache), list(past)

    class Decoder(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.inner = module

        def forward(self, inputs: dict[str, Any]) -> Any:
            inputs = dict(inputs)
            rows, held = [inputs.pop(name) for name in names], kind()
            for each in rows:  # with one symbol for all, PyTorch works each shape out only once
                torch._check(each.shape[AXIS] == rows[0].shape[AXIS])
            for number, (keys, values) in enumerate(zip(rows[::2], rows[1::2])):
                held.update(keys, values, number)
            results = dict(self.inner(**inputs, **fixed, **{argument: held}))
            after = results.pop(argument).layers
            return *results.values(), *[e for each in after for e in (each.keys, each.values)]

    return Decoder(), tensors | past, dims


def relate(shapes: dict[str, list[Any]], sizes: dict[str, Any]) -> None:
    """State what the trace may not have seen: all have one batch, and the mask covers all rows."""
    tokens = next(shapes[name] for name in shapes if name in _TOKENS)
    for shape in shapes.values():
        if shape and isinstance(shape[0], str) and isinstance(tokens[0], str):
            shape[0] = tokens[0]
    if MASK in shapes:
        shapes[MASK][1] = f"{MASK}_1"
        sizes[f"{MASK}_1"] = f"{shapes['past_0_key'][AXIS]} + {tokens[1]}"
    for unused in sizes.keys() - {each for shape in shapes.values() for each in shape}:
        del sizes[unused]


def find(trace: Trace) -> tuple[dict[str, int], list[Any]]:
    """The axis of each input that comes back with new rows at its end, and the other results."""
    shapes = {name: [te.var() for _ in fake.shape] for name, fake in trace.inputs.items()}
    sizes, names = Sizes(trace.symbols(shapes)), {id(e): n for n, e in trace.inputs.items()}
    sources: dict[int, int] = {}  # of a value that is only passed on
    joins: dict[int, tuple[str, int]] = {}
    for call in trace.calls:
        with contextlib.suppress(Unsupported):  # which the importer reports
            if (source := passed_on(call, sizes)) is not None:
                sources[id(call.result)] = sources.get(id(source), id(source))
            elif call.op is torch.ops.aten.cat.default and len(call.args[0]) == 2:
                old, axis = call.args[0][0], [*call.args, 0][1] % call.result.ndim
                name = names.get(sources.get(id(old), id(old)))
                if name and not isinstance(old.shape[axis], int):
                    joins[id(call.result)] = name, axis
    origins = [sources.get(id(each), id(each)) for each in trace.results]
    axes = network.caches_of(joins[each] for each in dict.fromkeys(origins) if each in joins)
    return axes, [each for each, origin in zip(trace.results, origins) if origin not in joins]
