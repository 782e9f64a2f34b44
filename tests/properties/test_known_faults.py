"""Kinds of fault that other tuners have shipped, each with a small input that would show it."""

import numpy as np
import pytest
from fences import assert_computes, call
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.models.deploy.selection import Selection, kernel_of


def whole_numbers(*shape, dtype="float32", low=-8, high=8):
    return np.array(np.random.default_rng(shape).integers(low, high, shape), dtype)


def test_a_tail_guard_survives_compute_at():
    x, k = te.placeholder((101, 101)), te.reduce_axis(101)
    sums = te.compute((101,), lambda i: te.sum(x[i, k], axis=k), name="sums")
    sch = ms.Schedule(ms.Workload([x], te.compute((101,), lambda i: sums[i], name="copy")))
    _, inner = sch.split(sch.get_loops("copy")[0], [None, 100])
    sch.compute_at("sums", inner)
    a = whole_numbers(101, 101)
    assert_computes(sch, [a], a.sum(1))


@pytest.mark.parametrize("place", range(4))
def test_a_cached_region_may_start_below_zero(place):
    x = te.placeholder((224, 224))

    def pad(i, j):
        inside = te.all(i >= 1, i < 225, j >= 1, j < 225)
        return te.if_then_else(inside, x[i - 1, j - 1], te.min_value("float32"))

    padded, r, s = te.compute((226, 226), pad, name="padded"), te.reduce_axis(3), te.reduce_axis(3)
    pool = te.compute((224, 224), lambda i, j: te.max(padded[i + r, j + s], axis=[r, s]), "pool")
    sch = ms.Schedule(ms.Workload([x], pool))
    sch.compute_inline("padded")
    sch.compute_at(sch.cache_read("pool", 0), sch.get_loops("pool")[place])
    a = whole_numbers(224, 224, low=-100, high=0)
    windows = sliding_window_view(np.pad(a, 1, constant_values=-np.inf), (3, 3))
    assert_computes(sch, [a], windows.max((2, 3)))


@pytest.mark.parametrize("second", [0, 1])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("reducer", ["sum", "max"])
def test_the_bound_holds_after_two_rfactors(reducer, first, second):
    x, k = te.placeholder((129,)), te.reduce_axis(129)
    y = te.compute((), lambda: getattr(te, reducer)(x[k], axis=k), name="y")
    sch = ms.Schedule(ms.Workload([x], y))
    loops = sch.split(sch.get_loops("y")[0], [None, 8])
    sch.rfactor(loops[first])
    sch.rfactor(sch.split(loops[1 - first], [None, 2])[second])
    a = np.arange(-129, 0, dtype="float32")
    assert_computes(sch, [a], np.array(getattr(a, reducer)()))


@pytest.mark.parametrize("vector", [False, True])
def test_a_write_back_stops_at_the_end(vector):
    x = te.placeholder((28,), "int32")
    sch = ms.Schedule(ms.Workload([x], te.compute((28,), lambda i: x[i] + 1, name="y")))
    outer, inner = sch.split(sch.get_loops("y")[0], [None, 16])
    copy = sch.cache_write("y")
    sch.reverse_compute_at(copy, outer)
    if vector:
        sch.vectorize(inner)
        sch.vectorize(sch.get_loops(copy)[-1])
    a = whole_numbers(28, dtype="int32")
    assert_computes(sch, [a], a + 1)


def test_a_guard_survives_reverse_inlining():
    x = te.placeholder((64,))
    b = te.compute((64,), lambda i: 2 * x[i], name="b")
    sch = ms.Schedule(ms.Workload([x], te.compute((64,), lambda i: b[i] + 1, name="c")))
    sch.split(sch.get_loops("b")[0], [None, 48])
    sch.reverse_compute_inline("c")
    a = whole_numbers(64)
    assert_computes(sch, [a], 2 * a + 1)


def test_a_transpose_survives_reverse_inlining():
    x, w, k = te.placeholder((5, 7)), te.placeholder((7, 3)), te.reduce_axis(7)
    y = te.compute((5, 3), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k))
    sch = ms.Schedule(ms.Workload([x, w], te.compute((3, 5), lambda i, j: y[j, i], name="t")))
    sch.reverse_compute_inline("t")
    a, b = whole_numbers(5, 7), whole_numbers(7, 3)
    assert_computes(sch, [a, b], (a @ b).T)


def test_a_race_is_refused():
    sch = ms.Schedule(ops.matmul(4, 4, 4))
    _, j, k = sch.get_loops(sch.block_names[-1])
    with pytest.raises(ms.ScheduleError, match="carries a sum"):
        sch.parallel(k)
    with pytest.raises(ms.ScheduleError, match="carries a sum"):
        sch.parallel(sch.fuse(j, k))


