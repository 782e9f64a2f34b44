"""A GPU's target, as far as it needs no GPU."""

import pickle

import pytest

import metaschedule as ms


def test_an_architecture_needs_no_gpu():
    target = ms.Target("cuda -arch=sm_90")
    assert isinstance(target, ms.Target)
    assert (target.kind, target.key, target.num_sms) == ("cuda", "cuda -arch=sm_90", 132)
    assert target.max_shared_memory_per_block == 227 * 1024
    assert "mma" in target.features - ms.Target("cuda -arch=sm_75").features


def test_a_target_comes_back_from_its_key_its_json_and_a_pickle():
    target = ms.Target("cuda -arch=sm_80 -gpu=A30 -num-sms=56 -l2-bytes=25165824")
    assert target.key == "cuda -arch=sm_80 -gpu=A30 -num-sms=56"
    copies = [ms.Target(target.as_json()), ms.Target(target), pickle.loads(pickle.dumps(target))]
    assert {target, ms.Target(target.key), *copies} == {target}
    assert [each.l2_bytes for each in copies] == [24 << 20] * 3
    assert target not in (ms.Target("cuda -arch=sm_80"), ms.Target())


@pytest.mark.parametrize(
    "spec",
    [
        "nvidia/nvidia-h100",
        "cuda -keys=cuda,gpu -arch=sm_90a -max_num_threads=1024 -thread_warp_size=32",
        {"kind": "cuda", "arch": "sm_90", "keys": ["cuda", "gpu"], "registers_per_block": 65536},
    ],
)
def test_tvms_spellings(spec):
    assert ms.Target(spec) == ms.Target("cuda -arch=sm_90")


def test_a_lowered_limit_is_part_of_the_key():
    target = ms.Target("cuda -arch=sm_80 -max_shared_memory_per_block=49152")
    assert target.key == "cuda -arch=sm_80 -max-shared-memory-per-block=49152"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("cuda -arch=sm_35", "Choose: sm_70"),
        ("cuda -arch=sm_90 -num-cores=4", "unknown target key 'num-cores'"),
        ("cuda -arch=sm_86 -max_shared_memory_per_block=200000", "only be lowered"),
        ("cuda -arch=sm_90 -max_threads_per_block=2048", r"1\.\.1024"),
        ("cuda -arch=sm_90 -thread_warp_size=64", "cannot be changed"),
        ("cuda -arch=sm_90 -emulate=1", "run-time option"),
        ("nvidia/nvidia-h1000", "nvidia/nvidia-h100"),
    ],
)
def test_a_bad_spec_is_refused(spec, message):
    with pytest.raises(ms.TargetError, match=message):
        ms.Target(spec)


def test_emulation_is_stored_only_where_it_is_set():
    assert ms.Runtime().as_json() == {"pin": False, "spin_us": 300}
    assert ms.Runtime(**ms.Runtime(emulate=True).as_json()).emulate
    with pytest.raises(ms.TargetError, match="True or False"):
        ms.Runtime(emulate="yes")
