"""A nest's expressions in one thread.

Every access is of one element, and states the alignment that its index proves. LLVM joins
neighbours into vectors from that.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from metaschedule.compiler.codegen import arithmetic
from metaschedule.compiler.codegen.expressions import Expressions, form_of, layout
from metaschedule.compiler.codegen.function import FALSE, TRUE, Value, constant
from metaschedule.compiler.codegen.gpu.frame import DeviceFrame
from metaschedule.compiler.codegen.limits import extreme
from metaschedule.compiler.codegen.memory import Mask
from metaschedule.compiler.gpu.architectures import VECTOR_BYTES
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import in_memory
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import ITEM_BYTES, Load, Node
from metaschedule.compiler.plan.nest import Level

Guards = Sequence[Linear]
Values = list[Value]
Body = Callable[[bool], Values]


class ThreadExpressions(Expressions):
    frame: DeviceFrame

    def by_guards(
        self, settled: Guards, cutting: Guards, levels: Sequence[Level], body: Body, idle: Values
    ) -> Values:
        """`body(at_edge)`, or `idle` where a guard fails that is `settled` outside the `levels`.

        The code is at an edge unless the `cutting` guards are sure to hold at all of their steps.
        """

        def versions() -> Values:
            worst = [extreme(guard, levels, best=False) for guard in cutting]
            inside = FALSE if None in worst else self.all_hold(filter(None, worst))
            return self.fn.branch(inside, lambda: body(False), lambda: body(True))

        return self.fn.branch(self.all_hold(settled), versions, lambda: idle)

    def may_hold(self, guards: Guards, levels: Sequence[Level]) -> Value:
        return self.all_hold(filter(None, [extreme(each, levels, best=True) for each in guards]))

    def store(self, access: Load, value: Value) -> None:
        address = self.address(access)
        value = arithmetic.cast(self.fn, value, address.dtype)
        self.frame.store(access.buffer, address.pointer, self._alignment(access), value)

    def _fetch(self, access: Load, mask: Mask) -> Value:
        pointer, align = self.address(access).pointer, self._alignment(access)
        return self.fn.choose(
            TRUE if is_safe(self.frame, access) else self.condition(mask),
            lambda: self.frame.load(access.buffer, pointer, align),
            constant(0, in_memory(access.dtype)),
        )

    def _together(self, loads: Sequence[Load]) -> Value | None:
        return None  # LLVM joins them where their alignment allows it

    def _fail(self, status: Value, mask: Mask) -> None:
        self.fn.branch(self.condition(mask), lambda: self.frame.fail(status))

    def _select(self, test: Node, then: Node, otherwise: Node) -> Value:
        """Unlike the CPU's, a masked load is not always zero."""
        value = super()._select(test, then, otherwise)
        if isinstance(then, Load) and is_safe(self.frame, then) and not otherwise.args:
            return self.fn.select(self.value(test), value, self.value(otherwise))
        return value

    def _alignment(self, access: Load) -> int:
        forms = [self.bind(form) for form, _ in layout(access)]
        elements = math.gcd(*[n for form in forms for n in (form.offset, *form.terms.values())])
        return math.gcd(elements * ITEM_BYTES[access.dtype], VECTOR_BYTES)


def is_safe(frame: DeviceFrame, access: Load) -> bool:
    """Whether an access finds a written element at all values of its counters."""
    shape = frame.filled.get(access.buffer)
    if shape is None or len(nodes.loads(access)) > 1:
        return False
    spans = [form_of(index).interval() for index in access.args]
    return all(low >= 0 and high < size for (low, high), size in zip(spans, shape))
