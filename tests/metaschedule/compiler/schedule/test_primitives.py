"""The loop nest that each primitive leads to, and what each refuses."""

# ruff: noqa: E501  (golden loop nests keep their lines whole)

import textwrap

import pytest

import metaschedule as ms
from metaschedule import te

TARGET = "llvm -mcpu=haswell -num-cores=2"


def dense(m=20, n=24, k=10):
    x, w = te.placeholder((m, k), name="x"), te.placeholder((k, n), name="w", constant=True)
    r = te.reduce_axis(k, "k")
    y = te.compute((m, n), lambda i, j: te.sum(x[i, r] * w[r, j], axis=r), name="y")
    z = te.compute((m, n), lambda i, j: te.max(y[i, j], 0), name="z")
    sch = ms.Schedule(ms.Workload([x, w], z), TARGET, seed=0)
    return sch, *sch.get_loops(sch.get_block("y"))


def blur():
    x = te.placeholder((34,), name="x")
    b = te.compute((34,), lambda i: 2 * x[i], name="b")
    c = te.compute((32,), lambda j: b[j] + b[j + 2], name="c")
    sch = ms.Schedule(ms.Workload([x], c), TARGET, seed=0)
    return sch, *sch.get_loops(sch.get_block("c"))


def assert_nest(sch, text):
    assert str(sch) == textwrap.dedent(text).strip()


def test_a_register_tile_with_packing_and_a_fused_epilogue():
    sch, i, j, k = dense(n=32)
    (i0, i1), (j0, j1) = sch.split(i, [None, 6]), sch.split(j, [None, 16])
    sch.reorder(j0, i0, k, i1, j1)
    sch.parallel(sch.fuse(j0, i0))
    sch.unroll(i1)
    sch.vectorize(j1)
    sch.reverse_compute_inline("z")
    sch.cache_read("y", 1, pack=True)
    assert_nest(
        sch,
        """
        # w_pack: float32[2, 10, 2, 8], prepared
        for k in range(10):
            for j0 in range(2):
                for j1_0 in unroll(2):
                    for j1_1 in vector(8):
                        w_pack[j0, k, j1_0, j1_1] = w[k, 16 * j0 + 8 * j1_0 + j1_1]
        for j0 in parallel(2):
            for i0 in parallel(4):
                for k in range(10):
                    for i1 in unroll(6):
                        for j1_0 in unroll(2):
                            for j1_1 in vector(8):
                                if 6 * i0 + i1 < 20: z[6 * i0 + i1, 16 * j0 + 8 * j1_0 + j1_1] += x[6 * i0 + i1, k] * w_pack[j0, k, j1_0, j1_1]
                                at the end: z[6 * i0 + i1, 16 * j0 + 8 * j1_0 + j1_1] = max(z[6 * i0 + i1, 16 * j0 + 8 * j1_0 + j1_1], 0)
        """,
    )


def test_a_symbolic_extent_splits():
    sch, i, _, _ = dense(m=te.var("m", 1, 64))
    outer, _ = sch.split(i, [None, 4])
    sch.reverse_compute_at("z", outer)
    assert (sch.get(outer).extent, sch.get(outer).largest) == (None, 16)
    assert_nest(
        sch,
        """
        # y: float32[4, 24], shared
        for i0 in range((m + 3) // 4):
            for i1 in range(4):
                for j in range(24):
                    for k in range(10):
                        if 4 * i0 + i1 < m: y[i1, j] += x[4 * i0 + i1, k] * w[k, j]
            for i in range(4):
                for j in range(24):
                    if 4 * i0 + i < m: z[4 * i0 + i, j] = max(y[i, j], 0)
        """,
    )


def test_compute_at_shrinks_the_producer_to_what_is_read():
    sch, j = blur()
    sch.compute_at("b", sch.split(j, [None, 8])[0])
    assert_nest(
        sch,
        """
        for j0 in range(4):
            # b: float32[10], shared
            for i in range(10):
                b[i] = 2 * x[8 * j0 + i]
            for j1 in range(8):
                c[8 * j0 + j1] = b[j1] + b[j1 + 2]
        """,
    )


