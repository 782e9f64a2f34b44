import re

import pytest
from gpu_cases import EMULATE, TARGET

import metaschedule as ms
from metaschedule.compiler.codegen.gpu import emulated


@pytest.fixture
def damaged(monkeypatch):
    """Gives a kernel in whose device code the nth match of a pattern is replaced."""
    watched = emulated._watched

    def build(sch, pattern, replacement, number=0):
        def change(text):
            found = list(re.finditer(pattern, text))[number]
            return watched(text[: found.start()] + found.expand(replacement) + text[found.end() :])

        monkeypatch.setattr(emulated, "_watched", change)
        return ms.build(sch.workload, sch.trace, TARGET, EMULATE)

    return build
