"""Random tensor programs, with their arguments and the error that a right kernel may have.

Inputs are small whole numbers, so sums and products are exact in any order and most results must
match bit for bit. Every value carries a bound on its size and on its error; those that a function
has made inexact are kept away from comparisons and conversions.
"""

import math
import random
from typing import NamedTuple

import numpy as np
from fences import as_tuple
from random_views import View, same

import metaschedule as ms
from metaschedule import te
from metaschedule.compiler.ir.dtypes import HALVES

DTYPES = ("float32",) * 6 + ("float64", "int8", "uint8", "int32", "int64")
EXTENTS = (1, 2, 3, 3, 4, 5, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 23, 24, 31, 32, 33, 47, 65, 101)
MAX_STEPS = 30_000  # of one stage
MAX_TERMS = 2_000  # of one reduction
ROUNDING = 2.0**-23
FUNCTION_ERROR = 2e-6


class Value(NamedTuple):
    """An expression or a tensor. Its finite values are within `bound`, and right to `error`."""

    it: object
    bound: float
    error: float = 0.0
    finite: bool = True

    @property
    def is_float(self):
        return "float" in self.it.dtype


def summed(value, terms):
    error = value.error and terms * (value.error + terms * ROUNDING * value.bound)
    return value._replace(bound=value.bound * terms, error=error)


