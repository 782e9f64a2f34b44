"""From the functions of a GPU to PTX, which NVIDIA's driver assembles."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from metaschedule.compiler.codegen import objects
from metaschedule.compiler.codegen.gpu.frame import DECLARATIONS, DeviceFunction
from metaschedule.compiler.gpu.architectures import ARCHITECTURES
from metaschedule.compiler.llvm import llvm

_OPTIONS = {"enable-misched": "false", "disable-lsr": "false"}  # the assembler schedules


def module_text(functions: Sequence[DeviceFunction]) -> str:
    # Without a least number of blocks, the assembler may spill to fit one more into an SM.
    notes = [
        f'!{number} = !{{ptr @{name}, !"kernel", i32 1, '
        f'!"maxntidx", i32 {launch.threads}, !"minctasm", i32 {launch.resident}}}'
        for number, (name, _, launch, *_) in enumerate(functions)
    ]
    listed = ", ".join(f"!{number}" for number in range(len(functions)))
    ending = ["attributes #0 = { convergent nounwind }", f"!nvvm.annotations = !{{{listed}}}"]
    return "\n".join([*DECLARATIONS, *(each.text for each in functions), *ending, *notes, ""])


def ptx(text: str, arch: str) -> str:
    backend = _machine(arch)
    with objects.parsed([text], backend, _OPTIONS) as module:
        return str(backend.emit_assembly(module))


@functools.cache
def _machine(arch: str) -> Any:
    """This back end runs passes of its own: they find address spaces, registers and vectors."""
    kind = llvm().Target.from_triple("nvptx64-nvidia-cuda")
    version = f"+ptx{ARCHITECTURES[arch].ptx}"
    return kind.create_target_machine(cpu=arch, features=version, opt=3, codemodel="small")
