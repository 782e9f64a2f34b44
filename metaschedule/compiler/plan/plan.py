"""One resolved loop nest. Cost models and code generation both read it, so they cannot disagree."""

from __future__ import annotations

import copy
import functools
import hashlib
import math
from typing import Any, NamedTuple

from metaschedule.compiler.intrinsics.base import intrinsic_of
from metaschedule.compiler.intrinsics.grouped import grouped
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import Linear
from metaschedule.compiler.ir.nodes import Const, Load, Node, Op, Var
from metaschedule.compiler.plan import long_sums, text
from metaschedule.compiler.plan.machines import MACHINES
from metaschedule.compiler.plan.nest import Storage
from metaschedule.compiler.plan.regions import place_blocks
from metaschedule.compiler.plan.state import State
from metaschedule.compiler.plan.tree import arrange
from metaschedule.core.errors import ArgumentError

_NOT_KEYED = {
    "threads", "unroll", "prefetch", "pragma_auto_unroll_max_step", "pragma_unroll_explicit",
}  # fmt: skip


class PlanLoop(NamedTuple):
    """The loop `name` of a `block`: its `extent`, and whether it `reduces`.

    Attributes:
        kind: "serial", "parallel", "unrolled", "striped" (over registers) or "vectorized". On a GPU
            it may be what the loop is bound to, or "dealt": distributed over a block's threads.
        strides: For each buffer that the block touches, the elements that one step moves by.
    """

    block: str
    name: str
    extent: int
    kind: str
    reduces: bool
    strides: dict[str, int]


