"""The extensions that a target has beyond its instruction set."""

import pytest

import metaschedule as ms
from metaschedule.compiler import host
from metaschedule.compiler.target import FEATURES, supported_isas


@pytest.mark.parametrize(
    ("flags", "features"),
    [
        ("-mcpu=cooperlake", {"avx512vnni", "avx512bf16"}),
        ("-mcpu=alderlake", {"avxvnni"}),
        ("-mcpu=cooperlake -isa=avx2", set()),
        ("-mcpu=neoverse-n1", {"dotprod"}),
    ],
)
def test_features_are_no_part_of_what_is_stored(monkeypatch, flags, features):
    monkeypatch.setattr(host, "cpu_name", lambda: "another")
    plain = ms.Target(f"llvm {flags}")
    asked = ms.Target(f"llvm {flags} -mattr={','.join(f'+{each}' for each in features)}")
    assert plain.features == asked.features == features
    assert (plain.key, plain.as_json()) == (asked.key, asked.as_json())


def test_this_machine_has_the_features_that_it_reports(monkeypatch):
    isa = supported_isas()[0]
    possible = {name for name, feature in FEATURES.items() if isa in feature.isas}
    basic = host.features() - FEATURES.keys()
    monkeypatch.setattr(host, "features", lambda: basic | FEATURES.keys())
    assert ms.Target().features == possible
    monkeypatch.setattr(host, "features", lambda: basic)  # as a virtual machine may hide them
    assert ms.Target(ms.Target().as_json()).features == set()
    for name in FEATURES:
        with pytest.raises(ms.TargetError, match="cannot honour"):
            ms.Target(f"llvm -mattr=+{name}")


@pytest.mark.parametrize(
    "flags",
    [
        "-mcpu=haswell -mattr=+avx9",
        "-mcpu=skylake-avx512 -mattr=+avx512vnni",
        "-mcpu=znver4 -isa=avx2 -mattr=+avx512vnni",
    ],
)
def test_a_feature_that_is_not_there_is_refused(flags):
    with pytest.raises(ms.TargetError, match=r"cannot honour -mattr=\+avx.* has .*avx2"):
        ms.Target(f"llvm {flags}")
