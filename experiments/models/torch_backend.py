"""`torch.compile` with our back end, frozen and not, beside PyTorch's default one and eager.

It needs the extra `torch`, `transformers` and a C++ compiler. Nothing is tuned. The run resumes.
With names, nothing is published.
"""

import argparse
import json
import warnings

import numpy as np
import torch

from experiments.harness.publishing import cached, geomean, publish, source, table
from experiments.models.graphs import alternately
from experiments.models.pretrained import MODELS, chosen, inputs_of, module_of

TOKENS, ROUNDS = 128, 5
WAYS = {
    "Frozen": {"backend": "metaschedule", "options": {"freeze": True}},
    "Unfrozen": {"backend": "metaschedule"},
    "PyTorch's default": {},
}


def seconds(name):
    """Of each way and then of eager, once all have given eager's values."""
    module = module_of(name)
    module.config.use_cache = False
    inputs = {key: torch.from_numpy(each) for key, each in inputs_of(name, TOKENS).items()}
    torch.compiler.reset()
    engines = [torch.compile(module, dynamic=False, **how) for how in WAYS.values()]
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "a part of the model runs in PyTorch")
        right = module(**inputs)[0].numpy()
        for engine in engines:
            found = engine(**inputs)[0].numpy()
            np.testing.assert_allclose(found, right, rtol=0, atol=1e-3 * np.abs(right).max())
        return alternately([*engines, module], inputs, ROUNDS)


def main():
    names, results = chosen(argparse.ArgumentParser(description=__doc__)).names, {}
    for name in names or MODELS:
        if not (path := cached(f"backend-{name}.json")).exists():
            path.write_text(json.dumps(seconds(name)))
        results[MODELS[name].title] = json.loads(path.read_text())
        print(name, path.read_text(), flush=True)
    rows = [[title, *(f"{each * 1e3:.1f}" for each in own)] for title, own in results.items()]
    speeds = [geomean(own[2] / own[way] for own in results.values()) for way in range(4)]
    rows.append(["Speed over the default", *(f"{each:.2f}×" for each in speeds)])
    text = table(["Model, ms", *WAYS, "Eager"], rows)
    text += f"\n\nPyTorch {torch.__version__}. {source()}"
    print(text) if names else publish("results/models.md", "torch-backend", text)


if __name__ == "__main__":
    main()
