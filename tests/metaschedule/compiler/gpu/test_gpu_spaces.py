"""Both spaces give right kernels that NVIDIA's assembler takes, and the models can rank them."""

import numpy as np
import pytest
from gpu_cases import (
    EMULATE,
    HAS_PTXAS,
    OPERATORS,
    TARGET,
    assemble,
    assert_right,
    operator,
    traces,
)

import metaschedule as ms
from metaschedule import ops


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("name", OPERATORS)
def test_operators_match_the_oracle(name, symbolic):
    workload = operator(name, symbolic)
    for trace in traces(workload, TARGET, 1):
        assert_right(ms.build(workload, trace, TARGET, EMULATE), trace)


@pytest.mark.skipif(not HAS_PTXAS, reason="needs ptxas, from nvidia-cuda-nvcc")
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("workload", [ops.C2D(), ops.SFM(), ops.matmul(4096, 4096, 4096)], ids=repr)
def test_untuned_kernels_assemble_and_do_not_spill(workload, arch):
    registers, spills = assemble(ms.build(workload, target=f"cuda -arch={arch}").assembly, arch)
    assert registers and not spills


@pytest.mark.parametrize(
    "workload", [ops.softmax(8192, 1024), ops.layer_norm(8192, 1024)], ids=repr
)
def test_an_untuned_normalization_is_one_launch(workload):
    plan = ms.design_space(workload, TARGET).default().plan
    assert len({each.launch.block for each in plan.profiles}) == 1


def test_an_untuned_norm_fills_the_gpu_with_a_second_launch():
    plan = ms.design_space(ops.norm(4096, 4096), TARGET).default().plan
    assert [each.launch.blocks >= 64 for each in plan.profiles] == [True, False]


def test_only_the_default_space_hands_out_a_default():
    default, wide = (ms.load_plugin("space", e, ops.GMM(), TARGET) for e in ("default", "wide"))
    assert (default.name, wide.name, wide.default()) == ("default", "wide", None)
    assert default.candidate(default.default().decisions) == default.default()


@pytest.mark.parametrize("features", ["plan", "sequence"])
def test_a_model_learns_from_a_gpus_plans(features):
    space, rng = ms.load_plugin("space", "wide", ops.GMM(), TARGET), np.random.default_rng(0)
    candidates = [space.sample(rng) for _ in range(60)]
    threads = np.array([each.plan.profiles[0].launch.threads for each in candidates])
    model = ms.load_plugin("cost model", "xgboost", features=features)
    model.update([ms.Record(c, timings={(): (1e-6 * n,)}) for c, n in zip(candidates, threads)])
    assert np.corrcoef(model.predict(candidates), -np.log(threads))[0, 1] > 0.7
