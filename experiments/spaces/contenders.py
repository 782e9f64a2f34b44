"""The workloads that the suite `hard` was chosen from."""

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.ops import pipelines


def _filtered(x, axis, weights, name):
    """A filter along one axis of an image, without padding."""
    shape = list(x.shape)
    shape[axis] -= len(weights) - 1

    def body(y, z):
        terms = [
            weight * (x[y, z + n] if axis else x[y + n, z])
            for n, weight in enumerate(weights)
            if weight
        ]
        return sum(terms[1:], terms[0])

    return te.compute(shape, body, name)


def unsharp_mask(h, w):
    """An image plus its difference from a separable 5 x 5 Gaussian blur of it."""
    image, gauss = te.placeholder((h + 4, w + 4), name="image"), (1, 4, 6, 4, 1)
    weights = tuple(each / 16 for each in gauss)
    blur = _filtered(_filtered(image, 1, weights, "rows"), 0, weights, "blur")
    sharp = te.compute((h, w), lambda y, z: 2 * image[y + 2, z + 2] - blur[y, z], "sharp")
    return ms.Workload([image], [sharp], "unsharp_mask")


def mttkrp(n, rank):
    """`ikl,kj,lj->ij`, the main step of a CP decomposition of a cube of side `n`."""
    x = te.placeholder((n, n, n), name="x")
    b, c = (te.placeholder((n, rank), name=name) for name in "bc")
    k, m = te.reduce_axis(n, "k"), te.reduce_axis(n, "l")
    a = te.compute((n, rank), lambda i, j: te.sum(x[i, k, m] * (b[k, j] * c[m, j]), [k, m]), "a")
    return ms.Workload([x, b, c], [a], "mttkrp")


def contenders():
    """By kind, and then by name."""
    return {
        "fused attention": {
            "attention": ops.attention(2, 64, 32),
            "causal_attention": ops.attention(2, 48, 64, causal=True),
        },
        "stencil pipeline": {
            "unsharp_mask": unsharp_mask(240, 320),
            "edge_energy": pipelines.edge_energy(240, 320),
        },
        "chained products": {
            "low_rank": pipelines.low_rank(64, 768, 8),
            "feed_forward": pipelines.feed_forward(32, 64, 256),
        },
        "skinny or prime": {
            "prime_matmul": ops.matmul(127, 131, 137),
            "seven_rows": ops.matmul(7, 512, 384, b_t=True),
            "five_columns": ops.matmul(1024, 5, 192),
        },
        "narrow groups": {
            "narrow_groups": ops.conv2d(1, 28, 28, 64, 64, kernel=3, padding=1, groups=16),
            "depthwise": ops.depthwise_conv2d(1, 28, 28, 72, kernel=5, padding=2),
        },
        "contraction": {
            "coupled_cluster": pipelines.coupled_cluster(12),
            "mttkrp": mttkrp(40, 24),
        },
        "dynamic shape": {
            "dynamic_dense": ops.dense(te.var("m", 1, 48), 128, 128, activation="relu"),
        },
    }
