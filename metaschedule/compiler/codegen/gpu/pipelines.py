"""Copies that load the tiles of a loop's later turns while it computes on the one at hand.

    start the first tiles; wait for the first; barrier
    for step:
        start a later tile, in the place of the last turn's
        compute
        wait for the next tile; barrier

A doubled copy holds the next tile in registers meanwhile. An asynchronous one needs none, and is
as many turns ahead as it has further stages.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from metaschedule.compiler.codegen.frame import Counters
from metaschedule.compiler.codegen.function import Value, as_value
from metaschedule.compiler.codegen.gpu.bound_nest import BoundNest
from metaschedule.compiler.codegen.gpu.frame import DeviceFrame
from metaschedule.compiler.codegen.limits import Limits

_AtStep = Callable[[Value | int], Counters]


class Pipeline:
    """For a loop with `children` at the start of each turn. `at(step)` gives their counters."""

    def __init__(
        self, frame: DeviceFrame, children: Sequence[BoundNest], at: _AtStep, limits: Limits
    ) -> None:
        self.frame, self.fn, self.at = frame, frame.fn, at
        self.low, self.high, launch = limits.low, as_value(limits.high), frame.launched
        self.doubled = [each for each in children if each.nest in launch.doubled]
        self.staged = [each for each in children if each.nest in launch.stages]
        self.stages = launch.stages[self.staged[0].nest] if self.staged else 0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if self.doubled or self.staged:
            self.fn.branch(self._exists(as_value(self.low)), self._begin)
        yield
        if self.staged:  # the tiles past the end are zeros, which must not land in a later use
            self.frame.wait(0)

    @contextlib.contextmanager
    def turn(self, step: Value) -> Iterator[None]:
        if not self.doubled and not self.staged:
            yield
            return
        following = self.fn.binary("add", step, 1)
        more = self._exists(following)
        ahead = [copy.fetch(self.at(following), more) for copy in self.doubled]
        self._start(step, self.stages - 1)
        self._use([*self.doubled, *self.staged], step)
        yield
        self.fn.branch(more, lambda: self._fill(following, ahead))
        self._meet()

    def _begin(self) -> None:
        if self.frame.repeats:
            self.frame.barrier()
        for distance in range(self.stages - 1):
            self._start(as_value(self.low), distance)
        self._fill(as_value(self.low), [copy.fetch(self.at(self.low)) for copy in self.doubled])
        self._meet()

    def _start(self, step: Value, distance: int) -> None:
        """Past the end there is a group all the same, so that each wait has the same count."""
        if self.staged:
            later = self.fn.binary("add", step, distance)
            self._use(self.staged, later)
            for copy in self.staged:
                copy.start(self.at(later), self._exists(later))
            self.frame.commit()

    def _fill(self, step: Value, values: list[list[Value]]) -> None:
        for copy, own in zip(self.doubled, values):
            self._use([copy], step)
            copy.put(self.at(step), own)

    def _meet(self) -> None:
        if self.staged:
            self.frame.wait(self.stages - 2)
        self.frame.barrier()

    def _use(self, copies: Sequence[BoundNest], step: Value) -> None:
        for copy in copies:
            opcode, number = ("urem", self.stages) if copy in self.staged else ("and", 1)
            self.frame.tiles[copy.result.buffer] = self.fn.binary(opcode, step, number)

    def _exists(self, step: Value) -> Value:
        return self.fn.compare("lt", step, self.high)
