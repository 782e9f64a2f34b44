"""Spaces of over 20,000 candidates on real layers, written by hand. Every option has equal odds.

All their candidates are vectorised. They differ in what the analytic estimate sees badly: cache
conflicts, strides, conversions, where each of several stages is computed, and copies that threads
share.

They were kept because the default search left room on a small sample. Most others were dropped
because it did not, such as dense convolutions with the channels last, square products, products of
bytes and transpositions. So they show what is hard, and not what is typical.
"""

import itertools

import metaschedule as ms
from experiments.datasets.shipped import layers
from metaschedule import ops


def cut(sch, block, **factors):
    """The block's loops by name. `i=[4, 6]` gives i0, i1 of 4 steps, and i2 of 6."""
    loops = dict(sch.get_axis_loops(block))
    for axis, inner in factors.items():
        parts = sch.split(loops.pop(axis), [None, *inner])
        loops |= {f"{axis}{level}": part for level, part in enumerate(parts)}
    return loops


def arrange(sch, loops, outer, tile):
    """Order the loops as named. Those of `tile` are in registers, the last in vector lanes."""
    *unrolled, lanes = (loops[name] for name in tile.split())
    sch.reorder(*(loops[name] for name in outer.split()), *unrolled, lanes)
    for each in unrolled:
        sch.unroll(each)
    sch.vectorize(lanes)


def orders(names):
    return [" ".join(each) for each in itertools.permutations(names.split())]


def share(sch, loops, outer, counts=(1, 2)):
    """Share the first one or two of the loops `outer` among the threads, or with 0 none."""
    names = outer.split()[: sch.choose("shared loops", counts)]
    if len(names) > 1:
        loops[names[1]] = sch.fuse(*(loops[name] for name in names))
        del loops[names[0]]
    if names:
        sch.parallel(loops[names[-1]])


def place(sch, block, loops, places, lanes=8):
    """An elementwise block is inlined, or computed in vectors at the root or in one of `loops`."""
    where = sch.choose(f"{block} at", [e for e in places if e in ("inline", "root", *loops)])
    if where == "inline":
        sch.compute_inline(block)
        return
    *outer, last = (each for each in sch.get_own_loops(block) if sch.get(each).extent > 1)
    sch.vectorize(sch.split(last, [None, lanes])[1])
    if where == "root":
        sch.parallel(outer[0])
    else:
        sch.compute_at(block, loops[where])


def pack(sch, block, index, name, loops, places):
    """An operand is read as it is, or through a packed copy at the root or in one of `loops`."""
    where = sch.choose(f"{name} packed", [e for e in places if e in ("no", "root", *loops)])
    if where != "no":
        copy = sch.cache_read(block, index, pack=True)
        if where != "root":
            sch.compute_at(copy, loops[where])


def attention(sch):
    out = cut(sch, "out", h=[sch.choose("heads", [1, 2, 4])], d=[8])
    arrange(sch, out, "h0 h1 i d0", "d1")
    sch.parallel(out["h0"])
    d, s = [sch.choose("columns", [8, 16, 32])], [sch.choose("steps", [4, 8, 16, 32, 64, 256])]
    sums = cut(sch, "sums", d=d, s=s)
    arrange(sch, sums, f"{sch.choose('order', orders('h s0 d0'))} s1", "i d1")
    sch.annotate("sums", "prefetch", sch.choose("prefetch", [0, 2, 8, 32]))
    sch.compute_at("sums", out["h0"])
    for name in ("total", "exp", "peak"):
        sch.vectorize(sch.split(sch.get_own_loops(name)[-1], [None, 16])[1])
        sch.compute_at(name, out["h0"])
    j = [sch.choose("key tiles", [1, 8]), sch.choose("keys", [1, 2, 4])]
    scores = cut(sch, "scores", j=j, r=[8])
    arrange(sch, scores, f"{sch.choose('score order', orders('h j0'))} j1 r0", "i j2 r1")
    sch.annotate("scores", "unroll", sch.choose("unroll", [1, 4]))
    sch.compute_at("scores", out["h0"])


