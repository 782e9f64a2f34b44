"""TVM's scripts and printed traces run as they are."""

import gzip
import json
from unittest.mock import Mock

import numpy as np
import pytest
from tvm_workloads import TRACES, WORKLOADS

import metaschedule as ms
from metaschedule import te

ROWS = [json.loads(line) for line in gzip.decompress(TRACES.read_bytes()).splitlines()]


def fresh(name="matmul"):
    *inputs, output = WORKLOADS[name](te)
    return ms.Schedule(ms.Workload(inputs, output), seed=0)


def replayed(name, text):
    sch = fresh(name)
    exec(text, {"sch": sch, "tvm": Mock()})
    return sch


def assert_right(sch):
    workload, rng = sch.workload, np.random.default_rng(0)
    inputs = [rng.random(list(map(int, e.shape)), "float32") for e in workload.args_info[:-1]]
    kernel = ms.build(workload, ms.Trace.from_json(sch.trace.as_json()))
    np.testing.assert_allclose(kernel(*inputs), workload.evaluate(*inputs), rtol=1e-4)


def extents(sch, block):
    return [sch.get(loop).extent for loop in sch.get_loops(block)]


@pytest.mark.parametrize("name", WORKLOADS)
def test_traces_that_tvm_printed_give_the_right_result(name):
    texts = [row["trace"] for row in ROWS if row["workload"] == name]
    assert len(texts) >= 9
    for number, text in enumerate(texts):
        sch = replayed(name, text)
        assert replayed(name, str(sch.trace)).plan.key == sch.plan.key
        assert_right(sch)
        if number % 3 == 0:
            assert_right(replayed(name, text.partition("sch.enter_postproc()")[0]))


def test_a_rewritten_layout_is_a_packed_copy():
    text = next(row["trace"] for row in ROWS if row["workload"] == "matmul_free")
    assert "transform_layout" in text
    sch = replayed("matmul_free", text)
    assert "B_pack" in sch.block_names and "B_cache" not in sch.block_names


def test_either_spelling_gives_one_trace():
    ours, theirs = fresh(), fresh()
    block = ours.get_block("C")
    i, j, _ = ours.get_loops(block)
    _, i1 = ours.split(i, ours.sample_perfect_tile(i, 2, decision=[1, 48]))
    ours.compute_at(ours.cache_read(block, 1), ours.fuse(i1, j))
    ours.annotate(block, "unroll", 4)

    theirs.work_on("main")
    block = theirs.get_sblock(name="C", func_name="main")
    i, j, _ = theirs.get_loops(block=block)
    tile = theirs.sample_perfect_tile(loop=i, n=2, max_innermost_factor=-1, decision=[1, 48])
    _, i1 = theirs.split(loop=i, factors=tile, preserve_unit_iters=True, disable_predication=True)
    copy = theirs.cache_read(block, read_buffer_index=1, consumer_blocks=[block])
    theirs.compute_at(block=copy, loop=theirs.fuse(i1, j, preserve_unit_iters=True), index=-1)
    theirs.enter_postproc()
    theirs.annotate(block_or_loop=block, ann_key="unroll", ann_val=4)
    assert theirs.trace == ours.trace
    assert theirs.get(theirs.get_sblock("B_global")).name == "B_cache"


@pytest.mark.parametrize(("find", "expected"), [("get_block", [1, 12, 2]), ("get_sblock", [1, 24])])
def test_only_a_script_in_tvms_words_gets_tvms_loops_after_rfactor(find, expected):
    sch = fresh("norm")
    block = getattr(sch, find)("S")
    _, i, _ = sch.get_loops(block)
    i0, i1 = sch.split(i, [12, 2])
    sch.rfactor(sch.fuse(i0, i1))
    assert extents(sch, block) == expected
    assert_right(sch)


def test_partial_results_that_move_have_the_factored_loop_first():
    sch = fresh("softmax")
    block = sch.get_sblock("M")
    _, k1 = sch.split(sch.get_loops(block)[1], [4, 16])
    partial = sch.rfactor(k1, factor_axis=1)
    sch.compute_at(partial, sch.get_loops(block)[0], preserve_unit_loops=True)
    assert extents(sch, partial) == [12, 16, 1, 4]
    assert_right(sch)


