"""What the default rules make of programs that they do not know by name."""

import numpy as np
import pytest
from fences import assert_computes

import metaschedule as ms
from metaschedule import ops, te

TARGETS = [{"mcpu": cpu, "num-cores": 4} for cpu in ("znver3", "skylake-avx512", "neoverse-n1")]


def samples(workload, count=30, target=TARGETS[0]):
    space, rng = ms.design_space(workload, target), np.random.default_rng(0)
    return [space.sample(rng) for _ in range(count)]


def blocks(candidate):
    return {each.block for each in candidate.plan.profiles}


def product_then(epilogue, k=300):
    a, b, r = (
        te.placeholder((20, k), name="a"),
        te.placeholder((k, 40), name="b"),
        te.reduce_axis(k),
    )
    y = te.compute((20, 40), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="y")
    return ms.Workload([a, b], te.compute((20, 40), lambda i, j: epilogue(y[i, j]), name="z"))


@pytest.mark.parametrize("target", TARGETS, ids=lambda each: each["mcpu"])
def test_the_default_product_fills_lanes_registers_and_threads(target):
    plan = ms.design_space(ops.matmul(512, 512, 512), target).default().plan
    (product,) = [each for each in plan.profiles if each.reduces]
    assert product.lanes * 4 == plan.target.vector_bytes and product.threads == 4
    assert product.full_points >= 8 and product.spills == 0


def test_a_light_epilogue_leaves_no_buffer_behind():
    for each in samples(product_then(lambda y: te.max(y, 0.0))):
        assert len(blocks(each) & {"y", "z"}) == 1


def test_an_epilogue_may_narrow_the_type_of_a_long_sum():
    workload = product_then(lambda y: (y * 0.25).astype("int8"))
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, shape).astype("float32") for shape in ((20, 300), (300, 40)))
    for each in samples(workload, 6, None):
        sch = each.trace.apply(ms.Schedule(workload))
        assert_computes(sch, [a, b], (a @ b * 0.25).astype("int8"))


def test_either_operand_may_be_packed_or_not():
    found = samples(ops.matmul(1024, 1024, 1024), 80)
    packed = {frozenset(blocks(each) - {"c"}) for each in found}
    assert {frozenset(), frozenset({"b_pack"}), frozenset({"a_pack", "b_pack"})} <= packed


def test_a_sum_of_everything_is_shared_among_threads_with_several_totals():
    profiles = [each for found in samples(ops.norm(512, 512)) for each in found.plan.profiles]
    assert any(each.threads > 1 and each.reduces_lanes and each.points > 2 for each in profiles)


def test_a_tiny_kernel_starts_no_threads():
    for each in samples(ops.matmul(8, 8, 8)):
        assert "parallel" not in {loop.kind for loop in each.plan.loops}


def test_names_do_not_change_the_space():
    renamed = ops.matmul(64, 64, 64)
    renamed.name = "softmax"
    assert [c.key for c in samples(renamed)] == [c.key for c in samples(ops.matmul(64, 64, 64))]


def test_a_range_from_one_is_offered_dot_products_too():
    t = te.var("t", 1, 128)
    found = samples(ops.batch_matmul(12, t, t, 64, b_t=True))
    assert {p.reduces_lanes for c in found for p in c.plan.profiles if p.reduces} == {False, True}


@pytest.mark.parametrize(("channels", "rows"), [(3, 8), (8, 1)])
def test_rows_far_shorter_than_a_vector_are_written_several_at_a_time(channels, rows):
    image = te.placeholder((20, 21, channels), name="image")
    padded = te.compute(
        (20, 23, channels),
        lambda h, w, c: te.if_then_else((w >= 1) & (w < 22), image[h, w - 1, c], 0.0),
    )
    workload = ms.Workload([image], [padded])
    assert {each.plan.profiles[0].full_points for each in samples(workload, 5)} == {rows}
    data = np.random.default_rng(0).random((20, 21, channels), "float32")
    for candidate in samples(workload, 3, target=None):
        sch = candidate.trace.apply(ms.Schedule(workload))
        assert_computes(sch, [data], np.pad(data, [(0, 0), (1, 1), (0, 0)]))


def test_groups_narrower_than_a_register_get_a_vector_of_their_own_width():
    def widths(groups):
        workload = ops.conv2d(1, 14, 14, 64, 64, kernel=3, padding=1, groups=groups)
        space = ms.design_space(workload, "llvm -mcpu=haswell -num-cores=2")
        choices = space.choices(space.default())
        (tiles,) = [each for each in choices if each.name == "conv.tile.co"]
        return {tile[-1] for tile in tiles.options}

    assert min(widths(16)) == 4 and min(widths(2)) == 8


def test_the_smallest_size_does_not_choose_the_default_of_a_range():
    def default(t):
        return ms.design_space(ops.batch_matmul(12, t, t, 64, b_t=True), TARGETS[1]).default()

    ranged = default(te.var("t", 1, 128)).at(t=128)
    assert ranged.plan.estimate() < 1.8 * default(128).plan.estimate()
