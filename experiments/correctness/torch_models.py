"""Do public pretrained models match PyTorch, through `from_torch` and through `torch.compile`?

It downloads them, and needs the extra `torch` and `transformers`. Nothing is tuned or timed. With
names, nothing is published.
"""

import argparse
import warnings

import numpy as np
import torch

import metaschedule as ms
from experiments.harness.publishing import publish, source, table
from experiments.models.pretrained import LENGTHS, MODELS, chosen, inputs_of, module_of


def errors(name):
    """The largest error over the largest value, by each way. A text model runs at a new length."""
    module = module_of(name)
    module.config.use_cache = False
    example, inputs = (
        {key: torch.from_numpy(each) for key, each in inputs_of(name, length).items()}
        for length in (8, 13)
    )
    dims = None if MODELS[name].shape else {key: {1: LENGTHS} for key in example}
    with torch.no_grad(), warnings.catch_warnings(record=True, action="always") as told:
        right = module(**inputs)[0].numpy()
        found = [ms.compile(ms.from_torch(module, example, dims))(**inputs)[0]]
        found.append(torch.compile(module, backend="metaschedule")(**inputs)[0].numpy())
    left = [str(each.message) for each in told if "runs in PyTorch" in str(each.message)]
    print(name, *left, flush=True)
    return *(f"{np.abs(e - right).max() / np.abs(right).max():.0e}" for e in found), len(left)


def main():
    names = chosen(argparse.ArgumentParser(description=__doc__)).names
    header = ["Model", "`from_torch`", "`torch.compile`", "Parts left to PyTorch"]
    text = table(header, [[MODELS[name].title, *errors(name)] for name in names or MODELS])
    print(text) if names else publish(
        "results/correctness.md", "torch-models", f"{text}\n\n{source()}"
    )


if __name__ == "__main__":
    main()
