"""Targets, run-time options, and what is read from the host."""

import json
import pickle
import platform

import psutil
import pytest
from damage import JSON
from hypothesis import given, settings
from hypothesis import strategies as st

import metaschedule as ms
from metaschedule.compiler.target import supported_isas
from metaschedule.core import host
from metaschedule.core.runtime import as_runtime


@pytest.mark.parametrize(
    "spec",
    [
        "llvm -mcpu=skylake-avx512 -num-cores=4",
        "  llvm  --mcpu=skylake-avx512\t-num-cores 4\r\n",
        "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512 -mattr=+avx512f,+fma -num_cores=4",
        {"kind": "llvm", "mcpu": "skylake-avx512", "num-cores": "4", "mattr": ["+avx512f"]},
        {"mcpu": "skylake-avx512", "num_cores": 4, "l2-bytes": 4096},
    ],
)
def test_spellings_of_one_target(spec):
    target = ms.Target(spec)
    assert (target.mcpu, target.isa, target.num_cores) == ("skylake-avx512", "avx512", 4)
    assert (target.vector_bytes, target.registers) == (64, 32)
    assert target == ms.Target("llvm -mcpu=skylake-avx512 -num-cores=4")


def test_the_key_holds_what_changes_the_best_schedule():
    flags = ("", "-isa=sse2", "-num-cores=3", "-core-kind=atom", "-mcpu=broadwell")
    keys = {ms.Target(f"llvm -mcpu=haswell -num-cores=2 {flag}").key for flag in flags}
    assert len(keys) == len(flags)


@pytest.mark.parametrize(
    ("spec", "isa"),
    [
        ("llvm -mcpu=neoverse-n1", "neon"),
        ("llvm -mtriple=aarch64-linux-gnu -mattr=+neon", "neon"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=generic -mattr=+avx2", "avx2"),
        ("llvm -mcpu=a-future-cpu -isa=avx2", "avx2"),
    ],
)
def test_other_machines(spec, isa):
    assert ms.Target(spec).isa == isa


def test_a_generic_cpu_belongs_to_this_architecture():
    assert ms.Target("llvm -mcpu=generic").isa in supported_isas()


def test_the_default_is_this_machine():
    target = ms.Target()
    assert target == ms.Target("llvm") == ms.Target("llvm -mcpu=native")
    assert target.isa == supported_isas()[0]
    assert 1 <= target.num_cores <= len(psutil.Process().cpu_affinity())


def test_the_default_counts_only_the_cores_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr(host, "cores", lambda: [0])
    assert ms.Target().num_cores == 1


def test_a_stored_target_does_not_read_the_host():
    target = ms.Target({"l1-bytes": 1234, "num-cores": 77, "core-kind": "atom"})
    for copy in (
        ms.Target(json.loads(json.dumps(target.as_json()))),
        pickle.loads(pickle.dumps(target)),
    ):
        assert (copy, copy.l1_bytes) == (target, 1234)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("llvm -num-core=2", "Did you mean 'num-cores'"),
        ("llvm -mcpu=zenver3", "unknown CPU 'zenver3'. Did you mean 'znver3'"),
        ("llvm -isa=avx3", "unknown instruction set"),
        ("llvm -pin=1", "run-time option.*runtime="),
        ({"spin_us": 5}, "run-time option"),
        ("rocm", "Choose 'llvm' or 'cuda'"),
        ("", "unknown target kind"),
        ("llvm -num-cores=0", "1..256"),
        ("llvm -num-cores=2.5", "whole number"),
        ("llvm -mcpu=haswell -isa=neon", "does not go with"),
        ("llvm -mtriple=aarch64 -mcpu=haswell", "does not go with"),
        ("llvm -mtriple=aarch64 -mcpu=generic -isa=avx2", "does not go with"),
        ("llvm -mcpu=haswell -mattr=-fma", "cannot honour"),
        ("llvm -mcpu=haswell -registers=32", "avx2 has registers=16"),
        ({"mcpu": 'x" "y', "isa": "avx2"}, "plain name"),
        ("llvm" + " " * 2000 + "-num-cores=1", "at most 2000 characters"),
        (3, "a string or a dict"),
    ],
)
def test_a_bad_target_is_explained(spec, message):
    with pytest.raises(ms.TargetError, match=message):
        ms.Target(spec)


def test_code_for_another_architecture_is_not_run():
    foreign = "neoverse-n1" if platform.machine() == "x86_64" else "haswell"
    with pytest.raises(ms.TargetError, match="cannot run"):
        ms.Target({"mcpu": foreign})._require_runnable()


def test_runtime_options():
    assert as_runtime({"pin": True}) == ms.Runtime(pin=True) != as_runtime(None)
    for bad in ({"pinn": True}, {"pin": 1}, {"spin_us": -1}, {"spin_us": 2**64}, "pin"):
        with pytest.raises(ms.TargetError):
            as_runtime(bad)


KEYS = st.sampled_from([*ms.Target().as_json(), "mattr", "mtriple", "pin"])
VALUES = st.sampled_from(["llvm", "avx2", "neon", "+avx2", "generic", "native", "aarch64", "2"])
FLAGS = st.builds("-{}{}{}".format, KEYS, st.sampled_from("= "), VALUES | st.text(max_size=4))


@settings(max_examples=400)
@given(
    st.dictionaries(KEYS, VALUES | JSON, max_size=3)
    | st.lists(FLAGS, max_size=3).map(lambda flags: " ".join(["llvm", *flags]))
    | st.text()
)
def test_any_target_is_refused_or_reads_back(spec):
    try:
        target = ms.Target(spec)
    except ms.TargetError:
        return
    assert ms.Target(target.as_json()) == target
    assert ms.Target(target.key) == target
