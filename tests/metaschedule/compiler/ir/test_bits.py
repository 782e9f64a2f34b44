"""`<< >> & | ^ ~`: their values, their types, and their use in indices."""

import itertools
import operator

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import te
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import INTEGERS, limits
from metaschedule.compiler.ir.oracle import value_of
from metaschedule.compiler.ir.ranges import value_range

OPERATORS = (operator.lshift, operator.rshift, operator.and_, operator.or_, operator.xor)
PAIRS = [(each, each) for each in sorted(INTEGERS)]
PAIRS += [("uint8", "int64"), ("int8", "uint32"), ("int32", "uint8")]


def edges(dtype):
    low, high = limits(dtype)
    numbers = {low, high, -77, -1, 0, 1, 5, 7, 8, 15, 16, 31, 32, 63, 64, 65, 201, 256, 2**32 + 1}
    return np.array(sorted(each for each in numbers if low <= each <= high), dtype)


@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_every_operand_and_count_gives_what_numpy_does(left, right):
    a, b = edges(left), edges(right)
    x, y = te.placeholder(a.shape, left), te.placeholder(b.shape, right)
    forms = [*OPERATORS, lambda p, q: ~p ^ q, lambda p, q: (p >> 3 & 5 | q << 2) ^ (1 << q)]
    forms += [lambda p, q: ((p >> q) & 15) - 8, lambda p, q: (p << 100) + (q >> 100)]
    stages = [te.compute(a.shape + b.shape, lambda i, j, f=f: f(x[i], y[j])) for f in forms]
    workload = ms.Workload.from_json(ms.Workload([x, y], stages).as_json())
    for run in (ms.build(workload), workload.evaluate):
        for form, found in zip(forms, run(a, b)):
            np.testing.assert_array_equal(found, form(a[:, None], b), strict=True)


def test_unpacking_takes_no_wide_lanes():
    w = te.placeholder((4, 32), "uint8")
    y = te.compute((4, 64), lambda j, k: ((w[j, k >> 1] >> (k % 2 * 4)) & 15).astype("float32"))
    packed = np.random.default_rng(0).integers(256, size=(4, 32), dtype="uint8")
    right = np.stack([packed & 15, packed >> 4], -1).reshape(4, 64)
    np.testing.assert_array_equal(ms.build(ms.Workload([w], y))(packed), right)
    assert nodes.widest(y._body) == 4


@pytest.mark.parametrize(
    ("index", "proved"),
    [
        (lambda c, i: c & 15, True),
        (lambda c, i: c >> 4, True),
        (lambda c, i: (c >> (i % 2 * 4)) & 15, True),
        (lambda c, i: (c & 3) << 2 | (i & 3), True),
        (lambda c, i: (c & 7) + 8, True),
        (lambda c, i: (i ^ 5) & 15, True),
        (lambda c, i: c >> 3, False),
        (lambda c, i: c.astype("int8") >> 4, False),
        (lambda c, i: c & 16, False),
    ],
)
def test_an_index_is_checked_unless_its_bits_keep_it_inside(index, proved):
    table, codes = te.placeholder((16,)), te.placeholder((te.var("n"),), "uint8")
    workload = ms.Workload(
        [table, codes], te.compute(codes.shape, lambda i: table[index(codes[i], i)])
    )
    values, every = np.arange(16, dtype="float32"), np.arange(256, dtype="uint8")
    assert (not workload._checked.messages) == proved
    if proved:
        right = values[index(every, np.arange(256))]
        np.testing.assert_array_equal(ms.build(workload)(values, every), right)
    else:
        with pytest.raises(ms.ArgumentError, match="outside the shape"):
            ms.build(workload)(values, every)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_ranges_hold_for_all_bytes(dtype):
    a, b = nodes.named("a", dtype), nodes.named("b", dtype)
    every = np.arange(256).astype(dtype)
    parts = [a, nodes.const(5, dtype), nodes.const(-3, dtype)]
    parts += [nodes.op("bitand", b, nodes.const(6, dtype)), nodes.op("shr", a, parts[1])]
    for name, x, y in itertools.product((*nodes.BITWISE, "add", "sub", "mul", "mod"), parts, parts):
        node = nodes.op(name, x, y)
        values, (low, high) = (
            value_of(node, {"a": every[:, None], "b": every}),
            value_range(node, {}),
        )
        assert low <= values.min() and values.max() <= high, nodes.show(node)


def test_floats_and_mixed_operands_are_refused():
    x, n = te.placeholder(())[()], te.placeholder((), "int32")[()]
    for wrong in (lambda: x << 1, lambda: ~x, lambda: n & 0.5, lambda: (n > 0) & n):
        with pytest.raises(ms.WorkloadError, match="integers"):
            wrong()
