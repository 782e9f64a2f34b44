"""Child processes that run our functions, and may crash or hang without harm.

They start with `subprocess`, so a script needs no `__main__` guard. They are shared by all builders
and runners of the process, and end when it does, however it ends.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from metaschedule.core import host
from metaschedule.core.errors import MetaScheduleError, TuningError
from metaschedule.measurement.core_locks import FOLDER_VARIABLE

_BOOT = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as w; w.serve(int(sys.argv[1]))"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_ONE_THREAD["OMP_PROC_BIND"] = "false"
_NO_LOCKS = {FOLDER_VARIABLE: ""}  # a worker acts in its parent's turn, and would wait for it
_START_SECONDS = 300
_JOBS_PER_LIFE = 5000  # LLVM keeps a little of every module
_OUTPUT_SHOWN = 400  # the last characters that a process printed before it died


class Failure(Exception):
    """A job gave no result. `status` is "crash" or "timeout"."""

    def __init__(self, cause: str, status: str = "crash") -> None:
        super().__init__(cause)
        self.status = status


class Worker:
    """One process at a time: after a failure, `start` begins another.

    `state` is for the caller to note what the present process holds. Without `all_threads`,
    numerical libraries keep to one thread there.
    """

    def __init__(self, all_threads: bool = False) -> None:
        self._variables = {} if all_threads else _ONE_THREAD
        self.state: Any = None
        self._process: subprocess.Popen[bytes] | None = None
        self._cores: list[int] = []
        self._jobs = 0
        self.most_jobs: float = _JOBS_PER_LIFE
        self._busy = False

    def start(self) -> None:
        """Start a process unless the present one is fit for more jobs. This does not wait."""
        fit = self._jobs < self.most_jobs and not self._busy and self._cores == host.cores()
        if fit and self._process is not None and self._process.poll() is None:
            return
        self.stop()
        self.connection, theirs = Pipe()
        self._output = open(host.memory_file("output"), "r+b")  # noqa: SIM115
        path = [*map(os.path.abspath, sys.path), str(Path(__file__).parents[2])]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(theirs.fileno()), *path],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                env=os.environ | self._variables | _NO_LOCKS,
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )
        self._cores, self._jobs, self._busy = host.cores(), 0, False

    def send(self, function: Callable[..., Any], *arguments: Any) -> None:
        message = pickle.dumps((function, arguments))
        if not self._jobs:  # a new process first says that it is ready
            try:
                self.receive(_START_SECONDS)
            except Failure as failure:
                raise TuningError(f"cannot start a worker process: {failure}") from None
        self._busy = True
        self._jobs += 1
        with contextlib.suppress(ConnectionError):  # `receive` says what became of it
            self.connection.send_bytes(message)

    def receive(self, timeout: float) -> Any:
        """The job's result. An error of ours is raised as it is, any other as a `Failure`."""
        try:
            if not self.connection.poll(timeout):
                raise Failure(f"no result within {timeout:.3g} s", "timeout")
            result = self.connection.recv()
        except (EOFError, OSError):
            raise Failure(self._cause_of_death()) from None
        except BaseException:
            self.stop()
            raise
        self._busy = False
        if isinstance(result, MetaScheduleError | Failure):
            raise result
        return result

    def call(self, timeout: float, function: Callable[..., Any], *arguments: Any) -> Any:
        self.send(function, *arguments)
        return self.receive(timeout)

    def stop(self) -> None:
        if self._process is not None:
            if self._process.returncode is None or self._busy:  # else its id may be reused
                with contextlib.suppress(OSError):
                    os.killpg(self._process.pid, signal.SIGKILL)  # and what it has started
            self._process.wait()
            self._release()

    def _release(self) -> None:
        self._process = self.state = None
        self.connection.close()
        self._output.close()

    def _cause_of_death(self) -> str:
        assert self._process is not None
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode or 0
        self._output.seek(0)
        output = self._output.read().decode(errors="replace").strip()[-_OUTPUT_SHOWN:]
        self.stop()
        how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"
        return f"the worker process ended with {how}" + (f": {output}" if output else "")


_workers: dict[tuple[str, int], Worker] = {}
_turn = threading.RLock()


@contextlib.contextmanager
def borrowed(role: str, count: int = 1, all_threads: bool = False) -> Iterator[list[Worker]]:
    """Started workers. No other thread builds or times while they are borrowed."""
    with _turn:
        workers = [_workers.setdefault((role, n), Worker(all_threads)) for n in range(count)]
        for each in workers:
            each.start()
        try:
            yield workers
        except BaseException:
            for each in workers:
                if each._busy:
                    each.stop()
            raise


def _disown() -> None:
    """A forked child starts workers of its own, and must not keep its parent's alive."""
    global _turn
    _turn = threading.RLock()
    for each in _workers.values():
        if each._process is not None:
            each._process.returncode = 0  # not ours to wait for
            each._release()
    _workers.clear()


if hasattr(os, "register_at_fork"):  # a system without it has no fork either
    os.register_at_fork(after_in_child=_disown)


@atexit.register
def _stop_all() -> None:
    for each in _workers.values():
        each.stop()


def serve(descriptor: int) -> None:
    """The worker's main loop: receive a job, run it, and send its result."""

    # Unlike PR_SET_PDEATHSIG, the socket outlives the thread that started us.
    def end_with_parent() -> None:
        watcher = select.poll()
        watcher.register(descriptor, select.POLLHUP)
        watcher.poll()
        os.killpg(0, signal.SIGKILL)

    os.set_inheritable(descriptor, False)  # a job's child would keep it open after our end
    threading.Thread(target=end_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    result: Any = "ready"
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send(result)
            message = connection.recv_bytes()
            try:
                function, arguments = pickle.loads(message)
                result = function(*arguments)
            except MetaScheduleError as error:
                result = error
            except Exception as error:  # as text, since the parent may be unable to unpickle it
                result = Failure(f"{type(error).__name__}: {error}")
    os._exit(0)
