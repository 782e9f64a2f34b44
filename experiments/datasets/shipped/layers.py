"""The workloads of the group `large` that `metaschedule.ops` lacks, in their usual layouts."""

import metaschedule as ms
from metaschedule import te


def cached_attention(t, heads, group, dim):
    """One new token against a cache of `t` positions. `group` queries share each head's keys."""
    q = te.placeholder((heads, group, dim), name="q")
    k, v = (te.placeholder((t, heads, dim), name=name) for name in "kv")
    r, (s, m, n) = te.reduce_axis(dim, "r"), (te.reduce_axis(t, "s") for _ in range(3))
    shape, scale = (heads, group, t), dim**-0.5
    scores = te.compute(shape, lambda h, i, j: te.sum(q[h, i, r] * k[j, h, r], r), "scores")
    peak = te.compute(shape[:2], lambda h, i: te.max(scores[h, i, m], axis=m), "peak")
    exp = te.compute(shape, lambda h, i, j: te.exp((scores[h, i, j] - peak[h, i]) * scale), "exp")
    total = te.compute(shape[:2], lambda h, i: te.sum(exp[h, i, n], n), "total")
    sums = te.compute(q.shape, lambda h, i, d: te.sum(exp[h, i, s] * v[s, h, d], s), "sums")
    out = te.compute(q.shape, lambda h, i, d: 1 / total[h, i] * sums[h, i, d], "out")
    return ms.Workload([q, k, v], [out])


def feed_forward(m, width, hidden):
    """`relu(x @ up) @ down`, with weights that are not packed ahead."""
    x, up = te.placeholder((m, width), name="x"), te.placeholder((width, hidden), name="up")
    down = te.placeholder((hidden, width), name="down")
    k, r = te.reduce_axis(width, "k"), te.reduce_axis(hidden, "k")
    inner = te.compute((m, hidden), lambda i, j: te.sum(x[i, k] * up[k, j], k), "inner")
    y = te.compute((m, width), lambda i, j: te.sum(te.max(inner[i, r], 0.0) * down[r, j], r), "y")
    return ms.Workload([x, up, down], [y])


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


def half_product(m, n, k):
    """Activations and weights in float16, summed in float32."""
    a = te.placeholder((m, k), "float16", "a")
    b = te.placeholder((k, n), "float16", "b", constant=True)
    r = te.reduce_axis(k, "k")

    def element(i, j):
        return te.sum(a[i, r].astype("float32") * b[r, j].astype("float32"), r)

    return ms.Workload([a, b], [te.compute((m, n), element, "c")])


def weight_gradient(m, n, tokens):
    """`a.T @ b`: both operands have the summed axis first."""
    a, b = te.placeholder((tokens, m), name="a"), te.placeholder((tokens, n), name="b")
    r = te.reduce_axis(tokens, "k")
    return ms.Workload([a, b], [te.compute((m, n), lambda i, j: te.sum(a[r, i] * b[r, j], r), "c")])


def depthwise(size, channels):
    """A padded 3 x 3 convolution of each channel by itself, with the channels last."""
    data = te.placeholder((size, size, channels), name="data")
    kernel = te.placeholder((3, 3, channels), name="kernel", constant=True)
    rh, rw = te.reduce_axis(3, "rh"), te.reduce_axis(3, "rw")

    def pad(y, x, c):
        inside = te.all(y >= 1, y <= size, x >= 1, x <= size)
        return te.if_then_else(inside, data[y - 1, x - 1, c], 0.0)

    def convolve(h, w, c):
        return te.sum(padded[h + rh, w + rw, c] * kernel[rh, rw, c], [rh, rw])

    padded = te.compute((size + 2, size + 2, channels), pad, "padded")
    return ms.Workload([data, kernel], [te.compute(data.shape, convolve, "conv")])
