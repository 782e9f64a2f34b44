"""Random programs under random schedules for a GPU compute, in the emulator, what the oracle does.

`experiments/gpu/emulated.py` is a long run of these.
"""

import pytest
from random_cases import GPU_SCHEDULES, check

from metaschedule.compiler.plan import long_sums


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("schedule", GPU_SCHEDULES)
def test_a_kernel_computes_what_the_oracle_does(schedule, symbolic):
    for number in range(16):
        check(schedule, symbolic, number, 1 + number % 4, 4 + number, print, "cuda -arch=sm_90")


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("schedule", GPU_SCHEDULES)
def test_the_code_for_long_sums_on_small_ones(schedule, symbolic, monkeypatch):
    for name, value in {"LONG": 2, "BLOCK": 3}.items():
        monkeypatch.setattr(long_sums, name, value)
    for number in range(100, 106):
        check(schedule, symbolic, number, 1 + number % 3, 12, print, "cuda -arch=sm_80")
