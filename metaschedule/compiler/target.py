"""The machine that a tensor program is tuned for. Its records are looked up by its key."""

from __future__ import annotations

import functools
import pkgutil
import platform
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeAlias

from metaschedule.compiler import host
from metaschedule.core import host as machine
from metaschedule.core.errors import TargetError, suggest
from metaschedule.core.runtime import Runtime

MAX_CORES = 256
_MAX_TEXT = 2000
_LEAST_CACHE = 16 << 20
# The class of each kind of target, by the first word of its spec. TVM's tags start with "nvidia/".
_KINDS = {
    "llvm": "metaschedule.compiler.target:Target",
    "cuda": "metaschedule.compiler.gpu.target:CudaTarget",
    "nvidia/": "metaschedule.compiler.gpu.target:CudaTarget",
}


class Isa(NamedTuple):
    """An instruction set. Code is compiled for `baseline`, and only scheduled for the CPU."""

    arch: str
    baseline: str
    vector_bytes: int
    registers: int
    features: tuple[str, ...]


_AVX2 = ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")
_AVX512 = ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
ISAS = {
    "avx512": Isa("x86_64", "x86-64-v4", 64, 32, _AVX2 + _AVX512),
    "avx2": Isa("x86_64", "x86-64-v3", 32, 16, _AVX2),
    "sse2": Isa("x86_64", "x86-64", 16, 16, ()),
    "neon": Isa("aarch64", "generic", 16, 32, ()),
}

# LLVM's names, by instruction set and by typical L1 and L2 sizes in KiB.
_CPUS = {
    name: entry
    for entry, names in {
        ("sse2", 32, 256): "x86-64 x86-64-v2 core2 nehalem westmere sandybridge ivybridge",
        ("avx2", 32, 256): "x86-64-v3 core-avx2 haswell broadwell skylake",
        ("avx2", 32, 512): "znver1 znver2 znver3",
        ("avx2", 48, 1280): "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest",
        ("avx512", 32, 1024): "x86-64-v4 skylake-avx512 cascadelake cooperlake znver4",
        ("avx512", 48, 512): "icelake-client rocketlake",
        ("avx512", 48, 1280): "icelake-server tigerlake znver5",
        ("avx512", 48, 2048): "sapphirerapids emeraldrapids graniterapids",
        ("neon", 32, 512): "generic cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a73",
        ("neon", 64, 512): "cortex-a76 cortex-a77 cortex-a78 cortex-a710 cortex-x1 cortex-x2",
        ("neon", 64, 1024): "neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 ampere1",
        ("neon", 128, 4096): "apple-m1 apple-m2 apple-m3 apple-m4",
    }.items()
    for name in names.split()
}
_RAPIDS = "sapphirerapids emeraldrapids graniterapids"


class Feature(NamedTuple):
    """An extension, by LLVM's name: the instruction sets that it adds to, and who has it."""

    isas: tuple[str, ...]
    cpus: str


FEATURES = {
    "avx512vnni": Feature(
        ("avx512",),
        f"cascadelake cooperlake icelake-client icelake-server rocketlake tigerlake {_RAPIDS} "
        "znver4 znver5",
    ),
    "avx512bf16": Feature(("avx512",), f"cooperlake {_RAPIDS} znver4 znver5"),
    "avxvnni": Feature(
        ("avx2", "avx512"),
        f"alderlake raptorlake meteorlake arrowlake lunarlake sierraforest {_RAPIDS} znver5",
    ),
    "dotprod": Feature(
        ("neon",),
        "cortex-a55 cortex-a76 cortex-a77 cortex-a78 cortex-a710 cortex-x1 cortex-x2 neoverse-n1 "
        "neoverse-n2 neoverse-v1 neoverse-v2 ampere1 apple-m1 apple-m2 apple-m3 apple-m4",
    ),
}
_MATTR = {"+avx512f": "avx512", "+avx2": "avx2", "+neon": "neon"}
_NUMBERS = ("num-cores", "l1-bytes", "l2-bytes", "l3-bytes", "vector-bytes", "registers")
_LIMITS = dict.fromkeys(_NUMBERS, 2**40) | {"num-cores": MAX_CORES}
_NAMES = ("kind", "mcpu", "mtriple", "mattr", "isa", "core-kind", "features")
_STORED_KEYS = ("mcpu", "isa", "core-kind", *_NUMBERS)
_CPU_NAME = re.compile(r"[\w.-]{1,40}", re.ASCII)
_PLAIN_NAME = re.compile(r"[\w+,.-]*", re.ASCII)
_RUNTIME_KEYS = ("pin", "pinning", "affinity", "spin", "spin-us", "spin-time", "emulate")


