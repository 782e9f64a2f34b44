"""The text of a GPU's functions, with calls into `emulator.ll` for all that a CPU lacks."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from metaschedule.compiler.codegen.gpu import emulated_matrices, frame
from metaschedule.compiler.codegen.gpu.frame import DeviceFunction
from metaschedule.compiler.codegen.objects import text_constant
from metaschedule.compiler.ir.nodes import ITEM_BYTES
from metaschedule.compiler.plan.kinds import LOCAL, SHARED

_ACCESS = re.compile(
    r"^(store|\S+ = load) .*, (ptr \S+), align (\d+) ; buffer (\d+) at (\S+)$", re.M
)
_MEETING = re.compile(rf"({frame.BARRIER}|{frame.SHUFFLE})\(")
_STACK_BYTES = 256 << 10
_UNWATCHED, _IN_BLOCK, _IN_GRID = range(3)  # who could race on a buffer


def definitions(functions: Sequence[DeviceFunction]) -> str:
    lines = [line for each in functions for line in (_watched(each.text), *_record(each))]
    return "\n".join([*lines, *emulated_matrices.definitions([each.launch for each in functions])])


def _watched(text: str) -> str:
    places = itertools.count(1)

    def check(found: re.Match[str]) -> str:
        writes, pointer, align, number, start = found[1] == "store", *found.groups()[1:]
        arguments = f"i64 {number}, ptr {start}, {pointer}, i64 {align}, i1 {int(writes)}"
        # The CPU's arrays need not start where a GPU's do.
        return (
            f"call void @emulator.access({arguments})\n{found[0].rpartition(', align')[0]}, align 1"
        )

    def meet(found: re.Match[str]) -> str:
        if found[1] == frame.BARRIER:
            return f"@emulator.wait(i32 {next(places)}"
        return f"@emulator.shuffle(i32 -{next(places)}, "

    text = (
        _MEETING.sub(meet, _ACCESS.sub(check, text))
        .replace("define void", "define internal void", 1)
        .replace(f"call i32 {frame.THREAD_INDEX}()", "load i32, ptr @emulator.thread")
        .replace(f"call i32 {frame.BLOCK_INDEX}()", "load i32, ptr @emulator.block")
        .replace(frame.SHARED_MEMORY, "load ptr, ptr @emulator.shared")
    )
    return emulated_matrices.redirected(text, places)


def _record(function: DeviceFunction) -> list[str]:
    name, launch = function.name, function.launch
    lines, buffers = [f"define internal void @{name}.start(ptr %given) {{"], []
    for place, value in enumerate(function.parameters.values()):
        lines.append(f"%at{place} = getelementptr ptr, ptr %given, i64 {place}")
        lines.append(f"%cell{place} = load ptr, ptr %at{place}")
        lines.append(f"{value.text} = load {value.type}, ptr %cell{place}")
    lines += [
        f"call void @{name}({', '.join(map(str, function.parameters.values()))})",
        "ret void }",
    ]
    for number, (storage, written) in enumerate(function.buffers.items()):
        rivals = _IN_GRID if written and storage.scope is not LOCAL else _UNWATCHED
        rivals = _IN_BLOCK if storage.scope is SHARED else rivals
        lines.append(text_constant(f"@{name}.{number}", storage.name))
        item = ITEM_BYTES[storage.dtype]
        buffers.append(f"%Buffer {{ ptr @{name}.{number}, i64 {item}, i64 {rivals} }}")
    table = f"[{len(buffers)} x %Buffer] [{', '.join(buffers)}]"
    stack = _STACK_BYTES + launch.local_bytes + len(function.text) // 64 * 16
    fields = (
        f"ptr @{name}.start, i64 {launch.threads}, i64 {launch.shared_bytes}, i64 {stack}, "
        f"i64 {len(buffers)}, ptr @{name}.buffers, ptr @{name}.name"
    )
    return [
        *lines,
        text_constant(f"@{name}.name", launch.root.block.name),
        f"@{name}.buffers = private constant {table}",
        f"@{name}.record = private constant %Record {{ {fields} }}",
    ]
