"""`ms.suite`: named lists of workloads."""

from __future__ import annotations

import functools
import gzip
import json
from collections.abc import Iterable
from importlib import resources
from typing import Any

from metaschedule import ops
from metaschedule.compiler.ir.samples import with_safe_indices
from metaschedule.compiler.ir.workload import Workload
from metaschedule.core.errors import ArgumentError, PluginError
from metaschedule.core.plugins import resolve

MODEL_TASKS = "model_tasks.json.gz"  # written by experiments/datasets/model_suites.py


def suite(name: str) -> list[Workload]:
    """The workloads of a suite: a name such as "twelve" or "models", or `file.py:function`."""
    if not isinstance(name, str):
        raise ArgumentError(f"a suite is given by its name, such as 'twelve', not {name!r:.60}")
    found, options = resolve("suite", name)
    given = found(**options) if callable(found) else found
    workloads = list(given) if isinstance(given, Iterable) else []
    if not workloads or not all(isinstance(each, Workload) for each in workloads):
        raise PluginError(f"the suite {name} must give a list of workloads, not {given!r:.60}")
    return workloads


def twelve() -> list[Workload]:
    """The operators of TVM MetaSchedule's benchmark."""
    return [make() for make in ops.BENCHMARKS.values()]


def models() -> list[Workload]:
    """The distinct tasks of seven pretrained models."""
    return list(dict.fromkeys(each for name in _stored() for each in _tasks(name)))


def _tasks(model: str) -> list[Workload]:
    return [with_safe_indices(Workload.from_json(each)) for each in _stored()[model]]


@functools.cache
def _stored() -> Any:
    return json.loads(gzip.decompress((resources.files(__package__) / MODEL_TASKS).read_bytes()))


bert_base = functools.partial(_tasks, "bert-base")
distilgpt2 = functools.partial(_tasks, "distilgpt2")
minilm = functools.partial(_tasks, "minilm")
resnet_50 = functools.partial(_tasks, "resnet-50")
smollm2_135m = functools.partial(_tasks, "smollm2-135m")
vit_base = functools.partial(_tasks, "vit-base")
whisper_tiny = functools.partial(_tasks, "whisper-tiny")
