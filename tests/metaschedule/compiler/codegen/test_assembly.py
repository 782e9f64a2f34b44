"""What LLVM makes of a micro-kernel."""

import re

import llvmlite.binding as llvm
import pytest

import metaschedule as ms
from metaschedule import ops
from metaschedule.compiler.codegen.entry import lower
from metaschedule.compiler.codegen.objects import machine


def product(cpu, rows, columns, unroll):
    target = ms.Target({"mcpu": cpu, "num-cores": 1})
    sch = ms.Schedule(ops.matmul(4 * rows, 4 * columns, 128), target)
    i, j, k = sch.get_loops("c")
    (i0, i1), (j0, j1) = sch.split(i, [None, rows]), sch.split(j, [None, columns])
    sch.reorder(i0, j0, k, i1, j1)
    sch.unroll(i1)
    sch.vectorize(j1)
    sch.annotate("c", "unroll", unroll)
    sch.cache_read("c", 1, pack=True)
    return ms.build(sch.workload, sch.trace, target=target)


def operands(kernel):
    """Those in memory, of the instructions on floats."""
    return re.findall(r"^\tv\w+(?:ps|ss)\t.*?(\(.*?\))", kernel.assembly, re.MULTILINE)


@pytest.mark.parametrize("unroll", [1, 2, 4])
@pytest.mark.parametrize(
    "tile", [("skylake-avx512", 9, 48), ("skylake-avx512", 14, 32), ("znver3", 4, 24)]
)
def test_a_tile_that_fills_the_registers_does_not_spill(tile, unroll):
    found = operands(product(*tile, unroll))
    assert found and "(%rsp)" not in found


def test_a_reduction_steps_pointers_and_not_indices():
    found = operands(product("skylake-avx512", 24, 16, 4))
    assert sum("," not in each for each in found) >= 24 * 4 > sum("," in each for each in found)


def test_other_users_of_llvm_keep_its_defaults():
    kernel = product("skylake-avx512", 9, 48, 2)
    ours = kernel.assembly
    theirs = machine("avx512").emit_assembly(llvm.parse_assembly(kernel.llvm))
    assert re.findall(r"^\t[a-z]\w+", ours, re.M) != re.findall(r"^\t[a-z]\w+", theirs, re.M)


def test_the_text_of_a_strided_tile_grows_by_the_vector_and_not_by_the_lane():
    def lines(columns):
        sch = ms.Schedule(ops.matmul(101, 101, 101), {"mcpu": "skylake-avx512", "num-cores": 1})
        i, j, k = sch.get_loops("c")
        (i0, i1), (j0, j1) = sch.split(i, [None, 64]), sch.split(j, [None, columns])
        k0, k1 = sch.split(k, [None, 8])
        sch.reorder(k0, i0, j0, k1, j1, i1)
        sch.unroll(j1)
        sch.vectorize(i1)
        return lower("kernel", [sch.plan]).text.count("\n")

    assert lines(12) < 1.5 * lines(6) < 10_000
