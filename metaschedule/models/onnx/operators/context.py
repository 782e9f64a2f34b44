"""What the converters of ONNX operators share.

A converter takes the context, then the node's inputs, with None for one that is left out, then its
attributes as keywords. An attribute that it does not name makes the node unsupported, and an empty
one counts as left out. An attribute that later opsets made an input is one parameter, which may be
given either way.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from metaschedule.models.stages.context import Context, Unsupported

CONVERTERS: dict[str, Callable[..., Any]] = {}
DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 16: "bfloat16",
}  # fmt: skip
_F = TypeVar("_F", bound=Callable[..., Any])


class OnnxContext(Context):
    """With the model's `opset`, and the names of the `outputs` of the node at hand."""

    def __init__(self, opset: int) -> None:
        super().__init__()
        self.opset = opset
        self.outputs: list[str] = []


def converts(*operators: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        CONVERTERS.update(dict.fromkeys(operators, function))
        return function

    return register


def dtype_of(code: int) -> str:
    if code not in DTYPES:
        from onnx import TensorProto

        known = code in TensorProto.DataType.values()
        raise Unsupported(f"type {TensorProto.DataType.Name(code).lower() if known else code}")
    return DTYPES[code]


def single(value: float) -> float:
    """The default of an attribute. Those are float32, even in a graph of float64."""
    return float(np.float32(value))
