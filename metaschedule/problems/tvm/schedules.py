"""Inside a worker: TVM's sketches, and the schedules that decisions make of them.

A path is the number of a sketch, and then a decision for each of its sampling instructions.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import platform
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any, TypeAlias

import numpy as np
import tvm
import tvm_ffi
from tvm import s_tir
from tvm.s_tir import meta_schedule

from metaschedule.core import host
from metaschedule.core.errors import InvalidCandidate, TargetError
from metaschedule.problems.tvm.link import Buffer, Program, Scheduled, Tiling

Path: TypeAlias = tuple[Any, ...]
Options: TypeAlias = Tiling | dict[Any, float]  # with their odds

_INTRINSICS = "tvm.s_tir.tensor_intrin"
_CPU_INTRINSICS = {"x86_64": "x86", "aarch64": "arm_cpu", "riscv64": "riscv_cpu"}
_KEPT = 512  # schedules, until the cost model has asked for their features
_INLINE, _ROOT, _DEEPEST = -2, -1, 1000  # of compute locations


class Design:
    """What TVM's default rules and postprocessors make of a program."""

    def __init__(self, program: Program) -> None:
        self.module, self.target = tvm.ir.load_json(program.module), _target(program.target)
        self.device = tvm.runtime.device(self.target.get_target_device_type())
        if not self.device.exist:
            raise TargetError(
                f"TVM finds no {self.target.kind.name} device here to time candidates on. "
                'Tune where there is one, or give a CPU target such as "llvm".'
            )
        _register_intrinsics(self.target)
        self._context = meta_schedule.TuneContext(
            self.module,
            target=self.target,
            space_generator="post-order-apply",
            rand_state=1,
            num_threads=1,
        )
        self._sketches = [e.trace.simplified(True) for e in self._context.generate_design_space()]
        self._walk: _Walk | None = None
        self._finished: dict[Path, Any] = {}

    def describe(self) -> tuple[list[str], list[Buffer], list[Any]]:
        """What identifies the program, its arguments, and each sketch's steps and decisions."""
        sketches = [(_plain(each)[0], self._decisions(each)) for each in self._sketches]
        identity = [_hash(self.module), str(self.target), tvm.__version__]
        return identity, list(_buffers(self.module)), sketches

    def step(self, path: Path) -> Options | Scheduled | InvalidCandidate:
        """The options of the decision after `path`, or else what the path has led to."""
        if self._walk and self._walk.is_waiting_at(path[:-1]):
            return self._walk.take(path[-1])
        if self._walk:
            self._walk.abandon()
        self._walk = _Walk(self, path)
        return self._walk.result()

    def trace(self, path: Path) -> Any:
        return _plain(self.schedule(path).trace)

    def features(self, paths: Sequence[Path]) -> list[np.ndarray]:
        """For each path, a row for each store."""
        candidates = [meta_schedule.MeasureCandidate(self.schedule(each), []) for each in paths]
        extractor = meta_schedule.feature_extractor.PerStoreFeature()
        return [each.numpy() for each in extractor.extract_from(self._context, candidates)]

    def schedule(self, path: Path) -> Any:
        return self._finished.get(path) or self.apply(path, None)[0]

    def apply(self, path: Path, decide: Callable[[Options], Any] | None) -> tuple[Any, Scheduled]:
        """Follow `path`, ask `decide` from there on, and postprocess."""
        sketch, taken = self._sketches[path[0]], list(path)
        sch = s_tir.Schedule(self.module, seed=1, error_render_level="fast")
        places = [place for place, each in enumerate(sketch.insts) if _samples(each)]
        decisions: list[Any] = []

        def provide(instruction: Any, inputs: Any, attrs: Any, _decision: Any) -> Any:
            if not _samples(instruction):
                return None
            kind = instruction.kind.name
            if decide and len(taken) == len(decisions) + 1:
                taken.append(decide(_options(sch, kind, inputs, attrs)))
            value = taken[len(decisions) + 1]
            decisions.append(list(attrs[0]).index(value) if kind == "SampleCategorical" else value)
            return decisions[-1]

        sketch.apply_to_schedule(sch, True, provide)
        sch.enter_postproc()
        for postproc in self._context.space_generator.postprocs:
            if not postproc.apply(sch):
                raise InvalidCandidate(f"the postprocessor {type(postproc).__name__} rejects it")
        self._finished[tuple(taken)] = sch
        if len(self._finished) > _KEPT:
            del self._finished[next(iter(self._finished))]
        return sch, Scheduled(_hash(sch.mod), tuple(zip(places, decisions)))

    def _decisions(self, sketch: Any) -> list[tuple[str, int]]:
        """For each, a name such as "C.i.tile" or "pad.location", and how many numbers it is."""
        sch, names = s_tir.Schedule(self.module), []

        def note(instruction: Any, inputs: Any, _attrs: Any, decision: Any) -> Any:
            if instruction.kind.name == "SampleComputeLocation":
                names.append(f"{sch.get(inputs[0]).name_hint}.location")
            elif instruction.kind.name == "SampleCategorical":
                names.append(_purpose(sketch, instruction.outputs[0]))
            elif _samples(instruction):
                block = sch.get(sch.get_child_blocks(inputs[0])[0])
                names.append(f"{block.name_hint}.{sch.get(inputs[0]).loop_var.name}.tile")
            return decision

        sketch.apply_to_schedule(sch, True, note)
        widths = [len(each.outputs) for each in sketch.insts if _samples(each)]
        return list(zip(names, widths))


