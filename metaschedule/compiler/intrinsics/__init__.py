"""Instructions that `tensorize` maps reductions onto. Each module here defines some."""

from metaschedule.compiler.intrinsics import arm, nvidia, x86
from metaschedule.compiler.intrinsics.base import BUILT_IN, INTRINSICS

__all__ = ["arm", "nvidia", "x86"]
BUILT_IN.update(INTRINSICS)
