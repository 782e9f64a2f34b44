"""The two network baselines, and the arrays that a DataLoader takes."""

import fakes
import made_up
import numpy as np
import pytest
import torch

import metaschedule as ms
from metaschedule.database import parts


def records(m):
    return [
        ms.Record(each, timings={(): (fakes.bowl(fakes.tile_of(each)),)})
        for each in fakes.tiles(8, 8)(fakes.matmul(m))
    ]


@pytest.mark.parametrize("name", ["tenset-mlp:features=sequence,width=32", "tlp:width=16"])
def test_a_network_ranks_another_workload_and_leaves_pytorch_as_it_was(name):
    models = [ms.load_plugin("cost model", f"{name},epochs=100") for _ in range(2)]
    state, threads, held = torch.get_rng_state(), torch.get_num_threads(), records(56)
    with torch.no_grad():
        for model in models:
            model.update(records(32) + records(48))
        first, second = (model.predict([each.candidate for each in held]) for model in models)
    assert made_up.agreement(models[0], held) > 0.8 and np.array_equal(first, second)
    assert torch.equal(state, torch.get_rng_state()) and torch.get_num_threads() == threads


@pytest.mark.parametrize("name", ["tenset-mlp", "tlp"])
def test_a_network_drives_a_search(name):
    result = fakes.tune(trials=40, strategy="evolutionary", cost_model=name, batch_size=8)
    assert len(result.records) == 40 and result.best.cost < 1.1e-3


@pytest.mark.parametrize("options", ["width=6", "epochs=0", "seed=x"])
def test_a_bad_option_is_named(options):
    with pytest.raises(ms.ArgumentError, match=options.partition("=")[0]):
        ms.load_plugin("cost model", f"tlp:{options}")


def test_a_data_loader_takes_the_arrays(tmp_path):
    parts.write(tmp_path / "a.xz", [(each, "train") for each in records(32)])
    arrays = ms.types.Dataset("a", parts.read(tmp_path / "a.xz")).arrays("train")
    batch = next(iter(torch.utils.data.DataLoader(arrays, batch_size=10)))
    assert batch["trace"].shape == (10, 4, 5) and batch["loops"].shape == (10, 5, 8)
    assert batch["features"].dtype == batch["speed"].dtype == torch.float32
    assert np.array_equal(batch["seconds"], arrays.seconds[:10])
