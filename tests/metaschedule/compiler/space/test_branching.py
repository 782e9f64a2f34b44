"""Rules that look at what they sample, spaces without priors, and the size of a space."""

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops

TARGET = "llvm -mcpu=haswell -num-cores=2"
PRODUCT = ops.matmul(32, 32, 32)


class Maybe(ms.ScheduleRule):
    def apply(self, sch, block):
        if sch.get(sch.sample_categorical([False, True], name="maybe")):
            sch.split(sch.get_loops(block)[0], [None, 4])
        return [sch]


class UnrollIfShort(ms.ScheduleRule):
    def apply(self, sch, block):
        _, inner = sch.split(sch.get_loops(block)[0], [None, sch.sample_categorical([2, 16])])
        try:
            short = sch.get(inner).extent < 8
        except Exception:
            short = False
        if short:
            sch.unroll(inner)
        return [sch]


class Fork(ms.ScheduleRule):
    def apply(self, sch, block):
        other = sch.copy()
        other.vectorize(other.get_loops(block)[-1])
        return [sch, other]


def shapes(space):
    return {tuple((e.extent, e.kind[0]) for e in each.plan.loops) for each in space}


def test_a_rule_that_branches_on_a_sample_gives_both_programs():
    found = shapes(ms.design_space(PRODUCT, TARGET, rules=[Maybe()]))
    assert {len(each) for each in found} == {3, 4}


def test_so_does_one_that_branches_on_the_extent_of_a_sampled_tile():
    found = shapes(ms.design_space(PRODUCT, TARGET, rules=[UnrollIfShort()]))
    assert {each[1] for each in found} == {(2, "u"), (16, "s")}


@pytest.mark.parametrize("rules", [[Maybe(), Fork()], [Fork(), Maybe()]])
def test_other_rules_fork_before_and_after_it(rules):
    assert len(shapes(ms.design_space(PRODUCT, TARGET, rules=rules))) == 4


def test_the_default_rules_keep_their_choices_after_it():
    space = ms.design_space(ops.softmax(32, 64), TARGET, rules=[Maybe(), *ms.default_rules(TARGET)])
    rng = np.random.default_rng(0)
    found = [space.sample(rng) for _ in range(20)]
    places = {
        value
        for each in found
        for choice, value in zip(space.choices(each), each.decisions)
        if choice.name.endswith(".location")
    }
    assert len(places) > 1 and all(space.candidate(e.decisions) == e for e in found)


@pytest.mark.parametrize("before", [[], [Maybe()]])
def test_a_decision_stays_open_in_a_rule_and_fixed_in_a_postprocessor(before, forget_primitives):
    @ms.primitive
    def sample_width(view):
        return [2, 8, 16]

    class Widths(ms.ScheduleRule):
        def apply(self, sch, block):
            sch.split(sch.get_loops(block)[-1], [None, sch.sample_width(decision=8)])
            return [sch]

    def mark(sch):
        sch.annotate("c", "mark", sch.sample_categorical([1, 2], decision=1))

    space = ms.design_space(PRODUCT, TARGET, rules=[*before, Widths()], postprocs=[mark])
    found = {(e.plan.loops[-1].extent, e.plan.annotations["c"]["mark"]) for e in space}
    assert found == {(2, 2), (8, 2), (16, 2)}


def test_a_rule_that_only_asks_for_kinds_runs_once():
    calls = []

    class Looks(ms.ScheduleRule):
        def apply(self, sch, block):
            calls.append([sch.get(each).kind for each in sch.get_loops(block)])
            return [sch]

    space = ms.design_space(PRODUCT, TARGET, rules=[*ms.default_rules(TARGET)[:4], Looks()])
    before = len(calls)
    space.sample(np.random.default_rng(0))
    assert len(calls) == before > 0


def by_hand(sch):
    i, j, _ = sch.get_loops("c")
    sch.split(i, [None, sch.sample_categorical([2, 4, 8], [100, 1, 0])])
    sch.split(j, [None, sch.sample_categorical([2, 4])])
    sch.sample_categorical([1, 2, 3])  # changes nothing


def test_without_priors_all_options_have_equal_odds():
    spaces = [
        ms.design_space(PRODUCT, TARGET, schedule=by_hand, priors=False),
        ms.load_plugin("space", "default:priors=false", PRODUCT, TARGET),
    ]
    assert [each.name for each in spaces] == ["by_hand:priors=false", "default:priors=false"]
    rng = np.random.default_rng(0)
    for space in (*spaces, ms.union(*spaces)):
        assert space.default() is None
        for _ in range(5):
            assert all(len(set(e.prior)) == 1 for e in space.choices(space.sample(rng)))
    assert {spaces[0].sample(rng).decisions[1] for _ in range(40)} == {2, 4, 8}


