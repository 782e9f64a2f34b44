"""Spaces of over 20,000 candidates on real layers, written by hand. Every option has equal odds.

All their candidates are vectorised. They differ in what the analytic estimate sees badly: cache
conflicts, strides, where each of several stages is computed, and the balance of threads.

They were kept because the default search left room on a small sample. About as many others were
dropped because it did not, such as convolutions with the channels last and square products. So they
show what is hard, and not what is typical.
"""

import itertools

import metaschedule as ms
from metaschedule import ops
from shipped import layers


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
    sch.reverse_compute_inline("out")
    height, rows = sch.choose("queries", [8, 16, 32]), sch.choose("out rows", [1, 2, 4])
    out = cut(sch, "sums", i=[height // rows, rows], d=[sch.choose("out columns", [16, 32])])
    sch.annotate("sums", "unroll", sch.choose("out unroll", [1, 4]))
    first, block = sch.choose("outer", orders("h i0")).split()
    arrange(sch, out, f"{first} {block} d0 i1 s", "i2 d1")
    sch.parallel(out[first])
    vector = sch.choose("vector", ["i", "j"])  # the queries, or the keys
    for name in ("total", "exp", "peak"):
        heads, queries, keys = sch.get_own_loops(name)
        if vector == "i":
            blocks, lanes = sch.split(queries, [None, height])
            sch.reorder(heads, blocks, keys, lanes)
        else:
            lanes = sch.split(keys, [None, 16])[1]
        sch.vectorize(lanes)
        sch.compute_at(name, out[block])
    for name in ("exp", "scores") if vector == "i" else ():
        sch.reorder_storage(name, (0, 2, 1))
    other = "ij".replace(vector, "")
    lanes = sch.choose("score lanes", [e for e in (8, 16, 32) if vector == "j" or e <= height])
    scores = cut(sch, "scores", **{other: [sch.choose("score rows", [1, 2, 4])], vector: [lanes]})
    arrange(sch, scores, "h j0 i0 r", f"{other}1 {vector}1")
    sch.compute_at("scores", out[block])
    pack(sch, "scores", 0, "q", out, ["root" if vector == "i" else "no", block])
    unpacked = ["no"] if vector == "i" else []  # or the keys' vectors would be gathered
    pack(sch, "scores", 1, "k", out, [*unpacked, "root", first, block])
    pack(sch, "sums", 1, "v", out, ["no", "root", "d0"])


def adapter(sch):
    rows, columns = sch.choose("rows", [1, 2, 4, 8]), sch.choose("columns", [8, 16, 24, 32])
    y = cut(sch, "y", i=[sch.choose("block", [8, 16]) // rows, rows], j=[columns])
    arrange(sch, y, f"i0 {sch.choose('order', orders('i1 j0'))} k", "i2 j1")
    sch.parallel(y["i0"])
    along_steps = sch.choose("vector", ["j", "k"]) == "k"
    rows = sch.choose("code rows", [1, 2, 4, 8])
    ranks = sch.choose("ranks", [1, 2, 4] if along_steps else [8, 16])
    steps = sch.choose("steps", [8, 16] if along_steps else [4096])
    code = cut(sch, "code", i=[rows], j=[ranks], k=[steps])
    outer, tile = ("k0", "i1 j1 k1") if along_steps else ("k0 k1", "i1 j1")
    arrange(sch, code, f"i0 j0 {outer}", tile)
    if (where := sch.choose("code at", ["root", "i0"])) == "root":
        sch.parallel(code["i0"])
    else:
        sch.compute_at("code", y[where])
    packed = ["root"] if where == "root" else ["root", where]
    pack(sch, "code", 1, "down", y, ["no", "root"] if along_steps else packed)
    pack(sch, "y", 1, "up", y, ["root", "i0", "j0"])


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


def byte_product(sch):
    sch.tensorize(sch.get_loops("c")[2], "pmaddwd256")
    i = [sch.choose("row tiles", [1, 4]), sch.choose("rows", [1, 2, 4])]
    j = [sch.choose("column tiles", [2, 8]), sch.choose("columns", [8, 16, 32])]
    loops = cut(sch, "c", i=i, j=j, k=[sch.choose("steps", [4, 16, 64])])
    outer = sch.choose("outer", orders("i0 j0"))
    inner = sch.choose("inner", ["k0 i1 j1", "k0 j1 i1", "i1 k0 j1", "j1 k0 i1"])
    arrange(sch, loops, f"{outer} {inner} k1", "i2 j2")
    sch.parallel(loops[outer.split()[0]])
    sch.annotate("c", "unroll", sch.choose("unroll", [1, 4]))
    place(sch, "a_words", loops, ["inline", "root", "k0"])
    place(sch, "b_words", loops, ["inline", "root", "i0", "j0", "j1", "k0"])


def few_rows(sch):
    j = [sch.choose("column tiles", [1, 2, 4, 8]), sch.choose("columns", [8, 16, 24, 32, 64])]
    i, k = [sch.choose("rows", [1, 2, 3, 6])], [sch.choose("steps", [4, 8, 16, 64, 256])]
    loops = cut(sch, "c", i=i, j=j, k=k)
    arrange(sch, loops, f"j0 {sch.choose('order', orders('k0 j1 i0'))} k1", "i1 j2")
    sch.parallel(loops["j0"])
    sch.annotate("c", "unroll", sch.choose("unroll", [1, 2, 4]))
    sch.annotate("c", "prefetch", sch.choose("prefetch", [0, 2, 8, 32]))


def transposition(sch):
    vector = sch.choose("vector", ["p", "c"])
    other = "pc".replace(vector, "")
    lanes, rows = sch.choose("lanes", [4, 8, 16]), sch.choose("rows", [1, 2, 4, 8])
    sizes = {vector: [sch.choose("vector tiles", [1, 2, 4, 8]), lanes]}
    sizes[other] = [sch.choose("row tiles", [1, 2, 4, 8, 16]), rows]
    loops = cut(sch, "out", **sizes)
    outer = f"{sch.choose('outer', orders('p0 c0'))} {sch.choose('inner', orders('p1 c1'))}"
    arrange(sch, loops, outer, f"{other}2 {vector}2")
    share(sch, loops, outer, [0, 1, 2])
    place(sch, "normed", loops, ["inline", "root", *outer.split()[1:]])


def head_scores(sch):
    vector = sch.choose("vector", ["i", "j"])
    other = "ij".replace(vector, "")
    sizes = {other: [sch.choose("rows", [2, 3, 6])], "d": [sch.choose("steps", [16, 32, 64])]}
    loops = cut(sch, "scores", **sizes, **{vector: [sch.choose("lanes", [8, 16, 32])]})
    outer = sch.choose("outer", orders("h i0 j0"))
    arrange(sch, loops, f"{outer} b d0 d1", f"{other}1 {vector}1")
    share(sch, loops, outer)
    sch.annotate("scores", "unroll", sch.choose("unroll", [1, 4]))
    for index, name in enumerate(["query", "key"]):
        unpacked = ["no"] if "ij"[index] == other else []  # or its vectors would be gathered
        pack(sch, "scores", index, name, loops, [*unpacked, "root", *outer.split()[:3]])


# A workload and its schedule function. The options suit AVX2's 16 registers of 8 lanes.
SPACES = {
    "attention": (layers.interleaved_attention(64, 16, 64), attention),
    "adapter": (layers.adapter(32, 4096, 16), adapter),
    "planar-convolution": (layers.planar_convolution(64, 32, 32, 2), convolution),
    "harris": (layers.harris(124, 1020), harris),
    "byte-product": (layers.byte_product(32, 1024, 1024), byte_product),
    "few-rows": (ops.matmul(6, 2048, 512), few_rows),
    "to-planes": (layers.to_planes(1024, 256), transposition),
    "head-scores": (ops.transpose_batch_matmul(1, 128, 12, 64), head_scores),
    "few-rows-12": (ops.matmul(12, 1024, 512), few_rows),
    "to-planes-784": (layers.to_planes(784, 512), transposition),
}


ABOUT = {
    "attention": "Fused attention: 64 positions, 16 interleaved heads of 64",
    "adapter": "Two products in a chain: 32 × 4096, through rank 16",
    "planar-convolution": "3 × 3 with stride 2, channels first: 32 × 64 × 64",
    "harris": "A stencil pipeline of six stages: 128 × 1024",
    "byte-product": "uint8 × int8, not packed ahead: 32 × 1024 × 1024",
    "few-rows": "A product that is bound by its weights: 6 × 2048 × 512",
    "to-planes": "Normalise and transpose, bound by memory: 1024 × 256",
    "head-scores": "BERT's attention scores: 128 positions, 12 heads",
    "few-rows-12": "`few-rows` at 12 × 1024 × 512",
    "to-planes-784": "`to-planes` at 784 × 512",
}
# Settings may be chosen on these. The others are for reporting. A pair for transfer stays together.
FOR_CHOOSING = ("adapter", "few-rows", "few-rows-12", "head-scores")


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
