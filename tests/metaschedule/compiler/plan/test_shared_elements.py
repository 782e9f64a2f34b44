"""A packed copy follows its operand's own index."""

import math

import numpy as np
import pytest
import random_schedules
from fences import assert_computes

import metaschedule as ms
from metaschedule import te


def nibbles(m, n, k, group=32, shift=0, rows=1):
    x = te.placeholder((m, k), name="x")
    w = te.placeholder((n, (k + 1) // 2), "uint8", "w", constant=True)
    scales = te.placeholder(
        ((n + rows - 1) // rows, (k + shift) // group + 1), name="scales", constant=True
    )
    r = te.reduce_axis(k, "r")

    def element(i, j):
        weight = ((w[j, r // 2] >> (r % 2 * 4)) & 15).astype("float32") - 8
        return te.sum(x[i, r] * (weight * scales[j // rows, (r + shift) // group]), r)

    return ms.Workload([x, w, scales], [te.compute((m, n), element, "y")])


def test_narrow_weights_and_their_scales_do_not_grow():
    space, rng = ms.design_space(nibbles(1, 512, 4096)), np.random.default_rng(0)
    sizes = {"w_pack": [], "scales_pack": []}
    for candidate in [space.default(), *(space.sample(rng) for _ in range(40))]:
        lanes = [each for each in candidate.plan.loops if each.kind == "vectorized"]
        if not any(each.reduces for each in lanes):
            for each in candidate.plan.buffers:
                sizes.get(each.name, []).append(math.prod(each.shape))
    # Tiles that overhang the tensor add to it.
    for found, source in zip(sizes.values(), (512 * 2048, 512 * 128)):
        assert np.median(found) <= 1.25 * source and max(found) <= 3 * source


@pytest.mark.parametrize("seed", range(30))
def test_it_holds_the_right_elements_under_any_loops(seed):
    rng = np.random.default_rng(seed)
    m, n, k, group = (
        3,
        int(rng.integers(1, 40)),
        int(rng.integers(1, 80)),
        int(rng.choice([4, 6, 32])),
    )
    workload = nibbles(m, n, te.var("k", 1, 80) if seed % 3 == 0 else k, group, seed % 4 // 3, 2)
    moves = random_schedules.MOVES | {random_schedules.cache_read: 12, random_schedules.rfactor: 1}
    sch = random_schedules.random_schedule(workload, ms.Target(), seed, 10, moves)
    inputs = [
        rng.integers(0, 256 if info.dtype == "uint8" else 9, info.shape_at({"k": k})).astype(
            info.dtype
        )
        for info in workload.args_info[:-1]
    ]
    assert_computes(sch, inputs, workload.evaluate(*inputs))
