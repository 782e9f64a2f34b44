"""Import an ONNX model."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.core.errors import FormatError, WorkloadError
from metaschedule.models.graph import tensors
from metaschedule.models.graph.calls import Interface
from metaschedule.models.graph.graph import Graph
from metaschedule.models.onnx import kv_cache, model_file
from metaschedule.models.onnx.model_file import STANDARD_DOMAINS
from metaschedule.models.onnx.operators import CONVERTERS, functions
from metaschedule.models.onnx.operators.context import OnnxContext, dtype_of
from metaschedule.models.stages import network
from metaschedule.models.stages.context import Unsupported
from metaschedule.models.stages.inputs import shapes


def from_onnx(
    path: Any, dims: Mapping[str, Any] | None = None, winograd: bool = True, past: Any = None
) -> Graph:
    """The graph of an ONNX file, or of an `onnx.ModelProto`.

    `dims` gives each symbolic dimension a number, a range `(low, high)` or a list of sizes to tune
    for, a `te.var`, or a sum of others as text. One without a name is called after its place:
    `input_0`. With `past`, the lengths to tune for, a decoder keeps its cache in place, and the
    inputs and outputs that held it are gone.
    """
    name = Path(path).stem if isinstance(path, str | os.PathLike) else "model"
    graph = Graph.__new__(Graph)
    graph._define(name, *_convert(model_file.load(path), dict(dims or {}), past), winograd)
    return graph


def _convert(
    model: Any, dims: dict[str, Any], past: Any
) -> tuple[Interface, list[Tensor], tensors.Constants]:
    from onnx import numpy_helper

    context, problems = OnnxContext(model_file.opset_of(model)), Counter[str]()
    caches = {} if past is None else kv_cache.find(model)
    presents = {name for each in caches.values() for name in each.outputs}
    results = [each for each in model.graph.output if each.name not in presents]
    needed, nodes = {each.name for each in results}, []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            nodes.append(node)
    values: dict[str, Tensor | None] = {}  # None: it follows from a problem
    for each in model.graph.initializer:
        try:
            if each.name in needed:
                values[each.name] = context.constant(numpy_helper.to_array(each))
        except (Unsupported, ValueError, TypeError, KeyError, OSError) as error:
            values[each.name] = None
            problems[f"weights: {error}"] += 1
    weights = {each.name for each in model.graph.initializer}
    declared = [each for each in model.graph.input if each.name not in weights]
    inputs = {}
    axes = {name: each.axis for name, each in caches.items()}
    dimensions = {each.name: _dimensions(each) for each in declared}
    for each, shape in zip(declared, shapes(context, dimensions, dims, axes, past)):
        try:
            dtype = dtype_of(each.type.tensor_type.elem_type).replace("bool", "uint8")
            values[each.name] = inputs[each.name] = te.placeholder(shape, dtype, each.name)
        except Unsupported as error:
            values[each.name] = None
            problems[f"input {each.name!r}: {error}"] += 1
    named = {*context.constants, *inputs.values()}
    context.caches = {inputs[name]: axis for name, axis in axes.items() if name in inputs}
    for node in reversed(nodes):
        values |= dict.fromkeys(filter(None, node.output))
        try:
            values |= _node(context, node, values, needed, named)
        except Unsupported as error:
            problems[f"{_operator(node)}: {error}".removesuffix(": ")] += 1
    outputs = []
    for each in results:
        if (value := values.get(each.name)) is not None:
            outputs.append((each.name, value))
        elif not problems:
            raise FormatError(f"nothing in the model computes its output {each.name!r}")
    if problems:
        raise network.refusal(problems)
    ends = [*declared, *model.graph.output]
    booleans = {each.name for each in ends if each.type.tensor_type.elem_type == 9}
    return network.finish(context, inputs, outputs, booleans)


def _dimensions(value: Any) -> list[Any]:
    """Each dimension's number, or its name."""
    if value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape"):
        raise WorkloadError(f"input {value.name!r} must declare its number of dimensions")
    return [
        d.dim_value
        if d.HasField("dim_value") and d.dim_value >= 0
        else d.dim_param or f"{value.name}_{p}"
        for p, d in enumerate(value.type.tensor_type.shape.dim)
    ]


