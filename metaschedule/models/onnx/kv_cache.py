"""Find the key-value cache of an ONNX decoder: inputs that come back with new rows at their end."""

from __future__ import annotations

from typing import Any, NamedTuple

from metaschedule.models.stages import network


class CacheInput(NamedTuple):
    """The axis along which it grows, and the outputs that are the longer one."""

    axis: int
    outputs: list[str]


def find(model: Any) -> dict[str, CacheInput]:
    inputs = {each.name: each.type.tensor_type.shape.dim for each in model.graph.input}
    original: dict[str, str] = {}  # of a value that is only passed on
    joins: list[tuple[str, str, int]] = []
    for node in model.graph.node:
        given = [original.get(each, each) for each in node.input]
        if node.op_type in ("Identity", "Concat") and len(given) == 1:
            original |= dict(zip(node.output, given))
        elif node.op_type == "Concat" and len(given) == 2:
            axes = [each.i for each in node.attribute if each.name == "axis"]
            joins += zip(given, node.output, axes)
        elif node.op_type == "Attention":
            joins += zip(given[4:6], node.output[1:3], (2, 2))
    found = []
    for name, joined, axis in joins:
        outputs = [e.name for e in model.graph.output if original.get(e.name, e.name) == joined]
        shape = inputs.get(name, ())
        if outputs and -len(shape) <= axis < len(shape):
            if shape[axis].HasField("dim_value") and shape[axis].dim_value >= 0:
                continue
            found.append((name, CacheInput(axis % len(shape), outputs)))
    return network.caches_of(found)