def test_a_small_space_is_counted():
    assert ms.design_space(PRODUCT, TARGET, schedule=by_hand).size() == 6


def test_a_large_space_is_estimated_without_its_duplicates_and_dead_ends():
    def many(sch):
        for loop in sch.get_loops("c"):
            sch.split(loop, [None, sch.sample_categorical(range(2, 22))])
        sch.sample_categorical(range(50))
        if sch.get(sch.sample_categorical([False, True])):
            raise ms.ScheduleError("a dead end")

    space = ms.design_space(PRODUCT, TARGET, schedule=many)
    assert space.size() == pytest.approx(20**3, rel=0.25)
    assert space.valid_share() == pytest.approx(0.5, abs=0.12)


def test_a_candidate_of_another_space_is_adopted_first():
    rng, space = np.random.default_rng(0), ms.design_space(PRODUCT, TARGET)
    older = [
        ms.design_space(PRODUCT, TARGET, rules=ms.default_rules(TARGET)[:4]),
        ms.design_space(PRODUCT, TARGET, schedule=by_hand),
        ms.load_plugin("space", "wide", PRODUCT, TARGET),
    ]
    for stranger in (each.sample(rng) for each in older):
        found = [space.mutate(stranger, rng), space.crossover(stranger, stranger, rng)]
        for each in (*found, *space.neighbors(stranger)[:2]):
            assert space.candidate(each.decisions) == each
        assert space.encode(stranger).shape == space.encode(found[0]).shape
    with pytest.raises(ms.InvalidCandidate, match="nothing like"):
        space.mutate(ms.Candidate(PRODUCT, ms.Trace(), TARGET), rng)


def test_equal_targets_with_other_caches_have_their_own_untuned_kernels():
    workload = ops.matmul(512, 512, 512)
    small, large = (ms.Target(f"{TARGET} -l1-bytes={n} -l2-bytes={8 * n}") for n in (4096, 2**20))
    assert small == large
    for target in small, large:
        own = ms.design_space(workload, target).default()
        assert ms.build(workload, target=target).llvm == ms.build(workload, own.trace, target).llvm
    assert ms.build(workload, target=small).llvm != ms.build(workload, target=large).llvm


def test_choose_gives_a_value_and_leaves_a_decision_in_the_trace():
    sch = ms.Schedule(PRODUCT, TARGET, seed=0)
    assert sch.choose("one", ["only"]) == "only" and not sch.trace.instructions
    assert sch.choose("tile", {(2, 4): 0, (8, 16): 1}) == (8, 16)
    assert type(sch.choose("x", [0, 1])) is int and type(sch.choose("x", [False, True])) is bool
    assert type(sch.choose("size", np.array([2, 4]))) is int
    again = ms.Trace.from_json(sch.trace.as_json()).apply(ms.Schedule(PRODUCT, TARGET))
    assert again.trace == sch.trace and sch.trace.decisions[0] == 1
    for wrong in ([], {1: 0, 2: 0}, [1, (2, 3)]):
        with pytest.raises(ms.ScheduleError):
            sch.choose("wrong", wrong)


class Chooses(ms.ScheduleRule):
    def apply(self, sch, block):
        i, j, _ = sch.get_loops(block)
        if sch.choose("rows", {False: 1, True: 3}):
            _, inner = sch.split(i, [None, sch.sample_categorical([2, 16], name="height")])
            if sch.get(inner).extent < 8:
                sch.unroll(inner)
        sch.split(j, [None, sch.get(sch.sample_categorical([4, 8], name="width"))])
        return [sch]


@pytest.mark.parametrize("after", [[], [Fork()]])
@pytest.mark.parametrize("postprocs", [[], [lambda sch: len(sch.trace.decisions) > 1]])
def test_a_rule_gives_the_same_space_if_it_says_that_it_branches(after, postprocs):
    found = []
    for branches in (False, True):
        rule = Chooses()
        rule.branches = branches
        space = ms.design_space(PRODUCT, TARGET, rules=[rule, *after], postprocs=postprocs)
        found.append([(e.decisions, e.key, e.trace, space.choices(e)) for e in [*space, *space]])
        assert all(ms.Candidate(PRODUCT, each.trace, TARGET) == each for each in space)
    assert found[0] == found[1] and len(found[0]) == 12 << len(after)
    assert found[0][0][3][1].prior == (0.25, 0.75)
