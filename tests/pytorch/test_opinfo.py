"""A seeded sample of PyTorch's OpInfo database. `experiments/correctness` runs all of it."""

import random

import opinfo_cases
import pytest
import torch
from opinfo_cases import OPERATORS, outcome, samples
from torch.testing._internal.opinfo.core import SampleInput

# So many operators, with one sample each, and the least share of those that must be right.
_PARTS = [
    ("float32", False, 120, 0.85), ("float16", False, 40, 0.7), ("float64", False, 40, 0.7),
    ("int64", False, 40, 0.7), ("float32", True, 20, 0.7), ("float16", True, 20, 0.7),
]  # fmt: skip


@pytest.mark.parametrize(("dtype", "reference", "count", "least"), _PARTS)
def test_samples_are_right_or_refused(dtype, reference, count, least):
    names, found = (
        random.Random(f"{dtype} {reference}").sample(sorted(OPERATORS), len(OPERATORS)),
        {},
    )
    while len(found) < count:
        name = names.pop()
        for sample in samples(name, dtype, reference, most=1).values():
            found[name] = outcome(name, sample)
    assert {name: each for name, each in found.items() if each[0] in ("wrong", "error")} == {}
    assert sum(kind == "right" for kind, _ in found.values()) >= least * count


@pytest.mark.parametrize(
    "spoil", [lambda y: y * 1.0001, lambda y: y.double(), lambda y: y[None], lambda y: y / 0 * 0]
)
def test_a_wrong_result_is_seen(spoil, monkeypatch):
    monkeypatch.setattr(opinfo_cases, "imported", lambda *_: lambda x: [spoil(x.exp())])
    assert outcome("exp", SampleInput(torch.tensor([1.0, 2.0])))[0] == "wrong"


def test_a_decomposition_that_differs_from_eager_is_refused():
    sample = SampleInput(torch.tensor([0.1, 0.2, 0.4, 0.8]), args=(torch.tensor([1, 1, -1, 0]),))
    assert outcome("nn.functional.multilabel_margin_loss", sample)[0] == "refused"
