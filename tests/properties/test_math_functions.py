"""The error of the vector math functions, in units of the last place of a float32."""

import ctypes
import math
import operator

import numpy as np
import pytest
from scipy import special

import metaschedule as ms
from metaschedule import te
from metaschedule.compiler.target import supported_isas

REFERENCES = {"exp": np.exp, "erf": special.erf, "tanh": np.tanh, "sigmoid": special.expit}
REFERENCES |= {name: getattr(np, name) for name in ("log", "log1p", "expm1", "sin", "cos")}
REFERENCES |= {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
}
MAX_ULPS = {"exp": 3, "erf": 8, "tanh": 7, "sigmoid": 4, "log": 3, "log1p": 4, "expm1": 3}
MAX_ULPS |= {"sin": 2, "cos": 2, "rsqrt": 2, "floor": 0, "ceil": 0, "round": 0}
# Where a search of every float in a function's hardest range found its largest error.
HARDEST = [-27.333433, 3.5611675, 7.007348, -16.758503, 1.1317979, 0.13179794, 3.6624467, 1.8222762]
DIVISIONS = operator.floordiv, operator.mod
TINY = 2e-38  # a smaller result may become zero


def vector_kernel(name, dtype, isa):
    x = te.placeholder((te.var("n"),), dtype)
    y = te.compute(x.shape, lambda i: getattr(te, name)(x[i]), name="y")
    sch = ms.Schedule(ms.Workload([x], y), {"isa": isa})
    sch.vectorize(sch.split(sch.get_loops("y")[0], [None, 16])[1])
    return ms.build(sch.workload, sch.trace, target=sch.target)


def arguments():
    """Floats of every exponent, many where the functions bend, and the special ones."""
    spread = np.arange(0, 2**32, 32749, dtype="uint64").astype("uint32").view("float32")
    dense = [np.linspace(-limit, limit, 100_001) for limit in (1, 10, 110)]
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 88.72283, 88.72284, -87.33654, TINY]
    return np.concatenate([spread[~np.isnan(spread)], *dense, special, HARDEST], dtype="float32")


@pytest.mark.parametrize("isa", supported_isas())
@pytest.mark.parametrize("name", REFERENCES)
def test_float32(name, isa):
    kernel, x = vector_kernel(name, "float32", isa), arguments()
    assert f"{name}f" not in kernel.assembly or (isa, MAX_ULPS[name]) == ("sse2", 0), (
        "it calls the C library"
    )
    with np.errstate(all="ignore"):
        exact = REFERENCES[name](x.astype("float64"))
        rounded = exact.astype("float32")
    result = kernel(x)
    plain = np.isfinite(rounded) & np.isfinite(x)
    np.testing.assert_array_equal(result[~plain], rounded[~plain])
    size = abs(rounded[plain])
    errors = abs(result[plain] - exact[plain]) / np.where(size < TINY, TINY, np.spacing(size))
    assert errors.max() <= MAX_ULPS[name], f"at {x[plain][errors.argmax()]}"
    if name in ("erf", "tanh", "sigmoid", "sin", "cos"):
        assert abs(result[plain]).max() <= 1


@pytest.mark.parametrize("isa", supported_isas())
@pytest.mark.parametrize("name", REFERENCES)
def test_float64(name, isa):
    """The reference may itself be a unit off, which is allowed for."""
    spread = np.geomspace(5e-324, 1.7e308, 40_000)
    dense = [np.linspace(-limit, limit, 40_001) for limit in (1, 7, 760, 6e7)]
    poles = np.arange(1, 20_000) * (np.pi / 2)
    x = np.concatenate([spread, -spread, *dense, poles, [0, -0.0, np.nan, np.inf, -np.inf, 709.78]])
    result = vector_kernel(name, "float64", isa)(x)
    with np.errstate(all="ignore"):
        right = np.vectorize(math.erf)(x) if name == "erf" else REFERENCES[name](x)
    plain = np.isfinite(right) & np.isfinite(x)
    np.testing.assert_array_equal(result[~plain], right[~plain])
    errors = abs(result[plain] - right[plain]) / np.spacing(abs(right[plain]))
    assert errors.max() <= 4, f"at {x[plain][errors.argmax()]}"
    assert (np.signbit(result) == np.signbit(right))[plain].all()


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("goal", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])
def test_a_vector_of_floats_saturates(source, goal):
    low, high = np.iinfo(goal).min, np.iinfo(goal).max
    ends = np.array([low, high, 2**31 - 128, 2**24, 0, 1, -1], source)
    near = [np.nextafter(ends, way, dtype=source) for way in (np.inf, -np.inf)]
    x = np.concatenate(
        [ends, *near, ends + 0.75, ends - 1, [np.nan, np.inf, -np.inf]], dtype=source
    )
    a = te.placeholder(x.shape, source)
    kernel = ms.build(ms.Workload([a], te.compute(a.shape, lambda i: a[i].astype(goal))))
    assert kernel(x).tolist() == [0 if e != e else int(min(max(e, low), high)) for e in x.tolist()]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32"])
def test_a_vector_of_integers_divides_exactly(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    drawn = np.random.default_rng(0).integers(low, high, 100).tolist()
    edges = [low, low + 1, high, high - 1, high // 2, 0, 1, 2, 3, 7, max(low, -1), max(low, -3)]
    x = np.array([*edges, *drawn], dtype)
    a = te.placeholder(x.shape, dtype)
    results = [te.compute((*a.shape,) * 2, lambda i, j, f=f: f(a[i], a[j])) for f in DIVISIONS]
    with np.errstate(all="ignore"):
        for found, function in zip(ms.build(ms.Workload([a], results))(x), DIVISIONS):
            np.testing.assert_array_equal(found, function(x[:, None], x))


@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_80"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_power(dtype, target):
    odd = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.0**40, np.inf, -np.inf, np.nan]
    bases = np.array([*odd, *np.geomspace(1e-30, 1e30, 200), *np.linspace(-3, 3, 200)], dtype)
    huge = np.linspace(-2000, 2000, 41)
    exponents = np.array([*odd, *np.linspace(-40, 40, 161), *np.linspace(-1, 1, 77), *huge], dtype)
    x, y = (te.placeholder(each.shape, dtype) for each in (bases, exponents))
    workload = ms.Workload([x, y], te.compute((*x.shape, *y.shape), lambda i, j: x[i] ** y[j]))
    found = ms.build(workload, target=target, runtime=ms.Runtime(emulate=True))(bases, exponents)
    power = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(("pow", ctypes.CDLL("libm.so.6")))
    with np.errstate(all="ignore"):
        right = np.vectorize(power)(bases[:, None].astype(float), exponents.astype(float)).astype(
            dtype
        )
    tiny = 8 * float(np.finfo(dtype).smallest_subnormal)
    for result in (found, workload.evaluate(bases, exponents)):
        np.testing.assert_allclose(result, right, 2e-7 if dtype == "float32" else 2e-15, tiny)
        assert (np.signbit(result) == np.signbit(right))[~np.isnan(right)].all()


def test_whole_powers_and_roundings_keep_an_integers_type():
    x = te.placeholder((5,), "int32")
    y = te.compute((5,), lambda i: te.floor(x[i] ** 3) + te.power(x[i], 0))
    assert ms.build(ms.Workload([x], y))(np.arange(-2, 3, dtype="int32")).tolist() == [
        -7,
        0,
        1,
        2,
        9,
    ]
    with pytest.raises(ms.WorkloadError, match="astype"):
        x[0] ** x[1]
