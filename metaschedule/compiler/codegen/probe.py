"""Try a user's instruction in another process, since LLVM aborts on one that it cannot select."""

from __future__ import annotations

import functools
import subprocess
import sys

from metaschedule.compiler.codegen.function import type_of
from metaschedule.compiler.intrinsics.base import Intrinsic
from metaschedule.compiler.target import ISAS
from metaschedule.core.errors import TargetError

_COMPILE = """
import sys, llvmlite.binding as llvm
llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
triple, cpu, features = sys.argv[1:]
machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features)
try:
    module = llvm.parse_assembly(sys.stdin.read())
    module.verify()
except RuntimeError as error:
    sys.exit(str(error))
machine.emit_object(module)
"""


@functools.lru_cache(maxsize=256)
def require_compiles(isa: str, intrinsic: Intrinsic) -> None:
    total, packed = (type_of(each, intrinsic._lanes) for each in (intrinsic._dtype, "int32"))
    lines = [f"{name} = {text}" for name, text in intrinsic._lines]
    head = f"define {total} @f({total} %total, {packed} %a, {packed} %b) {{"
    text = "\n".join(
        [*intrinsic._declarations, head, *lines, f"ret {total} {intrinsic._lines[-1][0]}", "}"]
    )
    features = ",".join(f"+{each}" for each in intrinsic.features)
    machine = f"{ISAS[isa].arch}-unknown-linux-gnu", ISAS[isa].baseline, features
    command = [sys.executable, "-c", _COMPILE, *machine]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    if result.returncode:
        raise TargetError(
            f"LLVM cannot compile the intrinsic {intrinsic.name} for {isa} with the features "
            f"{list(intrinsic.features)}: {result.stderr.strip()[:300]}"
        )