def _operator(node: Any) -> str:
    return str(node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}")


def _is_plain(node: Any, attributes: Mapping[str, Any]) -> bool:
    """Our form of `Attention` has no cache, window or cap. ONNX's own serves for those."""
    windows = [attributes.get(f"{side}_window_size", -1) for side in ("left", "right")]
    more = any(node.input[4:]) or any(node.output[1:]) or attributes.get("softcap")
    return node.op_type != "Attention" or not (more or windows != [-1, -1])


def _expanded(context: OnnxContext, node: Any, given: list[Any]) -> list[Any]:
    """The outputs of an operator that ONNX defines as a function."""
    inputs = functions.prepared(context, node, given)
    found = functions.body_of(node, context.opset, inputs)
    if found is None:
        raise Unsupported
    (function, opset), outer = found, context.opset
    values = {name: each for name, each in zip(function.input, inputs) if each is not None}
    context.opset = opset
    try:
        for inner in function.node:
            inner.input[:] = [
                "" if e in function.input and e not in values else e for e in inner.input
            ]
            try:
                values |= _node(
                    context, inner, values, set(), {*context.constants, *values.values()}
                )
            except Unsupported as error:
                raise Unsupported(f"its {inner.op_type}: {error}".removesuffix(": ")) from None
    finally:
        context.opset = outer
    results = [values.get(name) for name in function.output][: len(node.output)]
    wide, dtype = inputs[0].dtype, given[0].dtype
    return [context.cast(e, dtype) if e is not None and e.dtype == wide else e for e in results]


def _node(
    context: OnnxContext, node: Any, values: Mapping[str, Any], needed: set[str], named: set[Tensor]
) -> dict[str, Tensor]:
    """The node's outputs by name; nothing if an input is missing for an earlier problem."""
    if _operator(node) not in CONVERTERS and not functions.is_function(node):
        raise Unsupported
    given = list(node.input)
    while given and not given[-1]:
        given.pop()
    for name in filter(None, given):
        if name not in values or name in node.output:
            raise FormatError(
                f"node {node.name!r} reads {name!r}, which nothing before it computes"
            )
    if any(values[name] is None for name in filter(None, given)):
        return {}
    context.operator, context.outputs = node.op_type, list(node.output)
    try:
        attributes = {each.name: _attribute(each) for each in node.attribute}
        if node.op_type != "Constant":  # whose empty list is a value
            attributes = {name: v for name, v in attributes.items() if not _is_empty(v)}
        inputs = list(map(values.get, given))
        if _operator(node) in CONVERTERS and _is_plain(node, attributes):
            results = CONVERTERS[_operator(node)](context, *inputs, **attributes)
        else:
            results = _expanded(context, node, inputs)
    except (
        WorkloadError,
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        if unknown := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
            raise Unsupported(f"the attribute {unknown[1]}") from None
        if "positional argument" in str(error):
            raise Unsupported(f"{len(given)} inputs") from None
        if missing := re.search(r"required keyword-only arguments?: '(\w+)'", str(error)):
            raise Unsupported(f"invalid, since the attribute {missing[1]} is missing") from None
        raise Unsupported(f"these inputs or attributes: {error}") from error
    results = [results] if isinstance(results, Tensor) else results
    if needed.intersection(node.output[len(results) :]):
        raise Unsupported(f"more outputs than {len(results)}")
    label = f"{node.op_type}@{node.name or node.output[0]}"
    network.name_stages([each for each in results if each is not None], label, named)
    return {name: tensor for name, tensor in zip(node.output, results) if name}


def _is_empty(attribute: Any) -> bool:
    """Some exporters write an attribute that they leave at its default as "" or []."""
    return attribute is None or (isinstance(attribute, str | list) and not attribute)


def _attribute(attribute: Any) -> Any:
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value
