"""A matmul in the style of Triton's tutorial: tiles in groups of rows, and a few tuned sizes."""

import triton
import triton.language as tl

GROUP = 8  # rows of tiles that run together, and so share columns in the L2 cache
CONFIGS = [
    triton.Config({"rows": m, "columns": n, "steps": k}, num_stages=stages, num_warps=warps)
    for m, n, k, stages, warps in (
        (128, 256, 64, 3, 8),
        (256, 128, 64, 3, 8),
        (128, 128, 64, 4, 4),
        (128, 128, 32, 4, 4),
        (64, 256, 32, 4, 4),
        (128, 64, 32, 4, 4),
        (64, 128, 32, 4, 4),
    )
]


@triton.jit
def tile(
    a, b, out, m, n, k,
    rows: tl.constexpr, columns: tl.constexpr, steps: tl.constexpr, group: tl.constexpr,
):  # fmt: skip
    in_group = group * tl.cdiv(n, columns)
    top, place = tl.program_id(0) // in_group * group, tl.program_id(0) % in_group
    height = tl.minimum(tl.cdiv(m, rows) - top, group)
    i = (top + place % height) * rows + tl.arange(0, rows)[:, None]
    j = place // height * columns + tl.arange(0, columns)[None, :]
    r = tl.arange(0, steps)
    left, right = a + i % m * k + r[None, :], b + r[:, None] * n + j % n
    totals = tl.zeros((rows, columns), tl.float32)
    for done in range(0, k, steps):
        x = tl.load(left, mask=r[None, :] < k - done, other=0.0)
        y = tl.load(right, mask=r[:, None] < k - done, other=0.0)
        totals = tl.dot(x, y, totals)
        left += steps
        right += steps * n
    tl.store(out + i * n + j, totals.to(out.dtype.element_ty), mask=(i < m) & (j < n))


tuned = triton.autotune(CONFIGS, key=["m", "n", "k"])(tile)


def matmul(a, b, out):
    """Of contiguous tensors. The first call at a shape tries each of `CONFIGS`."""
    (m, k), n = a.shape, b.shape[1]

    def grid(chosen):
        return (triton.cdiv(m, chosen["rows"]) * triton.cdiv(n, chosen["columns"]),)

    tuned[grid](a, b, out, m, n, k, group=GROUP)
