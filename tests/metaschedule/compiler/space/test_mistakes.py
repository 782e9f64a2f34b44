"""A mistake in a user's part of a space is reported with its file, line and primitive."""

import traceback
import warnings

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops

PRODUCT = ops.matmul(8, 8, 8)


def stale_loop(sch):
    loop = sch.get_loops("c")[0]
    sch.split(loop, [None, sch.sample_categorical([2, 4])])
    sch.vectorize(loop)


PLACE = f"{__file__}, line {stale_loop.__code__.co_firstlineno + 3}, in stale_loop: vectorize: "


class Late(ms.ScheduleRule):
    def __init__(self, branches):
        self.branches = branches

    def apply(self, sch, block):
        sch.choose("any", [1, 2])
        stale_loop(sch)
        return [sch]


@pytest.mark.parametrize(
    "parts",
    [
        {"schedule": stale_loop},
        {"rules": [], "postprocs": [stale_loop]},
        {"rules": [Late(branches=False)]},
        {"rules": [Late(branches=True)]},
    ],
    ids=["function", "postprocessor", "rule", "branching rule"],
)
def test_a_mistake_keeps_its_place(parts):
    space, rng = ms.design_space(PRODUCT, **parts), np.random.default_rng(0)
    for choose in (None, lambda choice: choice.options[0]):
        with pytest.raises(ms.InvalidCandidate) as caught:
            space.sample(rng, choose)
        assert PLACE + "that loop of block 'c' has been split" in str(caught.value)
        assert "sch.vectorize(loop)\n" in "".join(traceback.format_exception(caught.value))


def test_a_plugin_primitive_is_named_too(forget_primitives):
    @ms.primitive
    def halve(view, loop):
        view.split(loop, [None, 2])

    def twice(sch):
        loop = sch.get_loops("c")[0]
        sch.halve(loop)
        sch.halve(loop)

    with pytest.raises(ms.InvalidCandidate, match=r"line \d+, in halve: split: that loop"):
        ms.design_space(PRODUCT, schedule=twice).sample(np.random.default_rng(0))


def mutants(mutator):
    space, rng = ms.design_space(PRODUCT, mutators=[mutator]), np.random.default_rng(0)
    parent = space.sample(rng)
    return [space.mutate(parent, rng) for _ in range(100)]


def test_a_mutator_that_never_works_is_reported_once():
    def wrong(space, candidate, rng):
        return space.candidate([99])

    with pytest.warns(UserWarning, match=r"line \d+, in wrong: candidate: 99 is no option") as seen:
        mutants(wrong)
    assert len(seen) == 1


def test_a_mutator_may_often_meet_a_dead_end():
    decisions = iter([None])

    def unlucky(space, candidate, rng):
        return space.candidate(next(decisions, [99]) or candidate.decisions)

    with warnings.catch_warnings(action="error", category=UserWarning):
        assert len(set(mutants(unlucky))) > 1


def test_a_mutator_must_return_a_candidate():
    with pytest.raises(ms.PluginError, match="a candidate or None, not a Trace"):
        mutants(lambda space, candidate, rng: candidate.trace)
