"""What a function on the GPU can reach: its parameters, its memories and the other threads.

Each access to memory ends in a comment with its buffer's number and start, for the emulator.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from metaschedule.compiler.codegen.frame import Frame, Module
from metaschedule.compiler.codegen.function import Function, Value, constant, type_of
from metaschedule.compiler.gpu.architectures import VECTOR_BYTES
from metaschedule.compiler.intrinsics.nvidia import Mma
from metaschedule.compiler.ir.dtypes import in_memory
from metaschedule.compiler.ir.nodes import INDEX, Var
from metaschedule.compiler.plan.gpu.launches import Launch, tile_bytes
from metaschedule.compiler.plan.kinds import LOCAL, SHARED
from metaschedule.compiler.plan.nest import Storage

THREAD_INDEX = "@llvm.nvvm.read.ptx.sreg.tid.x"
BLOCK_INDEX = "@llvm.nvvm.read.ptx.sreg.ctaid.x"
BARRIER = "@llvm.nvvm.barrier0"
SHUFFLE = "@llvm.nvvm.shfl.sync.bfly.i32"
COPY = "@llvm.nvvm.cp.async"
COMMIT, WAIT = f"{COPY}.commit.group", f"{COPY}.wait.group"
LOAD_MATRICES = "@llvm.nvvm.ldmatrix.sync.aligned.m8n8"
SHARED_MEMORY = "addrspacecast ptr addrspace(3) @shared to ptr"
_DECLARATIONS = (
    f"@shared = external addrspace(3) global [0 x i8], align {VECTOR_BYTES}",
    f"declare i32 {THREAD_INDEX}()",
    f"declare i32 {BLOCK_INDEX}()",
    f"declare void {BARRIER}()",
    f"declare i32 {SHUFFLE}(i32, i32, i32, i32)",
)

# A buffer in global memory; a call's cell and its type; or None for the call's status.
Parameter: TypeAlias = Storage | tuple[int, str] | None


class DeviceFunction(NamedTuple):
    """The `text` of a launch. `buffers` are by their numbers, with whether it writes them."""

    name: str
    text: str
    launch: Launch
    parameters: dict[Parameter, Value]
    buffers: dict[Storage, bool]


def module_text(functions: Sequence[DeviceFunction]) -> str:
    """The module that runs on the GPU."""
    # Without a least number of blocks, the assembler may spill to fit one more into an SM.
    notes = [
        f'!{number} = !{{ptr @{name}, !"kernel", i32 1, '
        f'!"maxntidx", i32 {launch.threads}, !"minctasm", i32 {launch.resident}}}'
        for number, (name, _, launch, *_) in enumerate(functions)
    ]
    listed = ", ".join(f"!{number}" for number in range(len(functions)))
    ending = ["attributes #0 = { convergent nounwind }", f"!nvvm.annotations = !{{{listed}}}"]
    return "\n".join([*_DECLARATIONS, *(each.text for each in functions), *ending, *notes, ""])


class DeviceFrame(Frame):
    """`filled` has the shapes of the buffers whose every element is written before any is read."""

    def __init__(self, module: Module, storages: dict[str, Storage], launch: Launch) -> None:
        self.module, self.storages, self.launched = module, storages, launch
        self.fn = fn = Function({}, links_c=False)
        self._values = {}
        self._parameters: dict[Parameter, Value] = {}
        self._buffers: dict[Storage, bool] = {}
        self.thread = fn.here(f"call i32 {THREAD_INDEX}()", "uint32")
        self.thread_var = Var("<thread>", count=launch.threads)
        self.block = fn.here(f"call i32 {BLOCK_INDEX}()", "uint32")
        self.repeats = False  # whether the code at hand may run more than once
        self.tiles: dict[Storage, Value] = {}  # which of a buffer's tiles is in use
        self.filled: dict[Storage, list[int]] = {}

    def finish(self, name: str) -> DeviceFunction:
        listed = []
        for key, value in self._parameters.items():
            # LLVM would move an access that is marked so across a barrier.
            fixed = isinstance(key, Storage) and not self._buffers.get(key)
            listed.append(f"ptr noalias readonly {value.text}" if fixed else str(value))
        text = self.fn.finish(f"void @{name}({', '.join(listed)})", "ret void")
        return DeviceFunction(name, text, self.launched, self._parameters, self._buffers)

    def cell(self, place: int, dtype: str) -> Value:
        return self._parameter((place, dtype), dtype)

    def pointer(self, storage: Storage) -> Value:
        start = self._start(storage)
        if storage not in self.tiles:
            return start
        distance = self.fn.binary("mul", self.tiles[storage], tile_bytes(storage))
        return self.fn.offset(start, "int8", distance)

    def load(self, storage: Storage, pointer: Value, align: int) -> Value:
        dtype = in_memory(storage.dtype)
        note = self._note(storage, False)
        return self.fn.here(f"load {type_of(dtype)}, {pointer}, align {align} {note}", dtype)

    def store(self, storage: Storage, pointer: Value, align: int, value: Value) -> None:
        self.fn.write(f"store {value}, {pointer}, align {align} {self._note(storage, True)}")

    def fail(self, status: Value) -> None:
        self.fn.write(f"store {status}, {self._parameter(None, 'ptr')}, align 4")

    def barrier(self) -> None:
        self.fn.write(f"call void {BARRIER}()")

    def shuffle(self, word: Value, distance: int) -> Value:
        """The word of the thread whose number differs in the bit `distance`."""
        return self.fn.here(f"call i32 {SHUFFLE}(i32 -1, {word}, i32 {distance}, i32 31)", "uint32")

    def copy_async(
        self, to: tuple[Storage, Value], source: tuple[Storage, Value], nbytes: int, exists: Value
    ) -> None:
        """Start a copy to shared memory. Unless the source `exists`, it writes zeros."""
        size = self.fn.select(exists, constant(nbytes, "int32"), constant(0, "int32"))
        # Into padded rows, a copy through L1 is mostly faster on an H100 than one around it (`cg`).
        name = f"{COPY}.ca.shared.global.{nbytes}.s"
        pointers = f"{self._in_space(to[1], 3)}, {self._in_space(source[1], 1)}"
        notes = f"{self._note(to[0], True)} {self._note(source[0], False)}"
        self.fn.write(f"call void {name}({pointers}, {size}) {notes}")

    def commit(self) -> None:
        """Make a group of the copies that this thread has started since the last."""
        self.fn.write(f"call void {COMMIT}()")

    def wait(self, pending: int) -> None:
        """For all of this thread's groups but the last `pending`."""
        self.fn.write(f"call void {WAIT}(i32 {pending})")

    def load_matrices(self, storage: Storage, row: Value, count: int, trans: bool) -> list[Value]:
        """A word of each of `count` matrices. Thread 8m + r points to row r of matrix m."""
        dtype = ",".join(["uint32"] * count)
        name = f"{LOAD_MATRICES}.x{count}{'.trans' * trans}.b16"
        call = f"call {type_of(dtype)} {name}({self._in_space(row, 3)}) convergent"
        return self.fn.unpack(self.fn.here(f"{call} {self._note(storage, False)}", dtype))

    def multiply(
        self, mma: Mma, words: Sequence[Value], accumulators: Sequence[Value]
    ) -> list[Value]:
        """This thread's four accumulators, from its four words of the left operand and two more."""
        fn, dtype = self.fn, ",".join([mma.total] * 4)
        casts = [fn.pure(f"bitcast {e} to {mma.register}", e.dtype, 1, e) for e in words]
        listed = ", ".join(
            [*(f"{mma.register} {each.text}" for each in casts), *map(str, accumulators)]
        )
        return fn.unpack(fn.here(f"call {type_of(dtype)} @{mma.llvm}({listed}) convergent", dtype))

    def widened(self, number: Value) -> Value:
        return self.fn.convert("zext", number, INDEX)

    @contextlib.contextmanager
    def repeating(self) -> Iterator[None]:
        before, self.repeats = self.repeats, True
        yield
        self.repeats = before

    def _in_space(self, pointer: Value, space: int) -> str:
        kind = f"ptr addrspace({space})"
        cast = self.fn.pure(f"addrspacecast {pointer} to {kind}", "ptr", 1, pointer)
        return f"{kind} {cast.text}"

    def _note(self, storage: Storage, writes: bool) -> str:
        self._buffers[storage] = self._buffers.get(storage, False) or writes
        return f"; buffer {list(self._buffers).index(storage)} at {self._start(storage).text}"

    def _parameter(self, key: Parameter, dtype: str) -> Value:
        return self._parameters.setdefault(key, Value(f"%a{len(self._parameters)}", dtype))

    def _start(self, storage: Storage) -> Value:
        fn, launch = self.fn, self.launched
        if storage.scope is LOCAL:
            kind = f"[{launch.rooms[storage]} x i8]"
            return self._once(storage, lambda: fn.allocate(kind, VECTOR_BYTES))
        if storage.scope is SHARED:
            memory = self._once("shared", lambda: fn.here(SHARED_MEMORY, "ptr"))
            return self._once(storage, lambda: fn.offset(memory, "int8", launch.starts[storage]))
        return self._parameter(storage, "ptr")
