"""Random ways for a stage to read a tensor: windows, reshapes, gathers and the like."""

import metaschedule as ms
from metaschedule import te

NAMES = ("i", "j", "i0", "i1", "k", "k0", "n", "a0")


def same(first, second):
    return ms.TensorInfo("int8", [first]) == ms.TensorInfo("int8", [second])


class View:
    """A way to read a tensor: the `shape` and the `reduced` axes of a stage, and its indices.

    Each pattern gives a function from the stage's axes to one index and the guards that it needs.
    """

    def __init__(self, program, dimensions):
        self.program, self.rng = program, program.rng
        self.shape, self.reduced, self.readers, self.varies = [], [], [], False
        rng = self.rng
        plain = rng.choice((0.4, 0.7, 1.0))
        reducing = rng.choice((0.0, 0.0, 0.4, 0.6))
        odd = (self.window,) * 4 + (self.stencil,) * 2 + (
            self.reverse, self.upsample, self.repeat, self.reshape, self.shift, self.gather,
            self.mirror, self.fixed, self.resize, self.resize,
        )  # fmt: skip
        rest = list(dimensions)
        while rest:
            extent = rest.pop(0)
            if rng.random() < reducing:
                self.readers.append(self.reduce(extent))
            elif rng.random() < plain:
                self.readers.append(self.identity(extent))
            elif rest and rng.random() < 0.15:
                self.readers += self.flatten(extent, rest.pop(0))
            else:
                self.readers.append(rng.choice(odd)(extent) or self.identity(extent))
        if rng.random() < 0.4:
            self.axis(program.extent())

    def indices(self, axes):
        results = [reader(axes) for reader in self.readers]
        return [index for index, *_ in results], [g for _, *guards in results for g in guards]

    def axis(self, extent):
        self.shape.append(extent)
        return len(self.shape) - 1

    def reduce_axis(self, extent):
        axis = te.reduce_axis(extent, self.rng.choice(NAMES))
        self.reduced.append((axis, extent))
        return axis

    def identity(self, extent):
        i = self.axis(extent)
        return lambda axes: (axes[i],)

    def reduce(self, extent):
        k = self.reduce_axis(extent)
        return lambda axes: (k,)

    def window(self, extent):
        rng = self.rng
        width, stride, dilation = (
            rng.choice((2, 3, 3, 5)),
            rng.choice((1, 1, 2, 3)),
            rng.choice((1, 1, 2)),
        )
        pad = rng.choice((0, 1, 2))
        count = (extent + 2 * pad - dilation * (width - 1) - 1) // stride + 1
        if isinstance(count, int) and count < 1:
            return None
        i, k = self.axis(count), self.reduce_axis(width)
        return lambda axes: guarded(stride * axes[i] + dilation * k - pad, extent, pad)

    def stencil(self, extent):
        """Each read takes its own offset. Without padding, the stage is smaller or strided."""
        rng, self.varies = self.rng, True
        pad, stride = rng.choice((0, 0, 1, 3)), rng.choice((1, 1, 1, 2))
        count = (extent + 2 * pad - 3) // stride + 1
        if isinstance(count, int) and count < 1:
            return None
        i = self.axis(count)
        return lambda axes: guarded(stride * axes[i] + rng.randrange(3) - pad, extent, pad)

    def reverse(self, extent):
        i, self.varies = self.axis(extent), True
        return lambda axes: (
            self.rng.choice((axes[i], extent - 1 - axes[i], extent - 1 - axes[i])),
        )

    def upsample(self, extent):
        factor = self.rng.choice((2, 3))
        i = self.axis(extent * factor)
        if self.rng.random() < 0.5:  # as in a transposed convolution
            return lambda axes: (axes[i] // factor, axes[i] % factor == 0)
        return lambda axes: (axes[i] // factor,)

    def repeat(self, extent):
        i, step = self.axis(self.program.extent()), self.rng.choice((1, 1, 3, -1))
        return lambda axes: ((step * axes[i] + 1) % extent, *unless_empty(extent))

    def reshape(self, extent):
        inner = self.rng.choice((2, 3, 4, 8))
        i, j = self.axis(extent // inner), self.axis(inner)
        return lambda axes: (axes[i] * inner + axes[j],)

    def flatten(self, outer, inner):
        i = self.axis(outer * inner)
        guards = unless_empty(inner)  # two negative extents have a positive product
        return [lambda axes: (axes[i] // inner, *guards), lambda axes: (axes[i] % inner,)]

    def shift(self, extent):
        pad = self.rng.random() < 0.5
        if not pad and isinstance(extent, int) and extent < 3:
            return None
        i, dtype = self.axis(extent if pad else extent - 2), self.rng.choice(("int32", "int64"))
        bounds = (-4, 5) if pad else (0, 3)
        return lambda axes: guarded(axes[i] + self.program.scalar(dtype, *bounds), extent, pad)

    def gather(self, extent):
        count, dtype = self.program.extent(), self.rng.choice(("int32", "int64"))
        i, form = self.axis(count), self.rng.choice(("plain", "plain", "padded", "clamped"))

        def read(axes):
            bounds = (0, extent) if form == "plain" else (-3, extent + 3)
            index = self.program.tensor([count], dtype, *bounds)[axes[i]]
            if form == "plain":
                self.program.unguarded.append(self.program.inputs[-1].name)
            if form == "padded":
                return guarded(index.astype("int64"), extent, True)
            if form == "clamped":
                index = te.max(te.min(index, extent - 1), 0)
            return index, *unless_empty(extent)

        return read

    def resize(self, extent):
        """Crop or pad, from a static extent to a symbolic one too."""
        i = self.axis(self.rng.choice([self.program.extent(), *self.program.sizes]))
        start = self.rng.choice((0, 0, -2, 3))
        return lambda axes: guarded(axes[i] + start, extent, True)

    def mirror(self, extent):
        i = self.axis(2 * extent)
        return lambda axes: (te.if_then_else(axes[i] < extent, axes[i], 2 * extent - 1 - axes[i]),)

    def fixed(self, extent):
        self.varies = True
        return lambda axes: (self.rng.choice((0, extent - 1, extent // 2)), *unless_empty(extent))


def guarded(index, extent, needed):
    return (index, index >= 0, index < extent) if needed else (index,)


def unless_empty(extent):
    return [] if isinstance(extent, int) and extent else [te.const(0) < extent]
