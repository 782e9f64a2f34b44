"""Time rival functions in turns, so that a machine's drift hits them all alike.

Each library lives in a `Host`, a process of its own that is stopped outside its turns. So no
thread pool spins while another is timed, and no two copies of LLVM or OpenMP meet. The samples of
a turn are taken as the tuner takes them, but are longer.
"""

import contextlib
import importlib
import itertools
import math
import os
import signal
import statistics
import subprocess
import sys
import time
import timeit
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple

import numpy as np

from metaschedule.measurement import sampling

SAMPLE_SECONDS = 0.005
SAMPLES_PER_TURN = 3
_CORES = sorted(os.sched_getaffinity(0))  # before any library binds a thread


class Side(NamedTuple):
    """`time(n)` makes n calls back to back, and gives the seconds of one. `output` is checked."""

    time: Callable[[int], float]
    output: np.ndarray | None = None


def from_python(function, output):
    return Side(lambda calls: timeit.timeit(function, number=calls) / calls, output)


def aligned(shape):
    """Every library gets its arrays from here, so that alignment and page size are the same."""
    count = int(np.prod(shape))
    raw = np.zeros(count + 16, np.float32)
    first = -raw.ctypes.data % 64 // 4
    return raw[first : first + count].reshape(shape)


def arguments(shapes):
    """Inputs that are the same in every process, and an output. `shapes` ends with the output's."""
    rng = np.random.default_rng(0)
    *inputs, output = map(aligned, shapes)
    for array in inputs:
        rng.standard_normal(dtype=np.float32, out=array)
    output[...] = np.nan
    return inputs, output


class Host:
    """A process that runs the functions of one module of `experiments` with `threads` threads."""

    def __init__(self, module, threads):
        self.module = module
        self._pipe, theirs = Pipe()
        names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TVM_NUM_THREADS")
        settings = dict.fromkeys(names, str(threads))
        # PyTorch allocates most outputs in each call. Spare it the page faults of fresh memory.
        settings |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, module, str(theirs.fileno())],
            cwd=Path(__file__).resolve().parents[2],
            env=os.environ | settings,
            pass_fds=[theirs.fileno()],
            process_group=0,  # Linux ends a stopped group when its parent dies
        )
        theirs.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pipe.close()
        self._process.send_signal(signal.SIGCONT)
        self._process.wait()

    def _request(self, *request):
        self._process.send_signal(signal.SIGCONT)
        self._pipe.send(request)
        error, result = self._pipe.recv()
        self._process.send_signal(signal.SIGSTOP)
        if error:
            raise RuntimeError(f"in the process of {self.module}:\n{error}")
        return result

    def call(self, function, *args):
        """The result of the module's `function`."""
        return self._request("call", function, args)

    def load(self, function, *args):
        """Entrants for the sides that the module's `function` gives by name; earlier ones go."""
        outputs = self._request("load", function, args)
        return {name: Entrant(self, name, output) for name, output in outputs.items()}


class Entrant(NamedTuple):
    host: Host
    name: str
    output: np.ndarray | None

    def turn(self):
        return self.host._request("turn", self.name, ())


class Local:
    """An entrant in this process. A pause lets the threads of the one before stop spinning."""

    def __init__(self, function):
        self._side, self._estimates = from_python(function, None), {}

    def turn(self):
        time.sleep(0.1)
        return _turn(self._side, self._estimates, None)


def check_agreement(entrants, reference):
    """Stop unless every output is that of `reference`, give or take the order of its sums."""
    expected = entrants[reference].output
    slack = 1e-4 * np.sqrt(np.mean(np.square(expected, dtype=np.float64)))
    for name, entrant in entrants.items():
        found = entrant.output
        if found is not None and not (
            found.shape == expected.shape and np.allclose(found, expected, rtol=1e-4, atol=slack)
        ):
            raise AssertionError(f"the result of {name} is not that of {reference}")


def alternate(entrants, seconds, least=5, most=25):
    """Raw times by name, from `least` to `most` rounds in shuffled order, for about `seconds`."""
    names, rng = list(entrants), np.random.default_rng(0)
    times = {name: [] for name in names}
    deadline = time.perf_counter() + seconds
    for done in itertools.count():
        if done >= most or (done >= least and time.perf_counter() > deadline):
            return times
        for place in rng.permutation(len(names)):
            times[names[place]] += entrants[names[place]].turn()


def fastest_way(times, library):
    """The name, among those that start with `library`, with the least median."""
    ways = {name: median for name, median in medians(times).items() if name.startswith(library)}
    return min(ways, key=ways.get, default=None)


def medians(times):
    return {name: statistics.median(raw) for name, raw in times.items()}


@contextlib.contextmanager
def _threads_apart():
    """Keep the calling thread on the first core, and deal the others to the rest.

    Threads that continue together may land on one core, where those that wait for each other by
    spinning lose whole time slices. That would be a fault of this harness, not of their library.
    """
    first, *others = _CORES
    masks, rest = {}, itertools.cycle(others or [first])
    for thread in sorted(map(int, os.listdir("/proc/self/task"))):
        with contextlib.suppress(ProcessLookupError):  # a library may end a thread at any time
            masks[thread] = os.sched_getaffinity(thread)
            os.sched_setaffinity(thread, {first if thread == os.getpid() else next(rest)})
    try:
        yield
    finally:
        for thread, mask in masks.items():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, mask)


def _turn(side, estimates, name):
    """Warm the caches and wake the threads, then take a few samples."""
    first = min(side.time(1), estimates.get(name, math.inf))
    count = SAMPLES_PER_TURN if first < 10 * SAMPLE_SECONDS else 1
    samples = sampling.fixed(side.time, first, count, SAMPLE_SECONDS)
    estimates[name] = min(samples)
    return samples


def _serve(module, pipe):
    sides, estimates = {}, {}
    while True:
        kind, name, args = pipe.recv()
        try:
            if kind == "turn":
                with _threads_apart():
                    result = _turn(sides[name], estimates, name)
            else:
                result = getattr(importlib.import_module(f"experiments.{module}"), name)(*args)
            if kind == "load":
                sides, estimates = result, {}
                result = {name: side.output for name, side in sides.items()}
        except Exception:
            pipe.send((traceback.format_exc(), None))
        else:
            pipe.send((None, result))


if __name__ == "__main__":
    try:
        _serve(sys.argv[1], Connection(int(sys.argv[2])))
    except (EOFError, ConnectionError):
        sys.exit()
