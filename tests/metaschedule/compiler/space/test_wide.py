"""The wide space: what it offers, what it holds, and that it gives nothing away."""

import numpy as np
import pytest
from locate import locate

import metaschedule as ms
from metaschedule import ops, te

AVX2, AVX512 = "llvm -mcpu=haswell -num-cores=2", "llvm -mcpu=skylake-avx512 -num-cores=8"


def wide(workload, name="wide", target=AVX2):
    return ms.load_plugin("space", name, workload, ms.Target(target))


def samples(space, count):
    rng = np.random.default_rng(0)
    return [space.sample(rng) for _ in range(count)]


def kinds(candidate):
    return [each.kind for each in candidate.trace.instructions]


@pytest.mark.parametrize("workload", [*ms.suite("twelve"), *ms.suite("hard")], ids=lambda w: w.name)
def test_it_holds_the_untuned_default(workload):
    target = AVX512 if workload.name in ("GMM", "DEP", "SFM", "seven_rows") else AVX2
    best = ms.design_space(workload, target).default()
    assert locate(wide(workload, target=target), best) == best


@pytest.mark.parametrize("name", ["causal_attention", "seven_rows", "edge_energy", "dynamic_dense"])
def test_it_holds_samples_of_the_default_space(name):
    (workload,) = [each for each in ms.suite("hard") if each.name == name]
    space = wide(workload)
    for candidate in samples(ms.design_space(workload, AVX2), 6):
        assert locate(space, candidate) == candidate


@pytest.mark.parametrize(
    "workload",
    [
        ops.attention(2, te.var("t", 1, 20), 8, causal=True),
        ops.conv2d(1, 9, 9, 8, 12, kernel=3, stride=2, padding=1, groups=2),
        ops.conv2d_transpose(1, 3, 3, 4, 6, kernel=4, stride=2, padding=1),
        ops.dense(te.var("m", 1, 9), 21, te.var("k", 1, 30), activation="gelu"),
        ops.layer_norm(5, 37),
        ops.max_pool2d(1, 7, 7, 5, kernel=3, stride=2, padding=1),
        ops.norm(20, 33),
    ],
    ids=lambda workload: workload.name,
)
def test_its_kernels_are_right(workload):
    records = ms.measure(samples(wide(workload, target=None), 5))
    assert [each.error for each in records if each.status not in ("ok", "slow")] == []


def test_it_varies_what_the_literature_does():
    found = samples(wide(ops.dense(48, 64, 96, activation="relu")), 150)
    for kind in (
        "parallel", "fuse", "vectorize", "unroll", "cache_read", "cache_write", "compute_at",
        "reverse_compute_at", "compute_inline", "reverse_compute_inline",
    ):  # fmt: skip
        assert 0 < sum(kind in kinds(each) for each in found) < len(found), kind
    lanes = {e.name[0] for each in found for e in each.plan.loops if e.kind == "vectorized"}
    assert lanes >= {"i", "j", "k"}
    orders = {tuple(e.name[0] for e in each.plan.loops if e.block == "y") for each in found}
    assert len(orders) > 75 and max(map(len, orders)) >= 10


def test_it_gives_nothing_away():
    workload = ops.matmul(64, 64, 64)
    for space in wide(workload), ms.design_space(workload, AVX2, rules=ms.wide_rules(AVX2)):
        assert space.name == "wide" and space.default() is None
        choices = [choice for each in samples(space, 10) for choice in space.choices(each)]
        assert all(len(set(choice.prior)) == 1 for choice in choices)
        assert max(len(choice.options) for choice in choices) <= 24


def test_a_mutant_is_rebuilt_from_its_decisions_and_from_its_trace():
    workload, rng = ops.attention(2, 16, 8), np.random.default_rng(0)
    space, other = wide(workload), wide(workload)
    candidate = space.sample(rng)
    for _ in range(12):
        mutant = space.mutate(candidate, rng)
        assert mutant != candidate
        assert other.candidate(mutant.decisions).trace == mutant.trace
        assert ms.Candidate(workload, ms.Trace.from_json(mutant.trace.as_json()), AVX2) == mutant
        assert len(space.encode(mutant)) == len(other.encode(candidate))
        candidate = mutant


@pytest.mark.parametrize("name", ["wide", "default"])
def test_rules_take_parameters(name):
    workload = ops.matmul(96, 128, 256, constant=True)

    def found(options):
        space = wide(workload, f"{name}:{options}")
        assert space.name == f"{name}:{options}"
        return samples(space, 60)

    def deepest(candidates):
        loops = [each.plan._nests["c"].block.loops for each in candidates]
        return max(sum(d.axis.name == "j" for e in own for d in e.digits) for own in loops)

    assert [deepest(found(f"levels={n}")) for n in (2, 3, 5)] == [2, 3, 5]
    tiles = [
        digit.span
        for each in found("largest=4")
        for loop in each.plan._nests["c"].block.loops
        for digit in loop.digits
        if loop.kind in ("unrolled", "vectorized")
    ]
    assert max(tiles) == 4
    for pack, packed in (("none", set()), ("constants", {"b_pack"})):
        buffers = {e.name for each in found(f"pack={pack}") for e in each.plan.buffers}
        assert {each for each in buffers if "pack" in each} == packed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("levels=1", "levels must be"),
        ("levels=99", "at most 6"),
        ("largest=0", "largest must be"),
        ("pack=weights", "unknown pack"),
        ("priors=maybe", "true or false"),
        ("level=3", "level"),
    ],
)
@pytest.mark.parametrize("name", ["wide", "default"])
def test_wrong_parameters_are_refused(name, options, message):
    with pytest.raises(ms.MetaScheduleError, match=message):
        wide(ops.matmul(8, 8, 8), f"{name}:{options}")