def feed_forward(sch):
    for name in ("y", "inner"):
        j = [sch.choose(f"{name} column tiles", [1, 8]), sch.choose(f"{name} columns", [8, 16, 32])]
        i, k = [sch.choose(f"{name} rows", [3, 6])], [sch.choose(f"{name} steps", [4, 16, 64, 256])]
        loops = cut(sch, name, i=i, j=j, k=k)
        arrange(sch, loops, f"j0 {sch.choose(f'{name} order', orders('k0 j1'))} i0 k1", "i1 j2")
        sch.parallel(loops["j0"])
        sch.annotate(name, "prefetch", sch.choose(f"{name} prefetch", [0, 8]))


def convolution(sch):
    along_width = sch.choose("vector", ["w", "co"]) == "w"
    height = sch.choose("height", [1, 2, 4])
    lanes = sch.choose("lanes", [8, 16])
    rows = sch.choose("rows", [e for e in (1, 2, 4, 8, 16) if height * e * lanes <= 128])
    width, channels = (lanes, rows) if along_width else (rows, lanes)
    loops = cut(sch, "conv", h=[height], w=[width], co=[channels])
    outer = sch.choose("outer", orders("h0 w0 co0"))
    steps = sch.choose("steps", orders("rc rh rw"))
    arrange(sch, loops, f"{outer} {steps}", "h1 co1 w1" if along_width else "h1 w1 co1")
    share(sch, loops, outer)
    place(sch, "padded", loops, ["inline", "root", *outer.split()[:2]])
    sch.annotate("conv", "unroll", sch.choose("unroll", [1, 3]))
    pack(sch, "conv", 1, "kernel", {}, ["no", "root"] if along_width else ["root"])


