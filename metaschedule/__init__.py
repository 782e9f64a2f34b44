"""A framework for research on tensor-program tuning.

The names listed here, and those of `te`, `ops`, `rules`, `types` and `testing`, are public.
"""

from metaschedule import ops, rules, te, topi, types
from metaschedule.compiler import kind as _tensor_programs  # noqa: F401  (registers itself)
from metaschedule.compiler.intrinsics.base import Intrinsic
from metaschedule.compiler.ir.arg_info import ArgInfo, ScalarInfo, TensorInfo
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.plan.plan import Plan
from metaschedule.compiler.runtime.kernel import Kernel
from metaschedule.compiler.schedule.plugin_primitives import primitive
from metaschedule.compiler.schedule.rewriting import ScheduleView
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Trace
from metaschedule.compiler.space.design import design_space, union
from metaschedule.compiler.space.rule_sets import default_rules, wide_rules
from metaschedule.compiler.suites import suite
from metaschedule.compiler.target import Target
from metaschedule.core.candidate import Candidate
from metaschedule.core.choice import Choice
from metaschedule.core.errors import (
    ArgumentError,
    BuildError,
    DatabaseError,
    DeviceError,
    FormatError,
    InvalidCandidate,
    MetaScheduleError,
    PluginError,
    ScheduleError,
    TargetError,
    TuningError,
    WorkloadError,
)
from metaschedule.core.plugins import load_plugin
from metaschedule.core.record import Record
from metaschedule.core.runtime import Runtime
from metaschedule.core.space import Space
from metaschedule.database.database import Database
from metaschedule.database.files import replacing
from metaschedule.measurement.cluster import DaskBuilder, DaskRunner
from metaschedule.measurement.interfaces import Build, Builder, Measurement, Runner
from metaschedule.measurement.local import LocalBuilder, LocalRunner
from metaschedule.measurement.trials import measure
from metaschedule.models.deploy.compile import build, compile
from metaschedule.models.deploy.export import export, load
from metaschedule.models.graph.combine import combine_parallel, combine_parallel_dense
from metaschedule.models.graph.graph import Graph
from metaschedule.models.onnx.from_onnx import from_onnx
from metaschedule.models.pytorch.from_torch import from_torch
from metaschedule.problems.datasets import dataset
from metaschedule.problems.kernel_tuner import from_kernel_tuner
from metaschedule.problems.parameters import Permutation
from metaschedule.problems.problem import Problem
from metaschedule.problems.replay import ReplaySpace
from metaschedule.problems.tables import replay_spaces
from metaschedule.problems.tvm.problem import from_tvm
from metaschedule.research.collect import collect
from metaschedule.research.compare import compare
from metaschedule.research.comparison import Comparison
from metaschedule.research.report import report
from metaschedule.research.score import score
from metaschedule.rules import ScheduleRule
from metaschedule.tuning.interfaces import (
    Callback,
    CostModel,
    FeatureExtractor,
    SearchContext,
    SearchStrategy,
    Task,
    TaskScheduler,
)
from metaschedule.tuning.sources import Source
from metaschedule.tuning.tune import tune
from metaschedule.tuning.tuner import TuneResult
from metaschedule.version import __version__

__all__ = [
    "ArgInfo",
    "ArgumentError",
    "Build",
    "BuildError",
    "Builder",
    "Callback",
    "Candidate",
    "Choice",
    "Comparison",
    "CostModel",
    "DaskBuilder",
    "DaskRunner",
    "Database",
    "DatabaseError",
    "DeviceError",
    "FeatureExtractor",
    "FormatError",
    "Graph",
    "Intrinsic",
    "InvalidCandidate",
    "Kernel",
    "LocalBuilder",
    "LocalRunner",
    "Measurement",
    "MetaScheduleError",
    "Permutation",
    "Plan",
    "PluginError",
    "Problem",
    "Record",
    "ReplaySpace",
    "Runner",
    "Runtime",
    "ScalarInfo",
    "Schedule",
    "ScheduleError",
    "ScheduleRule",
    "ScheduleView",
    "SearchContext",
    "SearchStrategy",
    "Source",
    "Space",
    "Target",
    "TargetError",
    "Task",
    "TaskScheduler",
    "TensorInfo",
    "Trace",
    "TuneResult",
    "TuningError",
    "Workload",
    "WorkloadError",
    "__version__",
    "build",
    "collect",
    "combine_parallel",
    "combine_parallel_dense",
    "compare",
    "compile",
    "dataset",
    "default_rules",
    "design_space",
    "export",
    "from_kernel_tuner",
    "from_onnx",
    "from_torch",
    "from_tvm",
    "load",
    "load_plugin",
    "measure",
    "ops",
    "primitive",
    "replacing",
    "replay_spaces",
    "report",
    "rules",
    "score",
    "suite",
    "te",
    "topi",
    "tune",
    "types",
    "union",
    "wide_rules",
]  # fmt: skip
