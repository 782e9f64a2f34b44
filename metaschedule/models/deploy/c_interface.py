"""The C functions of an export: their names, their header, and their LLVM."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from metaschedule.compiler.codegen.arithmetic import cast
from metaschedule.compiler.codegen.entry import Lowered
from metaschedule.compiler.codegen.frame import DRIVER_ERROR, NULL, TOO_MANY_BLOCKS
from metaschedule.compiler.codegen.function import Function, Value, constant
from metaschedule.compiler.codegen.templates import render
from metaschedule.compiler.ir.arg_info import ArgInfo, ScalarInfo, TensorInfo
from metaschedule.compiler.ir.dtypes import DTYPES, in_memory
from metaschedule.compiler.ir.nodes import INDEX, is_float
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.runtime.kernel import status_messages
from metaschedule.compiler.runtime.pool import Options
from metaschedule.compiler.target import Target
from metaschedule.core.digest import digest
from metaschedule.core.runtime import Runtime
from metaschedule.models.deploy.cpu_check import cpu_check

HEADER_START = "/* Written by metaschedule"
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
    return render(
        __package__,
        "header.h",
        start=f"{HEADER_START} for {_comment(str(target))}",
        guard=digest([[name, each.key] for name, each in functions.items()]).upper(),
        functions=[(name, _notes(each), _in_c(each)) for name, each in functions.items()],
        streams=streams,
        unsupported_cpu=_UNSUPPORTED_CPU,
        driver_error=hex(DRIVER_ERROR),
        too_many_blocks=hex(TOO_MANY_BLOCKS),
    )


def wrapper(
    function: str, symbol: str, workload: Workload, code: Lowered, runtime: Runtime, streams: bool
) -> str:
    """A module in which `function` checks the CPU, fills the slots of `symbol`, and calls it.

    With `streams` it passes on a last argument of its own, and else it goes through the pool.
    """
    fn, options = Function({}), Options.of(runtime)
    given = {
        info.name: Value(f"%a{n}", "ptr" if isinstance(info, TensorInfo) else in_memory(info.dtype))
        for n, info in enumerate(_parameters(workload))
    }

    def cell(name: str) -> Value:
        value = given[name]
        wide = "float64" if is_float(value.dtype) else INDEX
        return value if value.dtype == "ptr" else cast(fn, value, wide)

    def run() -> Value:
        names = [*(info.name for info in workload.args_info), *workload.size_names]
        slots = fn.table([*map(cell, names), *[NULL] * len(code.prepared)])
        direct = f"@{symbol}(ptr %stream, {slots})"
        pooled = f"@metaschedule_call(ptr @{symbol}, {slots}, ptr @options)"
        return fn.here(f"call i32 {direct if streams else pooled}", "int32")

    suffices = fn.here("call i1 @cpu_suffices()", "bool")
    status = fn.choose(suffices, run, constant(_UNSUPPORTED_CPU, "int32"))
    listed = ", ".join([*map(str, given.values()), *["ptr %stream"] * streams])
    return f"""{cpu_check(code.host.isa, code.features)}
@options = private constant [3 x i64] [i64 {options.pin}, i64 {options.spin_us}, i64 0]
declare i32 @{symbol}(ptr, ptr)
declare i32 @metaschedule_call(ptr, ptr, ptr)
{fn.finish(f"i32 @{function}({listed})", f"ret {status}")}"""


def _parameters(workload: Workload) -> list[ArgInfo]:
    """The inputs, the outputs, then the sizes that are not inputs."""
    given = {info.name for info in workload.args_info}
    sizes = [ScalarInfo("int64", name) for name in workload.size_names if name not in given]
    return [*workload.args_info, *sizes]


def _in_c(workload: Workload) -> Iterator[str]:
    """The declarations of the parameters."""
    parameters, inputs = _parameters(workload), len(workload._signature.inputs)
    names = identifiers("arg_", [info.name for info in parameters])
    for position, (info, name) in enumerate(zip(parameters, names)):
        kind, const = DTYPES[info.dtype].c, "const " if position < inputs else ""
        yield f"{const}{kind} *{name}" if isinstance(info, TensorInfo) else f"{kind} {name}"


def _notes(workload: Workload) -> list[str]:
    statuses = [f"{status}: {text}" for status, text in status_messages(workload).items()]
    return [_comment(each) for each in (repr(workload), *statuses)]


def _comment(text: str) -> str:
    """Text that can neither end a comment nor join lines."""
    return re.sub(r"[^\w ()\[\],:.=+*/%<>'-]|(?<=\*)/|(?<=/)\*", "_", text, flags=re.ASCII)
