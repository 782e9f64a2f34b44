"""The error of the vector math functions, in units of the last place of a float32."""

import numpy as np
import pytest
from scipy import special

import metaschedule as ms
from metaschedule import te
from metaschedule.target import supported_isas

REFERENCES = {"exp": np.exp, "erf": special.erf, "tanh": np.tanh, "sigmoid": special.expit}
MAX_ULPS = {"exp": 3, "erf": 8, "tanh": 6, "sigmoid": 4}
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
    return np.concatenate([spread[~np.isnan(spread)], *dense, special], dtype="float32")


@pytest.mark.parametrize("isa", supported_isas())
@pytest.mark.parametrize("name", REFERENCES)
def test_float32(name, isa):
    kernel, x = vector_kernel(name, "float32", isa), arguments()
    assert f"{name}f" not in kernel.assembly, "it calls the C library"
    with np.errstate(over="ignore"):
        exact = REFERENCES[name](x.astype("float64"))
        rounded = exact.astype("float32")
    result = kernel(x)
    plain = np.isfinite(rounded) & np.isfinite(x)
    np.testing.assert_array_equal(result[~plain], rounded[~plain])
    size = abs(rounded[plain])
    errors = abs(result[plain] - exact[plain]) / np.where(size < TINY, TINY, np.spacing(size))
    assert errors.max() <= MAX_ULPS[name], f"at {x[plain][errors.argmax()]}"
    if name != "exp":
        assert abs(result[plain]).max() <= 1


@pytest.mark.parametrize("name", REFERENCES)
def test_float64(name):
    x = np.concatenate([np.linspace(-700, 700, 2001), np.linspace(-5, 5, 2001), [np.nan, np.inf]])
    result = vector_kernel(name, "float64", supported_isas()[0])(x)
    np.testing.assert_allclose(result, REFERENCES[name](x), rtol=2e-15)
