"""Random programs under random schedules compute what the oracle does.

`METASCHEDULE_CASES=20000 pytest tests/properties/test_random_programs.py` is a long run, shared
evenly among the tests. `METASCHEDULE_SEED` picks other cases. A kernel that touches an unmapped
page kills the process: its case is then in `case.txt`, under pytest's temporary folder.
"""

import os

import pytest
import random_plugins
from hypothesis import given, note, seed, settings
from hypothesis import strategies as st
from random_cases import by_design_space, by_primitives, by_wide_space, check

from metaschedule.compiler.codegen import microkernel
from metaschedule.compiler.plan import long_sums

CASES = int(os.environ.get("METASCHEDULE_CASES", 240))
SEED = int(os.environ.get("METASCHEDULE_SEED", 0))


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("schedule", [by_primitives, by_design_space, by_wide_space])
def test_a_kernel_computes_what_the_oracle_does(schedule, symbolic, tmp_path):
    @seed(f"{SEED} {schedule.__name__} {symbolic}")
    @settings(max_examples=CASES // 6, report_multiple_bugs=False)
    @given(st.randoms(use_true_random=True), st.integers(1, 5), st.integers(0, 24))
    def run(rng, stages, effort):
        number = rng.getrandbits(40)
        case = f"check({schedule.__name__}, {symbolic}, {number}, {stages}, {effort})"
        (tmp_path / "case.txt").write_text(case)
        note(case)
        check(schedule, symbolic, number, stages, effort)

    run()


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("schedule", [by_primitives, by_design_space, by_wide_space])
def test_the_code_for_long_sums_and_large_tiles_on_small_ones(schedule, symbolic, monkeypatch):
    monkeypatch.setattr(microkernel, "_INLINE_LANES", 0)
    for name, value in {"LONG": 2, "BLOCK": 3, "_PASSES": 1}.items():
        monkeypatch.setattr(long_sums, name, value)
    for number in range(SEED * CASES, SEED * CASES + CASES // 10):
        check(schedule, symbolic, number, 1 + number % 3, 12, say=print)


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize(
    "schedule", [random_plugins.before_the_rules, random_plugins.after_primitives]
)
def test_when_plug_ins_rewrite_blocks(schedule, symbolic, forget_primitives):
    random_plugins.load()
    rewritten = []

    def counted(*case):
        trace = schedule(*case)
        rewritten.extend({each.kind for each in trace.instructions})
        return trace

    for number in range(SEED * CASES, SEED * CASES + CASES // 16):
        check(counted, symbolic, number, 1 + number % 4, number % 9, say=print)
    assert {"pad_rows", "backwards"} <= set(rewritten)


@pytest.mark.parametrize(
    "case",
    [(847682266497, 3, 12), (148555188662, 5, 7), (225363372909, 5, 7)],
    ids=["a value from another branch", "a copy past its host's extent", "a copy of no tensor"],
)
def test_cases_that_long_runs_have_found(case):
    check(by_primitives, True, *case, say=print)


def test_a_masked_load_keeps_its_mask():
    """With AVX-512, LLVM 22 would drop it here, and read an unmapped page."""
    check(by_primitives, False, 1, 2, 12, say=print)
