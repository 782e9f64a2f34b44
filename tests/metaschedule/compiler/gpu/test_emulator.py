"""The emulator catches what could go wrong on a GPU, and its times are no GPU's."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu_cases import EMULATE, TARGET, assert_right, tiled_matmul

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler.codegen.gpu.frame import BARRIER, BLOCK_INDEX, THREAD_INDEX

CALL = re.escape(f"call void {BARRIER}()")
STORE = r"store float \S+, ptr \S+, align \d+ ; buffer \d+ at "
GUARD = r"icmp sge i64 (\S+), 0"


def fault_of(kernel):
    try:
        assert_right(kernel)
    except ms.DeviceError as error:
        return str(error)
    except AssertionError:
        return "a wrong result"
    return ""


@pytest.mark.parametrize("doubled", [0, 1])
def test_a_good_kernel_passes_and_each_of_its_barriers_is_missed(doubled, damaged):
    sch = tiled_matmul(doubled=doubled)
    good = ms.build(sch.workload, sch.trace, TARGET, EMULATE)
    assert fault_of(good) == ""
    assert len(re.findall(CALL, good.llvm)) == 2
    for number in range(2):
        assert re.search("race|unwritten", fault_of(damaged(sch, CALL, "", number)))


def test_a_missing_guard_is_an_access_out_of_bounds(damaged):
    x = te.placeholder((100,), name="x")
    sch = ms.Schedule(ms.Workload([x], [te.compute((100,), lambda i: x[i] * 2, name="y")]), TARGET)
    blocks, threads = sch.split(*sch.get_loops(sch.get_block("y")), [None, 32])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    assert fault_of(damaged(sch, GUARD, r"icmp eq i64 \1, \1")) == (
        "the emulator found an access out of bounds, at element 100 of 'x', "
        "in thread 4 of block 3 of the launch of 'y'"
    )


def test_no_guard_of_a_tiled_kernel_goes_unnoticed_into_a_wrong_result(damaged):
    sch = tiled_matmul(m=33, n=36, k=12)
    count = len(re.findall(GUARD, ms.build(sch.workload, sch.trace, TARGET, EMULATE).llvm))
    faults = [fault_of(damaged(sch, GUARD, r"icmp eq i64 \1, \1", n)) for n in range(0, count, 4)]
    assert any("out of bounds" in each for each in faults)
    assert "a wrong result" not in faults


@pytest.mark.parametrize(
    ("pattern", "replacement", "fault"),
    [
        (STORE + r"%v\d+", "", "unwritten shared memory"),
        (re.escape(f"call i32 {BLOCK_INDEX}()"), "add i32 0, 0", "race with another block"),
        (re.escape(f"call i32 {THREAD_INDEX}()"), "add i32 0, 0", "race with another thread"),
        (r"align 4 (; buffer 0)", r"align 16 \1", "misaligned"),
        (
            CALL,
            f"%t = call i32 {THREAD_INDEX}()\n%odd = trunc i32 %t to i1\n"
            "br i1 %odd, label %gone, label %stay\ngone:\nret void\nstay:\n\\g<0>",
            "divergent barrier",
        ),
    ],
)
def test_other_faults(pattern, replacement, fault, damaged):
    assert fault in fault_of(damaged(tiled_matmul(64, 32, 8), pattern, replacement))


def test_a_name_is_reported_as_it_is(damaged):
    name = 'a"\\ %s%n é'
    x = te.placeholder((2,), name=name)
    sch = ms.Schedule(ms.Workload([x], [te.compute((2,), lambda i: x[i])]), TARGET)
    assert name in fault_of(damaged(sch, r"align 4 (; buffer 0)", r"align 16 \1"))


def test_several_threads_may_call_at_once():
    sch = tiled_matmul()
    kernel = ms.build(sch.workload, sch.trace, TARGET, EMULATE)
    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(fault_of, [kernel] * 6)) == {""}


def test_its_times_are_stored_apart_from_a_gpus(tmp_path):
    workload, path = ops.softmax(4, 40), tmp_path / "tuning.db"
    result = ms.tune(workload, 6, path, target=TARGET, runtime=EMULATE, batch_size=3)
    ms.measure([ms.Candidate(workload, result.best.candidate.trace, TARGET)], path, runtime=EMULATE)
    with ms.Database(path) as database:
        assert {(each.status, each.candidate.target.key) for each in database.records()} == {
            ("ok", "cuda -arch=sm_90 -gpu=emulator")
        }
    kernel = ms.compile(workload, path, TARGET, EMULATE)
    assert kernel.records
    assert_right(kernel)
    with pytest.warns(UserWarning, match="no successful record"):
        assert not ms.compile(workload, path, TARGET).records
    build = ms.Build(ms.design_space(workload, TARGET).default())
    with pytest.raises(ms.ArgumentError, match="emulator's times"):
        list(ms.LocalRunner(EMULATE).run([build]))


def test_an_export_for_a_gpu_runs_in_it(tmp_path):
    ms.export([ops.layer_norm(3, 40), ops.matmul(9, 8, 7)], tmp_path / "both.o", target=TARGET)
    assert (tmp_path / "both.h").read_text().count("void *stream") == 2
    for kernel in ms.load(tmp_path / "both.o", EMULATE).values():
        assert_right(kernel)


def test_a_graph_runs_in_it():
    x, w = te.placeholder((3, 8), name="x"), te.placeholder((8, 8), constant=True)
    y = ms.Graph.apply(ops.softmax(3, 8), ms.Graph.apply(ops.matmul(3, 8, 8), x, w))
    graph, rows = ms.Graph([x], [y], {w: np.eye(8, dtype="float32")}), np.ones((3, 8), "float32")
    with pytest.warns(UserWarning, match="untuned"):
        model = ms.compile(graph, target=TARGET, runtime=EMULATE)
    np.testing.assert_allclose(model(x=rows)[0], 1 / 8)
