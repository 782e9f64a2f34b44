"""The types of what public calls return, for annotations and `isinstance`. Users make none."""

from metaschedule.compiler.plan.gpu.profile import GpuAccess, GpuProfile, LaunchProfile
from metaschedule.compiler.plan.plan import PlanBuffer, PlanLoop
from metaschedule.compiler.plan.profile import Access, Profile
from metaschedule.compiler.schedule.chains import Chain, Link
from metaschedule.compiler.schedule.queries import CopyInfo, IntrinsicInfo, RegionInfo
from metaschedule.compiler.schedule.rewriting import Definition
from metaschedule.compiler.schedule.trace import Block, Factor, Handle, Instruction, Loop
from metaschedule.compiler.schedule.views import AccessInfo, AxisInfo, BlockInfo, LoopInfo
from metaschedule.models.deploy.cache import Cache
from metaschedule.models.deploy.compiled_graph import CompiledGraph, OperatorTime, OperatorTimes
from metaschedule.problems.arrays import Arrays
from metaschedule.problems.datasets import Dataset
from metaschedule.problems.foreign import ForeignTarget, ForeignWorkload
from metaschedule.problems.tvm.problem import TvmProblem
from metaschedule.research.comparison import Summary
from metaschedule.research.score_table import ScoreRows

__all__ = [
    "Access",
    "AccessInfo",
    "Arrays",
    "AxisInfo",
    "Block",
    "BlockInfo",
    "Cache",
    "Chain",
    "CompiledGraph",
    "CopyInfo",
    "Dataset",
    "Definition",
    "Factor",
    "ForeignTarget",
    "ForeignWorkload",
    "GpuAccess",
    "GpuProfile",
    "Handle",
    "Instruction",
    "IntrinsicInfo",
    "LaunchProfile",
    "Link",
    "Loop",
    "LoopInfo",
    "OperatorTime",
    "OperatorTimes",
    "PlanBuffer",
    "PlanLoop",
    "Profile",
    "RegionInfo",
    "ScoreRows",
    "Summary",
    "TvmProblem",
]  # fmt: skip
