"""`ms.export` and `ms.load`: kernels as a library, with a C header and a JSON manifest.

A manifest says how large each array must be, so a wrong one would let a kernel write anywhere.
The library therefore holds the manifest's digest, and the manifest the library's.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from metaschedule.compiler.codegen.entry import lower
from metaschedule.compiler.codegen.objects import object_code
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.runtime import pool
from metaschedule.compiler.runtime.gpu.kernel import kernel_class
from metaschedule.compiler.runtime.kernel import Code, Kernel
from metaschedule.compiler.runtime.loader import Library
from metaschedule.compiler.target import Target, TargetLike, as_target, require_features
from metaschedule.core import host
from metaschedule.core.digest import digest
from metaschedule.core.errors import ArgumentError, BuildError, FormatError, WorkloadError
from metaschedule.core.runtime import Runtime, as_runtime
from metaschedule.database.database import DatabaseLike, opened
from metaschedule.models.deploy import c_interface
from metaschedule.models.deploy.selection import select, warn_untuned

FORMAT_VERSION = 1
_FORMAT = "metaschedule-export"
_SUFFIXES = (".so", ".o")
_EMULATED = "_emulated"
_MAX_MANIFEST_BYTES = 64 << 20
# Threads may be running in the library, so it is never unloaded.
_LINK_FLAGS = ("-shared", "-Wl,-z,nodelete,-Bsymbolic", "-lm", "-ldl", "-pthread")


def export(
    workloads: Workload | Sequence[Workload] | Mapping[str, Workload],
    path: str | os.PathLike[str],
    database: DatabaseLike = None,
    target: TargetLike = None,
    runtime: Runtime | None = None,
    max_kernels: int | None = None,
) -> None:
    """Write the kernels that `ms.compile` would give to `path`, with a .h and a .json beside it.

    A path that ends in .o needs no compiler; one in .so is linked with `cc`. A dict names the
    workloads anew. `runtime` is what the C functions run under.
    """
    library, named = Path(path), _named(workloads)
    goal, options = as_target(target), as_runtime(runtime)
    _check_destination(library)
    functions = dict(zip(c_interface.identifiers("ms_", named), named.values()))
    modules, entries = [], []
    on_gpu = goal.kind == "cuda"
    streams = goal._under(options)._has_own_memory
    with opened(database, create=False) as store:
        for name, (function, workload) in zip(named, functions.items()):
            selection = select(workload, store, goal, max_kernels, options)
            if store is not None and not selection.records:
                warn_untuned(workload, goal, selection.description)
            symbol = f"metaschedule_{function}_{workload.key[:8]}"
            lowered = lower(symbol, selection.plans, selection.rule)
            modules.append(lowered.text)
            called = symbol, workload, lowered
            if on_gpu:  # `load` chooses between the two
                emulated = lower(symbol + _EMULATED, selection.plans, selection.rule, True)
                modules.append(emulated.text)
                called = called if streams else (symbol + _EMULATED, workload, emulated)
            modules.append(c_interface.wrapper(function, *called, options, streams))
            entries.append(
                {
                    "name": name,
                    "function": function,
                    "args_info": [info.as_json() for info in workload.args_info],
                    "arg_names": [info.name for info in workload.args_info],
                    "sizes": workload.size_names,
                    "rule": selection.rule,
                    "rule_text": selection.description,
                    "symbol": symbol,
                    "prepared": [[each.nbytes, list(each.constants)] for each in lowered.prepared],
                    "direct": sorted(lowered.direct),
                    "features": list(lowered.features),
                    "workload": workload.as_json(),
                }
            )
    contents = {"target": goal.as_json(), "kernels": entries}
    modules.append(f"@{_seal(contents)} = constant i8 0")
    code = object_code([pool.text(lowered.host), *modules], lowered.host, hidden=pool.FUNCTIONS)
    try:
        # All three are finished aside first, so that a failure leaves an earlier export whole.
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            draft = Path(folder).resolve() / library.name
            draft.with_suffix(".o").write_bytes(code)
            if library.suffix == ".so":
                _link(draft)
            described = {"suffix": library.suffix, "sha256": _sha256(draft.read_bytes())}
            manifest = {"format": _FORMAT, "version": FORMAT_VERSION, "library": described}
            draft.with_suffix(".json").write_text(json.dumps(manifest | contents, indent=1) + "\n")
            draft.with_suffix(".h").write_text(c_interface.header(functions, goal, streams))
            for suffix in (library.suffix, ".h", ".json"):
                draft.with_suffix(suffix).replace(library.with_suffix(suffix))
    except OSError as error:
        raise ArgumentError(f"cannot write {str(library)!r}: {error.strerror}") from None


def load(path: str | os.PathLike[str], runtime: Runtime | None = None) -> dict[str, Kernel]:
    """The kernels of an export by name, given its library or its manifest.

    A library is native code: load only those that you would run.
    """
    given, options = Path(path), as_runtime(runtime)
    if given.suffix not in (*_SUFFIXES, ".json"):
        raise ArgumentError(f"an export ends in .so, .o or .json, unlike {str(given)!r}")
    source = given.with_suffix(".json")
    suffix, checksum, contents = _read_manifest(source)
    target = Target(contents["target"])
    target._under(options)._require_runnable()
    ending = _EMULATED if target._under(options)._is_emulated else ""
    library = given.with_suffix(suffix) if given == source else given
    code = _read(library)
    mismatch = f"{str(library)!r} and {str(source)!r} are not of one export, or one was changed"
    if _sha256(code) != checksum or f"{_seal(contents)}\0".encode() not in code:
        raise FormatError(f"{mismatch}. Export them again.")
    require_features([each for e in contents["kernels"] for each in e.get("features", ())])
    owner = Library(code) if suffix == ".o" else _shared_library(code)

    def address(symbol: str) -> int:
        if isinstance(owner, Library):
            return owner.addresses[symbol]
        return ctypes.cast(owner[symbol], ctypes.c_void_p).value or 0

    kernels = {}
    for entry in contents["kernels"]:
        try:
            workload = Workload.from_json(entry["workload"])
        except WorkloadError as error:
            raise FormatError(f"cannot read {str(source)!r}: {error}") from None
        symbol = entry["symbol"] + ending
        call, prepare = address(symbol), address(f"{symbol}_prepare")
        report = address(f"{symbol}_report") if ending else 0
        direct = frozenset(entry["direct"])
        loaded = Code(call, prepare, owner, entry["prepared"], direct, report=report)
        kernels[entry["name"]] = kernel_class(target, options)(
            workload, target, options, loaded, rule=entry["rule_text"]
        )
    return kernels


def _named(workloads: Any) -> dict[str, Workload]:
    if isinstance(workloads, Mapping):
        names, listed = list(workloads), list(workloads.values())
    else:
        listed = list(workloads) if isinstance(workloads, list | tuple) else [workloads]
        names = [getattr(each, "name", "") for each in listed]
    if not listed or not all(isinstance(each, Workload) for each in listed):
        raise ArgumentError(
            f"export takes a workload, a list of them, or a dict by name, not {workloads!r:.60}"
        )
    return dict(zip(c_interface.distinct(map(str, names)), listed))


def _check_destination(library: Path) -> None:
    if library.suffix not in _SUFFIXES:
        raise ArgumentError(f"a library's name ends in .so or .o, unlike {str(library)!r}")
    for suffix, mark in ((".h", c_interface.HEADER_START), (".json", _FORMAT)):
        beside = library.with_suffix(suffix)
        if os.path.lexists(beside) and mark.encode() not in _read(beside, 100):
            raise ArgumentError(
                f"{str(beside)!r} is not from an export, and would be overwritten. "
                "Give the library another name."
            )


def _link(library: Path) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    command = [*compiler, "-o", str(library), str(library.with_suffix(".o")), *_LINK_FLAGS]
    advice = (
        "Set CC to a C compiler for the target, or export an object file (.o), which needs none."
    )
    try:
        subprocess.run(command, check=True, capture_output=True, errors="replace")
    except OSError as error:
        raise BuildError(f"cannot run {compiler[0]!r}: {error.strerror}. {advice}") from None
    except subprocess.CalledProcessError as error:
        raise BuildError(f"{compiler[0]} failed: {error.stderr.strip()[-300:]}\n{advice}") from None


def _seal(contents: Mapping[str, Any]) -> str:
    return f"metaschedule_manifest_{digest(contents)}"


def _sha256(code: bytes) -> str:
    return hashlib.sha256(code).hexdigest()


def _read(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise ArgumentError(f"cannot read {str(path)!r}: {error.strerror}") from None


def _read_manifest(path: Path) -> tuple[str, str, dict[str, Any]]:
    """The library's suffix and checksum, and what its seal covers."""
    text = _read(path, _MAX_MANIFEST_BYTES + 1)
    if len(text) > _MAX_MANIFEST_BYTES:
        raise FormatError(f"{str(path)!r} is over the limit of 64 MiB for a manifest")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{str(path)!r} is not JSON: {error}") from None
    match data:
        case {"format": "metaschedule-export", "version": int(version)} if version > FORMAT_VERSION:
            raise FormatError(f"{str(path)!r} has format {version}. Upgrade metaschedule.")
        case {
            "format": "metaschedule-export",
            "version": 1,
            "library": {"suffix": ".so" | ".o" as suffix, "sha256": str(checksum)},
            "target": dict(target),
            "kernels": list(kernels),
        }:
            return suffix, checksum, {"target": target, "kernels": kernels}
    raise FormatError(f"{str(path)!r} is not the manifest of an export")


@functools.cache
def _shared_library(code: bytes) -> ctypes.CDLL:
    """Load the very bytes that were checked. By path, `dlopen` may give an earlier library."""
    descriptor = host.memory_file("metaschedule-export")  # stays open, so its path stays unique
    with open(descriptor, "wb", closefd=False) as file:
        file.write(code)
    try:
        return ctypes.CDLL(f"/proc/self/fd/{descriptor}")
    except OSError as error:
        os.close(descriptor)
        raise BuildError(f"cannot load the library: {error}") from None