class Program:
    """A workload of `stages` stages over `symbols` symbolic sizes, all decided by `seed`.

    Tests name cases by their seeds, so what is drawn here stays as it is. Add to a subclass.
    """

    dtypes = DTYPES

    def __init__(self, seed, stages, symbols):
        self.rng = rng = random.Random(seed)
        self.dtype = rng.choice(self.dtypes)
        self.specials = rng.random() < 0.2
        self.constant_share = rng.choice((0.0, 0.5, 0.5, 0.9))
        self.inputs, self.fillers, self.pool, self.read = [], {}, [], set()
        self.unguarded = []  # the inputs that hold indices which the kernel must check
        self.largest = {name: rng.choice((9, 20, 35, 70)) for name in "nm"[:symbols]}
        self.sizes = [te.var(name, 1, rng.choice((4, top))) for name, top in self.largest.items()]
        self.inputs += [size for size in self.sizes if rng.random() < 0.15]
        while True:
            shape = self.sizes + [
                self.extent() for _ in range(rng.randint(not symbols, 3 - symbols))
            ]
            if self.volume(shape) <= MAX_STEPS // 5:
                break
        self.placeholder(rng.sample(shape, len(shape)))
        computed = [value for number in range(stages) for value in self.stage(number)]
        outputs = [v for v in computed if v.it not in self.read or rng.random() < 0.15]
        rng.shuffle(outputs)
        rng.shuffle(self.inputs)
        self.errors = [value.error for value in outputs]
        self.workload = ms.Workload(self.inputs, [value.it for value in outputs])
        self.constants = [t.name for t in self.inputs if getattr(t, "constant", False)]

    def draw_sizes(self, rng):
        """Sizes for one call: as often at an edge as not, and often outside the tuned range."""
        return {
            name: rng.choice((0, 1, 2, top, *rng.choices([e for e in EXTENTS if e < top], k=4)))
            for name, top in self.largest.items()
        }

    def arguments(self, sizes, generator):
        """The inputs by name, in call order."""
        values = {}
        for info in self.workload.args_info[: len(self.inputs)]:
            if info.name in sizes:
                values[info.name] = sizes[info.name]
                continue
            low, high = self.fillers[info.name]
            shape = info.shape_at(sizes) if isinstance(info, ms.TensorInfo) else ()
            high = self.at([high], sizes)[0]
            array = np.array(generator.integers(low, max(high, low + 1), shape), info.dtype)
            if self.specials and array.dtype.kind == "f" and array.size and shape:
                places = generator.integers(array.size, size=3)
                array.flat[places] = generator.choice([np.nan, np.inf, -np.inf, -0.0], 3)
            values[info.name] = array if isinstance(info, ms.TensorInfo) else array.item()
        return values

    def check_definitions(self, arguments):
        """The oracle reads the same stages as a kernel, so it cannot judge how they were made."""

    def at(self, shape, sizes):
        return ms.TensorInfo("int8", shape).shape_at(sizes)

    def volume(self, shape):
        return math.prod(max(extent, 1) for extent in self.at(shape, self.largest))

    def extent(self):
        if self.sizes and self.rng.random() < 0.2:
            return self.rng.choice(self.sizes)
        return 0 if self.rng.random() < 0.01 else self.rng.choice(EXTENTS)

    def pick_dtype(self):
        return self.dtype if self.rng.random() < 0.85 else self.rng.choice(self.dtypes)

    def tensor(self, shape, dtype, low, high):
        static = all(isinstance(extent, int) for extent in shape)
        constant = static and self.rng.random() < self.constant_share
        tensor = te.placeholder(shape, dtype, f"x{len(self.fillers)}", constant)
        self.inputs.append(tensor)
        self.fillers[tensor.name] = (low, high)
        return tensor

    def placeholder(self, shape):
        dtype = self.pick_dtype()
        top = self.rng.choice((4, 4, 100)) if "int" in dtype else 4
        # Data that is all negative shows up a maximum that was padded with zeros.
        low, high = (0, top) if "uint" in dtype else self.rng.choice([(-top, top), (-top, 0)])
        self.pool.append(Value(self.tensor(shape, dtype, low, high), top, 0.0, not self.specials))
        return self.pool[-1]

    def scalar(self, dtype, low, high):
        name = f"s{len(self.fillers)}"
        self.inputs.append(te.scalar(dtype, name))
        self.fillers[name] = (low, high)
        return self.inputs[-1]

    def source(self, number):
        return self.pool[-1] if number and self.rng.random() < 0.7 else self.rng.choice(self.pool)

    def stage(self, number):
        """The tensors that it adds."""
        rng = self.rng
        while True:
            source = self.source(number)
            view = View(self, source.it.shape)
            terms = self.volume([extent for _, extent in view.reduced])
            small = terms <= MAX_TERMS and terms * self.volume(view.shape) <= MAX_STEPS
            if small and len(view.shape) <= 4:
                break
        order = list(range(len(view.shape)))
        if rng.random() < 0.25:
            rng.shuffle(order)
        made = []

        def body(*indices):
            axes = [indices[order.index(place)] for place in range(len(order))]
            value = self.body(source, view, axes)
            made.extend(self.reduction(value, view.reduced, terms) if view.reduced else [value])
            return tuple(each.it for each in made) if made[1:] else made[0].it

        name = rng.choice((f"t{number}",) * 6 + ("compute", 'odd "name"\n%0 @x; ü', "i"))
        tensors = te.compute([view.shape[place] for place in order], body, name=name)
        return [self.stored(each._replace(it=it)) for each, it in zip(made, as_tuple(tensors))]

    def stored(self, value):
        self.pool.append(self.wrapped(value))
        return self.pool[-1]

    def reduction(self, value, reduced, terms):
        """A value for each part of its result."""
        value = self.tame(value, 2**23 // terms)
        reducer = self.rng.choice((te.sum, te.sum, te.sum, te.max, te.min))
        it = reducer(value.it, axis=[axis for axis, _ in reduced])
        if reducer is te.sum:
            return [summed(value, terms)._replace(it=it)]
        # Over nothing, these give an infinity or the end of an integer's range.
        return [Value(it, value.bound if value.is_float else 2.0**64, value.error, False)]

    def body(self, source, view, axes):
        rng = self.rng
        every = [*zip(axes, view.shape), *view.reduced]
        if rng.random() < 0.04:  # a table, which reads nothing
            return self.index_value(every)
        value = self.access(source, view, axes)
        if view.reduced and rng.random() < 0.3:  # a product, as in a matmul or a convolution
            return self.combine(value, self.operand(every), every, "mul")
        for _ in range(rng.choice((0, 0, 0, 1, 2)) if view.varies else 0):  # a stencil
            value = self.combine(value, self.access(source, view, axes), every)
        for _ in range(rng.choice((0, 1, 1, 1, 2, 3))):
            if rng.random() < 0.35:
                value = self.unary(value)
            else:
                value = self.combine(value, self.operand(every), every)
        return value

    def access(self, source, view, axes):
        indices, guards = view.indices(axes)
        value = self.load(source, indices)
        if not guards:
            return value
        fill = self.rng.choice((0, 0, 1, te.min_value(value.it.dtype)))
        if not isinstance(fill, int):
            value = value._replace(finite=False, bound=value.bound if value.is_float else 2.0**64)
        form, padded = self.rng.random(), value.it
        if form < 0.6:
            padded = te.if_then_else(te.all(*guards), padded, fill)
        elif form < 0.8:
            padded = te.if_then_else(te.any(*(~guard for guard in guards)), fill, padded)
        else:
            for guard in guards:
                padded = te.if_then_else(guard, padded, fill)
        return value._replace(it=padded, bound=max(value.bound, 1))

    def load(self, source, indices):
        self.read.add(source.it)
        return source._replace(it=source.it[tuple(indices)])

    def operand(self, every):
        """Another tensor along the same axes, a new input, a scalar, or an index."""
        rng = self.rng
        kind = rng.random()
        if kind < 0.45:
            for source in rng.sample(self.pool, len(self.pool)):
                free, indices = list(every), []
                for extent in source.it.shape:
                    fits = [p for p, (_, e) in enumerate(free) if same(e, extent)]
                    if fits:
                        indices.append(free.pop(rng.choice((fits[0], *fits)))[0])
                if len(indices) == source.it.ndim:
                    return self.load(source, indices)
        if kind < 0.85 or not every:
            used = [pair for pair in every if rng.random() < 0.6]
            if rng.random() < 0.5:
                rng.shuffle(used)
            weights = self.placeholder([extent for _, extent in used])
            self.pool.insert(0, self.pool.pop())  # the last of the pool stays the latest stage
            return self.load(weights, [axis for axis, _ in used])
        if kind < 0.93:
            dtype = self.pick_dtype()
            dtype = "float32" if dtype in HALVES else dtype
            return Value(self.scalar(dtype, 0 if "uint" in dtype else -3, 4), 3)
        return self.index_value(every)

    def index_value(self, every):
        rng = self.rng
        axis = rng.choice([axis for axis, _ in every] * 3 + self.sizes + [te.const(3, "int64")])
        if rng.random() < 0.2:  # a hash, which overflows
            axis = (axis * 6364136223846793006 + 1442695040888963407) * rng.choice((1, 10))
        return self.wrapped(Value((axis % 100).astype(self.pick_dtype()), 100))

    def wrapped(self, value):
        """Integers that wrap around are still exact, but may then be anywhere in their range."""
        if value.is_float:
            return value
        dtype = value.it.dtype
        if dtype == "bool":
            return Value(value.it, 1)
        wraps = "uint" in dtype or value.bound > np.iinfo(dtype).max
        return Value(value.it, 2.0 ** np.iinfo(dtype).bits if wraps else value.bound)

    def tame(self, value, limit):
        """Bring a float within `limit`."""
        if not value.is_float or value.bound <= limit:
            return value
        return value._replace(it=te.max(te.min(value.it, limit), -limit), bound=limit)

    def as_float(self, value):
        if value.is_float:
            return self.tame(value, 2000)
        small = value if value.bound <= 2000 else Value(value.it % 17, 17)
        return small._replace(it=small.it.astype(self.rng.choice(("float32",) * 4 + ("float64",))))

    def condition(self, left, right, every):
        rng = self.rng
        if left.error or right.error or (every and rng.random() < 0.5):
            first, second = (rng.choice([*(a for a, _ in every), te.const(2)]) for _ in range(2))
            return rng.choice(
                (first <= second, first % 3 == 1, first < 7, (first > 1) | (first + second == 1))
            )
        a, b = left.it, right.it
        return rng.choice((a < b, a >= b, a == b, a != b, (a > 0) & (b <= 1), ~(a <= b)))

    def combine(self, left, right, every, kind=None):
        rng = self.rng
        if rng.random() < 0.5:
            left, right = right, left
        if left.is_float or right.is_float:
            left, right = self.as_float(left), self.as_float(right)
        a, b = left.it, right.it
        bound, error = max(left.bound, right.bound), max(left.error, right.error)
        finite = left.finite and right.finite
        kind = kind or rng.choice(("add", "sub", "mul", "mul", "max", "min", "select", "div"))
        if kind == "mul" and (finite or not error):
            it, bound = a * b, left.bound * right.bound
            error = left.error * right.bound + right.error * left.bound + left.error * right.error
        elif kind == "div" and left.is_float:
            it, bound = a / (te.abs(b) + 1), left.bound
            error = left.error + left.bound * (right.error + 4 * ROUNDING)
        elif kind == "div":
            it = rng.choice((a // b, a % b))
        elif kind == "select":
            it = te.if_then_else(self.condition(left, right, every), a, b)
        elif kind in ("max", "min"):
            it = getattr(te, kind)(a, b)
        else:
            it = a - b if kind == "sub" else a + b
            bound, error = left.bound + right.bound, left.error + right.error
        return self.wrapped(Value(it, bound, error and error + 2 * ROUNDING * bound, finite))

    def unary(self, value):
        rng = self.rng
        kind = rng.choice(("sign", "sign", "cast", "function", "function"))
        if kind == "cast" and not value.error:
            dtype = rng.choice(self.dtypes[5:])
            if "float" in dtype:
                value = self.as_float(value)
                return value._replace(it=value.it.astype(dtype))
            if not value.is_float:
                return self.wrapped(value._replace(it=value.it.astype(dtype)))
            scaled = self.tame(value, 2000).it * rng.choice((0.5, 1.0, 64.0, 2.0**40, 2.0**62))
            return self.wrapped(Value(scaled.astype(dtype), math.inf))
        if kind == "function" and (value.is_float or rng.random() < 0.3):
            return self.function(self.as_float(value))
        x = value.it
        forms = [-x, te.abs(x), te.max(x, 0), x + 1]
        if not value.is_float:
            forms += [x // rng.choice((2, 3, -5)), x % rng.choice((4, 7, -3))]
        bound = value.bound + 7
        error = value.error and value.error + 2 * ROUNDING * bound
        return self.wrapped(Value(rng.choice(forms), bound, error, value.finite))

    def function(self, value):
        name = self.rng.choice(("exp", "exp", "tanh", "erf", "sigmoid", "log", "sqrt"))
        x, bound, slope, finite = value.it, 1.0, 1.2, value.finite
        if name == "exp":
            x, bound, slope = te.min(x, 2), 7.4, 7.4
        elif name in ("log", "sqrt"):
            bound = max(value.bound, 2) ** 0.5 + 1
            if value.error or self.rng.random() < 0.8:
                x = te.abs(x) + 1
            else:
                finite = False
        error = slope * value.error + FUNCTION_ERROR * bound
        return Value(getattr(te, name)(x), bound, error, finite)
