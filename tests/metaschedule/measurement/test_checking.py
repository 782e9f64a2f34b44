import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler.measurement import tolerance
from metaschedule.compiler.measurement.checking import consult_oracle
from metaschedule.compiler.measurement.inputs import make_inputs
from metaschedule.measurement import worker


def expectation(workload, untuned):
    """The inputs, and what a candidate must give if the untuned kernel is `untuned`."""
    inputs = make_inputs(workload)
    (sampled,) = consult_oracle(workload, inputs, set(workload.samples), 0)
    output = np.asarray(untuned(*inputs))
    assert sampled.fault(output) is None
    return inputs, sampled.completed(output)


def in_order(terms):
    return np.cumsum(terms, axis=-1, dtype="float32")[..., -1:]


def test_the_smallest_term_of_a_long_product_is_missed():
    (a, b), expected = expectation(ops.matmul(8, 8, 8192), np.matmul)
    terms = a[:, None, :] * b.T[None]
    assert expected.fault(in_order(terms)[..., 0]) is None
    terms[3, 5, np.abs(terms[3, 5]).argmin()] = 0
    assert "c[3, 5]" in expected.fault(in_order(terms)[..., 0])


def test_a_norm_may_be_summed_in_any_order_but_not_lose_a_term():
    (x,), expected = expectation(ops.NRM(), lambda x: np.sqrt((x * x).sum(keepdims=True)).ravel())
    squares = np.sort((x * x).ravel())
    assert expected.fault(np.sqrt(in_order(squares))) is None
    assert expected.fault(np.sqrt(in_order(np.delete(squares, squares.size // 2))))


@pytest.mark.parametrize("length", [16, 256, 2048])
def test_a_softmax_may_be_summed_in_any_order_but_not_lose_a_term(length):
    def softmax(x, total=lambda terms: terms.sum(-1, keepdims=True)):
        terms = np.exp(x - x.max(-1, keepdims=True))
        return terms / total(terms)

    (x,), expected = expectation(ops.softmax(64, length), softmax)
    assert expected.fault(softmax(x, in_order)) is None
    assert expected.fault(softmax(x, lambda terms: in_order(np.sort(terms)))) is None
    assert expected.fault(softmax(x, lambda terms: in_order(terms[:, 1:])))


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_a_mask_does_not_blunt_the_check(mask):
    x = te.placeholder((32, 32), name="x")
    y = te.compute((32, 32), lambda i, j: te.if_then_else(j < i, te.exp(x[i, j]), mask))
    workload = ms.Workload([x], [y])
    inputs, expected = expectation(workload, workload.evaluate)
    for place, value in (((9, 1), workload.evaluate(*inputs)[9, 1] * 1.001), ((1, 9), 0)):
        output = workload.evaluate(*inputs)
        output[place] = value
        assert "1 of 1024" in expected.fault(output)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
def test_poison_is_wrong_everywhere(dtype):
    x = te.placeholder((2000,), dtype, name="x")
    workload = ms.Workload([x], [te.compute((2000,), lambda i: x[i])])
    (output,), expected = expectation(workload, np.copy)
    expected.poison(output)
    assert "2000 of 2000" in expected.fault(output)


def test_inputs_are_positive_only_where_results_would_be_nan():
    x = te.placeholder((100,), name="x")
    for function, positive in ((te.log, True), (lambda v: te.sqrt(v * v), False)):
        y = te.compute((100,), lambda i: function(x[i]))  # noqa: B023
        (values,) = make_inputs(ms.Workload([x], [y]))
        assert (values * 32 % 2 == 1).all() and (values > 0).all() == positive


def test_indices_and_offsets_stay_in_range_or_come_from_samples():
    n, offset = te.var("n", 1, 50), te.scalar("int64", "offset")
    table, ids = te.placeholder((7,), name="table"), te.placeholder((n + 1,), "int32", name="ids")
    inputs, y = [table, ids, offset], te.compute((n,), lambda i: table[ids[i + offset]])
    _, drawn, shift = make_inputs(ms.Workload(inputs, [y]), {"n": 50})
    assert set(drawn) == set(range(7)) and shift == 1
    samples = {"ids": lambda n: [2] * (n + 1), "offset": 0}
    _, given, shift = make_inputs(ms.Workload(inputs, [y], samples=samples), [3])
    assert given.dtype == "int32" and given.tolist() == [2] * 4 and shift == 0
    for sample, message in (([0.5] * 4, "must be int32"), ([1, 2], "do not have the sizes")):
        with pytest.raises(ms.ArgumentError, match=message):
            make_inputs(ms.Workload(inputs, [y], samples={"ids": sample}), [3])


def rows_with_a_nan(reducer, rows=5000):
    x, k = te.placeholder((rows, 20), name="x"), te.reduce_axis(20)
    sample = np.random.default_rng(0).standard_normal(x.shape, "float32")
    sample[rows // 3, 7] = np.nan
    y = te.compute((rows,), lambda i: reducer(x[i, k], axis=k), "y")
    return ms.Workload([x], [y], samples={"x": sample})


@pytest.mark.parametrize("reducer", [te.max, te.min, te.sum])
def test_a_nan_in_the_sample_is_told_from_what_is_unwritten(reducer):
    workload = rows_with_a_nan(reducer)
    kernel = ms.build(workload)
    (x,), expected = expectation(workload, kernel)
    (sampled,) = consult_oracle(workload, [x], {"x"}, 0)
    right = kernel(x)
    assert expected.fault(right) is None and expected.fault(workload.evaluate(x)) is None
    for check, skipped in ((expected, 5000 // 3), (expected, 77), (sampled, 77)):
        output = np.empty_like(right)
        check.poison(output)
        np.copyto(output, right, where=np.arange(5000) != skipped)
        assert check.fault(output)


def centred(rows, length, offset):
    x, k = te.placeholder((rows, length), name="x"), te.reduce_axis(length)
    total = te.compute((rows,), lambda i: te.sum(x[i, k], axis=k), "total")
    y = te.compute((rows,), lambda i: te.sum(x[i, k] - total[i] / length, axis=k), "y")
    sample = np.random.default_rng(0).standard_normal(x.shape, "float32") + offset
    return ms.Workload([x], [y], samples={"x": sample})


ORDERS = [
    lambda terms: terms.sum(-1),
    lambda terms: in_order(terms)[..., 0],
    lambda terms: in_order(terms[..., ::-1])[..., 0],
    lambda terms: in_order(np.sort(terms))[..., 0],
]


@pytest.mark.parametrize(("rows", "offset"), [(1, 0), (64, 0), (64, 3)])
def test_a_sum_that_cancels_may_be_in_any_order_but_not_lose_a_term(rows, offset):
    def centre(x, total=ORDERS[0]):
        return x - total(x)[:, None] / 1024

    (x,), expected = expectation(centred(rows, 1024, offset), lambda x: centre(x).sum(-1))
    for total in ORDERS:
        assert expected.fault(total(centre(x, total))) is None
    terms = centre(x)
    assert expected.fault(terms[:, 1:].sum(-1))
    assert expected.fault(terms[:, [0, *range(1023)]].sum(-1))
    terms[-1, np.abs(np.abs(terms[-1]) - 1).argmin()] = 0
    assert f"y[{rows - 1}]" in expected.fault(terms.sum(-1))


def test_a_deviation_from_two_large_sums_may_be_in_any_order():
    x, k = te.placeholder((50, 1000), name="x"), te.reduce_axis(1000)
    total = te.compute((50,), lambda i: te.sum(x[i, k], axis=k))
    squares = te.compute((50,), lambda i: te.sum(x[i, k] * x[i, k], axis=k))
    y = te.compute((50,), lambda i: te.sqrt(squares[i] - total[i] * total[i] / 1000))
    sample = np.random.default_rng(0).standard_normal(x.shape) + 300

    def deviation(x, total=ORDERS[0]):
        return np.sqrt(total(x * x) - total(x) ** 2 / 1000)

    (values,), expected = expectation(ms.Workload([x], [y], samples={"x": sample}), deviation)
    assert [expected.fault(deviation(values, total)) for total in ORDERS] == [None] * 4
    assert expected.fault(deviation(values[:, 1:]))


def test_no_doubtful_element_passes_unexamined():
    """The wrong element is in a row of small values, so all the others are further off."""
    workload = centred(2000, 256, 3)
    workload.samples["x"][1234] *= 1e-4

    def kernel(x, total=ORDERS[0]):
        return total(x - total(x)[:, None] / 256)

    (x,), expected = expectation(workload, kernel)
    expected = expected._replace(absolute=0.0)
    right = kernel(x, ORDERS[3])
    wrong = right.copy()
    wrong[1234] += 1e-4
    with pytest.raises(tolerance.Unexamined):
        expected.fault(right, examine=False)
    for _ in range(2):
        assert "y[1234]" in expected.fault(wrong)
        assert expected.fault(right) is None
    assert expected.fault(right, examine=False) is None


SLOW_ORACLE = """
import time
from metaschedule.compiler.measurement import tolerance
refused = tolerance.ToleranceCheck.refused
def slowly(self, *arguments):
    time.sleep(1.2 * arguments[-1])
    return refused(self, *arguments)
tolerance.ToleranceCheck.refused = slowly
"""


def test_the_oracles_time_does_not_count_toward_the_timeout():
    workload = centred(4, 1024, 3)
    (build,) = ms.LocalBuilder(1).build([ms.Candidate(workload, ms.Trace())])
    with worker.borrowed("runner") as (process,):
        process.call(60, exec, SLOW_ORACLE, {})
        try:
            (found,) = ms.LocalRunner(timeout=1).run([build])
        finally:
            process.stop()
    assert found.status == "ok" and found.seconds > 1.2


GRIDS = {
    "integer": lambda v: (v * 10).astype("int32"),
    "float": lambda v: (v * 10).astype("int32").astype("float32") * 0.1,
    "comparison": lambda v: (v * 10 < 1).astype("uint8"),
}


def rounded_product(grid):
    """Tenths, so that many sums are within rounding of a step of the grid."""
    a, b = te.placeholder((48, 64), name="a"), te.placeholder((64, 48), name="b")
    k, rng = te.reduce_axis(64), np.random.default_rng(0)
    c = te.compute((48, 48), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "c")
    y = te.compute((48, 48), lambda i, j: GRIDS[grid](c[i, j]), "y")
    samples = {"a": rng.integers(-9, 10, a.shape) / 10, "b": rng.integers(-9, 10, b.shape) / 10}
    return ms.Workload([a, b], [y], samples=samples)


@pytest.mark.parametrize("grid", GRIDS)
def test_a_rounded_product_may_differ_only_at_the_steps_of_its_grid(grid):
    rounded = GRIDS[grid]
    (a, b), expected = expectation(rounded_product(grid), lambda a, b: rounded(a @ b))
    terms = a[:, None, :] * b.T[None]
    outputs = [rounded(total(terms)) for total in ORDERS]
    assert any((each != expected.values.reshape(48, 48)).any() for each in outputs)
    assert [expected.fault(each) for each in outputs] == [None] * 4
    assert expected.fault(rounded(terms[..., 1:].sum(-1)))
    assert expected.fault(rounded(np.roll(a, 1, axis=1) @ b))
    product = a @ b
    place = np.unravel_index(np.abs(product - 0.05).argmin(), product.shape)
    product[place] += 0.1  # one step, from the middle of a cell
    assert f"y[{place[0]}, {place[1]}]" in expected.fault(rounded(product))
    expected.poison(outputs[0])
    assert expected.fault(outputs[0])


def test_a_function_at_the_step_of_a_grid_may_fall_on_either_side():
    x = te.placeholder((2,), name="x")
    y = te.compute((2,), lambda i: te.exp(x[i]).astype("uint8"))
    workload = ms.Workload([x], [y], samples={"x": np.log([7, 7.5])})
    _, expected = expectation(workload, workload.evaluate)
    for values, right in (([6, 7], True), ([7, 7], True), ([8, 7], False), ([7, 6], False)):
        assert (expected.fault(np.array(values, "uint8")) is None) == right


def test_a_deep_program_does_not_blunt_the_tolerance_check():
    x, w = te.placeholder((4, 256), name="x"), te.placeholder((256, 256), name="w")
    y, k = x, te.reduce_axis(256)
    for _ in range(6):
        y = te.compute((4, 256), lambda i, j, y=y: te.sum(0.11 * y[i, k] * w[k, j], axis=k))

    def layers(x, w, last=256):
        for _ in range(5):
            x = 0.11 * x @ w
        return 0.11 * x[:, :last] @ w[:last]

    inputs, expected = expectation(ms.Workload([x, w], [y]), layers)
    assert expected.fault(layers(*inputs, last=255))


def test_a_very_long_sum_must_be_accurate():
    count = 3_000_000
    x, k = te.placeholder((count,), name="x"), te.reduce_axis(count)
    total = te.compute((1,), lambda _: te.sum(x[k], axis=k))
    workload = ms.Workload([x], [total], samples={"x": np.full(count, 0.9, "float32")})
    (values,), expected = expectation(workload, ms.build(workload))
    assert expected.fault(in_order(in_order(values.reshape(-1, 10_000))[:, 0])) is None
    assert expected.fault(in_order(values))


@pytest.mark.parametrize(
    "make",
    [
        lambda: rows_with_a_nan(te.max),
        lambda: centred(16, 1024, 3),
        *(lambda grid=grid: rounded_product(grid) for grid in GRIDS),
    ],
)
def test_right_kernels_are_measured(make):
    space, rng = ms.design_space(make()), np.random.default_rng(0)
    records = ms.measure([space.sample(rng) for _ in range(4)], runner=ms.LocalRunner(repeats=1))
    assert [(each.status, each.error) for each in records if each.status != "ok"] == []
    assert not any("untuned_failure" in each.environment for each in records)


def test_any_nan_outside_the_oracles_points_is_found():
    workload = ops.softmax(300, 200)
    inputs = make_inputs(workload)
    (expected,), output = consult_oracle(workload, inputs, set(), 0), workload.evaluate(*inputs)
    assert expected.fault(output) is None
    place = min(set(range(output.size)) - set(expected.points))
    output.reshape(-1).view("int32")[place] = 0x7FFFFFFF  # what a GPU makes of any NaN
    assert "unwritten" in expected.fault(output)
