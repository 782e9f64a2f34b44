"""What a function of a kernel can reach: its arguments, its buffers and the thread pool.

A call is `i32 entry(ptr pool, ptr slots)`. `slots` has a cell of 8 bytes for each input, output,
size and prepared buffer, in that order. Float scalars are doubles there, and integers int64.
`pool` points to two functions:

    ptr reserve(ptr pool, i64 bytes)
    void launch(ptr pool, ptr task, ptr frame, i64 count, i64 threads)

`launch` shares 0..count among calls of `void task(ptr frame, i64 begin, i64 end, i64 thread)`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from metaschedule.compiler.codegen.arithmetic import evaluate
from metaschedule.compiler.codegen.function import TRUE, Function, Value, as_value, constant
from metaschedule.compiler.intrinsics.base import Intrinsic
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import INDEX, ITEM_BYTES, Var, is_float
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.plan.kinds import PREPARED
from metaschedule.compiler.plan.nest import Nest, Storage

OUT_OF_MEMORY, NEGATIVE_SIZE = 1, 2
# On a GPU. The driver's own code is added to the first.
DRIVER_ERROR, EMULATOR_FAULT, TOO_MANY_BLOCKS = 0x1000000, 0x2000000, 0x2000001
Counters: TypeAlias = dict[Var, Value | int]
_Task: TypeAlias = Callable[["Frame", Value, Counters], None]
_SPARE_BYTES = 512  # the widest vector
_SLOTS, _SCRATCH, _STATUS, _CAPTURED = range(4)  # the cells of a task's frame
ZEROS, NULL = Value("@zeros", "ptr"), Value("null", "ptr")


@dataclass
class Module:
    """The functions and declarations of one entry point.

    If it is `portable`, it uses no `intrinsics`, only their programs.
    """

    workload: Workload
    isa: str = "avx2"
    portable: bool = False
    intrinsics: set[Intrinsic] = field(default_factory=set)
    functions: list[str] = field(default_factory=list)
    declarations: dict[str, None] = field(default_factory=dict)
    tasks: int = 0
    helpers: dict[object, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        program = self.workload._program
        arguments = [each.name for each in (*program.inputs, *program.outputs)]
        self.first_prepared = len(arguments) + len(program.sizes)
        sizes = {size.name: place for place, size in enumerate(program.sizes, len(arguments))}
        self.cells = sizes | {name: place for place, name in enumerate(arguments)}
        zeros = f"{ZEROS.text} = private constant [{_SPARE_BYTES} x i8] zeroinitializer, align 64"
        self.declarations[zeros] = None


class Frame:
    """One function. `prepared` gives the cell of each prepared buffer, by name."""

    prepares = False  # whether it fills the prepared buffers that it is given, for later calls

    def __init__(
        self, module: Module, storages: dict[str, Storage], prepared: dict[str, int]
    ) -> None:
        self.module, self.storages, self.prepared = module, storages, prepared
        self.fn = Function(module.declarations, module.isa != "sse2")
        self.slots = Value("%slots", "ptr")
        self.thread = constant(0)
        self.lanes_left = 0  # how many more lanes of strided accesses may be inlined
        self._values: dict[object, Value] = {}
        self.trash = self.fn.allocate(f"[{_SPARE_BYTES} x i8]")
        self.status = self.fn.allocate("i32")
        self.fn.write(f"store i32 0, {self.status}")

    def cell(self, place: int, dtype: str) -> Value:
        return self._once((place, dtype), lambda: self._read(self.slots, place, dtype))

    def symbol(self, var: Var) -> Value:
        """A size or a scalar argument."""
        wide = self.cell(self.module.cells[var.name], "float64" if is_float(var.dtype) else INDEX)
        if wide.dtype == var.dtype:
            return wide
        narrow = "fptrunc" if is_float(var.dtype) else "trunc"
        return self._once(var, lambda: self.fn.convert(narrow, wide, var.dtype))

    def pointer(self, storage: Storage) -> Value:
        if not storage.scope.reserved:
            return self.cell(self.module.cells[storage.name], "ptr")
        return self._values[storage]

    def is_missing(self, storage: Storage) -> Value:
        """Whether the caller has left a prepared buffer for this call to compute."""
        return self.fn.compare("eq", self.cell(self.prepared[storage.name], "ptr"), NULL)

    def is_due(self, root: Nest) -> Value:
        """Whether this call must compute an outermost nest."""
        storage = self.storages[root.block.buffer.name]
        if storage.scope is not PREPARED:
            return TRUE
        missing = self.is_missing(storage)
        return self.fn.negate(missing) if self.prepares else missing

    def size(self, form: Linear) -> Value | int:
        """An expression of the sizes alone; 0 where it would be negative."""
        if not form.terms:
            return max(form.offset, 0)
        fn = self.fn
        return self._once(
            form, lambda: fn.intrinsic("smax", evaluate(fn, form.node(), self.symbol), 0)
        )

    def nbytes(self, storage: Storage) -> Value | int:
        return self.product([ITEM_BYTES[storage.dtype], *map(self.size, storage.shape)])

    def lay_out(self, threads: int) -> Value | int:
        """Give each buffer its place in the scratch memory, and return how much there must be."""
        self._threads = threads
        self._places: dict[Storage, tuple[Value | int, Value | int]] = {}
        total: Value | int = 0
        for storage in dict.fromkeys(self.storages.values()):  # blocks may share one
            if not storage.scope.reserved:
                continue
            # Whole pairs of cache lines, which processors fetch together.
            size = self.fn.fold("and", self.fn.fold("add", self.nbytes(storage), 127), -128)
            self._places[storage] = total, size
            if storage.scope.per_thread:
                size = self.product([size, threads])
            elif storage.scope.given:
                size = self.fn.select(self.is_missing(storage), as_value(size), constant(0))
            total = self.fn.fold("add", total, size)
        return total

    def use_scratch(self, scratch: Value) -> None:
        self._scratch, fn = scratch, self.fn
        for storage, (start, size) in self._places.items():
            pointer = fn.offset(scratch, "int8", start)
            if storage.scope.per_thread:
                pointer = fn.offset(pointer, "int8", fn.binary("mul", self.thread, size))
            elif storage.scope.given:
                given = self.cell(self.prepared[storage.name], "ptr")
                pointer = fn.select(self.is_missing(storage), pointer, given)
            self._values[storage] = pointer

    def reserve(self, size: Value | int) -> Value:
        function = self.fn.here("load ptr, ptr %pool", "ptr")
        return self.fn.here(f"call ptr {function.text}(ptr %pool, {as_value(size)})", "ptr")

    def launch(self, count: Value | int, threads: int, counters: Counters, body: _Task) -> None:
        """Run `body(frame, index, counters)` for each index below `count`, on the pool."""
        captured = [var for var, value in counters.items() if isinstance(value, Value)]
        self.module.tasks += 1
        name = f"@task.{self.module.tasks}"

        task = Frame(self.module, self.storages, self.prepared)
        given = Value("%frame", "ptr")
        task.slots = task._read(given, _SLOTS, "ptr")
        task.status = task._read(given, _STATUS, "ptr")
        task.thread = Value("%thread", INDEX)
        task.lay_out(self._threads)
        task.use_scratch(task._read(given, _SCRATCH, "ptr"))
        inside = counters | {
            var: task._read(given, place, INDEX) for place, var in enumerate(captured, _CAPTURED)
        }
        task.fn.loop(
            Value("%begin", INDEX), Value("%end", INDEX), lambda i, _: body(task, i, inside)
        )
        head = f"internal void {name}(ptr %frame, i64 %begin, i64 %end, i64 %thread)"
        self.module.functions.append(task.fn.finish(head, "ret void"))

        cells = [self.slots, self._scratch, self.status, *(as_value(counters[v]) for v in captured)]
        frame = self.fn.table(cells)
        function = self._read(Value("%pool", "ptr"), 1, "ptr")
        arguments = f"ptr %pool, ptr {name}, {frame}, {as_value(count)}, i64 {threads}"
        self.fn.write(f"call void {function.text}({arguments})")

    def helper(self, key: object, arguments: list[Value], body: Callable[..., Value | None]) -> str:
        """The text of a call to `body(frame, *arguments)`, which is written once for each key."""
        helpers = self.module.helpers
        if key not in helpers:
            frame, name = Frame(self.module, {}, {}), f"@helper.{len(helpers)}"
            given = [Value(f"%a{n}", each.dtype, each.lanes) for n, each in enumerate(arguments)]
            result = body(frame, *given)
            helpers[key] = f"{result.type if result else 'void'} {name}"
            head = f"internal {helpers[key]}({', '.join(map(str, given))})"
            self.module.functions.append(frame.fn.finish(head, f"ret {result or 'void'}"))
        return f"call {helpers[key]}({', '.join(map(str, arguments))})"

    def product(self, factors: list[Value | int]) -> Value | int:
        """A size in bytes, which stops growing at more than any machine has."""
        fn, limit, unscaled = self.fn, 1 << 50, constant(0, "int32")
        total: Value | int = min(math.prod([e for e in factors if isinstance(e, int)]), limit)
        for each in factors:
            if isinstance(each, Value):
                total = fn.call("llvm.umul.fix.sat.i64", INDEX, 1, as_value(total), each, unscaled)
                total = fn.intrinsic("umin", total, limit)
        return total

    def _read(self, cells: Value, place: int, dtype: str) -> Value:
        pointer = self.fn.offset(cells, INDEX, place)
        return self.fn.here(f"load {Value('', dtype).type}, {pointer}", dtype)

    def _once(self, key: object, make: Callable[[], Value]) -> Value:
        if key not in self._values:
            with self.fn.at_entry():
                self._values[key] = make()
        return self._values[key]
