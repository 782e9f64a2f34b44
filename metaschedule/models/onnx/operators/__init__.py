"""ONNX operators as tensor expressions. To add one, write a function under `@converts`."""

from metaschedule.models.onnx.operators import (  # noqa: F401
    elementwise,
    indexing,
    layers,
    movement,
    quantization,
    reductions,
)
from metaschedule.models.onnx.operators.context import CONVERTERS

__all__ = ["CONVERTERS"]
