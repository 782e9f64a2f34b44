"""Products of quantised weights and of inputs that are rounded to bytes."""

import math

import numpy as np
import pytest
from fences import call
from gpu_cases import EMULATE, TARGET

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler.target import supported_isas

RNG = np.random.default_rng(0)


def case(m, n, k, bits, group, extreme=False):
    """The arguments, and the result as the manual describes it."""
    groups, run = -(-k // group), math.gcd(group, 32)
    numbers = RNG.integers(0, 2**bits, (n, groups, group))
    x = RNG.integers(-31, 32, (m, k)).astype("float32")
    x[:, ::run] = 31  # so that no value lies half way between two bytes
    if extreme:
        numbers[...], x[...] = 2**bits - 1, np.where(np.arange(m) % 2, -31, 31)[:, None]
    scales = RNG.uniform(0.5, 1, (n, groups)).astype("float32")
    w = (numbers if bits == 8 else numbers[..., ::2] | numbers[..., 1::2] << 4).astype("uint8")
    weights = ((numbers - 2 ** (bits - 1)) * scales[..., None]).reshape(n, -1)[:, :k]
    return [x, w, scales], (np.rint(x * 127 / 31) * 31 / 127 @ weights.T).astype("float32")


@pytest.mark.parametrize(
    ("m", "n", "k", "bits", "group"),
    [(7, 41, 96, 4, 32), (3, 16, 150, 4, 64), (1, 9, 24, 4, 8), (5, 19, 70, 8, 32)],
)
@pytest.mark.parametrize("rules", [ms.default_rules, ms.wide_rules])
def test_any_schedule_gives_the_rounded_product(m, n, k, bits, group, rules):
    rows = te.var("m", 1, 8) if m == 7 else m
    workload = ops.quantized_dense(rows, n, k, bits, group, activations="int8")
    space = ms.design_space(workload, rules=rules())
    for turn in range(5):
        trace = space.sample(RNG).trace
        kernel = ms.build(workload, trace, runtime=ms.Runtime(emulate=turn == 4))
        for extreme in (False, True):
            arguments, right = case(m, n, k, bits, group, extreme)
            (found,) = call(kernel, arguments, [right], extreme)
            np.testing.assert_allclose(found, right, 0, 2e-6 * abs(right).max(), err_msg=f"{trace}")


@pytest.mark.parametrize(
    ("cpu", "bits", "instruction"),
    [
        ("znver3", 4, "vpmaddubsw"),
        ("znver3", 8, "vpmaddwd"),
        ("skylake-avx512", 4, "vpmaddubsw"),
        ("znver4", 4, "vpdpbusd"),
        ("znver4", 8, "vpdpbusd"),
        ("neoverse-n1", 4, "sdot"),
    ],
)
def test_the_untuned_kernel_uses_the_instruction(cpu, bits, instruction):
    workload = ops.quantized_dense(8, 64, 128, bits, activations="int8")
    kernel = ms.build(workload, target=f"llvm -mcpu={cpu}", runtime=ms.Runtime(emulate=True))
    assert instruction in kernel.assembly
    arguments, right = case(8, 64, 128, bits, 32)
    np.testing.assert_allclose(kernel(*arguments), right, 0, 2e-6 * abs(right).max())


@pytest.mark.parametrize("target", [{"isa": supported_isas()[-1]}, TARGET])
def test_a_machine_without_an_instruction_computes_the_same(target):
    workload = ops.quantized_dense(3, 9, 64, activations="int8")
    arguments, right = case(3, 9, 64, 4, 32)
    found = ms.build(workload, target=target, runtime=EMULATE)(*arguments)
    np.testing.assert_allclose(found, right, 0, 2e-6 * abs(right).max())


def test_zeros_give_zero_and_nan_stays_in_its_row():
    (x, w, scales), right = case(4, 16, 64, 4, 32)
    x[0], x[1, 40], x[2, 3] = 0, np.nan, np.inf
    found = ms.build(ops.quantized_dense(4, 16, 64, activations="int8"))(x, w, scales)
    assert not found[0].any() and not np.isfinite(found[1:3]).any()
    np.testing.assert_allclose(found[3], right[3], 1e-4)


def test_tuning_finds_no_candidate_wrong():
    result = ms.tune(ops.quantized_dense(6, 48, 128, activations="int8"), 8)
    assert not [each.error for each in result.records if each.failed]
