"""The host's side of a GPU's kernel: it takes scratch memory, and launches each outermost nest.

It has the calling convention of `codegen/frame.py`. It reaches the device through the functions
`@gpu.*`, which `driver.ll` and `emulator.ll` each define. For the first, `pool` is a CUDA stream.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from importlib import resources

from metaschedule.compiler.codegen.frame import NULL, TOO_MANY_BLOCKS, Frame, Module
from metaschedule.compiler.codegen.function import TRUE, Value, as_value, constant
from metaschedule.compiler.codegen.gpu import emulated
from metaschedule.compiler.codegen.gpu import frame as device_frame
from metaschedule.compiler.codegen.gpu.frame import DeviceFrame, DeviceFunction, Parameter
from metaschedule.compiler.codegen.gpu.nests import NestWriter
from metaschedule.compiler.codegen.objects import assembly, text_constant
from metaschedule.compiler.gpu.architectures import MAX_GRID
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import INDEX
from metaschedule.compiler.plan.gpu import launches
from metaschedule.compiler.plan.gpu.launches import Launch
from metaschedule.compiler.plan.nest import Nest, Storage
from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.target import Target, supported_isas

_FINE = constant(0, "int32")


class GpuWriter:
    """With `emulate`, the device's functions run on the CPU."""

    def __init__(self, module: Module, symbol: str, target: Target, emulate: bool) -> None:
        self.module, self._symbol, self._target, self._emulate = module, symbol, target, emulate
        # What only launches should run on any machine that has such a GPU.
        self.host = Target({"isa": supported_isas()[0 if emulate else -1]})
        self._functions: dict[tuple[Nest, bool], DeviceFunction] = {}

    def run(self, frame: Frame, plan: Plan, roots: Sequence[Nest]) -> Value:
        fn, blocks = frame.fn, [nest.block for root in roots for nest in root.tree()]
        parts = [part for block in blocks for part in (block.body, block.finish) if part]
        can_fail = any(map(nodes.can_fail, parts))
        used = as_value(frame.lay_out(1))
        reserves = can_fail or any(each.scope.reserved for each in frame.storages.values())
        scratch = frame.trash
        if reserves:
            size = fn.binary("add", used, 4)  # the status comes last
            scratch = fn.here(f"call ptr @gpu.reserve(ptr %pool, {size})", "ptr")
        frame.use_scratch(scratch)
        cell = fn.offset(scratch, "int8", used)

        def call(name: str) -> Value:
            return fn.here(f"call i32 @gpu.{name}(ptr %pool, {cell})", "int32")

        def run_all() -> list[Value]:
            by_root = {each.root: each for each in plan._launches}
            launch = functools.partial(self._launch, frame, plan, cell)
            steps = [(frame.is_due(e), functools.partial(launch, by_root[e])) for e in roots]
            if can_fail:
                steps.insert(0, (TRUE, functools.partial(call, "clear")))
                steps.append((TRUE, functools.partial(call, "status")))
            status = _FINE
            for due, step in steps:
                status = fn.choose(fn.both(due, fn.compare("eq", status, _FINE)), step, status)
            if reserves:
                fn.write(f"call void @gpu.release(ptr %pool, {scratch})")
            return [status]

        def refusal() -> list[Value]:
            return [fn.here("call i32 @gpu.refusal()", "int32")]

        return fn.branch(fn.compare("ne", scratch, NULL), run_all, refusal)[0]

    def _launch(self, frame: Frame, plan: Plan, status: Value, launch: Launch) -> Value:
        """Where the sizes decide whether a sum is long, they choose between two functions."""
        fn = frame.fn
        grid = as_value(frame.product([frame.size(level.extent) for level in launch.blocks]))
        excesses = list(filter(None, map(launches.excess, launch.root.tree())))
        is_long = constant(any(not each.terms for each in excesses), "bool")
        if excesses and is_long != TRUE:
            overs = [as_value(frame.size(each)) for each in excesses]
            over = functools.reduce(functools.partial(fn.binary, "or"), overs)
            is_long = fn.compare("ne", over, 0)

        def version(wide: bool) -> list[Value]:
            if (launch.root, wide) not in self._functions:
                device = DeviceFrame(self.module, plan._storages, launch)
                NestWriter(device, launch.root, wide).emit({})
                name = f"launch{len(self._functions)}"
                self._functions[launch.root, wide] = device.finish(name)
            return [self._call(frame, self._functions[launch.root, wide], grid, status)]

        def start() -> Value:
            return fn.branch(is_long, lambda: version(True), lambda: version(False))[0]

        def if_it_fits() -> Value:
            fits = fn.compare("le", grid, MAX_GRID)
            return fn.choose(fits, start, constant(TOO_MANY_BLOCKS, "int32"))

        return fn.choose(fn.compare("ne", grid, 0), if_it_fits, _FINE)

    def _call(self, frame: Frame, function: DeviceFunction, grid: Value, status: Value) -> Value:
        fn, rooms = frame.fn, function.launch.rooms
        rings = {e.block.buffer.name for e in (*function.launch.doubled, *function.launch.stages)}

        def nbytes(storage: Storage) -> Value:
            return as_value(rooms[storage] if storage.name in rings else frame.nbytes(storage))

        def argument(key: Parameter) -> Value:
            if key is None:
                return status
            return frame.cell(*key) if isinstance(key, tuple) else frame.pointer(key)

        values = list(map(argument, function.parameters))
        cells = fn.table(values)
        pointers = fn.table([fn.offset(cells, INDEX, place) for place in range(len(values))])
        sizes = fn.table(list(map(nbytes, function.buffers))) if self._emulate else NULL
        arguments = f"ptr %pool, ptr @{function.name}.record, {grid}, {pointers}, {sizes}"
        return fn.here(f"call i32 @gpu.launch({arguments})", "int32")

    def finish(self) -> tuple[list[str], str]:
        """What the host's module needs besides, and the device's own text."""
        functions = list(self._functions.values())
        text = device_frame.module_text(functions)
        if self._emulate:
            own = [emulated.definitions(functions)]
        else:
            own = [text_constant("@ptx", assembly(text, self._target))]
            for each in functions:
                threads, shared = each.launch.threads, each.launch.shared_bytes
                fields = f"ptr null, ptr @{each.name}.name, i32 {threads}, i32 {shared}"
                own.append(text_constant(f"@{each.name}.name", each.name))
                own.append(f"@{each.name}.record = internal global %Record {{ {fields} }}")
        return [runtime_text(self._symbol, self._emulate), *own], text


def runtime_text(symbol: str, emulate: bool) -> str:
    source = resources.files(__package__).joinpath("emulator.ll" if emulate else "driver.ll")
    return source.read_text().replace("@SYMBOL", f"@{symbol}")
