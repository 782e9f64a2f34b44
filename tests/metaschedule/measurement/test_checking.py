import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.measurement.checking import consult_oracle
from metaschedule.measurement.inputs import make_inputs


def expectation(workload, untuned):
    """The inputs, and what a candidate must give if the untuned kernel is `untuned`."""
    inputs = make_inputs(workload)
    (sampled,) = consult_oracle(workload, inputs, set(), 0.01)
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


def test_an_integer_from_a_rounded_float_may_be_off_by_one_either_way():
    x = te.placeholder((8,), name="x")
    workload = ms.Workload([x], [te.compute((8,), lambda i: (20 * te.exp(x[i])).astype("uint8"))])
    inputs, expected = expectation(workload, workload.evaluate)
    output = workload.evaluate(*inputs)
    assert expected.fault(output - 1) is None and expected.fault(output + 1) is None
    assert expected.fault(output - 2) and expected.fault(output + 2)