def test_inlining_and_caches():
    sch, j = blur()
    sch.compute_inline("b")
    outer, _ = sch.split(j, [None, 8])
    sch.compute_at(sch.cache_read("c", 0), outer)
    sch.reverse_compute_at(sch.cache_write("c"), outer)
    assert_nest(
        sch,
        """
        # c_local: float32[8], shared
        for j0 in range(4):
            # x_cache: float32[10], shared
            for a0 in range(10):
                x_cache[a0] = x[8 * j0 + a0]
            for j1 in range(8):
                c_local[j1] = 2 * x_cache[j1] + 2 * x_cache[j1 + 2]
            for j in range(8):
                c[8 * j0 + j] = c_local[j]
        """,
    )


def test_rfactor():
    sch, _, _, k = dense()
    sch.reverse_compute_inline("z")
    sch.rfactor(sch.split(k, [None, 4])[1], factor_axis=-1)
    assert_nest(
        sch,
        """
        # y_rf: float32[20, 24, 4], shared
        for i in range(20):
            for j in range(24):
                for k0 in range(3):
                    for k1 in range(4):
                        if k1 + 4 * k0 < 10: y_rf[i, j, k1] += x[i, k1 + 4 * k0] * w[k1 + 4 * k0, j]
        for i in range(20):
            for j in range(24):
                for k1 in range(4):
                    z[i, j] += y_rf[i, j, k1]
                    at the end: z[i, j] = max(z[i, j], 0)
        """,
    )


@pytest.mark.parametrize(
    ("factors", "extents"), [([None, 6], [4, 6]), ([3, None], [3, 7]), ([2, 2, 5], [2, 2, 5])]
)
def test_split_rounds_up(factors, extents):
    sch, i, _, _ = dense()
    assert [sch.get(loop).extent for loop in sch.split(i, factors)] == extents


def test_an_inner_loop_splits_unevenly_too():
    sch, i, _, _ = dense()
    inner = sch.split(i, [None, 5])[1]
    assert [sch.get(loop).extent for loop in sch.split(inner, [None, 2])] == [3, 2]


def test_what_a_rule_can_ask():
    sch, _, _, k = dense()
    y = sch.get_block("y")
    info = sch.get(y)
    assert [(a.name, a.extent, a.reduces) for a in info.axes] == [
        ("i", 20, False), ("j", 24, False), ("k", 10, True)
    ]  # fmt: skip
    assert [(e.buffer, e.strides, e.constant) for e in info.reads] == [
        ("x", {"i": 10, "k": 1}, False), ("w", {"k": 24, "j": 1}, True)
    ]  # fmt: skip
    assert (info.reducer, info.lanes, info.is_output, info.is_plain) == ("sum", 8, False, True)
    assert [sch.get(each).name for each in sch.get_consumers(y)] == ["z"]
    assert sch.get_producers(y) == [] and sch.get(k).reduces


def test_a_copy_is_independent_and_shares_handles():
    sch, i, _, _ = dense()
    other, before = sch.copy(), str(sch)
    other.parallel(i)
    assert str(sch) == before != str(other)