@pytest.mark.parametrize("size", [1, 1021, 1024])
def test_the_region_of_a_symbolic_extent(size):
    n = te.var("n")
    a, b = te.placeholder((n,)), te.placeholder((n,))
    c = te.compute((n,), lambda i: a[i] + b[i], name="c")
    d = te.compute((n,), lambda i: c[i] + c[i], name="d")
    sch = ms.Schedule(ms.Workload([a, b], te.compute((n,), lambda i: d[i] + a[i], name="e")))
    sch.reverse_compute_at("e", sch.split(sch.get_loops("d")[0], [None, 32])[0])
    first, second = whole_numbers(2, size)
    assert_computes(sch, [first, second], 3 * first + 2 * second)


def test_scalars_are_tuned_stored_and_changed(tmp_path):
    x, alpha, offset = te.placeholder((100,), name="x"), te.scalar(), te.scalar("int64", "offset")
    y = te.compute((64,), lambda i: alpha * x[i + offset])
    workload = ms.Workload([x, alpha, offset], y)
    assert ms.tune(workload, trials=2, database=tmp_path / "t.db", strategy="random").best
    stored = ms.Database(tmp_path / "t.db").records()[0].candidate.workload
    kernel, a = ms.compile(stored, database=tmp_path / "t.db"), whole_numbers(100)
    for scale, start in ((0.5, 0), (-3, 36)):
        assert_array_equal(kernel(a, scale, start), scale * a[start : start + 64])
    for start in (-1, 37, 2**63 - 1, -(2**63)):
        with pytest.raises(ms.ArgumentError, match=r"outside the shape \(100\) of 'x'"):
            kernel(a, 1.0, start)


def test_a_kernel_is_right_outside_its_tuned_range(tmp_path):
    workload = ops.matmul(te.var("n", 512, 1024), 20, 12)
    ms.tune(workload, trials=3, database=tmp_path / "t.db", strategy="random")
    kernel = ms.compile(workload, database=tmp_path / "t.db")
    assert kernel.records
    for size in (0, 1, 3, 127, 2000):
        a, b = whole_numbers(size, 12), whole_numbers(12, 20)
        assert_array_equal(call(kernel, [a, b], [a @ b], at_end=True)[0], a @ b)


def test_a_prime_size_is_offered_register_tiles():
    space, rng = ms.design_space(ops.matmul(229, 229, 229)), np.random.default_rng(0)
    tiles = {}
    for candidate in (space.sample(rng) for _ in range(40)):
        loops = [each for each in candidate.plan.loops if not each.reduces]
        if any(each.kind == "vectorized" for each in loops):
            tiles |= {each.extent: candidate for each in loops if each.kind == "unrolled"}
    assert len(tiles.keys() - {1, 229}) >= 3
    a, b = whole_numbers(2, 229, 229)
    kernel = ms.build(space.workload, tiles[max(tiles)].trace)
    assert_array_equal(call(kernel, [a, b], [a], at_end=True)[0], a @ b)


@pytest.mark.parametrize("shape", [(0, 4), (1,), ()])
def test_degenerate_shapes(shape):
    x, y = te.placeholder(shape), te.placeholder(shape)
    workload = ms.Workload([x, y], te.compute(shape, lambda *i: x[i] + y[i]))
    a, b = np.full(shape, 2, "float32"), np.full(shape, 3, "float32")
    best = ms.tune(workload, trials=2, strategy="random").best
    for trace in (None, ms.Trace(), best.candidate.trace):
        assert_array_equal(
            ms.build(workload, trace)(a, b), np.full(shape, 5, "float32"), strict=True
        )


def attention(q, k, v):
    t = q.shape[1]
    scores = np.where(np.tri(t, dtype=bool), q @ k.swapaxes(1, 2) / q.shape[2] ** 0.5, -np.inf)
    weights = np.exp(scores - scores.max(2, keepdims=True, initial=-np.inf))
    return weights @ v / weights.sum(2, keepdims=True)


def assert_attends(kernel):
    for t in (0, 1, 5, 16, 37, 150):
        q, k, v = np.random.default_rng(t).standard_normal((3, 2, t, 16), "float32")
        assert_allclose(call(kernel, [q, k, v], [q], at_end=True)[0], attention(q, k, v), atol=1e-5)


def test_causal_attention_tunes_over_a_range(tmp_path):
    workload = ops.attention(2, te.var("t", 1, 64), 16, causal=True)
    result = ms.tune(workload, trials=3, database=tmp_path / "t.db", strategy="random")
    assert all(record.seconds for record in result.records)
    assert_attends(ms.compile(workload, database=tmp_path / "t.db"))


