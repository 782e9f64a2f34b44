"""The page on Kernel Tuner. `make test-tuners` runs this, and test_tvm.py the page on TVM."""

import manual
import pytest

pytest.importorskip("kernel_tuner")
opencl = pytest.importorskip("pyopencl")


def test_the_opencl_example_runs(tmp_path):
    try:
        opencl.get_platforms()[0].get_devices()
    except opencl.Error:
        pytest.skip("needs an OpenCL device, such as PoCL's")
    fault = manual.run((manual.DOCS / "reference" / "kernel-tuner.md").read_text(), tmp_path)
    assert not fault, fault
