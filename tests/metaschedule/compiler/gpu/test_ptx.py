"""The PTX has nothing that NVIDIA's assembler is known to get wrong."""

import re
import shutil
import subprocess

import pytest
import random_cases
from gpu_cases import HAS_PTXAS, INTEGER_FORMULAS, INTEGERS, TARGET, on_integers

import metaschedule as ms
from metaschedule.compiler.gpu.ptx import without_known_faults


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_no_faulty_instruction_reaches_the_assembler(dtype, arch):
    for name in INTEGER_FORMULAS:
        ptx = ms.build(on_integers(name, dtype)[0], target=f"cuda -arch={arch}").assembly
        assert not re.search(r"\b((min|max)\S*\.[su](16|32)|(neg|abs|sub)\.s16)", ptx), name


@pytest.mark.skipif(not (HAS_PTXAS and shutil.which("nvdisasm")), reason="needs nvdisasm")
@pytest.mark.parametrize("case", random_cases.MISASSEMBLED)
def test_the_assembler_does_not_find_its_way_back_to_them(case, tmp_path):
    (tmp_path / "k.ptx").write_text(random_cases.on_gpu(*case, TARGET).assembly)
    subprocess.run(["ptxas", "-arch=sm_90", "k.ptx", "-o", "k.cubin"], cwd=tmp_path, check=True)
    code = subprocess.check_output(["nvdisasm", "k.cubin"], cwd=tmp_path, text=True)
    assert "EXIT" in code and not re.search("VIMNMX3|R2P", code)


@pytest.mark.parametrize(
    ("given", "steps"),
    [
        ("max.s32 \tr, a, -1;", "setp.gt.s32 first, a, -1; selp.b32 r, a, -1, first;"),
        ("min.u16 \tr, a, b;", "setp.lt.u16 first, a, b; selp.b16 r, a, b, first;"),
        (
            "min.relu.s32 \tr, a, b;",
            "setp.lt.s32 first, a, b; selp.b32 r, a, b, first; "
            "setp.gt.s32 first, r, 0; selp.b32 r, r, 0, first;",
        ),
        (
            "abs.s16 \tr, a;",
            "mul.lo.s16 minus, a, -1; setp.gt.s16 first, a, minus; selp.b16 r, a, minus, first;",
        ),
        ("sub.s16 \tr, a, b;", "mad.lo.s16 r, b, -1, a;"),
        ("and.b32 r, a, 2; setp.eq.b32 p, r, 0;", "and.b32 r, a, 2; setp.le.u32 p, r, 0;"),
        ("and.b64 r, a, 1; setp.ne.b64 p, r, 0;", "and.b64 r, a, 1; setp.gt.u64 p, r, 0;"),
        ("and.b32 r, a, 3; setp.eq.b32 p, r, 0;", "and.b32 r, a, 3; setp.eq.b32 p, r, 0;"),
        ("max.f32 r, a, b;", "max.f32 r, a, b;"),
    ],
)
def test_what_each_becomes(given, steps):
    assert re.sub(r"\{ \.reg .*?; | \}", "", without_known_faults(given)) == steps
