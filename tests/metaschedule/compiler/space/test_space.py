"""What a strategy can ask of a space, and the three ways to make one."""

import pickle

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te

TARGET = ms.Target({"mcpu": "znver3", "num-cores": 2})
MATMUL = ops.matmul(96, 80, 200)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def space():
    return ms.design_space(MATMUL, TARGET)


def two_choices(sch):
    i, j, _ = sch.get_loops("c")
    sch.split(i, [None, sch.sample_categorical([2, 4, 8], name="rows")])
    sch.split(j, [None, sch.sample_categorical([5, 10], name="columns")])


def one_choice(sch):
    sch.split(sch.get_loops("c")[2], [None, sch.sample_categorical([3, 7], name="steps")])


def small(function=two_choices, **options):
    return ms.design_space(MATMUL, TARGET, schedule=function, **options)


def test_decisions_the_trace_and_a_pickle_each_rebuild_a_candidate(space, rng):
    for _ in range(20):
        candidate = space.sample(rng)
        assert space.candidate(candidate.decisions) == candidate
        assert ms.Candidate(MATMUL, candidate.trace, TARGET) == candidate
        assert {candidate: 1}[pickle.loads(pickle.dumps(candidate))] == 1


def test_choose_sees_each_decision_in_order(space, rng):
    seen = []
    candidate = space.sample(rng, choose=seen.append)
    assert seen[0].name == "sketch" and len({each.name for each in seen}) == len(seen)
    for choice, decision in zip(seen, candidate.decisions, strict=True):
        assert decision in choice.options and sum(choice.prior) == pytest.approx(1)


@pytest.mark.parametrize(
    ("decisions", "message"),
    [((0, 2), "too few"), ((0, 2, 5, 1), "too many"), ((0, 3, 5), "no option of 'rows'")],
)
def test_wrong_decisions_are_named(decisions, message):
    with pytest.raises(ms.InvalidCandidate, match=message):
        small().candidate(decisions)


def test_iterating_gives_each_candidate_once():
    expected = [(0, rows, columns) for rows in (2, 4, 8) for columns in (5, 10)]
    assert [each.decisions for each in small()] == expected


def test_a_mutant_differs_in_one_decision_and_a_cross_takes_from_both(rng):
    space = small()
    first, second = space.candidate((0, 2, 5)), space.candidate((0, 8, 10))
    mutants = {space.mutate(first, rng).decisions for _ in range(60)}
    assert mutants == {(0, 4, 5), (0, 8, 5), (0, 2, 10)}
    crosses = {space.crossover(first, second, rng).decisions for _ in range(60)}
    assert {(0, 2, 10), (0, 8, 5)} <= crosses and all(each[1] != 4 for each in crosses)


def test_neighbours_are_one_step_away():
    space = small()
    found = space.neighbors(space.candidate((0, 2, 5)))
    assert {each.decisions for each in found} == {(0, 4, 5), (0, 2, 10)}


def test_a_union_has_both_and_encodes_them_alike():
    both = ms.union(small(), small(one_choice))
    assert set(both) == {*small(), *small(one_choice)}
    codes = np.array([both.encode(each) for each in both])
    assert len(np.unique(codes, axis=0)) == 8
    with pytest.raises(ms.ArgumentError, match="one workload"):
        ms.union(small(), ms.design_space(ops.matmul(8, 8, 8), TARGET))


def test_a_postprocessor_filters_and_a_mutator_takes_turns(rng):
    def short_rows(sch):
        return sch.trace.decisions[0] == 0

    assert {each.decisions[1] for each in small(postprocs=[short_rows])} == {2}
    space = small(mutators=[lambda space, candidate, rng: space.candidate((0, 8, 10))])
    mutants = {space.mutate(space.candidate((0, 2, 5)), rng).decisions for _ in range(40)}
    assert {(0, 8, 10), (0, 4, 5)} <= mutants


def test_another_shape_adopts_the_register_tile(space, rng):
    other = ms.design_space(ops.matmul(192, 160, 200), TARGET)
    candidate = space.default()
    assert other.adopt(candidate).decisions[:2] == candidate.decisions[:2]


def test_a_users_rule_adds_sketches():
    class Halve(ms.ScheduleRule):
        def apply(self, sch, block):
            halved = sch.copy()
            halved.split(halved.get_loops(block)[0], [2, None])
            return [sch, halved]

    x = te.placeholder((10,))
    workload = ms.Workload([x], te.compute((10,), lambda i: x[i] + 1))
    found = ms.design_space(workload, TARGET, rules=[Halve()])
    assert [[loop.extent for loop in each.plan.loops] for each in found] == [[10], [2, 5]]
