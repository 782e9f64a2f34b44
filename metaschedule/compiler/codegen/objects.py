"""From LLVM text to position-independent object code or assembly, for any target."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from metaschedule.compiler.gpu.architectures import ARCHITECTURES
from metaschedule.compiler.gpu.ptx import without_known_faults
from metaschedule.compiler.llvm import llvm
from metaschedule.compiler.target import ISAS, Target
from metaschedule.core.errors import BuildError
from metaschedule.core.fork_locks import fork_waits_for

# Level 0 keeps accumulators on the stack. The others share one register allocator and take about
# equally long. No pass pipeline runs: the text already has its vectors and accumulators.
_BACKEND_LEVEL = 2
# LLVM's scheduler moves loads up until a full register tile spills. Its
# strength reduction takes a third of a build, and the text already steps its pointers. Its
# combiner regroups integer sums, which then spill too.
_CPU_OPTIONS = {"enable-misched": "false", "disable-lsr": "true", "x86-machine-combiner": "false"}
_GPU_OPTIONS = {"enable-misched": "false", "disable-lsr": "false"}  # its assembler schedules
_USUAL_OPTIONS = {"enable-misched": "true", "disable-lsr": "false", "x86-machine-combiner": "true"}
_options_lock = fork_waits_for(threading.RLock())


def object_code(text: str | Sequence[str], target: Target, hidden: Sequence[str] = ()) -> bytes:
    """An ELF object of one module or of several. The functions in `hidden` are not exported."""
    texts = [text] if isinstance(text, str) else text
    with _parsed(texts, target.isa) as module:
        for name in hidden:
            module.get_function(name).linkage = "internal"
        return bytes(machine(target.isa).emit_object(module))


def assembly(text: str, target: Target) -> str:
    """For a GPU that is PTX, which NVIDIA's driver assembles."""
    with _parsed([text], target.isa) as module:
        code = str(machine(target.isa).emit_assembly(module))
    return without_known_faults(code) if target.isa in ARCHITECTURES else code


def text_constant(name: str, text: str) -> str:
    """The definition of a C string."""
    data = text.encode(errors="replace") + b"\0"
    escaped = re.sub(rb"[^ !#-\[\]-~]", lambda found: b"\\%02X" % found[0][0], data).decode()
    return f'{name} = private constant [{len(data)} x i8] c"{escaped}"'


@functools.cache
def machine(isa: str) -> Any:
    """LLVM's back end for an instruction set, or for a GPU's architecture."""
    if isa in ARCHITECTURES:  # this one runs passes that find address spaces, registers and vectors
        kind, version = llvm().Target.from_triple("nvptx64-nvidia-cuda"), ARCHITECTURES[isa].ptx
        return kind.create_target_machine(isa, f"+ptx{version}", opt=3, codemodel="small")
    kind = llvm().Target.from_triple(f"{ISAS[isa].arch}-unknown-linux-gnu")
    return kind.create_target_machine(
        cpu=ISAS[isa].baseline, opt=_BACKEND_LEVEL, reloc="pic", codemodel="small"
    )


@contextlib.contextmanager
def _parsed(texts: Sequence[str], isa: str) -> Iterator[Any]:
    """One checked module. While it is open, LLVM has our options for `isa`."""
    backend = machine(isa)
    head = f'target datalayout = "{backend.target_data}" target triple = "{backend.triple}" '
    # A context of its own, since the global one keeps every type and constant for ever.
    with llvm().create_context() as context, contextlib.ExitStack() as stack:
        try:
            module = stack.enter_context(llvm().parse_assembly(head + texts[0], context))
            for text in texts[1:]:
                module.link_in(llvm().parse_assembly(head + text, context))
            module.verify()
        except RuntimeError as error:
            raise BuildError(f"LLVM refuses the generated code: {str(error)[:500]}") from None
        # The options belong to the whole process, in which others may use LLVM too.
        stack.enter_context(_options_lock)
        stack.callback(_set_options, _USUAL_OPTIONS)
        _set_options(_GPU_OPTIONS if isa in ARCHITECTURES else _CPU_OPTIONS)
        yield module


def _set_options(options: Mapping[str, str]) -> None:
    for name, value in options.items():
        llvm().set_option("metaschedule", f"-{name}={value}")
