"""Six spaces written by hand, each small enough to measure in full. Every option has equal odds."""

import itertools

from metaschedule import ops
from metaschedule.ops import pipelines


def pick(sch, name, options):
    return sch.get(sch.sample_categorical(list(options), name=name))


def tile(sch, block, sizes, vector, order=None):
    """Cut the loops named in `sizes` in two, and put the inner parts in registers.

    Gives the other loops by name, outermost first. `order` names them, by default as they were.
    """
    outer, inner = {sch.get(each).name: each for each in sch.get_loops(block)}, {}
    outer = {name: each for name, each in outer.items() if sch.get(each).extent > 1}
    for name, size in sizes.items():
        if size > 1:
            outer[name], inner[name] = sch.split(outer[name], [None, size])
    outer = {name: outer[name] for name in order or outer}
    lanes = inner.pop(vector)
    sch.reorder(*outer.values(), *inner.values(), lanes)
    for each in inner.values():
        sch.unroll(each)
    sch.vectorize(lanes)
    return outer


def share(sch, loop):
    if pick(sch, "threads", [1, 2]) > 1:
        sch.parallel(loop)


def place(sch, block, loops):
    """An elementwise block is inlined, or computed in vectors at the root or in one of `loops`."""
    where = pick(sch, f"{block}.place", ["inline", "root", *loops])
    if where == "inline":
        sch.compute_inline(block)
        return
    if where != "root":
        sch.compute_at(block, loops[where])
    sch.vectorize(sch.split(sch.get_loops(block)[-1], [None, 16])[1])


def product(sch):
    sizes = {"i": pick(sch, "rows", [1, 2, 3, 4, 5, 6, 8, 12])}
    sizes["j"] = pick(sch, "columns", [4, 8, 12, 16, 24, 32, 48])
    order = pick(sch, "order", map("".join, itertools.permutations("ijk")))
    loops = tile(sch, "c", sizes, "j", order)
    share(sch, loops[order.replace("k", "")[0]])
    sch.annotate("c", "unroll", pick(sch, "unroll", [1, 2, 4]))
    if pick(sch, "pack", [False, True]):
        sch.cache_read("c", 1, pack=True)


def skinny_product(sch):
    vector = pick(sch, "vector", "jk")
    sizes = {"i": pick(sch, "rows", [1, 2, 3, 5]), "j": pick(sch, "columns", [2, 3, 4, 8, 16])}
    sizes["k"] = pick(sch, "steps", [2, 4, 8, 16] if vector == "k" else [1, 2, 4, 8])
    order = pick(sch, "order", ["ijk", "jik", "jki", "kji"])
    share(sch, tile(sch, "c", sizes, vector, order)["j"])
    if pick(sch, "pack", [False, True]):
        sch.cache_read("c", 1, pack=True)


def convolution(sch):
    sizes = {"h": pick(sch, "height", [1, 2]), "w": pick(sch, "width", [1, 2, 3, 5, 7])}
    sizes["co"] = pick(sch, "channels", [4, 8, 16, 32, 48])
    outer = pick(sch, "outer", ["h w co", "h co w", "co h w"])
    steps = pick(sch, "steps", ["rh rw rc", "rc rh rw"])
    loops = tile(sch, "conv", sizes, "co", f"{outer} {steps}".split())
    share(sch, loops[outer.split()[0]])
    place(sch, "padded", {name: loops[name] for name in ("h", "w")})


def depthwise(sch):
    sizes = {"h": pick(sch, "height", [1, 2, 4]), "w": pick(sch, "width", [1, 2, 4, 7])}
    sizes["co"] = pick(sch, "channels", [2, 4, 8, 16, 24, 48])
    outer = pick(sch, "outer", ["h w co", "h co w", "co h w", "w h co"])
    loops = tile(sch, "conv", sizes, "co", f"{outer} rh rw".split())
    share(sch, loops[outer.split()[0]])
    place(sch, "padded", {name: loops[name] for name in ("h", "w")})


def stencil(sch):
    sizes = {"y": pick(sch, "rows", [1, 2, 3, 4, 5, 8])}
    sizes["z"] = pick(sch, "columns", [2, 4, 8, 16, 32, 48])
    order = pick(sch, "order", ["y z dy dz", "z y dy dz", "y dy z dz"]).split()
    loops = tile(sch, "energy", sizes, "z", order)
    share(sch, loops[order[0]])
    sch.annotate("energy", "unroll", pick(sch, "unroll", [1, 3, 9]))
    place(sch, "gradient", {name: loops[name] for name in "yz"})


def contraction(sch):
    vector = pick(sch, "vector", "cd")
    sizes = {"a": pick(sch, "a", [1, 2, 5]), "b": pick(sch, "b", [1, 2, 3])}
    sizes |= {vector: pick(sch, "lanes", [2, 4, 10])}
    order = pick(sch, "order", ["abcdef", "cdabef", "abcdfe", "efabcd", "acebdf"])
    share(sch, tile(sch, "r", sizes, vector, order)[order.strip("ef")[0]])
    for operand in pick(sch, "pack", [" ", "0", "1", "01"]).strip():
        sch.cache_read("r", int(operand), pack=True)


SPACES = {
    "product": (ops.matmul(100, 144, 120), product),
    "skinny-product": (ops.matmul(5, 200, 320, b_t=True), skinny_product),
    "convolution": (ops.conv2d(1, 13, 13, 24, 80, 3, padding=1), convolution),
    "depthwise": (ops.depthwise_conv2d(1, 26, 26, 88, 3, padding=1), depthwise),
    "stencil": (pipelines.edge_energy(150, 200), stencil),
    "contraction": (pipelines.coupled_cluster(10), contraction),
}
