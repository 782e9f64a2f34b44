"""ONNX operators as tensor expressions. To add one, write a function under `@converts`."""

from metaschedule.models.onnx.operators import (
    elementwise,
    layers,
    movement,
    quantization,
    reductions,
    resize,
    scatter,
    slicing,
)
from metaschedule.models.onnx.operators.context import CONVERTERS, Context, Unsupported

__all__ = [
    "CONVERTERS",
    "Context",
    "Unsupported",
    "elementwise",
    "layers",
    "movement",
    "quantization",
    "reductions",
    "resize",
    "scatter",
    "slicing",
]
