"""ATen operators as stages. To add one, write a function under `@converts`."""

from metaschedule.models.pytorch.operators import (
    elementwise,
    images,
    indexing,
    layers,
    movement,
    reductions,
    segments,
)
from metaschedule.models.pytorch.operators.context import CONVERTERS

__all__ = [
    "CONVERTERS", "elementwise", "images", "indexing", "layers", "movement", "reductions",
    "segments",
]  # fmt: skip