def harris(sch):
    band, strip = sch.choose("band", [2, 4, 8, 16, 62]), sch.choose("strip", [64, 128, 256, 1024])
    lanes = sch.choose("lanes", [8, 16, 32])
    loops = cut(sch, "corner", y=[band], x=[strip // lanes, lanes])
    outer = f"{sch.choose('order', orders('y0 x0'))} y1 x1"
    arrange(sch, loops, outer, "x2")
    share(sch, loops, outer, [2])
    tile, width = outer.split()[1], sch.choose("stage lanes", [8, 16])
    for name in ("yy", "xy", "xx"):
        place(sch, name, loops, ["inline", tile, "y1"], width)
    for name in ("gy", "gx"):
        place(sch, name, loops, ["root", tile], width)


def tile_product(sch, rows, columns, steps):
    """Two levels of tiles above the registers. Gives the loops, and the outer two's names."""
    i = [sch.choose("row tiles", [1, 4]), sch.choose("rows", rows)]
    j = [sch.choose("column tiles", [1, 2, 8]), sch.choose("columns", columns)]
    loops = cut(sch, "c", i=i, j=j, k=[sch.choose("steps", steps)])
    outer = sch.choose("outer", orders("i0 j0"))
    inner = sch.choose("inner", ["k0 i1 j1", "k0 j1 i1", "i1 k0 j1", "j1 k0 i1"])
    arrange(sch, loops, f"{outer} {inner} k1", "i2 j2")
    return loops, outer


def half_product(sch):
    share(sch, *tile_product(sch, [1, 2, 3, 4, 6], [8, 16, 24, 32, 48], [4, 16, 256]))
    sch.annotate("c", "unroll", sch.choose("unroll", [1, 2, 4]))
    pack(sch, "c", 1, "b", {}, ["no", "root"])


def weight_gradient(sch):
    loops, outer = tile_product(sch, [2, 3, 4, 5, 6], [8, 16, 32], [16, 64, 256])
    share(sch, loops, outer, [1])
    sch.annotate("c", "unroll", sch.choose("unroll", [1, 4]))
    for index, name in enumerate("ab"):
        pack(sch, "c", index, name, loops, ["no", "root", "k0"])


def few_rows(sch):
    j = [sch.choose("column tiles", [1, 2, 4, 8]), sch.choose("columns", [8, 16, 24, 32, 64])]
    i, k = [sch.choose("rows", [1, 2, 3, 6])], [sch.choose("steps", [4, 8, 16, 64, 256])]
    loops = cut(sch, "c", i=i, j=j, k=k)
    arrange(sch, loops, f"j0 {sch.choose('order', orders('k0 j1 i0'))} k1", "i1 j2")
    sch.parallel(loops["j0"])
    sch.annotate("c", "unroll", sch.choose("unroll", [1, 2, 4]))
    sch.annotate("c", "prefetch", sch.choose("prefetch", [0, 2, 8, 32]))


def depthwise(sch):
    lanes, height = sch.choose("lanes", [8, 16, 32]), sch.choose("height", [1, 2, 4])
    width = sch.choose("width", [e for e in (*range(1, 8), 14) if e * height * lanes <= 128])
    h, c = [sch.choose("band", [1, 4]), height], [sch.choose("channel tiles", [1, 4]), lanes]
    loops = cut(sch, "conv", h=h, w=[width], c=c)
    outer, inner = sch.choose("outer", orders("h0 c0")), sch.choose("inner", orders("h1 w0 c1"))
    arrange(sch, loops, f"{outer} {inner} {sch.choose('steps', orders('rh rw'))}", "h2 w1 c2")
    share(sch, loops, outer, [1])
    place(sch, "padded", loops, ["inline", "root", outer.split()[1], inner.split()[0]])
    sch.annotate("conv", "unroll", sch.choose("unroll", [1, 3, 9]))


# A workload and its schedule function. The options suit AVX2's 16 registers of 8 lanes.
SPACES = {
    "attention": (layers.cached_attention(512, 16, 2, 64), attention),
    "feed-forward": (layers.feed_forward(6, 512, 1024), feed_forward),
    "planar-convolution": (layers.planar_convolution(64, 32, 32, 2), convolution),
    "depthwise-28": (layers.depthwise(28, 192), depthwise),
    "harris": (layers.harris(124, 1020), harris),
    "half-product": (layers.half_product(12, 1024, 512), half_product),
    "weight-gradient": (layers.weight_gradient(192, 128, 257), weight_gradient),
    "few-rows": (ops.matmul(6, 2048, 512), few_rows),
    "few-rows-12": (ops.matmul(12, 1024, 512), few_rows),
    "half-product-64": (layers.half_product(64, 256, 384), half_product),
}
ABOUT = {
    "attention": "Fused attention of one token: 512 positions, 16 heads of 64, 2 queries each",
    "feed-forward": "Two products in a chain: 6 × 512, through 1024",
    "planar-convolution": "3 × 3 with stride 2, channels first: 32 × 64 × 64",
    "depthwise-28": "MobileNetV2's padded 3 × 3: 28 × 28 × 192",
    "harris": "A stencil pipeline of six stages: 128 × 1024",
    "half-product": "float16, summed in float32: 12 × 1024 × 512",
    "weight-gradient": "`a.T @ b` over 257 tokens: 192 × 128",
    "few-rows": "A product that is bound by memory: 6 × 2048 × 512",
    "few-rows-12": "`few-rows` at 12 × 1024 × 512",
    "half-product-64": "`half-product` at 64 × 256 × 384",
}
# Settings may be chosen on these. The others are for reporting. A pair for transfer stays together.
FOR_CHOOSING = ("depthwise-28", "feed-forward", "few-rows", "few-rows-12")


class ByHand(ms.ScheduleRule):
    """A schedule function as a rule that `branches`, which is several times as quick to sample."""

    branches = True

    def __init__(self, schedule, output):
        self.schedule, self.output = schedule, output

    def apply(self, sch, block):
        if sch.get(block).name == self.output:
            self.schedule(sch)
        return [sch]


def space(name):
    workload, schedule = SPACES[name]
    workload.name = name
    output = ms.Schedule(workload).block_names[-1]
    return ms.design_space(workload, rules=[ByHand(schedule, output)])
