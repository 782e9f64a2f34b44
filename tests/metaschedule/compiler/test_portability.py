"""Reading and scoring records needs neither LLVM nor Linux, and running no optional name of os."""

import json
import subprocess
import sys

import metaschedule as ms
from metaschedule import ops

WITHOUT = """
import os, signal, sys
import asyncio, concurrent.futures.thread, numpy.random, threadpoolctl
optional = ("sched_", "memfd", "O_PATH", "O_TMPFILE", "pidfd", "eventfd", "sysconf")
for name in dir(os):
    if name.startswith(optional):
        delattr(os, name)
"""
READ = """
sys.modules["llvmlite"] = sys.modules["fcntl"] = None
del signal.SIGRTMIN, os.register_at_fork
import json
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.schedule.trace import Trace
from metaschedule.core.candidate import Candidate
from metaschedule.compiler.space.design import design_space
from metaschedule.compiler.target import Target
from metaschedule.core import host
vars(host).clear()  # any question to this machine fails
found = []
for workload, trace, target in json.load(sys.stdin):
    workload, target = Workload.from_json(workload), Target(target)
    candidate = Candidate(workload, Trace.from_json(trace), target)
    default = design_space(workload, target).default()
    found.append([candidate.key, candidate.plan.estimate(), default.key])
print(json.dumps(found))
"""
RUN = """
import metaschedule as ms
workload = ms.ops.matmul(64, 64, 64)
ms.export(workload, sys.argv[1])
kernels = ms.build(workload), *ms.load(sys.argv[1]).values()
print([float(each(*numpy.ones((2, 64, 64), "float32")).mean()) for each in kernels])
"""


def printed(script, *arguments, given=None):
    command = [sys.executable, "-c", WITHOUT + script, *arguments]
    return json.loads(subprocess.check_output(command, input=json.dumps(given), text=True))


def test_this_machines_own_records_are_planned_without_llvm_or_asking_it():
    workloads = [ops.matmul(32, 32, 64, dtype="int8"), ops.attention(2, 128, 16, True)]
    candidates = [ms.design_space(each).default() for each in workloads]
    stored = [[e.workload.as_json(), e.trace.as_json(), e.target.as_json()] for e in candidates]
    assert printed(READ, given=stored) == [[e.key, e.plan.estimate(), e.key] for e in candidates]


def test_kernels_run_without_the_optional_names_of_os(tmp_path):
    assert printed(RUN, tmp_path / "kernels.o") == [64, 64]