@dataclass(frozen=True, init=False, repr=False)
class Target:
    """A machine to tune for. Whatever is left out is taken from this one.

    ```text
    Target()      Target("llvm -mcpu=znver3 -num-cores=2")      Target({"mcpu": "neoverse-n1"})
    Target("cuda")      Target("cuda -arch=sm_90")
    ```

    Records are found by the `key`, which holds what changes the code: `isa`, `core_kind` and
    `num_cores`. `l1_bytes`, `l2_bytes` and `l3_bytes` only guide the cost model, so they are no
    part of it. Nor are the `features`, which follow from the CPU: those of "avx512vnni",
    "avx512bf16", "avxvnni" and "dotprod" that it has. Asking for another with `-mattr` is an error.

    `kind` is "llvm" or "cuda". A GPU also has `arch`, `gpu`, `num_sms`, `max_threads_per_block`,
    `max_shared_memory_per_block`, `bandwidth_gbs` and `clock_mhz`.
    """

    kind: ClassVar[str] = "llvm"
    mcpu: str
    isa: str
    core_kind: str
    num_cores: int
    l1_bytes: int = field(compare=False)
    l2_bytes: int = field(compare=False)
    l3_bytes: int = field(compare=False)
    features: frozenset[str] = field(compare=False)

    def __new__(cls, spec: TargetLike = None) -> Target:
        """An instance of the class for the spec's kind."""
        if cls is Target:
            word = split_spec(spec)["kind"]
            if (kind := "".join(word.partition("/")[:2])) not in _KINDS:
                raise TargetError(f"unknown target kind {word!r:.60}. Choose 'llvm' or 'cuda'.")
            cls = pkgutil.resolve_name(_KINDS[kind])
        return object.__new__(cls)

    def __init__(self, spec: TargetLike = None) -> None:
        options = checked_options(split_spec(spec), _NAMES, _LIMITS)
        is_stored = options.keys() - {"kind", "features"} == {*_STORED_KEYS}
        values = _as_stored(options) if is_stored else _completed(options)
        vars(self).update(values)
        for key, fixed in (("vector-bytes", self.vector_bytes), ("registers", self.registers)):
            if options.get(key, fixed) != fixed:
                raise TargetError(f"{self.isa} has {key}={fixed}. Choose another -isa for that.")

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register."""
        return ISAS[self.isa].vector_bytes

    @property
    def registers(self) -> int:
        """The number of vector registers."""
        return ISAS[self.isa].registers

    @functools.cached_property
    def key(self) -> str:
        """The tuning key, which also parses as a target."""
        kind = f" -core-kind={self.core_kind}" if self.core_kind else ""
        return f"llvm -mcpu={self.mcpu} -isa={self.isa}{kind} -num-cores={self.num_cores}"

    def as_json(self) -> dict[str, Any]:
        """The `features` stand only where the CPU's name misleads, as in some virtual machines."""
        stored = {key: getattr(self, key.replace("-", "_")) for key in _STORED_KEYS}
        if self.features != _implied_features(self.mcpu, self.isa):
            stored["features"] = ",".join(sorted(self.features))
        return {"kind": "llvm", **stored}

    @property
    def _is_emulated(self) -> bool:
        return False

    @property
    def _has_own_memory(self) -> bool:
        return self.kind == "cuda" and not self._is_emulated

    def _runs_cold(self, weight_bytes: int) -> bool:
        """Whether a model's other layers push each layer's weights out of the caches."""
        return self.kind == "llvm" and 2 * weight_bytes > max(self.l3_bytes, _LEAST_CACHE)

    def _under(self, runtime: Runtime | None) -> Target:
        """What really runs the code, and so what a time belongs to."""
        return self

    def _has(self, feature: str) -> bool:
        """Of an extension that is not in our tables, only this machine's CPU can tell."""
        if feature in (self.isa, *ISAS[self.isa].features, *self.features):
            return True
        listed = feature in FEATURES or feature in _AVX2 + _AVX512
        return not listed and self.mcpu == host.cpu_name() and feature in host.features()

    def _require_runnable(self) -> None:
        if self.isa not in supported_isas():
            raise TargetError(
                f"this machine cannot run code for {self}: it lacks {self.isa} "
                f"(it has {', '.join(supported_isas())})"
            )

    def _describe(self) -> dict[str, Any]:
        """The hardware and software that a measurement here is recorded with."""
        return host.describe()

    def __str__(self) -> str:
        return self.key

    def __repr__(self) -> str:
        return f"Target({self.key!r})"


