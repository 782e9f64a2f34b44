"""The workloads of the group `large` that `metaschedule.ops` lacks, in their usual layouts."""

import metaschedule as ms
from metaschedule import te


def interleaved_attention(t, heads, dim):
    """The heads lie side by side in each position's row, as the projections leave them."""
    q, k, v = (te.placeholder((t, heads, dim), name=name) for name in "qkv")
    r, (s, m, n) = te.reduce_axis(dim, "r"), (te.reduce_axis(t, "s") for _ in range(3))
    shape, scale = (heads, t, t), dim**-0.5
    scores = te.compute(shape, lambda h, i, j: te.sum(q[i, h, r] * k[j, h, r], r), "scores")
    peak = te.compute(shape[:2], lambda h, i: te.max(scores[h, i, m], axis=m), "peak")
    exp = te.compute(shape, lambda h, i, j: te.exp((scores[h, i, j] - peak[h, i]) * scale), "exp")
    total = te.compute(shape[:2], lambda h, i: te.sum(exp[h, i, n], n), "total")
    sums = te.compute(q.shape, lambda i, h, d: te.sum(exp[h, i, s] * v[s, h, d], s), "sums")
    out = te.compute(q.shape, lambda i, h, d: 1 / total[h, i] * sums[i, h, d], "out")
    return ms.Workload([q, k, v], [out])


def adapter(m, width, rank):
    """`x @ down.T @ up.T`: a low-rank adapter, with weights as PyTorch stores them."""
    x = te.placeholder((m, width), name="x")
    down, up = te.placeholder((rank, width), name="down"), te.placeholder((width, rank), name="up")
    k, r = te.reduce_axis(width, "k"), te.reduce_axis(rank, "k")
    code = te.compute((m, rank), lambda i, j: te.sum(x[i, k] * down[j, k], k), "code")
    y = te.compute((m, width), lambda i, j: te.sum(code[i, r] * up[j, r], r), "y")
    return ms.Workload([x, down, up], [y])


def planar_convolution(size, ci, co, stride):
    """A padded 3 x 3 convolution with the channels first."""
    data = te.placeholder((ci, size, size), name="data")
    kernel = te.placeholder((co, ci, 3, 3), name="kernel", constant=True)
    rc, rh, rw = te.reduce_axis(ci, "rc"), te.reduce_axis(3, "rh"), te.reduce_axis(3, "rw")

    def pad(c, y, x):
        inside = te.all(y >= 1, y <= size, x >= 1, x <= size)
        return te.if_then_else(inside, data[c, y - 1, x - 1], 0.0)

    def convolve(co, h, w):
        pixel = padded[rc, stride * h + rh, stride * w + rw]
        return te.sum(pixel * kernel[co, rc, rh, rw], [rc, rh, rw])

    padded = te.compute((ci, size + 2, size + 2), pad, "padded")
    conv = te.compute((co, size // stride, size // stride), convolve, "conv")
    return ms.Workload([data, kernel], [conv])


def harris(h, w):
    """The corner response of Harris and Stephens: gradients, their products, and window sums."""
    image = te.placeholder((h + 4, w + 4), name="image")

    def sobel(at):
        return at(0, 2) - at(0, 0) + 2 * (at(1, 2) - at(1, 0)) + at(2, 2) - at(2, 0)

    def down_three_rows(a, b, name):
        shape = h, w + 2
        return te.compute(
            shape, lambda y, x: sum(a[y + d, x] * b[y + d, x] for d in range(3)), name
        )

    def response(y, x):
        xx, xy, yy = (each[y, x] + each[y, x + 1] + each[y, x + 2] for each in sums)
        return xx * yy - xy * xy - 0.04 * (xx + yy) * (xx + yy)

    gx = te.compute((h + 2, w + 2), lambda y, x: sobel(lambda a, b: image[y + a, x + b]), "gx")
    gy = te.compute((h + 2, w + 2), lambda y, x: sobel(lambda a, b: image[y + b, x + a]), "gy")
    sums = [down_three_rows(*each) for each in ((gx, gx, "xx"), (gx, gy, "xy"), (gy, gy, "yy"))]
    return ms.Workload([image], [te.compute((h, w), response, "corner")])


def byte_product(m, n, k):
    """Unsigned activations times signed weights, neither of them packed ahead."""
    a, b = te.placeholder((m, k), "uint8", "a"), te.placeholder((k, n), "int8", "b")
    r = te.reduce_axis(k, "k")

    def element(i, j):
        return te.sum(a[i, r].astype("int32") * b[r, j].astype("int32"), r)

    return ms.Workload([a, b], [te.compute((m, n), element, "c")])


def to_planes(pixels, channels):
    """Batch normalisation and ReLU, from channels last to channels first."""
    x = te.placeholder((pixels, channels), name="x")
    scale, bias = (te.placeholder((channels,), name=name) for name in ("scale", "bias"))
    normed = te.compute(x.shape, lambda p, c: te.max(x[p, c] * scale[c] + bias[c], 0.0), "normed")
    out = te.compute((channels, pixels), lambda c, p: normed[p, c], "out")
    return ms.Workload([x, scale, bias], [out])
