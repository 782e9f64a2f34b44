"""Operators that ONNX defines in terms of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from metaschedule.compiler.ir.dtypes import HALVES, INTEGERS
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.models.onnx.model_file import STANDARD_DOMAINS
from metaschedule.models.onnx.operators.context import DTYPES
from metaschedule.models.stages.context import Context, Unsupported
from metaschedule.models.stages.indexing import checked

_CODES = {name: code for code, name in DTYPES.items()}
_LOSSES = "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"


def is_function(node: Any) -> bool:
    import onnx

    if node.domain not in STANDARD_DOMAINS or not onnx.defs.has(node.op_type):
        return False
    schema: Any = onnx.defs.get_schema(node.op_type)
    return bool(schema.has_function or schema.has_context_dependent_function)


def prepared(context: Context, node: Any, inputs: Sequence[Any]) -> list[Any]:
    """The inputs for a function whose body would overflow on them, or take bad ones.

    Its results that have the first input's new type are to be cast back.
    """
    inputs, dtype = list(inputs), inputs[0].dtype
    if node.op_type == "Attention":
        if any(each.name == "scale" and each.f < 0 for each in node.attribute):
            raise Unsupported("a negative scale with a cache, a window, a cap or further outputs")
        if dtype in HALVES:  # the scores follow the queries, and a cache keeps its type
            inputs[0] = context.cast(inputs[0], "float32")
    elif node.op_type in _LOSSES and dtype in HALVES:
        inputs[::2] = [each and context.cast(each, "float32") for each in inputs[::2]]
    elif node.op_type == "Shrink" and dtype in INTEGERS:  # whose attributes are floats
        inputs[0] = context.cast(inputs[0], "float64")
    elif node.op_type == "RotaryEmbedding" and inputs[3:]:
        inputs[3] = checked(context, inputs[3], inputs[1].shape[0], from_end=False)
    return inputs


def body_of(node: Any, opset: int, inputs: Sequence[Tensor | None]) -> tuple[Any, int] | None:
    """The function with the node's attributes filled in, and the opset that it is written in."""
    import onnx

    try:
        schema: Any = onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        return None
    if fitting := [v for v in schema.context_dependent_function_opset_versions if v <= opset]:
        formals = [*schema.inputs, *schema.inputs[-1:] * len(inputs)]
        types = list(map(_type_of, inputs, formals))
        data = schema.get_context_dependent_function_with_opset_version(
            max(fitting), node.SerializeToString(), [each.SerializeToString() for each in types]
        )
    elif versions := schema.function_opset_versions:
        data = schema.get_function_with_opset_version(
            max((each for each in versions if each <= opset), default=min(versions))
        )
    else:
        return None
    function = onnx.FunctionProto.FromString(data)
    known = {name: each.default_value for name, each in schema.attributes.items()}
    known |= {each.name: each for each in node.attribute}
    for inner in function.node:
        for attribute in [each for each in inner.attribute if each.ref_attr_name]:
            name, value = attribute.name, known.get(attribute.ref_attr_name)
            if value is not None and value.type:
                attribute.CopyFrom(value)
                attribute.name = name
            else:
                inner.attribute.remove(attribute)
    own = [each.version for each in function.opset_import if not each.domain]
    return (function, max(own, default=opset)) if function.node else None


def _type_of(tensor: Tensor | None, formal: Any) -> Any:
    """A graph holds bool as uint8, which is taken for bool wherever that is allowed."""
    import onnx

    if tensor is None:
        return onnx.TypeProto()
    is_bool = tensor.dtype == "uint8" and "tensor(bool)" in formal.types
    shape = [n if isinstance(n, int) else None for n in tensor.shape]
    return onnx.helper.make_tensor_type_proto(_CODES["bool" if is_bool else tensor.dtype], shape)
