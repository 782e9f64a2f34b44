"""A framework for research on tensor-program tuning.

The names listed here, and those of `te`, `ops` and `testing`, are public. The rest may change.
"""

import importlib
from typing import Any

from metaschedule.version import __version__

_HOMES = {
    "errors": "ArgumentError BuildError DatabaseError FormatError InvalidCandidate MetaScheduleError "
    "PluginError ScheduleError TargetError TuningError WorkloadError",
    "database.record": "Record",
    "database.database": "Database",
    "ir.arg_info": "ArgInfo ScalarInfo TensorInfo",
    "ir.workload": "Workload",
    "measurement.interfaces": "Build Builder Measurement Runner",
    "measurement.trials": "measure",
    "measurement.builder": "LocalBuilder",
    "measurement.runner": "LocalRunner",
    "measurement.cluster": "DaskBuilder DaskRunner",
    "schedule.trace": "Trace",
    "schedule.schedule": "Schedule",
    "plan.plan": "Plan",
    "space.base": "Choice Space",
    "space.candidate": "Candidate",
    "space.design": "design_space union",
    "space.rules": "ScheduleRule default_rules",
    "runtime.compile": "build compile",
    "runtime.kernel": "Kernel",
    "runtime.export": "export load",
    "target": "Runtime Target",
    "tuning.interfaces": "Callback CostModel FeatureExtractor SearchContext SearchStrategy Task TaskScheduler",
    "tuning.plugins": "load_plugin",
    "tuning.tune": "tune TuneResult",
    "graph.graph": "Graph",
    "graph.from_onnx": "from_onnx",
    "graph.combine": "combine_parallel combine_parallel_dense",
    "research.replay": "ReplaySpace",
    "research.compare": "compare",
    "research.collect": "collect",
    "research.score": "score",
    "research.report": "report",
}


__all__ = [name for names in _HOMES.values() for name in names.split()]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"metaschedule.{module}"), name)
    raise AttributeError(name)
