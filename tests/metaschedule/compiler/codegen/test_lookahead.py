"""Requests for the next panel of prepared weights."""

import ctypes
import re

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import te
from metaschedule.models.deploy import selection

DEPTH, WIDTH, COLUMNS = 256, 256, 16
PANEL = 4 * DEPTH * COLUMNS
PREFETCH = re.compile(r"call void @llvm\.prefetch\.p0\((ptr \S+), i32 0, i32 2, i32 1\)")


def product(rows, constant=True, rows_inside=True):
    x = te.placeholder((rows, DEPTH), name="x")
    w = te.placeholder((DEPTH, WIDTH), name="w", constant=constant)
    r = te.reduce_axis(DEPTH)
    y = te.compute((rows, WIDTH), lambda i, j: te.sum(x[i, r] * w[r, j], r), name="y")
    sch = ms.Schedule(ms.Workload([x, w], [y]), ms.Target("llvm -num-cores=1"))
    i, j, k = sch.get_loops("y")
    (i0, i1), (j0, j1) = sch.split(i, [None, 2]), sch.split(j, [None, COLUMNS])
    sch.reorder(*((j0, i0) if rows_inside else (i0, j0)), k, i1, j1)
    sch.unroll(i1)
    sch.vectorize(j1)
    sch.cache_read("y", 1, pack=True)
    return ms.build(sch.workload, sch.trace, target=sch.target)


@pytest.mark.parametrize(("rows", "count"), [(8, 8), (te.var("m", 1, 16), 7)])
def test_each_line_of_the_following_panel_is_asked_for_in_order(monkeypatch, rows, count):
    asked = []
    note = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(asked.append)
    callee = f"inttoptr (i64 {ctypes.cast(note, ctypes.c_void_p).value} to ptr)"

    def noting(text, target, compiled=selection.object_code):
        return compiled(PREFETCH.sub(rf"call void {callee}(\1)", text), target)

    monkeypatch.setattr(selection, "object_code", noting)
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-4, 4, e).astype("float32") for e in [(count, DEPTH), (DEPTH, WIDTH)])
    assert np.array_equal(product(rows).freeze(w=w)(x), x @ w)
    offsets = np.array(asked) - asked[0]
    assert (np.diff(offsets) > 0).all()
    assert set(offsets // 64) == set(range(PANEL * (WIDTH // COLUMNS) // 64))


@pytest.mark.parametrize("options", [{"constant": False}, {"rows_inside": False}])
def test_only_prepared_weights_that_are_read_in_panels(options):
    assert PREFETCH.search(product(8).llvm)
    assert not PREFETCH.search(product(8, **options).llvm)