def test_the_space_of_causal_attention_has_all_stages_under_one_tile_of_rows():
    workload = ops.attention(2, te.var("t", 1, 64), 16, causal=True)
    space, rng = ms.design_space(workload), np.random.default_rng(0)

    def is_fused(candidate):
        """One nest but for packed copies, and no buffer that grows with the square of t."""
        roots = [nest for nest in candidate.plan._roots if not nest.block.packs]
        shapes = [each.shape for each in candidate.at(t=1009).plan.buffers]
        return len(roots) == 1 and max(map(np.prod, shapes)) < 1009**2 / 4

    fused = next(filter(is_fused, (space.sample(rng) for _ in range(300))))
    assert_attends(ms.build(workload, fused.trace))


def assert_freezes(sch, arguments, expected):
    """The first input is the constant `w`."""
    assert_computes(sch, arguments, expected)
    frozen = ms.build(sch.workload, sch.trace).freeze(w=arguments[0])
    assert_array_equal(call(frozen, arguments[1:], [expected], at_end=True)[0], expected)


@pytest.mark.parametrize("attach", [False, True])
def test_what_is_prepared_finds_its_inputs_prepared(attach):
    w, x = te.placeholder((8,), name="w", constant=True), te.placeholder((8,))
    table = te.compute((8,), lambda i: i.astype("float32"), name="table")
    a = te.compute((8,), lambda i: w[i] * table[i], name="a")
    b = te.compute((8,), lambda i: a[i] + 1, name="b")
    c = te.compute((8,), lambda i: b[7 - i], name="c")
    sch = ms.Schedule(ms.Workload([w, x], te.compute((8,), lambda i: c[i] + x[i])))
    if attach:
        sch.reverse_compute_at("b", sch.get_loops("a")[0])
    first, second = whole_numbers(2, 8)
    assert_freezes(sch, [first, second], (first * np.arange(8, dtype="float32") + 1)[::-1] + second)


def test_a_packed_constant_that_grows_with_a_size_is_not_prepared():
    n = te.var("n")
    w = te.placeholder((40,), name="w", constant=True)
    a = te.compute((40,), lambda i: 2 * w[i], name="a")
    sch = ms.Schedule(ms.Workload([w, n], te.compute((n,), lambda i: a[i], name="b")))
    sch.compute_at("a", sch.split(sch.get_loops("b")[0], [None, 4])[0])
    sch.cache_read("a", 0, pack=True)
    weights = whole_numbers(40)
    assert_freezes(sch, [weights, 39], 2 * weights[:39])


def test_variants_that_share_packed_constants_each_find_their_own_layout():
    workload, target = ops.dense(te.var("m", 1, 64), 52, 37), ms.Target()
    space, rng = ms.design_space(workload, target), np.random.default_rng(0)
    plans = [space.sample(rng).plan for _ in range(8)]
    rule = 7
    for number in reversed(range(7)):
        rule = (0, 3 * number + 1, number, rule)
    kernel = kernel_of(workload, target, ms.Runtime(), Selection(plans, rule=rule))
    assert kernel._code.prepared
    for size in range(1, 24, 3):
        arguments = [whole_numbers(*info.shape_at({"m": size})) for info in workload.args_info[:-1]]
        names = [info.name for info in workload.args_info[1:-1]]
        frozen = kernel.freeze(**dict(zip(names, arguments[1:])))
        assert_array_equal(frozen(arguments[0]), workload.evaluate(*arguments))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
@pytest.mark.parametrize("shape", [(32, 16), (35, 18), (16, 3)])
def test_blocks_are_transposed_without_reading_past_the_edge(shape, dtype):
    rows, columns = shape
    x, a = te.placeholder(shape, dtype), whole_numbers(*shape, dtype=dtype)
    turned = ms.Workload([x], te.compute((columns, rows), lambda i, j: x[j, i]))
    assert_computes(ms.design_space(turned).default().trace.apply(ms.Schedule(turned)), [a], a.T)

    sch = ms.Schedule(ops.matmul(rows, rows, columns, b_t=True, dtype=dtype))
    i, j, k = sch.get_loops("c")
    j0, j1 = sch.split(j, [None, 16])
    sch.reorder(j0, i, k, j1)
    sch.vectorize(j1)
    sch.cache_read("c", 1, pack=True)
    assert_computes(sch, [a, a], a.astype(sch.workload.args_info[-1].dtype) @ a.T)


def test_a_divided_symbolic_index_needs_no_more_than_its_tensor():
    n = te.var("n", 1, 8)
    x = te.placeholder((2, n))
    twice = te.compute((2, n), lambda i, j: 2 * x[i, j], name="twice")
    wide = te.compute((2, 3 * n), lambda i, j: twice[i, j // 3], name="wide")
    sch = ms.Schedule(ms.Workload([x], wide))
    sch.compute_at("twice", sch.get_loops("wide")[0])
    assert sch.plan.at(n=5).scratch_bytes == 5 * 4
    a = whole_numbers(2, 5)
    assert_computes(sch, [a], np.repeat(2 * a, 3, axis=1))
