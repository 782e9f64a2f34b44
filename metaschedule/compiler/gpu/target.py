"""The target of an NVIDIA GPU."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from typing import Any, ClassVar

from metaschedule.compiler.gpu import architectures as limits
from metaschedule.compiler.gpu import driver
from metaschedule.compiler.gpu.architectures import ARCHITECTURES, FEATURES, TAGS, capability
from metaschedule.compiler.target import Target, TargetLike, checked_options, split_spec
from metaschedule.core.errors import TargetError, suggest
from metaschedule.core.runtime import Runtime

_EMULATOR = "emulator"  # in place of a GPU's name
_SHARED, _THREADS = "max-shared-memory-per-block", "max-threads-per-block"
_FIXED = {"thread-warp-size": limits.WARP_SIZE, "registers-per-block": limits.REGISTERS_PER_SM}
_NUMBERS = {
    "num-sms": 4096,
    _THREADS: limits.MAX_THREADS_PER_BLOCK,
    **dict.fromkeys((_SHARED, "l2-bytes", "bandwidth-gbs", "clock-mhz", *_FIXED), 2**40),
}
_NAMES = ("kind", "arch", "gpu", "keys")  # TVM's "keys" only repeat the kind
_TVM_SPELLINGS = {"max-num-threads": _THREADS, "l2-cache-size-bytes": "l2-bytes", "mcpu": "arch"}


@dataclass(frozen=True, init=False, repr=False)
class CudaTarget(Target):
    """What `Target("cuda")` gives: the first GPU. With an `-arch`, no GPU is asked or needed.

    A CPU's words keep their sense. `num_cores` counts SMs, `registers` are a thread's,
    `vector_bytes` is its widest load, and the L2 cache also stands for the L3.
    """

    kind: ClassVar[str] = "cuda"
    vector_bytes = limits.VECTOR_BYTES
    registers = limits.REGISTERS_PER_THREAD
    gpu: str
    max_threads_per_block: int
    max_shared_memory_per_block: int
    bandwidth_gbs: int = field(compare=False)
    clock_mhz: int = field(compare=False)

    def __init__(self, spec: TargetLike = "cuda") -> None:
        given = {_TVM_SPELLINGS.get(key, key): value for key, value in split_spec(spec).items()}
        if (kind := given.pop("kind")) != self.kind:
            if kind not in TAGS:
                raise TargetError(f"unknown GPU {kind!r}. {suggest(kind, TAGS)}")
            given.setdefault("arch", TAGS[kind])
        options = checked_options(given, _NAMES, _NUMBERS)
        if "arch" not in options:
            options = _first_gpu() | options
        arch = re.sub(r"(?<=\d)[af]$", "", options["arch"])  # "sm_90a" only adds instructions
        if arch not in ARCHITECTURES:
            raise TargetError(f"unknown architecture {arch!r}. Choose: {', '.join(ARCHITECTURES)}.")
        row = ARCHITECTURES[arch]
        if options.setdefault(_SHARED, most := row.shared_kib_per_block << 10) > most:
            raise TargetError(f"{arch} has {_SHARED}={most}, which can only be lowered")
        for key, fixed in _FIXED.items():
            if options.get(key, fixed) != fixed:
                raise TargetError(f"{arch} has {key}={fixed}, which cannot be changed")
        l2_bytes = options.get("l2-bytes", row.typical.l2_kib << 10)
        vars(self).update(
            mcpu=arch,
            isa=arch,
            core_kind="",
            num_cores=options.get("num-sms", row.typical.sms),
            l1_bytes=row.l1_kib << 10,
            l2_bytes=l2_bytes,
            l3_bytes=l2_bytes,
            features=frozenset(k for k, first in FEATURES.items() if capability(arch) >= first),
            gpu=options.get("gpu", ""),
            max_threads_per_block=options.get(_THREADS, limits.MAX_THREADS_PER_BLOCK),
            max_shared_memory_per_block=options[_SHARED],
            bandwidth_gbs=options.get("bandwidth-gbs", row.typical.bandwidth_gbs),
            clock_mhz=options.get("clock-mhz", row.typical.clock_mhz),
        )

    @property
    def arch(self) -> str:
        return self.mcpu

    @property
    def architecture(self) -> limits.Architecture:
        return ARCHITECTURES[self.arch]

    @property
    def num_sms(self) -> int:
        return self.num_cores

    @functools.cached_property
    def key(self) -> str:
        """The architecture, and whatever sets this GPU apart from a typical one."""
        own, usual = self.as_json(), CudaTarget(f"cuda -arch={self.arch}").as_json()
        apart = [key for key in ("gpu", "num-sms", _THREADS, _SHARED) if own[key] != usual[key]]
        return " ".join(["cuda", *(f"-{key}={own[key]}" for key in ("arch", *apart))])

    def as_json(self) -> dict[str, Any]:
        keys = ("kind", "arch", "gpu", *(key for key in _NUMBERS if key not in _FIXED))
        return {key: getattr(self, key.replace("-", "_")) for key in keys}

    @property
    def _is_emulated(self) -> bool:
        return self.gpu == _EMULATOR

    def _has(self, feature: str) -> bool:
        return feature in self.features

    def _under(self, runtime: Runtime | None) -> Target:
        emulate = runtime is not None and runtime.emulate and not self._is_emulated
        return CudaTarget(self.as_json() | {"gpu": _EMULATOR}) if emulate else self

    def _require_runnable(self) -> None:
        if not self._is_emulated and (gpu := driver.device()).capability < capability(self.arch):
            raise TargetError(
                f"the {gpu.name} cannot run code for {self}: it is sm_{gpu.capability}"
            )

    def _describe(self) -> dict[str, Any]:
        found = super()._describe()
        if self._is_emulated:
            found["hardware"]["gpu"] = f"{self.arch} emulated on {found['hardware']['cpu']}"
            return found
        gpu = driver.device()
        if self.gpu not in ("", plain_name(gpu.name)):
            raise TargetError(f"cannot measure for {self} here: the GPU is the {gpu.name}")
        found["hardware"] |= {"gpu": gpu.name, "gpu_memory_bytes": gpu.memory_bytes}
        found["software"]["cuda_driver"] = driver.version()
        return found


def plain_name(name: str) -> str:
    """A GPU's name as a key spells it: "NVIDIA H100 80GB HBM3" gives "H100-80GB-HBM3"."""
    return "-".join(re.findall(r"[\w.]+", name.removeprefix("NVIDIA "), re.ASCII))


def _first_gpu() -> dict[str, Any]:
    gpu = driver.device()
    if not (arch := limits.newest_for(gpu.capability)):
        raise TargetError(
            f"the {gpu.name} is too old: it is sm_{gpu.capability}, and the oldest architecture "
            f"that we compile for is {next(iter(ARCHITECTURES))}"
        )
    options = {
        "arch": arch,
        "gpu": plain_name(gpu.name),
        "num-sms": gpu.sms,
        _SHARED: min(gpu.shared_bytes_per_block, ARCHITECTURES[arch].shared_kib_per_block << 10),
        "l2-bytes": gpu.l2_bytes,
        "bandwidth-gbs": gpu.bandwidth_gbs,
        "clock-mhz": gpu.clock_mhz,
    }
    return {key: value for key, value in options.items() if value}  # some GPUs report no clocks
