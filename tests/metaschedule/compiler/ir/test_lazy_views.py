"""PyTorch exports a view whose negation is pending as the memory beneath it, without the sign."""

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import te
from metaschedule.compiler.measurement.inputs import make_inputs


class View:
    def __init__(self, array, pending=None):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
        self.is_neg, self.is_conj = (lambda: pending == "neg"), (lambda: pending == "conj")


X, W = te.placeholder((4,), name="x"), te.placeholder((4,), name="w", constant=True)
Y = te.compute((4,), lambda i: X[i] * W[i], name="y")
PRODUCT = ms.Workload([X, W], [Y])
A = np.arange(4, dtype="float32")


def after_a_plain_call(view):
    kernel = ms.build(PRODUCT)
    kernel(A, A)
    return kernel(view, A)


def as_output(view):
    return np.from_dlpack(ms.build(PRODUCT)(A, A, out=view))


USES = {
    "input": after_a_plain_call,
    "out": as_output,
    "freeze": lambda view: ms.build(PRODUCT).freeze(w=view)(A),
    "evaluate": lambda view: PRODUCT.evaluate(view, A),
    "sample": lambda view: make_inputs(ms.Workload([X, W], [Y], samples={"x": view}))[0] * A,
    "graph input": lambda view: ms.compile(ms.Graph([X], [Y], {W: A}))(x=view)[0],
    "graph constant": lambda view: ms.compile(ms.Graph([X], [Y], {W: view}))(x=A)[0],
}


@pytest.mark.filterwarnings("ignore:.*run untuned")
@pytest.mark.parametrize("use", USES)
def test_a_lazy_view_is_refused_and_a_plain_one_is_read(use):
    for pending in ("neg", "conj"):
        memory = A.copy()
        with pytest.raises(ms.ArgumentError, match=f"resolve_{pending}"):
            USES[use](View(memory, pending))
        assert (memory == A).all()
    assert USES[use](View(A.copy())).tolist() == [0, 1, 4, 9]
