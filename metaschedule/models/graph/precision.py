"""Let a graph's products and convolutions multiply in bfloat16, and sum in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import numpy_type
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.models.graph import attention, tensors
from metaschedule.models.graph.tensors import Constants
from metaschedule.ops import stages

HALF = "bfloat16"
_FEWEST_STEPS = 32  # of a sum that gains more than rounding its input costs


def in_bfloat16(outputs: Sequence[Tensor], constants: Constants) -> list[Tensor]:
    """Attention stays fused. Winograd's form saves more as it is, and would magnify rounding."""
    readers = tensors.consumers(outputs)
    fused = {stage for each in attention.find(readers) for stage in (each.scores, each.result)}
    copies: dict[Tensor, Tensor] = {}

    def narrow(tensor: Tensor) -> Tensor:
        if tensor in constants:
            rounded = constants[tensor].astype(numpy_type(HALF))
            return tensors.add_constant(constants, rounded, tensor.name)
        return stages.stage(tensor.shape, lambda i: tensor[i].astype(HALF), HALF)

    replacements = {}
    for stage in readers:
        if stage in fused or tensors.kind(stage).startswith("winograd") or not _gains(stage):
            continue
        narrowed = {}
        for each in tensors.factors(stage):
            if each.buffer not in copies:
                copies[each.buffer] = narrow(each.buffer)
            narrowed[each] = nodes.cast(nodes.load(copies[each.buffer], each.args), "float32")
        replacements[stage] = tensors.edited(stage, narrowed)
    return tensors.substitute(outputs, replacements)


def _gains(stage: Tensor) -> bool:
    """Whether it is a long float32 product in which each operand is used for several results."""
    operands = tensors.factors(stage)
    steps = math.prod(
        linear(each.extent).static or _FEWEST_STEPS for each in tensors.reduced(stage)
    )
    shared = all(set(stage._axes) - set(nodes.variables(each)) for each in operands)
    plain = {each.dtype for each in operands} == {"float32"} == {stage.dtype}
    return plain and steps >= _FEWEST_STEPS and (shared or len(tensors.reduced(stage)) == 1)
