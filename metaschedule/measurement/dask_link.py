"""The connection to a Dask cluster: who its workers are, and running jobs on them."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import math
import pickle
import pkgutil
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeAlias

from metaschedule.core.errors import ArgumentError, PluginError, TargetError, TuningError
from metaschedule.core.tunable import KINDS, Device, Kind
from metaschedule.version import __version__

Job: TypeAlias = Callable[[Sequence[Any]], list[Any]]  # gives a result for each item
_Devices: TypeAlias = dict[type, list[Device]]  # of a worker, by the class of their `Kind`
Where: TypeAlias = tuple[Any, Kind] | tuple[()]  # a target and its kind, or any worker

_PATIENCE = 5.0  # seconds, for a scheduler to answer and for a worker to join or restart
POLL = 0.5
# A task costs a round trip, so it should be large. But its results arrive together, and are lost
# together with its worker.
_LARGEST_CHUNK = 8
# The standard library is asked, since another version may lack any function of ours.
_VERSION = pkgutil.resolve_name, "metaschedule:__version__"
_clients: dict[str, Any] = {}


@dataclasses.dataclass(eq=False)
class Chunk:
    """A part of a batch, and the workers that its task may run on."""

    items: Sequence[Any]
    packed: bytes
    where: Where
    workers: Collection[str] = ()
    future: Any = None
    results: list[Any] | None = None


def split(items: Sequence[Any], workers: int, most: int = _LARGEST_CHUNK) -> list[Sequence[Any]]:
    """Even parts of at most `most` items, as many for each worker."""
    count = workers * math.ceil(len(items) / workers / min(most, _LARGEST_CHUNK))
    cuts = [len(items) * part // max(count, 1) for part in range(count + 1)]
    return [items[low:high] for low, high in itertools.pairwise(cuts) if low < high]


class Cluster:
    def __init__(self, cluster: Any) -> None:
        self._client = _connect(cluster)
        self.address: str = self._client.scheduler.address
        self._known: dict[str, _Devices] = {}
        try:
            with self._connected():
                version = self._client.run_on_scheduler(*_VERSION)
        except ImportError as error:
            version = error
        _check_version(f"the scheduler at {self.address}", version)  # it unpickles the tasks too

    def machines(self, target: Any = None, kind: Kind | None = None) -> dict[str, _Devices]:
        """The workers that are there now and fit a `kind`'s target. There is at least one."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            present = self._present()
            if found := _fitting(present, target, kind):
                return found
            may_return = _fitting(self._known, target, kind)
            if (may_return or not present) and time.monotonic() < deadline:
                time.sleep(POLL)
            elif present:
                kinds = sorted({e.target.key for own in present.values() for e in own[type(kind)]})
                raise TargetError(
                    f"no worker at {self.address} matches {target}. They are {kinds}."
                )
            else:
                raise TuningError(
                    f"the Dask scheduler at {self.address} has no workers. "
                    f"Start one with `dask worker {self.address}`, and run this again."
                )

    def targets(self, kind: Kind) -> dict[str, Any]:
        """The workers' own targets, by their keys."""
        own = (e.target for each in self.machines().values() for e in each[type(kind)][:1])
        return {target.key: target for target in own}

    def map(
        self,
        job: Job,
        items: Sequence[Any],
        where: Where,
        failure: Callable[[str], Any],
        together: bool = False,
    ) -> Iterator[Any]:
        """Start `job` on chunks of `items` now, and give its results in order as they come."""
        workers = set(self.machines(*where))
        parts = [items] if together else split(items, len(workers))
        chunks = self.submit(job, parts, where, workers)
        return (each for chunk in chunks for each in self.collect(chunk, failure))

    def submit(
        self, job: Job, parts: Sequence[Sequence[Any]], where: Where, workers: set[str]
    ) -> list[Chunk]:
        """Start a task for each part, in one message."""
        # As bytes, which Dask neither searches for keys nor unpickles on the scheduler.
        chunks = [Chunk(part, pickle.dumps((job, part)), where) for part in parts]
        self._start(chunks, workers)
        return chunks

    def prefetch(self, chunks: Sequence[Chunk]) -> None:
        """Get the results of ended tasks in one round trip. Errors are left to `collect`."""
        if good := [chunk for chunk in chunks if chunk.future.status == "finished"]:
            futures = [chunk.future for chunk in good]
            gather = functools.partial(self._client.gather, futures, asynchronous=True)
            with contextlib.suppress(Exception):
                for chunk, results in zip(good, self._client.sync(gather, callback_timeout=POLL)):
                    chunk.results = results

    def collect(self, chunk: Chunk, failure: Callable[[str], Any]) -> list[Any]:
        """Wait for a chunk's results. `failure(cause)` stands in for those that Dask gives up."""
        from distributed import KilledWorker

        while chunk.results is None:
            try:
                chunk.results = chunk.future.result(timeout=POLL)
            except KilledWorker as error:
                cause = f"{error.allowed_failures + 1} workers were lost while they had this trial"
                chunk.results = [failure(cause) for _ in chunk.items]
            except TimeoutError:
                self.move_stranded([chunk])
            except CancelledError as error:
                raise self._lost(error) from None
        chunk.future.release()  # or Dask would repeat the task if its worker were lost later
        return chunk.results

    def move_stranded(self, chunks: Collection[Chunk]) -> list[Chunk]:
        """Dask would wait for ever for lost addresses; a restarted worker has a new one."""
        present = self._addresses()
        stranded = [chunk for chunk in chunks if present.isdisjoint(chunk.workers)]
        for chunk in stranded:
            chunk.future.release()
            self._start([chunk], set(self.machines(*chunk.where)))
        return stranded

    def _start(self, chunks: Sequence[Chunk], workers: set[str]) -> None:
        keys = [f"metaschedule-{uuid.uuid4().hex}" for _ in chunks]
        packed = [chunk.packed for chunk in chunks]
        with self._connected():
            futures = self._client.map(_unpack_and_run, packed, key=keys, workers=sorted(workers))
        for chunk, future in zip(chunks, futures):
            chunk.workers, chunk.future = workers, future

    def _addresses(self) -> set[str]:
        with self._connected():
            return set(self._client.nthreads())

    def _present(self) -> dict[str, _Devices]:
        addresses = self._addresses()
        if new := sorted(addresses - self._known.keys()):
            versions = self._ask(new, *_VERSION)
            for address, version in versions.items():
                _check_version(f"the worker at {address}", version)
            for address, machine in self._ask(list(versions), _describe).items():
                if isinstance(machine, Exception):
                    raise machine
                self._known[address] = machine
        return {at: self._known[at] for at in sorted(addresses & self._known.keys())}

    def _ask(self, workers: list[str], function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        """Each worker's answer or exception. One that has just been lost is left out."""
        with self._connected():
            answers = self._client.run(function, *args, workers=workers, on_error="return")
        return {at: answer for at, answer in answers.items() if not isinstance(answer, OSError)}

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        if self._client.status != "running":
            raise self._lost(f"the client is {self._client.status}")
        try:
            yield
        except OSError as error:
            raise self._lost(error) from None

    def _lost(self, cause: object) -> TuningError:
        return TuningError(
            f"lost the Dask scheduler at {self.address} ({cause}). "
            "What was measured is stored: run this again to resume."
        )


def _fitting(workers: dict[str, _Devices], target: Any, kind: Kind | None) -> dict[str, _Devices]:
    """Those whose own target it is, or else those that can measure for it."""
    if target is None:
        return workers
    offers = {address: each[type(kind)] for address, each in workers.items()}
    exact = [address for address, own in offers.items() if own and own[0].target == target]
    # Two workers on one GPU would disturb each other, so each piece of hardware counts once.
    able = {
        place or address: address
        for address, own in offers.items()
        for place in (device.place_for(target) for device in own)
        if place is not None
    }
    return {address: workers[address] for address in exact or able.values()}


def _check_version(who: str, version: object) -> None:
    if version != __version__:
        has = f"version {version}" if isinstance(version, str) else f"none ({version})"
        raise TuningError(
            f"this is metaschedule {__version__}, but {who} has {has}. "
            "Install the same version on the whole cluster."
        )


def _connect(cluster: Any) -> Any:
    """The caller's client, or this process's one for an address."""
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise PluginError("a cluster needs Dask: pip install 'metaschedule[dask]'") from None
    if isinstance(cluster, Client):
        if cluster.status != "running" or cluster.asynchronous:
            raise ArgumentError("the Dask client must be connected, and not asynchronous")
        return cluster
    if not isinstance(cluster, str) or not cluster.strip():
        raise ArgumentError(f"a cluster is a scheduler's address or a Client, not {cluster!r:.60}")
    if cluster not in _clients or _clients[cluster].status != "running":
        try:
            with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has an event loop
                thread.submit(asyncio.run, _greet(cluster)).result()
            _clients[cluster] = Client(cluster, timeout=_PATIENCE, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise TuningError(
                f"cannot reach a Dask scheduler at {cluster!r} ({str(error) or 'no answer'}). "
                "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
            ) from None
    return _clients[cluster]


async def _greet(address: str) -> None:
    """A `Client` would wait for ever on a port that is open but silent, such as a dashboard's."""
    from distributed import Security
    from distributed.comm.core import connect

    settings = Security().get_connection_args("client")
    await (await asyncio.wait_for(connect(address, **settings), _PATIENCE)).close()


# What follows runs on the workers.


def _describe() -> _Devices:
    """A kind that this worker has not loaded has no devices."""
    return defaultdict(list, {type(kind): kind.devices() for kind in KINDS.values()})


def _unpack_and_run(packed: bytes) -> list[Any]:
    job, items = pickle.loads(packed)
    return job(items)  # type: ignore[no-any-return]
