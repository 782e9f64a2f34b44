"""Evaluate a nest's expressions at one point of its loops, in all lanes at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from metaschedule.compiler.codegen import arithmetic, memory, packed_operands
from metaschedule.compiler.codegen.frame import Counters, Frame
from metaschedule.compiler.codegen.function import FALSE, TRUE, Value, as_value, constant, constants
from metaschedule.compiler.codegen.memory import Address, Mask
from metaschedule.compiler.intrinsics.base import intrinsic_of
from metaschedule.compiler.intrinsics.packed_operands import PACKED, neighbours, under_one_condition
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import in_memory
from metaschedule.compiler.ir.linear import Linear, atom, inequalities, linear
from metaschedule.compiler.ir.nodes import INDEX, Const, Load, Node, Op, Var
from metaschedule.compiler.plan.nest import TRANSPOSED, Level, Storage
from metaschedule.compiler.plan.state import total
from metaschedule.compiler.plan.strides import dimension_strides

# The least and the greatest value that a sum of terms has in this branch of the code.
Facts: TypeAlias = dict[Linear, tuple[float, float]]
# A guard, and the counters of the axes that it limits.
Guard: TypeAlias = tuple[Linear, frozenset[Var]]


def form_of(node: Node) -> Linear:
    """`linear(node)`, unless it divides or compares data, which may have wrapped around."""
    if not nodes.loads(node):
        return linear(node)
    risky = ("floordiv", "mod", "min", "max")
    kept = any(nodes.is_op(part, *risky) and nodes.loads(part) for part in nodes.walk(node))
    return atom(node) if kept else linear(node)


class Expressions:
    """Values in straight-line code, where `counters` are known and `vector` fills the lanes.

    Where one of the `guards` fails nothing is read or written. With `prefetch`, a counter and a
    distance, each vector load asks for the line that it will need that many steps later. No guard
    or condition cuts the unrolled levels `whole`, so a load may take in neighbours along them.
    """

    def __init__(self, frame: Frame, counters: Counters, vector: Level | None = None) -> None:
        self.frame, self.fn, self.counters = frame, frame.fn, dict(counters)
        self.lane: Any = vector.var if vector else None
        self.lanes = vector.steps if vector else 1
        self.facts: Facts = {}
        self.guards: list[Guard] = []
        self.prefetch: tuple[Var, int] | None = None
        self.whole: Sequence[Level] = ()
        self.everywhere = self.live = Mask(self.lanes)
        self._path: Mask | None = None  # inside `if_then_else`: where the branch is taken
        self._masks: list[Mask] = []
        self._known: dict[Any, Value] = {}
        self._bases: dict[tuple[Load, object], tuple[Address, list[tuple[Var, int]]]] = {}

    def move_to(self, point: dict[Var, int]) -> Mask:
        """Fix the counters of loops that are unrolled. Returns where all guards hold."""
        self.counters.update(point)
        if self.guards:
            self._masks = [self.holds(guard) for guard, _ in self.guards]
            self.live = self._meet(self._masks)
        return self.live

    def bind(self, form: Linear) -> Linear:
        """`form` without the counters whose values are plain numbers."""
        offset, terms, counters = form.offset, {}, self.counters
        nested = []
        for term, coefficient in form.terms.items():
            value = counters.get(term)  # type: ignore[call-overload]
            if isinstance(value, int):
                offset += coefficient * value
                continue
            terms[term] = coefficient
            if term.args and not nodes.loads(term):
                nested.append(term)
        result = Linear(offset, terms)
        for term in nested:
            inside = [(var, counters.get(var)) for var in nodes.variables(term)]
            if fixed := {var: Linear(value) for var, value in inside if isinstance(value, int)}:
                change = atom(term).substitute(fixed) - atom(term)
                result = result.plus(change, form.terms[term])
        return result

    def range_of(self, form: Linear) -> tuple[float, float]:
        """Bounds on a bound form."""
        terms = Linear(0, form.terms)
        low, high = self.facts.get(terms) or terms.interval()
        return low + form.offset, high + form.offset

    def number(self, form: Linear) -> Value | int:
        """The value of a form; each partial sum is taken as far out as it can be."""
        form, fn = self.bind(form), self.fn
        result = None
        for part in self._products(form):
            result = part if result is None else fn.binary("add", result, part)
        if result is None:
            return form.offset
        return fn.binary("add", result, form.offset) if form.offset else result

    def holds(self, guard: Linear) -> Mask:
        """Where `guard` is not negative."""
        guard, fn, lanes = self.bind(guard), self.fn, self.lanes
        step = guard.terms.get(self.lane, 0)
        rest = guard.without(lambda term: term is self.lane) if step else guard
        low, high = self.range_of(rest)
        reach = step * (lanes - 1)
        if low + min(reach, 0) >= 0:
            return self.everywhere
        if high + max(reach, 0) < 0:
            return Mask(0)
        if low == high and step < 0:
            return Mask(int(low) // -step + 1)
        if low == high:
            return Mask(lanes, TRUE, constants([low + step * i >= 0 for i in range(lanes)], "bool"))
        first = as_value(self.number(rest))
        if step and first.lanes == 1 and abs(reach) < 2**30:  # narrow numbers compare faster
            first = fn.intrinsic("smax", fn.intrinsic("smin", first, 2**30), -(2**30))
            first = fn.convert("trunc", first, "int32")
        least = constants([-step * i for i in range(lanes)], first.dtype) if step else constant(0)
        return self._mask_of(fn.compare("ge", first, least))

    def all_hold(self, guards: Iterable[Linear]) -> Value:
        conditions = [self.condition(self.holds(guard)) for guard in guards]
        return functools.reduce(self.fn.both, conditions, TRUE)

    def condition(self, mask: Mask) -> Value:
        """A mask as one value."""
        if not mask.width:
            return FALSE
        return self.fn.both(mask.uniform, memory.live_lanes(self.fn, mask, self.lanes))

    def value(self, node: Node) -> Value:
        if isinstance(node, Const):
            return constant(node.value, node.dtype)
        if isinstance(node, Var):
            return self._term(node)
        used = nodes.variables(node)
        # A guard on two axes, as a causal mask is, cuts a load by counters that its index lacks.
        cutting = [var for _, axes in self.guards if not axes.isdisjoint(used) for var in axes]
        fixed = map(self.counters.get, (*used, *cutting))
        key = (node, self.fn.place, self._path, branches(node) and self.live, *fixed)
        known = self._known.get(key)
        if known is None:
            # An atom goes straight to its operation, or deep ones would exhaust Python's stack.
            if node.dtype != INDEX or nodes.loads(node) or self.bind(linear(node)) == atom(node):
                known = self._compute(node)
            else:
                known = as_value(self.number(linear(node)))
            self._known[key] = known
        return known

    def address(self, access: Load) -> Address:
        """In most accesses, the points of a tile differ only by a number, and share the rest."""
        counters, key = self.counters, (access, self.fn.place)
        if key in self._bases:
            base, fixed = self._bases[key]
        else:
            plain, others = _uses(access)
            if others is None or any(isinstance(counters.get(var), int) for var in others):
                base, fixed = self._base(access, self.bind), []
            else:
                fixed = [each for each in plain.items() if isinstance(counters.get(each[0]), int)]
                is_fixed = dict(fixed).__contains__
                base = self._base(access, lambda form: form.without(is_fixed))
                self._bases[key] = base, fixed
        pointer, dtype, step, spread, offset = base
        for var, stride in fixed:
            offset += stride * counters[var]  # type: ignore[operator]
        return Address(self.fn.offset(pointer, dtype, offset), dtype, step, spread, offset)

    def _base(self, access: Load, bind: Callable[[Linear], Linear]) -> Address:
        """An address whose pointer still lacks the offset."""
        storage: Storage = access.buffer
        fn, dtype = self.fn, in_memory(storage.dtype)
        parts: list[tuple[Value, int]] = []  # indices and their strides
        offset = step = 0
        for form, dimensions in layout(access):
            form = bind(form)
            if not dimensions:
                step, offset = form.terms.get(self.lane, 0), form.offset
                parts += [(self._term(t), n) for t, n in form.terms.items() if t is not self.lane]
                continue
            sizes = [self.frame.size(self.bind(each)) for each in dimensions]
            for part in [*self._products(form), *([constant(form.offset)] if form.offset else [])]:
                for size in sizes:
                    part = fn.binary("mul", part, size)
                parts.append((part, 1))
        pointer, spread = self.frame.pointer(storage), None
        for part, stride in sorted(parts, key=lambda each: each[0].depth):
            if part.lanes == 1:
                pointer = fn.stride(pointer, dtype, part, stride)
            else:
                part = fn.scaled(part, stride)
                spread = part if spread is None else fn.binary("add", spread, part)
        return Address(pointer, dtype, step, spread, offset)

    def _products(self, form: Linear) -> list[Value]:
        parts = [self.fn.scaled(self._term(term), scale) for term, scale in form.terms.items()]
        return sorted(parts, key=lambda part: (part.lanes, part.depth))

    def _term(self, term: Node) -> Value:
        if not isinstance(term, Var):
            return self.value(term) if nodes.loads(term) else self._compute(term)
        if term is self.lane:
            return constants(range(self.lanes), INDEX)
        value = self.counters.get(term)
        if value is None:
            return self.frame.symbol(term)
        return as_value(value)

    def _compute(self, node: Node) -> Value:
        if isinstance(node, Load):
            return arithmetic.cast(self.fn, self._fetch(node, self._mask_for(node)), node.dtype)
        assert isinstance(node, Op)
        if node.name == "select":
            return self._select(*node.args)
        if node.name == "fault":
            self._fail(self.value(node.args[0])._replace(dtype="int32"), self._path or self.live)
            return constant(0, node.dtype)
        if node.name in ("lt", "le") and not nodes.loads(node):
            for gap in inequalities(node):
                if any(var.count for var in gap.variables()):
                    return self.all_hold([gap])
        if node.name == "word":
            return self._packed(node.args)
        operands = [self.value(arg) for arg in node.args]
        if intrinsic := intrinsic_of(node):
            return packed_operands.portable(self.fn, intrinsic, *operands)
        return arithmetic.apply(self.fn, node.name, operands, node.dtype)

    def _fail(self, status: Value, mask: Mask) -> None:
        memory.store(self.frame, Address(self.frame.status, "int32"), status, mask, self.lanes)

    def _packed(self, parts: Sequence[Node]) -> Value:
        if choice := under_one_condition(parts):
            return self.value(choice)
        if (loads := neighbours(parts)) and (together := self._together(loads)):
            if together.dtype == PACKED:
                return together
            return packed_operands.widened(self.fn, together, loads[0].dtype)
        return packed_operands.joined(self.fn, [self.value(each) for each in parts])

    def _together(self, loads: Sequence[Load]) -> Value | None:
        """The bits of neighbours in memory, by one load that need not be aligned."""
        address, count = self.address(loads[0]), len(loads)
        if address.spread is not None or address.step % count:
            return None
        dtype = f"uint{8 * count * nodes.ITEM_BYTES[address.dtype]}"
        whole = Address(address.pointer, dtype, address.step // count)
        return memory.load(self.frame, whole, self._mask_for(loads[0]), self.lanes)

    def _mask_for(self, access: Load) -> Mask:
        mask = self._path or (None if self.guards else self.everywhere)
        if mask is None:
            # Some point of the tile exists, so only the index's own axes can put it outside.
            used = nodes.variables(access)
            masks = zip(self._masks, self.guards)
            mask = self._meet(each for each, (_, axes) in masks if not axes.isdisjoint(used))
            mask = self.live if branches(access) else mask
        return mask

    def _fetch(self, access: Load, mask: Mask) -> Value:
        address = self.address(access)
        if self.whole and (across := self._across(access, address, mask)):
            return across
        if self.prefetch and address.step == 1:
            counter, distance = self.prefetch
            stride = _uses(access)[0].get(counter, 0)
            memory.prefetch(self.fn, address, stride * distance, self.lanes)
        return memory.load(self.frame, address, mask, self.lanes)

    def _across(self, access: Load, address: Address, mask: Mask) -> Value | None:
        """A strided load, if it is one of four that are neighbours in memory."""
        if address.step in (0, 1) or address.spread or self.lanes not in (4, 8, 16, 32, 64):
            return None
        if not mask.width or any(guard.terms.get(self.lane, 0) > 0 for guard, _ in self.guards):
            return None
        for level in self.whole:
            uses = [
                (term, scale, sizes)
                for form, sizes in layout(access)
                for term, scale in form.terms.items()
                if level.var in nodes.variables(term)
            ]
            step = self.counters[level.var]
            assert isinstance(step, int)
            if uses == [(level.var, 1, ())] and step < level.steps // TRANSPOSED * TRANSPOSED:
                self.counters[level.var] = step - step % TRANSPOSED
                first, self.counters[level.var] = self.address(access), step
                return memory.load_across(self.fn, first, mask, self.lanes, step % TRANSPOSED)
        return None

    def _select(self, test: Node, then: Node, otherwise: Node) -> Value:
        condition, outer, fn = self.value(test), self._path, self.fn
        if condition in (TRUE, FALSE):
            self._path = outer or (self.live if self.guards else None)
            result = self.value(then if condition == TRUE else otherwise)
            self._path = outer
            return result
        if outer is None and nodes.is_op(otherwise, "fault") and (safe := _clamped(test, then)):
            self._path = self._meet([self.live, self._mask_of(fn.negate(condition))])
            self.value(otherwise)
            self._path = None
            return self.value(safe)
        values: list[Value] = []
        for branch in (then, otherwise):
            if not isinstance(branch, Const):
                taken = fn.negate(condition) if values else condition
                self._path = self._meet([outer or self.live, self._mask_of(taken)])
            values.append(self.value(branch))
        self._path = outer
        zero = values[1] == constant(0, otherwise.dtype) and isinstance(otherwise, Const)
        if zero and isinstance(then, Load) and values[0].lanes >= condition.lanes:
            return values[0]  # a load gives zero where it is masked
        return fn.select(condition, *values)

    def _mask_of(self, condition: Value) -> Mask:
        if condition.lanes == 1:
            return Mask(self.lanes, condition)
        return Mask(self.lanes, TRUE, condition)

    def _meet(self, masks: Iterable[Mask]) -> Mask:
        result, both = self.everywhere, self.fn.both
        for mask in masks:
            if mask is not self.everywhere:
                width, uniform, lanes = result
                result = Mask(
                    min(width, mask.width), both(uniform, mask.uniform), both(lanes, mask.lanes)
                )
        return result


def _clamped(test: Node, access: Node) -> Node | None:
    """A gather that stays inside its tensor even where `test`, the check of its index, fails.

    The call then fails too, so any value will do. That saves masking each load.
    """
    if not isinstance(access, Load) or len(nodes.loads(access)) != 2 or len(test.args) != 2:
        return None
    index, (lower, upper) = nodes.loads(access)[1], test.args
    wide, extent = nodes.cast(index, INDEX), upper.args[-1] if upper.args else None
    if not isinstance(extent, Const) or not 0 < extent.value < 2**32:
        return None
    if (lower, upper) != (nodes.op("le", nodes.const(0), wide), nodes.op("lt", wide, extent)):
        return None
    inside = nodes.op("min", nodes.cast(wide, "uint32"), nodes.const(extent.value - 1, "uint32"))
    return (
        nodes.substitute(access, {wide: nodes.cast(inside, INDEX)}) if wide in access.args else None
    )


def branches(node: Node) -> bool:
    if "branches" not in node.cache:
        node.cache["branches"] = nodes.is_op(node, "select") or any(map(branches, node.args))
    return node.cache["branches"]  # type: ignore[no-any-return]


def _uses(access: Load) -> tuple[dict[Var, int], list[Var] | None]:
    """The variables with a fixed stride, and the others.

    The others are None if the index depends on what each point has of its own: a mask or a result.
    """
    if "uses" not in access.cache:
        terms = [(t, n, sizes) for form, sizes in layout(access) for t, n in form.terms.items()]
        plain = {term: n for term, n, sizes in terms if not (term.args or sizes)}
        others = [
            v for term, _, sizes in terms if term.args or sizes for v in nodes.variables(term)
        ]
        finished = any(var is total(var.dtype) for var in nodes.variables(access))
        varies = finished or len(nodes.loads(access)) > 1 or branches(access)
        access.cache["uses"] = plain, None if varies else others
    return access.cache["uses"]  # type: ignore[no-any-return]


def layout(access: Load) -> list[tuple[Linear, tuple[Linear, ...]]]:
    """The flat index, as forms that are each multiplied by some symbolic dimensions."""
    if "layout" not in access.cache:
        parts: dict[tuple[Linear, ...], Linear] = {}
        shape: tuple[Linear, ...] = access.buffer.shape
        scales = dimension_strides([1 if each.terms else each.offset for each in shape])
        for place, (index, scale) in enumerate(zip(access.args, scales), 1):
            symbolic = tuple(each for each in shape[place:] if each.terms)
            parts[symbolic] = parts.get(symbolic, Linear()).plus(form_of(index), scale)
        access.cache["layout"] = [(form, symbolic) for symbolic, form in parts.items()]
    return access.cache["layout"]  # type: ignore[no-any-return]
