"""Attention and its variants run a block of rows at a time, and give what the oracle gives."""

import numpy as np
import pytest
from attention_variants import VARIANTS
from fences import call

import metaschedule as ms
from metaschedule import ops, te


def arguments(workload, seed=0, **sizes):
    rng = np.random.default_rng(seed)
    return [
        rng.standard_normal(each.shape_at(sizes), "float32").astype(each.dtype)
        if each.as_json()[0] == "TENSOR"
        else int(rng.integers(-5, 40))
        for each in workload.args_info[:-1]
    ]


def assert_right(kernel, workload, inputs, expected=None, tolerance=2e-5):
    expected = workload.evaluate(*inputs) if expected is None else expected
    (found,) = call(kernel, inputs, [expected], at_end=True)
    found, expected = found.astype("float64"), expected.astype("float64")
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def steps(candidate):
    return {each.kind for each in candidate.trace.instructions}


def by_rows(space, seed):
    """A sample in blocks of rows, which skips what it can."""

    def choose(choice):
        return True if choice.name.endswith((".by_rows", ".skip")) else None

    rng = np.random.default_rng(seed)
    samples = (space.sample(rng, choose) for _ in range(100))
    return next(each for each in samples if "reorder_storage" in steps(each))


@pytest.mark.parametrize("space", ["default", "wide"])
@pytest.mark.parametrize("name", VARIANTS)
def test_variants_are_right(name, space):
    seed = list(VARIANTS).index(name)
    symbolic = (seed + (space == "wide")) % 2
    workload = VARIANTS[name](te.var("t", 1, 30) if symbolic else 55)
    candidate = by_rows(ms.load_plugin("space", space, workload, ms.Target()), seed)
    assert ("skip_masked" in steps(candidate)) == (name != "padded")
    kernel = ms.build(workload, candidate.trace)
    for t in (0, 1, 19, 150) if symbolic else (55,):
        assert_right(kernel, workload, arguments(workload, t, t=t))


@pytest.mark.parametrize("name", ["causal", "where", "padded"])
def test_the_untuned_default_has_scratch_that_grows_with_t(name):
    plan = ms.design_space(VARIANTS[name](te.var("t", 1, 4096))).default().plan
    small, large = (plan.at(t=t).scratch_bytes for t in (4096, 16384))
    assert small < 4096 * 4096 and large <= 4 * small


def test_symbolic_queries_keep_other_sketches_but_not_for_the_default():
    workload = ops.attention(8, te.var("t", 1, 2048), 64, True, queries=te.var("n", 1, 2048))
    space, rng = ms.design_space(workload, "llvm -num-cores=2"), np.random.default_rng(0)
    assert not all("reorder_storage" in steps(space.sample(rng)) for _ in range(20))
    assert space.default().plan.at(t=8192, n=8192).scratch_bytes < 8192 * 8192


def test_the_exponentials_take_the_place_of_the_scores():
    workload = ops.attention(1, 600, 8, causal=True)
    candidate = by_rows(ms.design_space(workload), 0)
    rows = [each for each in candidate.plan.buffers if each.shape[:2] == (1, 600)]
    assert [each.name for each in rows if each.scope != "argument"] == ["scaled"]
    assert_right(ms.build(workload, candidate.trace), workload, arguments(workload))


def test_no_candidate_for_long_attention_stores_its_scores():
    rng = np.random.default_rng(0)
    for t in (2048, 16384):
        space = ms.design_space(ops.attention(8, t, 64, causal=True), "llvm -num-cores=2")
        assert all(space.sample(rng).plan.scratch_bytes < 16_000 * t for _ in range(10))


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_other_types_with_grouped_heads_and_a_short_query(dtype):
    workload = ops.attention(4, 70, 8, True, dtype, kv_heads=2, queries=33)
    candidate = by_rows(ms.design_space(workload), 0)
    assert "skip_masked" in steps(candidate)
    kernel, tolerance = ms.build(workload, candidate.trace), 1e-12 if dtype == "float64" else 1e-2
    assert_right(kernel, workload, arguments(workload), tolerance=tolerance)


@pytest.mark.parametrize("name", ["strict", "where_window"])
def test_infinities_and_nan(name):
    workload = VARIANTS[name](70)
    kernel = ms.build(workload, by_rows(ms.design_space(workload), 1).trace)
    for value in (np.nan, np.inf, -np.inf):
        for place in range(3):
            inputs = arguments(workload)
            inputs[place][0, 40, 3] = value
            assert_right(kernel, workload, inputs)


def _two_layers():
    x, w, u = (te.placeholder(shape) for shape in ((256, 16), (16, 256), (256, 16)))
    hidden = te.einsum("ik,kj->ij", x, w)
    relu = te.compute(hidden.shape, lambda i, j: te.max(hidden[i, j], 0))
    return ms.Workload([x, w, u], [te.einsum("ij,jd->id", relu, u)])


def _with_its_weights():
    q, k, v = (te.placeholder((256, 16)) for _ in range(3))
    weights = ms.topi.nn.softmax(te.einsum("ir,jr->ij", q, k))
    return ms.Workload([q, k, v], [te.einsum("ij,jd->id", weights, v), weights])


@pytest.mark.parametrize(
    "make", [_two_layers, _with_its_weights, lambda: ops.attention(8, 256, 16, True, queries=1)]
)
def test_other_programs_keep_their_space(make):
    workload = make()
    rules = [each for each in ms.default_rules() if each.name not in ("masks", "row-blocks")]
    ours, plain = ms.design_space(workload), ms.design_space(workload, rules=rules)
    assert ours.sample(np.random.default_rng(0)) == plain.sample(np.random.default_rng(0))