design = functools.lru_cache(maxsize=16)(Design)


class _Walk:
    """A sketch half applied. TVM applies one in a single call, so that call waits in a thread."""

    def __init__(self, design: Design, path: Path) -> None:
        self._path, self._waiting = path, False
        self._decisions: SimpleQueue[Any] = SimpleQueue()
        self._results: SimpleQueue[Options | Scheduled | InvalidCandidate] = SimpleQueue()
        threading.Thread(target=self._run, args=(design,), daemon=True).start()

    def is_waiting_at(self, path: Path) -> bool:
        return self._waiting and path == self._path

    def take(self, decision: Any) -> Options | Scheduled | InvalidCandidate:
        self._path += (decision,)
        self._decisions.put(decision)
        return self.result()

    def abandon(self) -> None:
        if self._waiting:
            self.take(None)

    def result(self) -> Options | Scheduled | InvalidCandidate:
        found = self._results.get()
        self._waiting = isinstance(found, Tiling | dict)
        return found

    def _run(self, design: Design) -> None:
        try:
            self._results.put(design.apply(self._path, self._decide)[1])
        except Exception as error:  # as in TVM's own search, a primitive that fails is a dead end
            self._results.put(InvalidCandidate(str(error)))

    def _decide(self, options: Options) -> Any:
        self._results.put(options)
        if (decision := self._decisions.get()) is None:
            raise InvalidCandidate("abandoned")
        return decision


def _buffers(module: Any) -> Iterator[Buffer]:
    sch = s_tir.Schedule(module)
    blocks = map(sch.get, sch.get_child_blocks(sch.get_sblock("root")))
    written = [region.source for block in blocks for region in block.writes]
    for each in module["main"].params:
        shape = tuple(map(int, each.ty.shape))
        yield Buffer(shape, str(each.ty.dtype), any(map(each.same_as, written)))


def _samples(instruction: Any) -> bool:
    return bool(instruction.kind.name.startswith("Sample"))


def _options(sch: Any, kind: str, inputs: Any, attrs: Any) -> Options:
    if kind == "SampleCategorical":
        return {int(value): float(odds) for value, odds in zip(*attrs)}
    if kind == "SampleComputeLocation":
        return dict.fromkeys(sorted(_locations(sch, inputs[0])), 1.0)
    extent = getattr(sch.get(inputs[0]).extent, "value", None)
    levels, *limits = map(int, attrs)
    if kind == "SamplePerfectTile" and extent:
        return Tiling(extent, levels, extent if limits[0] == -1 else limits[0])
    if kind == "SamplePartitionedTile" and extent and extent % limits[1] == 0:
        return Tiling(extent, levels, extent, *limits)
    return {(-1,) + (1,) * (levels - 1): 1.0}  # TVM leaves such a loop whole


def _locations(sch: Any, block: Any) -> Iterator[int]:
    """The root, perhaps inline, and the depth of each loop that runs twice, down to some limit.

    TVM does not list them, but it moves a wish that is none to the next outward, or to the root.
    """

    def granted(wish: int) -> tuple[Any, int]:
        loop = sch.sample_compute_location(block, wish)
        decision = sch.trace.get_decision(sch.trace.insts[-1])
        sch.trace.pop()
        return sch.get_sref(loop), int(decision)

    yield from {granted(_INLINE)[1], _ROOT}
    loop, deepest = granted(_DEEPEST)
    for depth in range(deepest, _ROOT, -1):
        if getattr(loop.stmt.extent, "value", None) != 1:
            yield depth
        loop = loop.parent


def _purpose(sketch: Any, value: Any) -> str:
    """The annotation that takes a sampled value, or else the kind of instruction that does."""
    for each in sketch.insts:
        if any(map(value.same_as, each.inputs)):
            name = each.attrs[0] if each.kind.name == "Annotate" else each.kind.name.lower()
            return str(name).removeprefix("meta_schedule.")
    return "categorical"


def _target(text: str) -> Any:
    target = tvm.target.Target(json.loads(text))
    if target.kind.name != "llvm":
        return target
    return tvm.target.Target({"num-cores": host.usable_cores(), **target.export()})


def _register_intrinsics(target: Any) -> None:
    """TVM registers those of every machine, in half a minute. A CPU needs only its own."""
    own = _CPU_INTRINSICS.get(platform.machine())
    if target.kind.name == "llvm" and own and _INTRINSICS not in sys.modules:
        package = importlib.util.find_spec(_INTRINSICS)
        assert package is not None
        sys.modules[_INTRINSICS] = importlib.util.module_from_spec(package)  # without running it
        importlib.import_module(f"{_INTRINSICS}.{own}")
    elif target.kind.name != "llvm" and not hasattr(sys.modules.get(_INTRINSICS), "cuda"):
        sys.modules.pop(_INTRINSICS, None)  # so that TVM imports all of it


def _hash(module: Any) -> str:
    return f"{tvm_ffi.structural_hash(module) % 2**64:016x}"


def _plain(trace: Any) -> Any:
    """Its instructions and its decisions, as TVM's own databases store them."""
    return json.loads(json.dumps(trace.as_json(), default=lambda number: number.value))
