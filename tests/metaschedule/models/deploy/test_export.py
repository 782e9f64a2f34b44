import ctypes
import json
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler import host
from metaschedule.compiler.codegen.objects import object_code
from metaschedule.compiler.measurement.inputs import make_inputs
from metaschedule.compiler.runtime.loader import Library
from metaschedule.compiler.target import supported_isas
from metaschedule.models.deploy.cpu_check import KNOWN, cpu_check

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
PROGRAM = """
#include <stdio.h>
#include "kernels.h"

int main(void) {
    static float a[100 * 64], b[64 * 64], c[100 * 64];
    for (int i = 0; i < 100 * 64; i++) a[i] = i % 7 - 3;
    for (int i = 0; i < 64 * 64; i++) b[i] = i % 5 - 2;
    for (int m = 1; m <= 100; m += 99) {
        if (ms_matmul(a, b, c, m)) return 1;
        for (int i = 0; i < m * 64; i++) printf("%g ", c[i]);
    }
    int8_t x[4] = {1, -2, 3, -4};
    double y[2];
    if (ms_scale(x, 0.5f, 2, -1, y)) return 2;
    printf("%g %g %d %d", y[0], y[1], ms_scale(x, 1, 3, 0, y), ms_matmul(a, b, c, -1));
    return 0;
}
"""


def scale(name="scale", tensor="x"):
    x = te.placeholder((4,), "int8", name=tensor)
    alpha, offset = te.scalar("float32", "alpha"), te.scalar("int32", "offset")
    bias = te.scalar("int8", "int")

    def body(i):
        return (x[i + offset] + bias).astype("float64") * alpha.astype("float64")

    return ms.Workload([x, alpha, offset, bias], [te.compute((2,), body, name="y")], name=name)


def workloads():
    dynamic = ops.matmul(te.var("m", 1, 128), 64, 64, constant=True)
    return [dynamic, ops.matmul(5, 6, 7, dtype="float64"), scale()]


@needs_cc
@pytest.mark.parametrize("name", ["kernels.so", "kernels.o"])
def test_a_c_program_and_python_get_the_right_numbers(tmp_path, name):
    ms.export(workloads(), tmp_path / name)
    assert {each.name for each in tmp_path.iterdir()} == {name, "kernels.h", "kernels.json"}
    (tmp_path / "main.c").write_text(PROGRAM)
    command = ["cc", "-Wall", "-Werror", "main.c", tmp_path / name, "-lm", "-pthread"]
    subprocess.run(command, cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "a.out"], env={}).split()
    product = (np.arange(6400) % 7 - 3).reshape(-1, 64) @ (np.arange(4096) % 5 - 2).reshape(-1, 64)
    assert list(map(float, printed)) == [*product[0], *product.flat, 1.0, -2.5, 3, 2]

    kernels = ms.load(tmp_path / name)
    assert list(kernels) == ["matmul", "matmul_2", "scale"]
    a, b = make_inputs(kernels["matmul"].workload, [37])
    np.testing.assert_array_equal(kernels["matmul"].freeze(b=b)(a), a @ b)
    a, b = make_inputs(kernels["matmul_2"].workload)
    np.testing.assert_array_equal(kernels["matmul_2"](a, b), a @ b, strict=True)


@needs_cc
def test_a_new_export_to_the_same_path_is_the_one_loaded(tmp_path):
    for size in (2, 3):
        ms.export({"product": ops.matmul(size, size, size)}, tmp_path / "k.so")
        ones = np.ones((size, size), "float32")
        assert (ms.load(tmp_path / "k.json")["product"](ones, ones) == size).all()


@needs_cc
def test_names_stay_text(tmp_path):
    name = 'a */ #error "x" /* \\\n@é??/'
    ms.export([scale(name), scale("main", "NULL"), scale("main")], tmp_path / "k.o")
    subprocess.run(["cc", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "k.h"], check=True)
    assert list(ms.load(tmp_path / "k.o")) == [name, "main", "main_2"]


