"""Run a function of tensors by `from_torch` or by the back end, as a user would."""

import warnings

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import metaschedule as ms


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *x):
        return self.function(*x)


def as_tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def imported(module, example, dims=None):
    """The compiled graph, as a function of tensors that gives a list of them."""
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    with warnings.catch_warnings(action="ignore"):
        model = ms.compile(ms.from_torch(module, tuple(example), dims))

    def run(*inputs):
        named = {info.name: each for info, each in zip(model.inputs, inputs, strict=True)}
        return list(map(as_tensor, model(**named)))

    return run


def compiled(function, example, dims=None, whole=True):
    """The same by the back end, which must leave nothing to PyTorch if `whole`."""
    torch.compiler.reset()
    fast = torch.compile(function, backend="metaschedule", dynamic=bool(dims), fullgraph=whole)

    def run(*inputs):
        with warnings.catch_warnings(action="ignore"):
            if whole:
                warnings.filterwarnings("error", "a part of the model runs in PyTorch")
            return tree_leaves(fast(*inputs))

    return run
