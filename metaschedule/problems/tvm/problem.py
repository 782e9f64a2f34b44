"""`ms.from_tvm`: a function of TVM, to be tuned in TVM MetaSchedule's own design space."""

from __future__ import annotations

import functools
import hashlib
import importlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from metaschedule.core.candidate import Candidate
from metaschedule.core.digest import digest
from metaschedule.core.errors import ArgumentError, TargetError, WorkloadError
from metaschedule.core.record import Record
from metaschedule.core.stored import to_text
from metaschedule.measurement.worker import Failure
from metaschedule.problems.problem import Point, Problem
from metaschedule.problems.tvm.link import Buffer, Program, ask, require_tvm, worker_module
from metaschedule.problems.tvm.space import TvmSpace, path_of


def from_tvm(
    prim_func: Any,
    tvm_target: Any,
    *,
    name: str | None = None,
    inputs: Sequence[Any] = (),
    tolerance: float | None = None,
    timeout: float | None = None,
) -> TvmProblem:
    """A problem whose space is the one that TVM MetaSchedule makes of a `PrimFunc` for a target.

    Candidates must give what the unscheduled function does, on random values or on `inputs`: an
    array for each buffer that it only reads. `tolerance` and `timeout` are those of `ms.Problem`.
    """
    tvm = require_tvm()
    if isinstance(prim_func, tvm.IRModule) and len(prim_func.functions) == 1:
        (prim_func,) = prim_func.functions.values()
    if not isinstance(prim_func, tvm.tirx.PrimFunc):
        raise ArgumentError(
            f"from_tvm takes a PrimFunc or a module of one, not a {type(prim_func).__name__}"
        )
    for each in prim_func.params:
        _check_parameter(tvm, each)
    try:
        target = str(tvm.target.Target(tvm_target))
    except (ValueError, TypeError, RuntimeError) as error:
        raise TargetError(f"TVM does not know the target {tvm_target!r:.100}: {error}") from None
    name = str(prim_func.attrs.get("global_symbol", "main")) if name is None else name
    main = prim_func.with_attr({"global_symbol": "main", "tirx.noalias": True})
    program = Program(tvm.ir.save_json(tvm.IRModule({"main": main})), target)
    try:
        return TvmProblem(name, program, inputs, tolerance, timeout)
    except Failure as failure:
        raise WorkloadError(f"TVM cannot make a design space of {name!r}: {failure}") from None


def _check_parameter(tvm: Any, parameter: Any) -> None:
    if not isinstance(parameter.ty, tvm.tirx.BufferType):
        raise WorkloadError(
            f"the argument {parameter.name!r} is no buffer, and TVM MetaSchedule tunes only "
            "functions of buffers. Give it a value with prim_func.specialize."
        )
    if not all(isinstance(each, tvm.tirx.IntImm) for each in parameter.ty.shape):
        raise WorkloadError(
            f"the buffer {parameter.name!r} has a symbolic shape, which TVM MetaSchedule cannot "
            "tile. Give it sizes with prim_func.specialize, or define the program in ms.te."
        )


class TvmProblem(Problem):
    """What `ms.from_tvm` gives. `schedule` turns a result back into TVM's terms."""

    features = "tvm"

    def __init__(
        self,
        name: str,
        program: Program,
        inputs: Sequence[Any],
        tolerance: float | None,
        timeout: float | None,
    ) -> None:
        identity, buffers, sketches = ask(program, "describe")
        self._program, self._kernels = program, _Kernels(program, buffers, inputs)
        super().__init__(
            name,
            {"sketch": range(len(sketches))},
            build=self._kernels.build,
            expected=(),
            tolerance=tolerance,
            timeout=timeout,
        )
        del self.inputs, self.expected  # the properties below make them, in the worker
        self._widths, used = _merged([own for _, own in sketches])
        self._sketches = [(to_text(steps), own) for (steps, _), own in zip(sketches, used)]
        self.parameters = {each: self.parameters.get(each, ()) for each in self._widths}
        given = [hashlib.sha256(each.tobytes()).hexdigest() for each in self._kernels.given]
        self._key = digest([identity, given, tolerance])

    @functools.cached_property
    def inputs(self) -> Any:  # type: ignore[override]
        return self._kernels.loaded.inputs

    @functools.cached_property
    def expected(self) -> Any:
        return self._kernels.loaded.expected

    def schedule(self, result: Record | Candidate) -> Any:
        """The `tvm.s_tir.Schedule` of a record or a candidate, with its `mod` and its `trace`."""
        candidate = result.candidate if isinstance(result, Record) else result
        if not isinstance(candidate, Candidate) or candidate.workload != self:
            raise ArgumentError(f"{candidate!r:.100} is no record or candidate of {self!r}")
        tvm, trace = require_tvm(), ask(self._program, "trace", path_of(candidate.decisions))
        if any(kind == "Tensorize" for kind, *_ in trace[0]):
            importlib.import_module("tvm.s_tir.tensor_intrin")
        sch = tvm.s_tir.Schedule(tvm.ir.load_json(self._program.module))
        tvm.s_tir.Trace.apply_json_to_schedule(trace, sch)
        return sch

    def _own_space(self, target: Any) -> TvmSpace:
        return TvmSpace(self, self._kind.target(target))

    def _point(self, decisions: Sequence[Any]) -> Point:
        return dict(zip(self.parameters, decisions))


class _Kernels:
    """Travels to the measuring worker, and only there loads TVM."""

    def __init__(self, program: Program, buffers: Sequence[Buffer], inputs: Sequence[Any]) -> None:
        if not any(each.written for each in buffers):
            raise WorkloadError("no block of this function writes an argument: nothing to tune")
        wanted = [(each.shape, each.dtype) for each in buffers if not each.written]
        listed = isinstance(inputs, tuple | list)
        self.given = [np.array(each, order="C") for each in inputs] if listed else []
        if not listed or (inputs and [(e.shape, str(e.dtype)) for e in self.given] != wanted):
            raise ArgumentError(f"inputs is a list of arrays of these shapes and types: {wanted}")
        self._program, self._buffers = program, buffers

    @functools.cached_property
    def loaded(self) -> Any:
        return worker_module("kernels").Kernels(self._program, self._buffers, self.given)

    def build(self, point: Point) -> Any:
        return self.loaded.build(path_of(point.values()))


def _merged(sketches: list[list[tuple[str, int]]]) -> tuple[dict[str, int], list[set[str]]]:
    """One order of all sketches' decisions, with how many numbers each is; and each sketch's own.

    Sketches share a decision of one name, so a mutant that changes its sketch keeps the rest.
    """
    order, widths, used = ["sketch"], {"sketch": 1}, []
    for decisions in sketches:
        place, own = 1, set()
        for label, width in decisions:
            names = itertools.chain([label], (f"{label}#{n}" for n in itertools.count(2)))
            name = next(each for each in names if each not in order[:place])
            if name not in order:
                order.insert(place, name)
            place, widths[name] = order.index(name) + 1, max(widths.get(name, 0), width)
            own.add(name)
        used.append(own)
    return {name: widths[name] for name in order}, used