def test_an_object_needs_no_compiler_and_loading_no_learning_library(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    with pytest.raises(ms.BuildError, match="object file"):
        ms.export(scale(), tmp_path / "k.so")
    assert not list(tmp_path.iterdir())
    ms.export(scale(), tmp_path / "k.o")
    script = """
import sys, numpy, metaschedule as ms
print(ms.load("k.o")["scale"](numpy.arange(4, dtype="int8"), 2, 1, 1))
assert not {"xgboost", "sklearn"} & set(sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"[4. 6.]\n"


def test_an_export_for_other_instructions_is_refused(tmp_path):
    foreign = {"mcpu": "haswell" if ms.Target().isa == "neon" else "neoverse-n1"}
    ms.export(scale(), tmp_path / "k.o", target=foreign)
    with pytest.raises(ms.TargetError, match="lacks"):
        ms.load(tmp_path / "k.o")


def test_a_changed_manifest_or_library_is_refused(tmp_path):
    library, manifest = tmp_path / "k.o", tmp_path / "k.json"
    ms.export(scale(), library)
    original = json.loads(manifest.read_text())
    assert original["kernels"][0]["args_info"][0] == ["TENSOR", "int8", [4]]
    smaller = original["kernels"][0] | {"workload": ops.matmul(1, 1, 1).as_json()}
    for text, message in [
        (json.dumps(original | {"kernels": [smaller]}), "not of one export"),
        (json.dumps(original | {"version": 2}), "Upgrade"),
        (json.dumps(original | {"library": {"suffix": "/../x", "sha256": ""}}), "not the manifest"),
        ("[]", "not the manifest"),
        ("[" * 100_000, "not JSON"),
        (json.dumps(original)[:-9], "not JSON"),
    ]:
        manifest.write_text(text)
        with pytest.raises(ms.FormatError, match=message):
            ms.load(library)
    manifest.write_text(json.dumps(original, indent=4, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert list(ms.load(library)) == ["scale"]
    library.write_bytes(library.read_bytes()[:-1])
    with pytest.raises(ms.FormatError, match="not of one export"):
        ms.load(library)


def test_bad_destinations_lose_nothing(tmp_path):
    (tmp_path / "model.json").write_text("{}")
    for what, name, message in [
        (scale(), "model.o", "would be overwritten"),
        (scale(), "k.dll", "ends in"),
        (scale(), "missing/k.o", "cannot write"),
        ([], "k.o", "takes a workload"),
    ]:
        with pytest.raises(ms.ArgumentError, match=message):
            ms.export(what, tmp_path / name)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["{}"]
    with pytest.raises(ms.ArgumentError, match="cannot read"):
        ms.load(tmp_path / "k.so")


@needs_cc
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86's")
@pytest.mark.parametrize(("cpu", "dtype"), [("alderlake", "int8"), ("cooperlake", "bfloat16")])
def test_a_c_caller_gets_a_status_on_a_cpu_without_the_instructions(tmp_path, cpu, dtype):
    target = ms.Target({"mcpu": cpu})
    ms.export({"dot": ops.matmul(32, 32, 64, dtype=dtype)}, tmp_path / "k.so", target=target)
    (features,) = (e["features"] for e in json.loads((tmp_path / "k.json").read_text())["kernels"])
    a, c = np.ones(2048, dtype), np.zeros(1024, "int32")
    pointers = [ctypes.c_void_p(each.ctypes.data) for each in (a, a, c)]
    runs = target.isa in supported_isas() and host.features().issuperset(features)
    for _ in range(2):
        assert ctypes.CDLL(tmp_path / "k.so").ms_dot(*pointers) == (0 if runs else -1)
    assert features and c.any() == runs


def test_the_check_of_each_feature_agrees_with_llvm():
    caller = "define i8 @ask() { %a = call i1 @cpu_suffices() %b = zext i1 %a to i8 ret i8 %b }"
    for name in KNOWN[platform.machine()]:
        library = Library(
            object_code(cpu_check(supported_isas()[-1], [name]) + caller, ms.Target())
        )
        found = ctypes.CFUNCTYPE(ctypes.c_bool)(library.addresses["ask"])()
        assert found == (name in host.features()), name
    with pytest.raises(ms.TargetError, match="could not check"):
        cpu_check("avx2", ["amx-int8"])