TargetLike: TypeAlias = Target | str | Mapping[str, Any] | None


def as_target(spec: TargetLike) -> Target:
    return spec if isinstance(spec, Target) else Target(spec)


def supported_isas() -> list[str]:
    """The instruction sets that this machine runs, best first."""
    own = {name: isa for name, isa in ISAS.items() if isa.arch == platform.machine()}
    return [name for name, isa in own.items() if host.features().issuperset(isa.features)]


def require_features(features: Collection[str]) -> None:
    """Refuse to run code that uses these extensions on a machine without them."""
    if lacking := sorted(set(features) - host.features()):
        raise TargetError(
            f"this machine cannot run the code: it lacks {', '.join(lacking)}. "
            "ms.build with runtime=ms.Runtime(emulate=True) gives a portable form to check."
        )


def _as_stored(options: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a target that `as_json` wrote. It means the same on every machine."""
    mcpu, isa = options["mcpu"], options["isa"]
    if not _CPU_NAME.fullmatch(mcpu) or mcpu == "native":
        raise TargetError(f"a stored target must name its CPU, unlike {mcpu!r:.60}")
    _check_isa(mcpu, isa, "")
    features = _implied_features(mcpu, isa)
    if "features" in options:
        features = _features_of(isa).intersection(options["features"].split(","))
    keys = set(_STORED_KEYS) - {"vector-bytes", "registers"}
    return {key.replace("-", "_"): options[key] for key in keys} | {"features": features}


def _completed(options: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a target, with what its options leave out taken from this machine."""
    if "features" in options:
        raise TargetError("only a stored target has the key 'features'. Use -mattr.")
    arch = options.get("mtriple", "").split("-")[0].replace("arm64", "aarch64")
    foreign = {"x86_64": "x86-64", "aarch64": "generic"}.get(arch, arch)
    mcpu = options.get("mcpu", foreign if arch not in ("", platform.machine()) else "native")
    native = mcpu in ("native", host.cpu_name())
    if native:
        mcpu, isa, l1, l2 = host.cpu_name(), supported_isas()[0], 32, 512
    elif mcpu == "generic" and (arch or platform.machine()) == "x86_64":
        isa, l1, l2 = _CPUS["x86-64"]
    elif mcpu in _CPUS:
        isa, l1, l2 = _CPUS[mcpu]
    elif "isa" in options and _CPU_NAME.fullmatch(mcpu):
        isa, l1, l2 = "", 32, 512  # a stored target from a CPU newer than our table
    else:
        raise TargetError(f"unknown CPU {mcpu!r}. {suggest(mcpu, _CPUS)}")
    attributes = options.get("mattr", "").split(",")
    isa = options.get("isa", next((v for k, v in _MATTR.items() if k in attributes), isa))
    _check_isa(mcpu, isa, arch)
    features = _features_of(isa) & host.features() if native else _listed_features(mcpu, isa)
    known = (isa, *ISAS[isa].features, *sorted(features))
    if lacking := set(attributes) - {"", *(f"+{name}" for name in known)}:
        raise TargetError(
            f"cannot honour -mattr={min(lacking)}: {mcpu} with {isa} has {', '.join(known)}. "
            f"Choose another -mcpu, or -isa: {', '.join(ISAS)}."
        )
    caches = machine.cache_bytes(machine.cores()[0]) if native else {}
    return {
        "mcpu": mcpu,
        "isa": isa,
        "core_kind": options.get("core-kind", machine.used_core_kinds() if native else ""),
        "num_cores": options.get("num-cores") or min(machine.usable_cores(), MAX_CORES),
        "l1_bytes": options.get("l1-bytes", caches.get(1, l1 << 10)),
        "l2_bytes": options.get("l2-bytes", caches.get(2, l2 << 10)),
        "l3_bytes": options.get("l3-bytes", caches.get(3, 16 << 20)),
        "features": features,
    }


def _check_isa(mcpu: str, isa: str, arch: str) -> None:
    if isa not in ISAS:
        raise TargetError(f"unknown instruction set {isa!r}. {suggest(isa, ISAS)}")
    usual = _CPUS[mcpu][0] if mcpu in _CPUS and mcpu != "generic" else isa
    if len({arch, ISAS[usual].arch, ISAS[isa].arch} - {""}) > 1:
        raise TargetError(f"the CPU {mcpu!r} does not go with {arch or isa}")


def _features_of(isa: str) -> frozenset[str]:
    return frozenset(name for name, feature in FEATURES.items() if isa in feature.isas)


def _listed_features(mcpu: str, isa: str) -> frozenset[str]:
    return frozenset(name for name in _features_of(isa) if mcpu in FEATURES[name].cpus.split())


def _implied_features(mcpu: str, isa: str) -> frozenset[str]:
    """What a stored target has unless it says otherwise. A CPU newer than our table has all."""
    return _listed_features(mcpu, isa) if mcpu in _CPUS else _features_of(isa)


def split_spec(spec: TargetLike) -> dict[str, Any]:
    """The options of a target of any kind, with "-" between the words of a key."""
    if isinstance(spec, Target):
        spec = spec.as_json()
    if isinstance(spec, str):
        if len(spec) > _MAX_TEXT:
            raise TargetError(f"a target has at most {_MAX_TEXT} characters")
        kind, *flags = re.sub(r"(\s-[\w-]+)\s+(?=\w)", r"\1=", spec).split() or [""]
        spec = {"kind": kind} | dict(flag.lstrip("-").partition("=")[::2] for flag in flags)
    if not isinstance(spec, Mapping | None):
        raise TargetError(f"a target is a string or a dict, not {spec!r:.60}")
    options = {str(key).replace("_", "-"): value for key, value in (spec or {}).items()}
    return options | {"kind": str(options.get("kind", "llvm"))}


def checked_options(
    given: Mapping[str, Any], names: Collection[str], limits: Mapping[str, int]
) -> dict[str, Any]:
    """The keys in `names` take plain names, and those in `limits` take numbers up to theirs."""
    options: dict[str, Any] = {}
    for key, value in given.items():
        if key in _RUNTIME_KEYS:
            raise TargetError(
                f"{key!r} is a run-time option, not part of the target. "
                "Pass it as runtime=ms.Runtime(...), or as --pin, --spin-us or --emulate."
            )
        if key not in names and key not in limits:
            raise TargetError(f"unknown target key {key!r}. {suggest(key, [*names, *limits])}")
        if limit := limits.get(key):
            if not re.fullmatch(r"[0-9]{1,13}", str(value)) or not 1 <= int(value) <= limit:
                raise TargetError(f"{key} must be a whole number in 1..{limit}, not {value!r:.60}")
            options[key] = int(value)
            continue
        options[key] = ",".join(map(str, value)) if isinstance(value, list) else value
        if not isinstance(options[key], str) or not _PLAIN_NAME.fullmatch(options[key]):
            raise TargetError(f"{key} must be a plain name, not {value!r:.60}")
    return options