@pytest.mark.parametrize(
    ("preserve", "expected"), [(True, [1, 14, 1, 3, 16, 6]), (False, [1, 14, 3, 16, 6])]
)
def test_unit_loops_are_left_out_on_request(preserve, expected):
    sch = fresh("conv")
    pad = sch.get_sblock("P")
    sch.compute_at(pad, sch.get_loops("Y")[1], preserve_unit_loops=preserve)
    assert extents(sch, pad) == expected
    assert_right(sch)


def test_child_blocks_come_in_the_order_that_they_run():
    sch = fresh("conv_relu")
    _, i, j, *_ = sch.get_loops("Y")
    sch.compute_at("P", i)
    sch.reverse_compute_at("Z", j)
    sch.cache_read("Y", 1)

    def names(where):
        return [sch.get(each).name for each in sch.get_child_blocks(where)]

    assert names(sch.get_block("root")) == ["W_cache", "P", "Y", "Z"]
    assert (names(i), names(j), names("Y")) == (["P", "Y", "Z"], ["Y", "Z"], [])


def test_a_tensor_may_be_called_root():
    x = te.placeholder((4,))
    sch = ms.Schedule(ms.Workload([x], te.compute((4,), lambda i: te.sqrt(x[i]), name="root")))
    assert extents(sch, sch.get_sblock("root")) == [4]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("sch.get_sblock('C', func_name='other')", "no function 'other'"),
        ("sch.compute_inline(sch.get_sblock('root'))", "get_child_blocks"),
        ("sch.annotate('root', 'unroll', 4)", "not of the root"),
        ("sch.get_loops(sch.decompose_reduction(c, k))", "start in registers"),
        ("sch.decompose_reduction(c, k); sch.get_sblock('C_init')", "start in registers"),
        ("sch.decompose_reduction(c, k); sch.cache_read(c, 0)", "Use cache_write"),
        ("sch.transform_layout(c, ('read', 1), lambda i, j: (j, i))", "pack=True"),
        ("sch.transform_layout(c, 'B', lambda i, j: (j, i))", "pack=True"),
        ("sch.cache_write(c, 0, 'global', [c])", "cache_read"),
        ("sch.sample_perfect_tile(k, 2, -2)", "must be positive"),
        ("sch.pad_einsum(c, [4, 4, 4])", "need not divide"),
        ("sch.storage_align(c, 0, 0, 32, 8)", "shared_pad"),
    ],
)
def test_what_has_no_meaning_here_names_the_alternative(line, advice):
    with pytest.raises(ms.ScheduleError, match=advice):
        replayed("matmul", f"c = sch.get_sblock('C'); i, j, k = sch.get_loops(c); {line}")


def key(*annotations):
    sch = fresh("matmul_relu")
    for each in annotations:
        sch.annotate(*each)
    return sch.plan.key


def test_a_users_annotation_makes_another_candidate():
    def by_hand(sch):
        sch.annotate("C", "mine", sch.sample_categorical([4, 8]))

    assert len(list(ms.design_space(fresh().workload, schedule=by_hand))) == 2
    cases = [(where, "mine", value) for where in ("C", "D", "root") for value in (1, True, "1")]
    assert len({key(), key(("C", "other", 1)), *map(key, cases)}) == len(cases) + 2
    assert key(("C", "a", 1), ("C", "b", [2])) == key(("C", "b", [2]), ("C", "a", 1))


def test_tvms_notes_to_its_own_passes_do_not():
    notes = [
        ("root", "meta_schedule.unroll_explicit", 64),
        ("C", "meta_schedule.tiling_structure", "SSRSRS"),
        ("C", "pragma_auto_unroll_max_step", 512),
    ]
    assert key(*notes) == key()


def test_an_annotation_is_removed():
    sch = fresh("matmul_relu")
    for where in ("C", "root"):
        sch.annotate(where, "mine", 1)
        assert sch.plan.annotations[where] == {"mine": 1}
        sch.unannotate(where, ann_key="mine")
    assert (sch.plan.annotations, sch.plan.key) == ({"C": {}, "D": {}}, key())
