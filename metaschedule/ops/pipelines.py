"""Programs of the suite `hard` that are no single operator: stencils, chains and contractions."""

from __future__ import annotations

from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.workload import Workload
from metaschedule.ops.stages import gelu


def edge_energy(h: int, w: int) -> Workload:
    """The squared gradient of an image by central differences, summed over 3 x 3 windows."""
    image = te.placeholder((h + 4, w + 4), name="image")

    def squared(y: te.Expr, z: te.Expr) -> Any:
        down, across = image[y + 2, z + 1] - image[y, z + 1], image[y + 1, z + 2] - image[y + 1, z]
        return down * down + across * across

    gradient = te.compute((h + 2, w + 2), squared, "gradient")
    dy, dz = te.reduce_axis(3, "dy"), te.reduce_axis(3, "dz")
    energy = te.compute((h, w), lambda y, z: te.sum(gradient[y + dy, z + dz], [dy, dz]), "energy")
    return Workload([image], [energy], "edge_energy")


def _times(a: Tensor, b: Tensor, name: str) -> Tensor:
    k = te.reduce_axis(a.shape[1], "k")
    c: Tensor = te.compute(
        (a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], k), name
    )
    return c


def low_rank(m: int, width: int, rank: int) -> Workload:
    """`x @ down @ up`, the update of a low-rank adapter."""
    x = te.placeholder((m, width), name="x")
    down = te.placeholder((width, rank), name="down", constant=True)
    up = te.placeholder((rank, width), name="up", constant=True)
    return Workload([x, down, up], [_times(_times(x, down, "code"), up, "y")], "low_rank")


def feed_forward(m: int, width: int, hidden: int) -> Workload:
    """`gelu(x @ up) @ down`, the second half of a transformer's layer."""
    x = te.placeholder((m, width), name="x")
    up = te.placeholder((width, hidden), name="up", constant=True)
    down = te.placeholder((hidden, width), name="down", constant=True)
    wide = _times(x, up, "wide")
    active = te.compute(wide.shape, lambda i, j: gelu(wide[i, j]), "active")
    return Workload([x, up, down], [_times(active, down, "y")], "feed_forward")


def coupled_cluster(n: int) -> Workload:
    """`aebf,dfce->abcd`, a contraction of coupled-cluster theory, with every extent `n`."""
    t, v = (te.placeholder((n,) * 4, name=name) for name in "tv")
    e, f = te.reduce_axis(n, "e"), te.reduce_axis(n, "f")
    r = te.compute((n,) * 4, lambda a, b, c, d: te.sum(t[a, e, b, f] * v[d, f, c, e], [e, f]), "r")
    return Workload([t, v], [r], "coupled_cluster")