class PlanBuffer(NamedTuple):
    """A buffer's `name`, `dtype`, `shape` and `scope`.

    The scope is "argument", "shared" scratch, scratch for each "thread", or "prepared" from
    constant inputs. On a GPU, scratch is "global", "shared" is a block's shared memory, and "local"
    is a thread's. A large elementwise block in a loop may overwrite its source, and then has none.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    scope: str


class Plan:
    """The loops and buffers that a schedule leads to. `str(plan)` is the loop nest.

    Its numbers are those at `sizes`. A size that `at` has not bound stands at its middle one.
    """

    def __init__(self, state: State) -> None:
        self.workload, self.target = state.workload, state.target
        self._root_annotations, self._rewritten = state.annotations, state.rewritten
        self._assumptions = state.assumptions
        self._machine, self._nests = MACHINES[state.target.kind], place_blocks(state)
        self._roots, self._storages = arrange(state, self._nests)
        points = list(self.workload._program.tuning_sizes)
        self.sizes = dict(zip(self.workload.size_names, points[len(points) // 2]))
        self._profiles: dict[tuple[int, ...], list[Any]] = {}

    @functools.cached_property
    def _launches(self) -> Any:
        """How the outermost nests run. It refuses what is past the device's limits."""
        return self._machine.launches(self._roots, self._storages, self.target)

    def _checked(self) -> Plan:
        """A schedule may pass through plans that are too large, but may not end in one."""
        _ = self._launches
        return self

    def at(self, **sizes: int) -> Plan:
        """The same plan, with its numbers at these sizes."""
        if not sizes:
            return self
        if not sizes.keys() <= self.sizes.keys():
            raise ArgumentError(f"the sizes are {tuple(self.sizes)}, not {tuple(sizes)}")
        bound = copy.copy(self)
        bound.sizes = self.sizes | sizes
        return bound

    @property
    def profiles(self) -> list[Any]:
        """What each block does, as a `Profile` or a `GpuProfile`: its work and its traffic."""
        point = tuple(self.sizes.values())
        if point not in self._profiles:
            self._profiles[point] = self._machine.profile(
                self._launches, self._storages, self.target, self.sizes
            )
        return self._profiles[point]

    def estimate(self) -> float:
        """The analytic model's guess at the time in seconds. Constants count as prepared."""
        return self._machine.seconds(self.profiles)

    @property
    def loops(self) -> list[PlanLoop]:
        """Each block's own loops, outermost first. Loops that run once are left out."""
        return [
            PlanLoop(
                profile.block,
                level.var.name,
                self._number(level.extent),
                level.kind,
                level.reduces,
                {each.buffer: each.strides.get(level.var, 0) for each in profile.accesses},
            )
            for profile in self.profiles
            for level in self._nests[profile.block].levels
        ]

    @property
    def buffers(self) -> list[PlanBuffer]:
        """The arguments, and what is stored between blocks."""
        return [
            PlanBuffer(e.name, e.dtype, tuple(map(self._number, e.shape)), e.scope.label)
            for e in dict.fromkeys(self._storages.values())
        ]

    @property
    def scratch_bytes(self) -> int:
        """The memory for intermediate results, beside the prepared ones."""
        return sum(
            math.prod(map(self._number, each.shape))
            * nodes.ITEM_BYTES[each.dtype]
            * (self.target.num_cores if each.scope.per_thread else 1)
            for each in set(self._all_storages.values())
            if each.scope.reserved and not each.scope.given
        )

    @functools.cached_property
    def _all_storages(self) -> dict[str, Storage]:
        return self._storages | long_sums.wide_storages(self._nests.values(), self._storages)

    @property
    def _features(self) -> set[str]:
        """What its intrinsics need."""
        terms = [nest.block.body for nest in self._nests.values()]
        used = [found.intrinsic if (found := grouped(e)) else intrinsic_of(e) for e in terms]
        return {feature for each in used if each for feature in each.features}

    @property
    def annotations(self) -> dict[str, dict[str, Any]]:
        """By block, and under "root" those of the whole program, if it has any."""
        found = {name: dict(nest.block.annotations) for name, nest in self._nests.items()}
        if self._root_annotations:
            found["root"] = self._root_annotations | found.get("root", {})
        return found

    @functools.cached_property
    def key(self) -> str:
        """The same for schedules of one workload that give the same code, under any names.

        A user's annotations count as code, since a plug-in may act on them.
        """
        buffers = {name: place for place, name in enumerate(self._storages)}
        symbols = self.workload._names["symbols"]
        symbol_numbers = {name: -1 - place for place, name in enumerate(symbols)}
        described: list[Any] = _own_annotations(self._root_annotations)
        for nest in self._nests.values():
            block = nest.block
            axes = {axis: place for place, axis in enumerate(block.extents)}
            parts = []
            for part in block.parts:
                read = [buffers[each.buffer.name] for each in nodes.loads(part)]
                used = [axes.get(e, symbol_numbers.get(e.name)) for e in nodes.variables(part)]
                parts.append((_outline(part), read, used))
            levels = [(axes.get(e.axis), e.stride, e.steps, e.kind) for e in nest.levels]
            around = None if nest.host is None else self._nests[nest.host].block
            host = around and (buffers[around.buffer.name], len(nest.outer))
            options = block.after, nest.threads, block.annotations.get("prefetch", 0)
            described.append((parts, [axes[each] for each in block.axes], levels, host, options))
            if block.annotations:
                described += _own_annotations(block.annotations)
            if self._rewritten:  # else these follow from the workload and the rest
                sizes = [each.node() for each in block.extents.values()]
                used = [symbols.index(var.name) for each in sizes for var in nodes.variables(each)]
                described.append((str(block.reducer), list(map(_outline, sizes)), used))
        return hashlib.sha256(repr(described).encode()).hexdigest()[:32]

    def __str__(self) -> str:
        return text.show(self._roots, self._storages)

    def _number(self, extent: Linear) -> int:
        return max(extent.evaluate(self.sizes), 0)


def _own_annotations(annotations: dict[str, Any]) -> list[tuple[str, Any]]:
    """Ours count by what they do to the code. TVM's are notes to its own passes, and do nothing."""
    own = annotations.keys() - _NOT_KEYED
    return sorted((key, annotations[key]) for key in own if not key.startswith("meta_schedule."))


@nodes.cached
def _outline(node: Node) -> str:
    """A digest of an expression, with its variables and loads numbered in order of use."""
    numbers = {each: n for n, each in enumerate((*nodes.variables(node), *nodes.loads(node)))}

    def describe(part: Node) -> Any:
        if isinstance(part, Const):
            return part.dtype, part.value
        assert isinstance(part, Var | Load | Op)
        head = (part.name, part.dtype) if isinstance(part, Op) else numbers[part]
        return [head, *map(describe, part.args)]

    return hashlib.sha256(repr(describe(node)).encode()).hexdigest()[:16]
