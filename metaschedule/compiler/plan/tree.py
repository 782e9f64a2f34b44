"""Put the nests in an order in which each finds its inputs ready, and give each its storage."""

from __future__ import annotations

import math
import operator

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.linear import ZERO, Linear
from metaschedule.compiler.ir.program import Buffer
from metaschedule.compiler.plan.kinds import ARGUMENT, PREPARED, SCRATCH, THREAD
from metaschedule.compiler.plan.machines import MACHINES, Machine
from metaschedule.compiler.plan.nest import Nest, Storage
from metaschedule.compiler.plan.state import State
from metaschedule.core.errors import ScheduleError

_SMALL = 1 << 15  # bytes, which stay in a cache anyway
_form = operator.attrgetter("dtype", "shape", "scope", "origin", "counters", "constants")


def arrange(state: State, nests: dict[str, Nest]) -> tuple[list[Nest], dict[str, Storage]]:
    """The outermost nests in the order that they run, and the storage of each buffer."""
    writers = {nest.block.buffer.name: nest for nest in nests.values()}
    producers = {
        nest: [writers[e.buffer.name] for e in nest.block.loads if e.buffer.name in writers]
        for nest in nests.values()
    }
    _link(nests)
    roots = _order(nests, producers)

    program = state.workload._program
    storages = {}
    for each in program.inputs:
        if isinstance(each, Buffer):
            storages[each.name] = Storage(each.name, each.dtype, each.shape, ARGUMENT)
            if each.name in program.constants and not any(size.terms for size in each.shape):
                storages[each.name].constants = frozenset([each.name])
    for nest in nests.values():
        buffer = nest.block.buffer
        _check_room_for_accumulators(nest)
        if buffer.name in state.outputs:
            storages[buffer.name] = Storage(buffer.name, buffer.dtype, buffer.shape, ARGUMENT)
            continue
        consumers = [each for each, read in producers.items() if nest in read]
        storage = _scratch(nest, consumers, MACHINES[state.target.kind])
        # What is prepared may read only what is prepared too, or computed inside its own loops.
        stands_alone = not nest.after and not nest.block.after
        if stands_alone and any(each.constants for each in storages.values()):
            storage.constants = _constants(nest, storages)
        if storage.constants is not None and nest.host is None:
            storage.scope = PREPARED
        storages[buffer.name] = _used_up(state, nest, storage, storages) or storage
    return roots, storages


def _link(nests: dict[str, Nest]) -> None:
    """Loops that run once share a depth with their neighbours, so their order matters too."""
    attached = []
    for nest in nests.values():
        if nest.host is not None and nest.block.attach is not None:
            place = list(nests[nest.host].depths).index(nest.block.attach)
            attached.append((-place if nest.block.after else place, nests[nest.host], nest))
    for _, host, nest in sorted(attached, key=lambda entry: entry[0]):
        side = host.after if nest.block.after else host.before
        side.setdefault(len(nest.outer) - len(host.outer), []).append(nest)


def _order(nests: dict[str, Nest], producers: dict[Nest, list[Nest]]) -> list[Nest]:
    needs: dict[Nest, set[Nest]] = {nest: set() for nest in producers if nest.host is None}
    for nest, sources in producers.items():
        for source in sources:
            on_demand = source.host is not None and not source.block.after
            if on_demand or source.block.name in nest.finished:
                continue
            root, earlier = nest.outward(nests)[-1], source.outward(nests)[-1]
            if earlier is root:
                raise ScheduleError(
                    f"cannot compute block {nest.block.name!r} there: "
                    f"it reads {source.block.name!r}, which is not finished by then"
                )
            needs[root].add(earlier)
    order: list[Nest] = []
    while needs:
        ready = next((nest for nest, waits in needs.items() if waits.issubset(order)), None)
        if ready is None:
            names = ", ".join(repr(nest.block.name) for nest in needs)
            raise ScheduleError(f"the loops of the blocks {names} would wait for each other")
        order.append(ready)
        del needs[ready]
    return order


def _check_room_for_accumulators(nest: Nest) -> None:
    block = nest.block
    if block.buffer.dtype != block.body.dtype and nest.takes_passes:
        raise ScheduleError(
            f"block {block.name!r} cannot keep partial {block.body.dtype} accumulators in its "
            f"{block.buffer.dtype} result. Put its reduction loops innermost, or use "
            "reverse_compute_at in place of reverse_compute_inline."
        )


def _scratch(nest: Nest, consumers: list[Nest], machine: Machine) -> Storage:
    block, buffer = nest.block, nest.block.buffer
    storage = Storage(buffer.name, buffer.dtype, buffer.shape, machine.scratch)
    owner = nest
    if block.packs:
        storage.shape = tuple([level.extent for level in nest.layout])
        storage.counters = tuple([level.var for level in nest.layout])
    elif nest.host is not None and not block.after:
        storage.shape = tuple([nest.region[axis] for axis in block.axes])
        storage.origin = tuple([nest.origin.get(axis, ZERO) for axis in block.axes])
    elif len({each.block.attach for each in consumers}) == 1 and all(
        block.name in each.finished for each in consumers
    ):
        owner = consumers[0]  # each tile is used up before the next is computed
        tiles = [owner.finished[block.name].get(axis) for axis in block.axes]
        storage.shape = tuple([t.extent if t else whole for t, whole in zip(tiles, buffer.shape)])
        storage.origin = tuple([tile.origin if tile else ZERO for tile in tiles])
    else:
        return storage
    machine.allocate(storage, nest, owner)
    return storage


def _used_up(
    state: State, nest: Nest, wanted: Storage, storages: dict[str, Storage]
) -> Storage | None:
    """A storage that an elementwise block may overwrite as it reads it, to spare the caches."""
    block = nest.block
    if block.attach is None or block.after or block.reducer or block.packs:
        return None
    size = math.prod(wanted.shape, start=Linear(nodes.ITEM_BYTES[wanted.dtype]))
    if wanted.scope not in (SCRATCH, THREAD) or (not size.terms and size.offset <= _SMALL):
        return None
    alongside = [e for e in state.blocks.values() if e.attach == block.attach and not e.after]
    so_far = alongside[: alongside.index(block) + 1]
    for source in state.producers(block):
        storage = storages[source.buffer.name]
        if (
            source in so_far
            and _form(storage) == _form(wanted)
            and all(each.args == block.axes for each in block.reads(source.buffer))
            and all(each in so_far for each in state.consumers(source))
        ):
            return storage
    return None


def _constants(nest: Nest, storages: dict[str, Storage]) -> frozenset[str] | None:
    """The constant inputs that a nest's result follows from, if it follows from nothing else."""
    block = nest.block
    found: frozenset[str] = frozenset()
    for access in block.loads:
        constants = storages[access.buffer.name].constants
        if constants is None:
            return None
        found |= constants
    forms = [*block.extents.values(), *nest.values.values(), *nest.predicates, *nest.needed]
    forms += [guard for own in nest.guards.values() for guard in own]
    forms += [level.extent for level in nest.levels]
    free = [v for part in block.parts for v in nodes.variables(part) if v not in block.extents]
    free += [var for form in forms for var in form.variables() if var.count is None]
    return None if any(var.name != "<total>" for var in free) else found