def twice(sch, loop):
    sch.split(loop, [None, 2])
    sch.split(loop, [None, 2])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, i, j, k: s.get_block("yy"), "Did you mean 'y'"),
        (lambda s, i, j, k: s.parallel(k), r"carries a sum.\nUse rfactor\(k\) first, .* i, j"),
        (lambda s, i, j, k: s.split(i, [2, 4]), "cover 8 of its 20"),
        (lambda s, i, j, k: s.split(i, [None, None]), "at most one of them None"),
        (lambda s, i, j, k: s.split(i, [None, 0]), "positive"),
        (lambda s, i, j, k: s.split(i, [None, 2**41]), "limits"),
        (lambda s, i, j, k: s.split(i, [None] + [1] * 64), "limits"),
        (lambda s, i, j, k: s.split("y", [None, 2]), "expected a loop"),
        (lambda s, i, j, k: twice(s.copy(), i), "has been split"),
        (lambda s, i, j, k: s.fuse(i, k), "next to each other"),
        (lambda s, i, j, k: s.reorder(i, i), "distinct loops of one block"),
        (lambda s, i, j, k: s.rfactor(i), "no reduction"),
        (lambda s, i, j, k: s.rfactor(k, 3), "factor_axis"),
        (lambda s, i, j, k: s.compute_inline("y"), "carries a sum"),
        (lambda s, i, j, k: s.compute_inline("z"), "writes an output"),
        (lambda s, i, j, k: s.compute_at("z", i), "reverse_compute_at"),
        (lambda s, i, j, k: s.compute_at("y", i), "inside itself"),
        (lambda s, i, j, k: s.reverse_compute_at("z", k), "not finished there"),
        (lambda s, i, j, k: s.reverse_compute_inline("y"), "not elementwise"),
        (lambda s, i, j, k: s.cache_read("y", 2), r"It reads 0 \(x\), 1 \(w\)"),
        (lambda s, i, j, k: s.cache_write("y", 0, "shared"), "storage scope"),
        (lambda s, i, j, k: s.annotate("y", "unroll", -1), "0..512"),
        (lambda s, i, j, k: s.annotate("y", "note", object()), "a trace holds"),
        (lambda s, i, j, k: s.sample_perfect_tile(i, 2, decision=[3, 7]), "does not multiply"),
        (lambda s, i, j, k: s.sample_tile(i, 9), "1 to 8 levels"),
        (lambda s, i, j, k: s.sample_categorical([1, 2], [1]), "one weight for each"),
        (lambda s, i, j, k: s.sample_categorical([1, 2], decision=2), "an index below 2"),
        (lambda s, i, j, k: s.sample_categorical("ab"), "a list of candidates"),
        (lambda s, i, j, k: s.sample_compute_location("y", decision=9), "the locations"),
    ],
)
def test_a_refused_step_says_why_and_changes_nothing(step, message):
    sch, *loops = dense()
    before = str(sch), sch.trace
    with pytest.raises(ms.ScheduleError, match=message):
        step(sch, *loops)
    assert (str(sch), sch.trace) == before


@pytest.mark.parametrize(
    "step",
    [
        lambda sch, loop: sch.split(loop, [4, None]),
        lambda sch, loop: sch.sample_perfect_tile(loop, 2),
        lambda sch, loop: sch.unroll(loop),
    ],
)
def test_what_needs_a_static_extent_says_so(step):
    sch, i, _, _ = dense(m=te.var("m"))
    with pytest.raises(ms.ScheduleError, match="symbolic"):
        step(sch, i)


def test_perfect_tiles_divide_and_the_others_need_not():
    sch, i, j, _ = dense(m=229)
    perfect = {tuple(map(sch.get, sch.sample_perfect_tile(j, 2, 8))) for _ in range(60)}
    assert perfect == {(24, 1), (12, 2), (8, 3), (6, 4), (4, 6), (3, 8)}
    loose = {tuple(map(sch.get, sch.sample_tile(i, 2, 16))) for _ in range(100)}
    assert {(None, 4), (None, 8), (None, 16)} <= loose and max(size for _, size in loose) == 16


def test_a_categorical_draw_follows_its_weights_and_keeps_its_types():
    sch, *_ = dense()
    assert {sch.get(sch.sample_categorical([4, 8, 16], [1, 0, 1])) for _ in range(30)} == {4, 16}
    assert sch.get(sch.sample_categorical([False, True], decision=1)) is True
    assert type(sch.get(sch.sample_categorical([0, 1], decision=1))) is int
    assert list(map(sch.get, sch.sample_categorical([(1, 2), (3, 4)], decision=1))) == [3, 4]


@pytest.mark.parametrize(("decision", "shapes"), [(-2, []), (-1, [(34,)]), (0, [(3,)])])
def test_a_sampled_location_is_inline_the_root_or_a_loop(decision, shapes):
    sch, _ = blur()
    sch.compute_at("b", sch.sample_compute_location("b", decision=decision))
    assert [each.shape for each in sch.plan.buffers if each.name == "b"] == shapes
