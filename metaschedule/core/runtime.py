"""How a kernel runs. It is recorded with each time, but keys no record."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from metaschedule.core.errors import TargetError, suggest

_MAX_SPIN_US = 10_000_000


@dataclass(frozen=True)
class Runtime:
    """Options that change how a kernel runs, but not which schedule is best.

    `pin` binds each of the pool's threads to a core. An idle thread spins for `spin_us`
    microseconds before it sleeps. `emulate` runs a GPU's kernels on the CPU, thread by thread,
    and another CPU's on this one, with intrinsics in their portable form.
    """

    pin: bool = False
    spin_us: int = 300
    emulate: bool = False

    def __post_init__(self) -> None:
        for name, value in (("pin", self.pin), ("emulate", self.emulate)):
            if not isinstance(value, bool):
                raise TargetError(f"{name} must be True or False, not {value!r:.60}")
        if type(self.spin_us) is not int or not 0 <= self.spin_us <= _MAX_SPIN_US:
            raise TargetError(f"spin_us must be a whole number in 0..{_MAX_SPIN_US}")

    def as_json(self) -> dict[str, Any]:
        """`emulate` stands only where it is set, so that stored settings still compare equal."""
        return {k: v for k, v in dataclasses.asdict(self).items() if v or k != "emulate"}


def as_runtime(spec: Runtime | Mapping[str, Any] | None) -> Runtime:
    if isinstance(spec, Runtime):
        return spec
    if not isinstance(spec, Mapping | None):
        raise TargetError(f"a runtime is an ms.Runtime or a dict, not {spec!r:.60}")
    known = dataclasses.asdict(Runtime())
    for key in spec or {}:
        if key not in known:
            raise TargetError(f"unknown run-time option {key!r}. {suggest(key, known)}")
    return Runtime(**(spec or {}))
