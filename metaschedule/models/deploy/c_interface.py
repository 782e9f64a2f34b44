"""The C functions of an export: their names, their header, and their LLVM."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from metaschedule.compiler.codegen.entry import Lowered
from metaschedule.compiler.codegen.frame import DRIVER_ERROR, TOO_MANY_BLOCKS
from metaschedule.compiler.ir.arg_info import ArgInfo, ScalarInfo, TensorInfo
from metaschedule.compiler.ir.dtypes import DTYPES
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.runtime.kernel import status_messages
from metaschedule.compiler.runtime.pool import Options
from metaschedule.compiler.target import ISAS, Target
from metaschedule.core.digest import digest
from metaschedule.core.runtime import Runtime
from metaschedule.models.deploy.cpu_check import PLAIN, cpu_check

HEADER_START = "/* Written by metaschedule"
_ON_GPU = f"""

   Arrays are in the GPU's memory, aligned to 16 bytes. A function starts its work on `stream`, a
   CUstream or cudaStream_t, in the current context. A status from {DRIVER_ERROR:#x} on is that plus
   the driver's CUresult, and {TOO_MANY_BLOCKS:#x} means more blocks than a GPU can launch."""
_LONGEST_NAME = 60
_UNSUPPORTED_CPU = -1


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with `_2`, `_3` and so on after one that is taken."""
    result: list[str] = []
    for name in names:
        unique, number = name, 1
        while unique in result:
            number += 1
            unique = f"{name}_{number}"
        result.append(unique)
    return result


def identifiers(prefix: str, names: Iterable[str]) -> list[str]:
    """Distinct C names. The prefix keeps them clear of keywords, macros and the C library."""
    return distinct(prefix + re.sub(r"[^A-Za-z0-9]+", "_", name)[:_LONGEST_NAME] for name in names)


def header(functions: Mapping[str, Workload], target: Target, streams: bool) -> str:
    """With `streams`, the functions run on a GPU."""
    guard = f"METASCHEDULE_{digest([[name, each.key] for name, each in functions.items()]).upper()}"
    declarations = "\n".join(_declaration(name, each, streams) for name, each in functions.items())
    return f"""{HEADER_START} for {_comment(str(target))}.

   Arrays are contiguous and row-major, and an output must overlap no other argument.
   A float16 or bfloat16 is its 16 bits, and a bool is a byte that holds 0 or 1.
   Each function gives 0 on success, and {_UNSUPPORTED_CPU} on a CPU that lacks its instructions.
   It may be called from several threads.{_ON_GPU * streams} */
#ifndef {guard}
#define {guard}

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
#ifdef __cplusplus
}}
#endif

#endif
"""


def wrapper(
    function: str, symbol: str, workload: Workload, code: Lowered, runtime: Runtime, streams: bool
) -> str:
    """A module in which `function` checks the CPU, fills the slots of `symbol`, and calls it.

    With `streams` it passes on a last argument of its own, and else it goes through the pool.
    """
    parameters = _parameters(workload)
    names = [info.name for info in parameters]
    lines, cells = [], []
    for position, info in enumerate(parameters):
        kind, value = _llvm_type(info), f"%a{position}"
        wide = {"ptr": "ptr", "float": "double", "double": "double"}.get(kind, "i64")
        if kind != wide:
            signed = DTYPES[info.dtype].kind == "signed"
            widen = "fpext" if kind == "float" else "sext" if signed else "zext"
            lines.append(f"%w{position} = {widen} {kind} {value} to {wide}")
            value = f"%w{position}"
        cells.append(f"{wide} {value}")
    sizes = [cells[names.index(name)] for name in workload.size_names]
    cells = [*cells[: len(workload.args_info)], *sizes, *["ptr null"] * len(code.prepared)]
    for index, cell in enumerate(cells):
        lines += [f"%c{index} = getelementptr i64, ptr %slots, i64 {index}"]
        lines += [f"store {cell}, ptr %c{index}"]
    listed = ", ".join(f"{_llvm_type(info)} %a{i}" for i, info in enumerate(parameters))
    call = f"@metaschedule_call(ptr @{symbol}, ptr %slots, ptr @options)"
    if streams:
        listed, call = f"{listed}, ptr %stream", f"@{symbol}(ptr %stream, ptr %slots)"
    options, body = Options.of(runtime), "\n  ".join(lines)
    return f"""{cpu_check(code.host.isa, code.features)}
@options = private constant [3 x i64] [i64 {options.pin}, i64 {options.spin_us}, i64 0]
declare i32 @{symbol}(ptr, ptr)
declare i32 @metaschedule_call(ptr, ptr, ptr)
define i32 @{function}({listed}) {PLAIN[ISAS[code.host.isa].arch]} {{
  %slots = alloca [{len(cells)} x i64]
  %suffices = call i1 @cpu_suffices()
  br i1 %suffices, label %run, label %refuse
refuse:
  ret i32 {_UNSUPPORTED_CPU}
run:
  {body}
  %status = call i32 {call}
  ret i32 %status
}}
"""


def _parameters(workload: Workload) -> list[ArgInfo]:
    """The inputs, the outputs, then the sizes that are not inputs."""
    given = {info.name for info in workload.args_info}
    sizes = [ScalarInfo("int64", name) for name in workload.size_names if name not in given]
    return [*workload.args_info, *sizes]


def _declaration(function: str, workload: Workload, streams: bool) -> str:
    parameters, inputs = _parameters(workload), len(workload._signature.inputs)
    listed = []
    for position, name in enumerate(identifiers("arg_", [info.name for info in parameters])):
        info = parameters[position]
        kind = DTYPES[info.dtype].c
        if isinstance(info, TensorInfo):
            listed.append(f"{'const ' * (position < inputs)}{kind} *{name}")
        else:
            listed.append(f"{kind} {name}")
    listed += ["void *stream"] * streams
    notes = [repr(workload), *(f"{k}: {text}" for k, text in status_messages(workload).items())]
    comment = "\n   ".join(map(_comment, notes))
    return f"/* {comment} */\nint32_t {function}({', '.join(listed)});\n"


def _comment(text: str) -> str:
    """Text that can neither end a comment nor join lines."""
    return re.sub(r"[^\w ()\[\],:.=+*/%<>'-]|(?<=\*)/|(?<=/)\*", "_", text, flags=re.ASCII)


def _llvm_type(info: ArgInfo) -> str:
    return "ptr" if isinstance(info, TensorInfo) else DTYPES[info.dtype].llvm
