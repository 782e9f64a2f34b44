"""Random programs in the whole language: every type and function, bits, reducers, scans, einsum."""

import functools
import math

import numpy as np
from fences import as_tuple
from random_programs import (
    DTYPES,
    FUNCTION_ERROR,
    MAX_STEPS,
    MAX_TERMS,
    Program,
    Value,
    summed,
)
from random_reducers import REDUCERS
from random_views import same

import metaschedule as ms
from metaschedule import te
from metaschedule.compiler.ir.dtypes import widened

LAST_PLACES = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
LARGEST_FLOAT16 = 65_504


class RichProgram(Program):
    dtypes = (*DTYPES, *LAST_PLACES, *LAST_PLACES, "int16", "uint16", "uint32", "bool")

    def __init__(self, seed, stages, symbols):
        self.definitions = []  # NumPy's function, the tensors that it takes, and the value to give
        super().__init__(seed, stages, symbols)

    def check_definitions(self, arguments):
        for function, operands, result in self.definitions:
            copies = [te.compute(each.shape, each.__call__) for each in operands]
            workload = ms.Workload(self.inputs, [*copies, result.it])
            *given, found = as_tuple(workload.evaluate(*arguments.values()))
            wide = [widened(e).astype("float64" if result.is_float else "int64") for e in given]
            # NumPy takes factors out of a sum, which turns NaN into an infinity.
            if len(wide) == 1 or all(np.isfinite(each).all() for each in wide):
                with np.errstate(all="ignore"):
                    right = widened(np.asarray(function(*wide)).astype(found.dtype))
                if result.error:
                    np.testing.assert_allclose(widened(found), right, 0, result.error)
                else:
                    np.testing.assert_array_equal(widened(found), right, strict=True)

    def stored(self, value):
        """An exact value rounds to the same whole number in every kernel."""
        if place := LAST_PLACES.get(value.it.dtype):
            overflows = value.it.dtype == "float16" and value.bound > LARGEST_FLOAT16
            error = value.error and value.error + place * value.bound
            value = Value(
                value.it, value.bound * (1 + place), error, value.finite and not overflows
            )
        return super().stored(value)

    def stage(self, number):
        make = self.rng.choice((self.cumsum, self.einsum, *[None] * 6))
        if made := make and make(self.source(number)):
            return [made]
        parts = super().stage(number)
        for each in parts[:-1]:  # the parts of a tuple that nothing reads are not all outputs
            if self.rng.random() < 0.4:
                self.read.add(each.it)
        return parts

    def within(self, source, limit):
        """A tensor like `source`, whose floats are within `limit`."""
        self.read.add(source.it)
        if not source.is_float or source.bound <= limit:
            return source
        tamed = te.compute(
            source.it.shape, lambda *index: self.tame(self.load(source, index), limit).it
        )
        return source._replace(it=tamed, bound=limit * 1.01)

    def defined(self, function, operands, result):
        self.definitions.append((function, operands, self.stored(result)))
        return self.pool[-1]

    def cumsum(self, source):
        if not (rank := source.it.ndim):
            return None
        axis = self.rng.randrange(-rank, rank)
        terms = self.volume([source.it.shape[axis]])
        source = self.within(source, 2**22 // terms)
        result = summed(source, terms)._replace(it=te.cumsum(source.it, axis))
        return self.defined(functools.partial(np.cumsum, axis=axis), [source.it], result)

    def einsum(self, source):
        rng, extents, letters = self.rng, {}, iter("kjihgfedcbaZYX")

        def label(extent):
            alike = [letter for letter, known in extents.items() if same(known, extent)]
            letter = rng.choice(alike) if alike and rng.random() < 0.3 else next(letters)
            extents[letter] = extent
            return letter

        terms = [[label(extent) for extent in source.it.shape]]
        for _ in range(rng.choice((0, 1, 1, 1, 2))):
            own = [letter for letter in extents if rng.random() < 0.6]
            own += [label(self.extent()) for _ in range(rng.random() < 0.6)]
            terms.append(rng.sample(own, len(own)))
        kept = rng.sample(list(extents), rng.randint(0, min(len(extents), 4)))
        count = self.volume([extent for letter, extent in extents.items() if letter not in kept])
        if count > MAX_TERMS or self.volume(list(extents.values())) > MAX_STEPS:
            return None
        if source.error and self.specials:  # an infinity times what is nearly 0
            return None
        scale = 3 ** len(terms[1:])
        source = self.within(source, 2**22 // (count * scale))
        dtype = source.it.dtype
        operands = [source.it] + [
            self.tensor([extents[letter] for letter in term], dtype, -3 * ("u" not in dtype), 4)
            for term in terms[1:]
        ]
        subscripts = f"{','.join(map(''.join, terms))}->{''.join(kept)}"
        factor = source._replace(bound=source.bound * scale, error=2 * source.error * scale)
        result = summed(factor, count)._replace(
            it=te.einsum(subscripts, *operands), finite=source.finite and not self.specials
        )
        return self.defined(functools.partial(np.einsum, subscripts), operands, result)

    def reduction(self, value, reduced, terms):
        rng = self.rng
        if value.error or rng.random() < 0.4:
            return super().reduction(value, reduced, terms)
        place = functools.reduce(lambda sum_, each: sum_ * each[1] + each[0], reduced, 0)
        reducer, given, parts = rng.choice(REDUCERS)(self, value, place, terms)
        where = rng.choice((None, None, None, place % 3 != 0, value.it != 1))
        results = as_tuple(reducer(given, [axis for axis, _ in reduced], where))
        return [each._replace(it=it, finite=False) for each, it in zip(parts, results, strict=True)]

    def combine(self, left, right, every, kind=None):
        rng = self.rng
        if not kind and rng.random() < 0.25:
            right = self.unary(right)
        if kind or left.error or right.error or rng.random() < 0.6:
            return super().combine(left, right, every, kind)
        if left.is_float or right.is_float or "bool" in (left.it.dtype, right.it.dtype):
            if rng.random() < 0.7:
                return super().combine(left, right, every)
            a, b = self.condition(left, right, every), left.it.astype("bool")
            return Value(rng.choice((a, a ^ b, a & ~b, a | b)), 1)
        a, b = left.it, right.it
        forms = a & b, a | b, a ^ b, a << b, a >> b, (a >> (b & 1) * 4) & 15, a << (b & 7)
        return self.wrapped(Value(rng.choice(forms), math.inf))

    def unary(self, value):
        rng, x = self.rng, value.it
        if value.is_float and rng.random() < 0.25:
            return self.function(self.as_float(value))
        if value.error or x.dtype == "bool" or rng.random() < 0.5:
            return super().unary(value)
        if value.is_float:
            x, whole = self.tame(value, 100).it, rng.choice((te.floor, te.ceil, te.round))
            forms = {whole(x * rng.choice((0.5, -0.25))): 51, x**2: 1e4, x**3: 1e6}
            it, bound = rng.choice(list(forms.items()))
            return value._replace(it=it, bound=bound)
        count, mask = rng.choice((0, 1, 4, 7, 8, 15, 31, 33, 64)), rng.choice((1, 15, 90, 255, -8))
        forms = ~x, x << count, x >> count, x & mask, x | mask, x ^ mask, 1 << x, x**2
        return self.wrapped(Value(rng.choice(forms), math.inf))

    def function(self, value):
        if self.rng.random() < 0.3:
            return super().function(value)
        x, size = value.it, te.abs(value.it)
        it, bound, slope = self.rng.choice([
            (te.sin(x), 1, 1),
            (te.cos(x), 1, 1),
            (te.rsqrt(size + 1), 1, 1),
            (te.log1p(size), 8, 1),
            (te.expm1(te.min(x, 2)), 7.4, 7.4),
            ((size + 1) ** -1.5, 1, 1.5),
            (2 ** te.min(x, 3), 8, 6),
        ])  # fmt: skip
        return Value(it, bound, slope * value.error + FUNCTION_ERROR * bound, value.finite)
