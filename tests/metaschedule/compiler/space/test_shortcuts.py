"""A space makes traces late, and shares nests among plans. Neither may show."""

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler.plan import regions
from metaschedule.compiler.space import sketches
from metaschedule.compiler.space.design import wide_space

WORKLOADS = {
    "attention": lambda: ops.attention(2, 24, 16),
    "convolution": lambda: ops.conv2d(1, 9, 9, 8, 16, kernel=3, padding=1),
    "dynamic": lambda: ops.dense(te.var("m", 1, 48), 40, 24, activation="relu"),
}


@pytest.mark.parametrize("make", [ms.design_space, wide_space])
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_mutant_has_the_plan_that_its_trace_gives_afresh(name, make):
    workload, rng = WORKLOADS[name](), np.random.default_rng(0)
    space = make(workload)
    line = [space.sample(rng)]
    for _ in range(24):
        line.append(space.mutate(line[-1], rng))
    seen = [_facts(each.plan) for each in line]
    for candidate, facts in zip(line, seen):
        regions._known.cache_clear()
        assert _facts(ms.Candidate(workload, candidate.trace).plan) == facts


def _facts(plan):
    return plan.key, str(plan), plan.estimate(), plan.loops, plan.buffers


@pytest.mark.parametrize("make", [ms.design_space, wide_space])
@pytest.mark.parametrize("target", [None, "cuda -arch=sm_80"])
def test_resuming_from_the_prefix_cache_changes_no_mutant(make, target):
    def line(forget):
        space, rng = make(WORKLOADS["attention"](), target), np.random.default_rng(0)
        found = [space.sample(rng)]
        for turn in range(30):
            forget()
            found.append(space.mutate(found[turn // 4], rng))
        return [(each.decisions, each.key, each.trace) for each in found]

    assert line(lambda: None) == line(sketches._node_after.cache_clear)
