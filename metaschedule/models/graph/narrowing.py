"""Keep a decoder's weights in a half type, where that holds every one of them exactly.

Many language models are trained in a half type, and widened when they are loaded. One token reads
each weight once, so half the bytes take half the time. Sums stay float32, and no result changes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import numpy_type
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.nodes import Load, Node
from metaschedule.models.graph import tensors
from metaschedule.models.graph.tensors import Alias, Constants

_LEAST_ELEMENTS = 1 << 16
_TRIED_FIRST = 8  # rows, which tell most weights that do not fit


def narrow_weights(outputs: Sequence[Tensor], constants: Constants) -> list[Tensor]:
    readers, narrow = tensors.consumers(outputs), {}
    for tensor, array in tensors.in_use(outputs, constants).items():
        loaded = all(each and not isinstance(each, Alias) for each in readers[tensor])
        if loaded and (exact := _narrowed(array)) is not None:
            narrow[tensor] = tensors.add_constant(constants, exact, tensor.name)

    def widened(load: Load) -> Node:
        return nodes.cast(nodes.load(narrow.get(load.buffer, load.buffer), load.args), load.dtype)

    replacements = {
        stage: tensors.restage(stage, tensors.map_loads(tensors.term(stage), widened))
        for stage in dict.fromkeys(reader for each in narrow for reader in readers[each])
        if stage is not None
    }
    return tensors.substitute(outputs, replacements)


def _narrowed(array: np.ndarray) -> np.ndarray | None:
    if array.dtype != "float32" or array.size < _LEAST_ELEMENTS:
        return None
    with np.errstate(over="ignore"):
        for dtype in map(numpy_type, ("bfloat16", "float16")):
            if np.array_equal(array[:_TRIED_FIRST].astype(dtype), array[:_TRIED_FIRST]):
                narrow = array.astype(dtype)
                if np.array_equal(narrow, array):
                    return narrow
    return None
