"""Tensor programs as the bench sees them: the compiler's side of `core/tunable.py`."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from metaschedule.compiler.gpu import driver
from metaschedule.compiler.gpu.target import CudaTarget
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.measurement.builder import build_kernels
from metaschedule.compiler.measurement.eviction import can_evict
from metaschedule.compiler.measurement.inputs import require_room, samples_at
from metaschedule.compiler.measurement.runner import KernelSession, runtime_options
from metaschedule.compiler.plan.kept import KeptPlan
from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.schedule.kinds import is_sampler
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import _PLUGIN, Instruction, Trace, missing_plugins
from metaschedule.compiler.space.trace_space import named_decisions
from metaschedule.compiler.target import Target, as_target, supported_isas
from metaschedule.core.candidate import Candidate
from metaschedule.core.digest import digest
from metaschedule.core.errors import FormatError, TargetError
from metaschedule.core.record import conditions_of
from metaschedule.core.runtime import Runtime
from metaschedule.core.stored import StoredTrace
from metaschedule.core.tunable import KINDS, PROGRAMS, Device, Kind
from metaschedule.measurement.interfaces import Build
from metaschedule.measurement.local import LocalBuilder, LocalRunner
from metaschedule.measurement.worker import borrowed


class TensorPrograms(Kind):
    has_compiler = True

    def read_workload(self, data: Any) -> Workload:
        return Workload.from_json(data)

    def read_target(self, data: Any) -> Target:
        match data:
            case {"mcpu": _, "isa": _, "num-cores": _} | {"kind": "cuda", "arch": _}:
                return Target(data)
        raise FormatError(f"not a stored target: {data!r:.100}")

    def target(self, spec: Any, runtime: Runtime | None = None) -> Target:
        return as_target(spec) if runtime is None else as_target(spec)._under(runtime)

    def read_trace(self, stored: StoredTrace) -> Trace:
        instructions = stored.filled(_instructions(stored.sketch))
        names = stored.renamed
        return Trace([_renamed(each, names) for each in instructions] if names else instructions)

    def write_trace(self, trace: Trace) -> StoredTrace:
        samples = [(i, e.decision) for i, e in enumerate(trace.instructions) if is_sampler(e.kind)]
        return StoredTrace(trace.without_decisions()._json_text, samples)

    def configuration(self, candidate: Candidate) -> dict[str, Any]:
        return named_decisions(candidate.trace)

    def renaming(self, stored: Workload, wanted: Workload) -> Mapping[str, str] | None:
        old, new = stored._names["tensors"], wanted._names["tensors"]
        return None if old == new else dict(zip(old, new))

    def require_plugins(self, stored: StoredTrace) -> None:
        """Only a sketch that names a plug-in is parsed for this."""
        named = any(mark in stored.sketch for mark in (f'["{_PLUGIN}', '["tensorize"'))
        if named and (need := missing_plugins(_instructions(stored.sketch))):
            raise FormatError(f"it {need}")

    def plan(self, candidate: Candidate) -> Plan:
        workload, target, stored = candidate.workload, candidate.target, candidate._stored
        if stored and stored.shipped and target.kind == "llvm" and not workload.size_names:
            key = digest([workload.key, target.as_json(), stored.sketch, stored.samples])
            replay = functools.partial(self._replayed, workload, target, candidate._packed)
            return KeptPlan(workload, target, key, replay)
        return candidate.trace.apply(Schedule(workload, target)).plan.at(**candidate.sizes)  # type: ignore[no-any-return]

    def _replayed(self, workload: Workload, target: Target, packed: Any) -> Plan:
        """A candidate of its own, since the trace is of no more use once the plan is there."""
        trace = Candidate._restore(workload, packed, target, (), "").trace
        return trace.apply(Schedule(workload, target)).plan  # type: ignore[no-any-return]

    def build(self, candidates: Sequence[Candidate], builder: LocalBuilder) -> list[Build]:
        return build_kernels(candidates, builder.workers, builder.timeout)

    def session(self, workload: Workload, target: Target, runner: LocalRunner) -> KernelSession:
        return KernelSession(workload, target, runner)

    def conditions(self, workload: Workload, target: Target, runner: LocalRunner) -> str:
        return conditions_of(runtime_options(workload, target, runner))

    def prepare(self, workload: Workload) -> None:
        require_room(workload)

    def start_workers(self) -> None:
        with borrowed("builder"), borrowed("runner"):
            pass

    def can_run_cold(self) -> bool:
        return can_evict()

    def devices(self) -> list[Device]:
        try:
            cpu = _Cpu(Target(), supported_isas())
            return [cpu, _Gpu(CudaTarget(), driver.device().uuid)]
        except TargetError:
            return [cpu]
        except ImportError:  # this machine has no LLVM
            return []

    def portable_samples(self, workload: Workload) -> dict[str, Any]:
        names = workload.size_names
        found = {at: samples_at(workload, dict(zip(names, at))) for at in workload.tuning_sizes}
        return {
            name: functools.partial(_sample_at, names, {at: e[name] for at, e in found.items()})
            for name in workload.samples
            if name not in names
        }


KINDS[PROGRAMS] = TensorPrograms()


class _Cpu(NamedTuple):
    target: Target
    isas: list[str]

    def place_for(self, target: Any) -> str | None:
        """The same kind of core, which may use fewer cores or older instructions than it has."""
        if isinstance(target, CudaTarget):
            return "" if target._is_emulated else None
        own = self.target
        alike = (own.mcpu, own.core_kind) == (target.mcpu, target.core_kind)
        fits = alike and target.isa in self.isas and target.num_cores <= own.num_cores
        return "" if fits else None


class _Gpu(NamedTuple):
    target: CudaTarget
    uuid: str

    def place_for(self, target: Any) -> str | None:
        same = isinstance(target, CudaTarget) and target.arch == self.target.arch
        return self.uuid if same and target.gpu in ("", self.target.gpu) else None


@functools.lru_cache(maxsize=512)
def _instructions(sketch: str) -> tuple[Instruction, ...]:
    return Trace.from_json(json.loads(sketch)).instructions


def _renamed(instruction: Instruction, names: Mapping[str, str]) -> Instruction:
    """A block that the schedule made is named after its tensor, so it follows that one's name."""
    if instruction.kind != "get_block" or len(instruction.inputs) != 1:
        return instruction
    name = str(instruction.inputs[0])
    old = max((each for each in names if name.startswith(each)), key=len, default="")
    return instruction._replace(inputs=(names.get(old, "") + name[len(old) :],))


def _sample_at(names: Sequence[str], values: Mapping[tuple[int, ...], Any], /, **sizes: int) -> Any:
    return values[tuple(sizes[name] for name in names)]
