"""Positions that count from the end of an axis, and positions that are rounded."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import metaschedule as ms

LEAST, MOST = -(2**63), 2**63 - 1


def check(m, outputs, expected, runner=lambda graph: graph.evaluate, sizes=(1, 2, 3, 4, 7, 32, 33)):
    run = runner(ms.from_onnx(m.finish(*outputs), {"n": (4, 32)}))
    for n in sizes:
        x = np.arange(1, n + 1, dtype="float32")
        for position, (result, wanted) in enumerate(zip(run(x=x), expected(x), strict=True)):
            np.testing.assert_array_equal(result, wanted, f"output {position} at {n}", strict=True)


@pytest.mark.parametrize("step", [1, 3, -1, -2, MOST, LEAST])
def test_slices_of_a_symbolic_axis(model, step):
    m = model()
    x = m.input("x", "n")
    starts = [0, 2, -1, MOST] + [-2, -6, LEAST] * (step > 0)
    pairs = list(itertools.product(starts, [0, 5, -2, LEAST, MOST, -MOST, -(2**31)]))
    outputs = [m.Slice(x, [start], [end], [-1], [step]) for start, end in pairs]
    check(m, outputs, lambda x: [x[start:end:step] for start, end in pairs])


def test_a_backward_slice_from_before_the_start_takes_the_first_element(model):
    m = model()  # as the specification has it; NumPy takes none
    y = m.Slice(m.input("x", "n"), [-6], [LEAST], [0], [-1])
    check(m, [y], lambda x: [x[max(len(x) - 6, 0) :: -1]])


def test_rolls_and_flips_as_kernels(model, untuned):
    m = model()
    x = m.input("x", "n")
    head, tail = m.Slice(x, [0], [-2]), m.Slice(x, [-2], [MOST])
    roll, flip = m.Concat(tail, head, axis=0), m.Slice(x, [-1], [LEAST], [0], [-1])
    outputs = [head, tail, roll, flip, m.Sub(roll, flip), m.Slice(flip, [1], [-1])]
    outputs.append(m.ReduceSum(m.Mul(head, m.Slice(x, [2], [MOST])), keepdims=0))

    def expected(x):
        roll, flip = np.roll(x, 2), x[::-1]
        return x[:-2], x[-2:], roll, flip, roll - flip, flip[1:-1], x[:-2] @ x[2:]

    check(m, outputs, expected, untuned, sizes=(2, 3, 4, 7, 32, 33))


def test_any_number_of_rolls_keep_the_size(model, untuned):
    m, cuts = model(), [-2, 3, -5, 2] * 3
    y = m.input("x", "n")
    for cut in cuts:
        y = m.Relu(m.Concat(m.Slice(y, [cut], [MOST]), m.Slice(y, [0], [cut]), axis=0))
    assert ms.from_onnx(m.finish(y), {"n": (4, 32)}).outputs[0].shape == ("n",)
    check(m, [y], lambda x: [np.roll(x, -sum(cuts))], untuned, sizes=(5, 7, 33))


def test_bounds_that_are_computed_from_the_size(model, untuned):
    m = model()
    x = m.input("x", "n")
    n = m.Shape(x)
    bounds = [m.Neg(n), m.Neg(m.Div(n, [2])), m.Sub(n, [6]), m.Sub([1], n), m.Sub([5], n)]
    outputs = [m.Slice(x, each, [MOST]) for each in bounds] + [m.Slice(x, [0], bounds[1])]
    cut = m.Mod(m.Sub(n, [5]), n)
    outputs.append(m.Concat(m.Slice(x, cut, n), m.Slice(x, [0], cut), axis=0))

    def expected(x):
        n = len(x)
        tails = [x[each:] for each in (-n, -(n // 2), n - 6, 1 - n, 5 - n)]
        return *tails, x[: -(n // 2)], np.roll(x, 5)

    check(m, outputs, expected, untuned)


def test_gather_split_and_pad_from_the_end(model, untuned):
    m = model(opset=19)
    x = m.input("x", "n")
    widths = m.Concat(m.Sub(m.Shape(x, start=-1), [3]), [3], axis=0)
    outputs = [m.Gather(x, -1), m.Gather(x, [-3, 0, -1], axis=-1), m.GatherElements(x, [-2, -4])]
    outputs += [*m.Split(x, widths, axis=-1, outputs=2), m.Pad(x, [-1, -2], "", [-1])]
    modes = ("constant", "edge", "reflect", "wrap")
    outputs += [m.Pad(x, pair, mode=mode) for mode in modes for pair in ([-1, 2], [2, -1])]

    def expected(x):
        pads = [
            np.pad(*each, mode) for mode in modes for each in ((x[1:], (0, 2)), (x[:-1], (2, 0)))
        ]
        return x[-1], x[[-3, 0, -1]], x[[-2, -4]], x[:-3], x[-3:], x[1:-2], *pads

    check(m, outputs, expected, untuned, sizes=(4, 7, 33))


@pytest.mark.parametrize(
    "layer", [lambda m, x: m.Gather(x, -3), lambda m, x: m.Pad(x, [-1, -2])], ids=["gather", "pad"]
)
def test_an_axis_that_is_too_short_is_refused(model, untuned, layer):
    m = model()
    run = untuned(ms.from_onnx(m.finish(layer(m, m.input("x", "n"))), {"n": (4, 32)}))
    with pytest.raises(ms.ArgumentError, match=r"outside|remove too much"):
        run(x=m.random(2))


HALF = Fraction(1, 2)
PLACINGS = {
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF if new > 1 else 0,
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
}
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
    "": float,  # linear interpolation of 0, 1, 2, ... gives the place itself
}


@pytest.mark.parametrize("placing", PLACINGS)
@pytest.mark.parametrize("old", [14, 20, 26])
def test_resizing_decides_ties_exactly(model, placing, old):
    m = model()
    x = m.input("x", old, dtype="float64")
    cases = list(itertools.product([1, 6, 9, 22, 46, 64], ROUNDINGS))
    outputs = [
        m.Resize(
            x, "", "", [new], mode="nearest" if rounding else "linear", nearest_mode=rounding,
            coordinate_transformation_mode=placing,
        )
        for new, rounding in cases
    ]  # fmt: skip
    results = ms.from_onnx(m.finish(*outputs)).evaluate(x=np.arange(old, dtype="float64"))
    for (new, rounding), result in zip(cases, results, strict=True):
        places = [ROUNDINGS[rounding](PLACINGS[placing](i, old, new)) for i in range(new)]
        np.testing.assert_allclose(result, np.clip(places, 0, old - 1), rtol=1e-14)


def test_twenty_elements_resized_to_six(model):
    m = model()
    y = m.Resize(m.input("x", 20), "", "", [6], nearest_mode="round_prefer_ceil")
    (result,) = ms.from_onnx(m.finish(y)).evaluate(x=np.arange(20, dtype="float32"))
    assert result.tolist() == [1, 5, 8, 11, 15, 18]


@pytest.mark.parametrize(
    ("old", "scale", "placing", "rounding", "picks"),
    [  # as ONNX Runtime 1.32 gives them
        (10, 0.7, "asymmetric", "floor", [0, 1, 2, 4, 5, 7, 8]),
        (10, 0.9, "asymmetric", "floor", [0, 1, 2, 3, 4, 5, 6, 7, 8]),
        (20, 0.8, "asymmetric", "floor", [0, 1, 2, 3, 5, 6, 7, 8, 10, 11, 12, 13, 15, 16, 17, 18]),
        (10, 1.2, "asymmetric", "round_prefer_ceil", [0, 1, 2, 3, 3, 4, 5, 6, 7, 8, 8, 9]),
        (10, 1.05, "asymmetric", "floor", list(range(10))),
        (10, 0.7, "half_pixel", "round_prefer_floor", [0, 2, 3, 4, 6, 7, 9]),
        (10, 0.7, "align_corners", "ceil", [0, 2, 3, 5, 6, 8, 9]),
    ],
)
def test_a_scale_means_the_number_that_was_written(model, old, scale, placing, rounding, picks):
    m, modes = model(), {"nearest_mode": rounding, "coordinate_transformation_mode": placing}
    y = m.Resize(m.input("x", old), "", np.float32([scale]), **modes)
    assert ms.from_onnx(m.finish(y)).evaluate(x=np.arange(old, dtype="f"))[0].tolist() == picks


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_linear_resizing_keeps_infinities_and_large_numbers(model, untuned, dtype):
    m, most, inf = model(), float(np.finfo(dtype).max), np.inf
    modes = {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}
    y = m.Resize(m.input("x", 5, dtype=dtype), "", np.float32([2]), **modes)
    (result,) = untuned(ms.from_onnx(m.finish(y)))(
        x=np.array([-inf, -inf, most, -most, inf], dtype)
    )
    wanted = np.array([-inf] * 4 + [most, 0, -most, inf, inf, inf], dtype)
    np.testing.assert_array_equal(result, wanted, strict=True)


TAKING_INDICES = {
    "Gather": lambda m, x, i: m.Gather(x, i),
    "GatherElements": lambda m, x, i: m.GatherElements(x, i),
    "GatherND": lambda m, x, i: m.GatherND(x, i),
    "ScatterElements": lambda m, x, i: m.ScatterElements(x, i, m.Cast(i, to=1)),
    "ScatterND": lambda m, x, i: m.ScatterND(x, i, m.Cast(i, to=1)),
    "ScatterND-add": lambda m, x, i: m.ScatterND(x, i, m.Cast(i, to=1), reduction="add"),
}


@pytest.mark.parametrize("rows", [3, "rows"])
@pytest.mark.parametrize("layer", TAKING_INDICES.values(), ids=TAKING_INDICES)
def test_an_index_that_is_out_of_range_is_an_error(model, untuned, layer, rows):
    m = model()
    proto = m.finish(layer(m, m.input("x", rows, 1), m.input("i", 2, 1, dtype="int64")))
    graph, x = ms.from_onnx(proto, {} if rows == 3 else {rows: (1, 9)}), m.random(3, 1)
    for run in (graph.evaluate, untuned(graph)):
        model.check(proto, run, x=x, i=np.array([[-3], [2]]))
        for bad in (7, 3, -4):
            with pytest.raises(ms.ArgumentError, match="outside"):
                run(x=x, i=np.array([[0], [bad]]))


@pytest.mark.parametrize("layer", TAKING_INDICES.values(), ids=TAKING_INDICES)
def test_a_range_of_indices_cannot_leave_a_slice(model, layer):
    m = model()
    places = m.Unsqueeze(m.Range(0, m.Squeeze(m.Shape(m.input("y", "n"))), 1), [1])
    proto = m.finish(layer(m, m.Slice(m.input("x", 9, 1), [0], [3]), places))
    graph = ms.from_onnx(proto, {"n": (1, 3)})
    model.check(proto, graph.evaluate, x=m.random(9, 1), y=m.random(3))
    with pytest.raises(ms.ArgumentError, match="outside the size 3"):
        graph.evaluate(x=m.random(9, 1), y=m.random(4))


FORMULAS = {  # of the range up to n. They are below 3 for n = 2, but not for n = 4.
    "square": lambda m, r: m.Mul(r, r),
    "through-floats": lambda m, r: m.Cast(m.Mul(m.Cast(r, to=1), 1.5), to=7),
    "perhaps-empty": lambda m, r: m.Slice(r, [1], [MOST]),
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
@pytest.mark.parametrize("layer", TAKING_INDICES.values(), ids=TAKING_INDICES)
def test_no_formula_of_indices_can_leave_a_slice(model, layer, formula):
    m = model()
    places = formula(m, m.Range(0, m.Squeeze(m.Shape(m.input("y", "n"))), 1))
    proto = m.finish(layer(m, m.Slice(m.input("x", 30, 1), [0], [3]), m.Unsqueeze(places, [1])))
    graph = ms.from_onnx(proto, {"n": (1, 2)})
    model.check(proto, graph.evaluate, x=m.random(30, 1), y=m.random(2))
    with pytest.raises(ms.ArgumentError, match="outside"):
        graph.evaluate(x=m.random(30, 1), y=m.random(4))


def test_a_compiled_formula_cannot_leave_an_axis_of_one(model, untuned):
    m = model()
    places = m.Slice(m.Range(-1, m.Sub(m.Squeeze(m.Shape(m.input("y", "n"))), 1), 1), [1], [MOST])
    proto = m.finish(m.Gather(m.input("x", 1), places))
    run = untuned(ms.from_onnx(proto, {"n": (1, 2)}))
    for n in (1, 2):
        model.check(proto, run, x=m.random(1), y=m.random(n))
    with pytest.raises(ms.ArgumentError, match="outside the size 1"):
        run(x=m.random(1), y=m.random(3))


def test_a_rotary_position_does_not_count_from_the_end(model):
    m = model(opset=23)
    x, at = m.input("x", 1, 1, 2, 4), m.input("at", 1, 2, dtype="int64")
    graph = ms.from_onnx(m.finish(m.RotaryEmbedding(x, m.random(3, 2), m.random(3, 2), at)))
    with pytest.raises(ms.ArgumentError, match="outside"):
        graph.evaluate(x=m.random(1, 1, 2, 4), at=np.array([[0, -1]]))


@pytest.mark.parametrize("code", [6, 12, 1], ids=["int32", "uint32", "float32"])
def test_shape_arithmetic_through_casts(model, untuned, code):
    m = model()
    x = m.input("x", "batch", 2, 6)
    shape = m.Cast(m.Shape(x), to=code)
    batch, two = (m.Slice(shape, [p], [p + 1]) for p in (0, 1))
    rows = m.ReduceProd(m.Cast(m.Gather(shape, [0, 1]), to=6))
    sizes = [shape, m.Concat(two, m.Mul(batch, two), m.Cast([3], to=code), axis=0)]
    sizes += [m.Concat(n, np.int32([-1]), axis=0) for n in (rows, m.Div(rows, np.int32([2])))]
    proto = m.finish(*[m.Reshape(x, m.Cast(each, to=7)) for each in sizes])
    run = untuned(ms.from_onnx(proto, {"batch": (1, 8)}))
    for n in (1, 5):
        model.check(proto, run, x=m.random(n, 2, 6))


def test_a_size_that_a_cast_would_change_is_refused(model):
    m = model()
    x = m.input("x", "n")
    y = m.ConstantOfShape(m.Cast(m.Cast(m.Shape(x), to=3), to=7))
    graph = ms.from_onnx(m.finish(y), {"n": (1, 8)})
    assert graph.evaluate(x=m.random(127))[0].shape == (127,)
    with pytest.raises(ms.ArgumentError, match="must fit in int8"):
        graph.evaluate(x=m.random(257))


@pytest.mark.parametrize(
    ("dtype", "ends", "count"),
    [
        ("float32", (0, 0.3, 0.1), 4),
        ("float32", (0, -0.3, -0.1), 4),
        ("float32", (0.1, 0.8, 0.1), 7),
        ("float32", (-1, 1, 0.1), 20),
        ("float32", (1, 0, 0.1), 0),
        ("float64", (0, 0.3, 0.1), 3),
        ("float64", (1, 1.3, 0.1), 4),
        ("int64", (2**53 + 1, 2**53 - 6, -3), 3),
        ("int32", (-5, 5, 4), 3),
    ],
)
def test_the_length_and_values_of_a_range(model, dtype, ends, count):
    m = model()
    start, limit, step = (np.array(each, dtype) for each in ends)
    (result,) = ms.from_onnx(m.finish(m.Range(start, limit, step))).evaluate()
    wanted = np.array([start.item() + i * step.item() for i in range(count)], dtype)
    np.testing.assert_array_equal(result, wanted, strict=True)
