"""The rules for GPUs. None of them knows an operator by name.

The default and the wide space have the same rules. The default's options have priors, and it tiles
whole groups of axes; the wide one has more options, all equally likely, for each axis by itself.
"""

from __future__ import annotations

from metaschedule.compiler.space.gpu.pipelines import Pipelines
from metaschedule.compiler.space.gpu.stages import Epilogue, Rfactor
from metaschedule.compiler.space.gpu.tensor_cores import TensorCores
from metaschedule.compiler.space.gpu.threads import Threads
from metaschedule.compiler.space.gpu.tiling import SharedTiling
from metaschedule.compiler.space.rules import fusion
from metaschedule.compiler.space.rules.base import ScheduleRule
from metaschedule.compiler.space.rules.options import RuleOptions
from metaschedule.compiler.space.wide import stages


def gpu_rules(options: RuleOptions, wide: bool) -> list[ScheduleRule]:
    inline = stages.Inline(options) if wide else fusion.Inline()
    rules = Epilogue, Rfactor, TensorCores, SharedTiling, Threads, Pipelines
    return [inline, *[rule(options, wide) for rule in rules]]
