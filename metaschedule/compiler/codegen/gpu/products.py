"""One instruction's steps for a whole tile: load the operands' matrices, and multiply them.

`plan/gpu/products.py` has the layout. A matrix is known by where it starts, and by its half of the
steps. All threads of the block come here together.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

from metaschedule.compiler.codegen.frame import Counters
from metaschedule.compiler.codegen.function import Value, constant
from metaschedule.compiler.codegen.gpu import threads
from metaschedule.compiler.codegen.gpu.bound_nest import BoundNest
from metaschedule.compiler.codegen.gpu.expressions import ThreadExpressions
from metaschedule.compiler.codegen.gpu.frame import DeviceFrame
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Load
from metaschedule.compiler.plan.gpu.products import Operand, Product
from metaschedule.compiler.plan.text import resolve

_Matrix: TypeAlias = tuple[int, int]
_WORD = "uint32"


def update(
    writer: BoundNest, counters: Counters, guards: list[Linear], accumulators: list[Value]
) -> list[Value]:
    """The steps at which one of the `guards` fails add nothing."""
    product = writer.frame.launched.products[writer.nest]
    frame, fn, points, levels = writer.frame, writer.fn, writer.tile.points, product.levels
    row, column = levels["mma.rows"][0].var, levels["mma.columns"][0].var
    corners = [point for point in points if not point[row] and not point[column]]
    lefts = [
        tuple([(product.left.start(e | {row: r}), half) for half in (0, 1) for r in (0, 1)])
        for e in corners
    ]
    rights = [tuple([(product.right.start(e), half) for half in (0, 1)]) for e in corners]
    first = {level.var: 0 for own in levels.values() for level in own} | points[0]

    def load(operand: Operand, wanted: list[tuple[_Matrix, ...]]) -> dict[_Matrix, Value]:
        access = resolve(operand.load, writer.nest, frame.storages)
        assert isinstance(access, Load)
        start = ThreadExpressions(frame, counters | first).address(access).pointer
        matrices = [each for own in dict.fromkeys(wanted) for each in own]
        loader = _Loader(frame, operand, access, start)
        way = {"woven": loader.woven, "single": loader.single}.get(operand.way, loader.whole)
        words = way(matrices)
        if guards:  # both operands, since zero times what lies there may be NaN
            masks = [_mask(frame, product, counters, guards, half) for half in (0, 1)]
            words = {key: fn.binary("and", word, masks[key[1]]) for key, word in words.items()}
        return words

    def multiply() -> list[Value]:
        left, right = load(product.left, lefts), load(product.right, rights)
        updated = {tuple(point.values()): value for point, value in zip(points, accumulators)}
        for corner, ours, theirs in zip(corners, lefts, rights):
            own = [tuple((corner | {row: r, column: c}).values()) for r in (0, 1) for c in (0, 1)]
            words = [*(left[each] for each in ours), *(right[each] for each in theirs)]
            results = frame.multiply(product.instruction, words, [updated[each] for each in own])
            updated.update(zip(own, results))
        return list(updated.values())

    some = ThreadExpressions(frame, counters).may_hold(guards, levels["mma.steps"])
    return fn.branch(some, multiply, lambda: accumulators)


def _mask(
    frame: DeviceFrame, product: Product, counters: Counters, guards: list[Linear], half: int
) -> Value:
    """Ones in the elements of this thread's word whose steps exist."""
    fn, steps = frame.fn, product.instruction.steps
    count = steps // 8  # in a word
    place = fn.binary("urem", frame.thread, 4)
    first, bits, parts = fn.binary("mul", place, count), 32 // count, []
    for element in range(count):
        step = fn.binary("add", first, half * steps // 2 + element)
        own = counters | threads.digits(frame, product.levels["mma.steps"], step)
        ones = constant((1 << bits) - 1 << bits * element, _WORD)
        exists = ThreadExpressions(frame, own).all_hold(guards)
        parts.append(fn.select(exists, ones, constant(0, _WORD)))
    return functools.reduce(functools.partial(fn.binary, "or"), parts)


class _Loader:
    """Each way gives this thread's word of each matrix. `start` is the warp's first element."""

    def __init__(self, frame: DeviceFrame, operand: Operand, access: Load, start: Value) -> None:
        self.frame, self.fn, self.operand, self.start = frame, frame.fn, operand, start
        self.storage, self.dtype = access.buffer, access.dtype

    def whole(self, matrices: list[_Matrix]) -> dict[_Matrix, Value]:
        """Four at a time, in the order of the instruction's registers."""
        words: dict[_Matrix, Value] = {}
        for first in range(0, len(matrices), 4):
            own = matrices[first : first + 4]
            starts = [self._offset(each) for each in own]
            pointer = self._pointer(starts[0], [each - starts[0] for each in starts[1:3]])
            trans = self.operand.way == "lines"
            words.update(zip(own, self.frame.load_matrices(self.storage, pointer, len(own), trans)))
        return words

    def woven(self, matrices: list[_Matrix]) -> dict[_Matrix, Value]:
        """A word comes with two steps of two matrices, and the next with the two steps after."""
        fn, steps, words = self.fn, self.operand.steps, {}
        for start in dict.fromkeys(each & ~1 for each, _ in matrices):
            pointer = self._pointer(start, [steps[1], steps[-1]])
            loaded = self.frame.load_matrices(self.storage, pointer, 4, True)
            parts = [fn.convert("bitcast", each, "uint8", 4) for each in loaded]
            for twin, half in ((0, 0), (0, 1), (1, 0), (1, 1)):
                own = fn.shuffle(parts[2 * half], parts[2 * half + 1], range(twin, 8, 2))
                words[start + twin, half] = fn.convert("bitcast", own, _WORD, 1)
        return words

    def single(self, matrices: list[_Matrix]) -> dict[_Matrix, Value]:
        fn, steps, item, words = self.fn, self.operand.steps, ITEM_BYTES[self.dtype], {}
        for matrix in dict.fromkeys(matrices):
            word = constant(0, _WORD)
            for element in range(4 // item):
                distance = sum([each for bit, each in enumerate(steps) if element >> bit & 1])
                pointer = self._pointer(self._offset(matrix) + distance)
                bits = fn.convert("zext", self.frame.load(self.storage, pointer, item), _WORD)
                bits = fn.binary("shl", bits, 8 * item * element)
                word = fn.binary("or", word, bits)
            words[matrix] = word
        return words

    def _offset(self, matrix: _Matrix) -> int:
        return matrix[0] + matrix[1] * self.operand.steps[-1]

    def _pointer(self, offset: int, more: Sequence[int] = ()) -> Value:
        """The higher bits of a thread's place in its warp move it by `more`."""
        fn, place = self.fn, constant(0)
        for bit, stride in enumerate([*self.operand.lanes, *more]):
            digit = fn.binary("lshr", self.frame.thread, bit)
            digit = self.frame.widened(fn.binary("and", digit, 1))
            place = fn.binary("add", place, fn.binary("mul", digit, stride))
        return fn.offset(fn.offset(self.start, self.dtype, place), self.dtype, offset)
