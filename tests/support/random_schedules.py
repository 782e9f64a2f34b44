"""Random series of all the schedule primitives. A step that is refused is skipped."""

import contextlib
import math
import random

import metaschedule as ms
from metaschedule.compiler.plan.kinds import UNROLLED

FACTORS = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 16, 16, 17, 32)
MAX_UNROLLED = 128  # elements of unrolled and vector loops, to keep compilation quick


def random_schedule(workload, target, seed, steps, moves=None):
    moves = moves or MOVES
    rng = random.Random(seed)
    sch = ms.Schedule(workload, target, seed=seed)
    for _ in range(steps):
        move = rng.choices(list(moves), moves.values())[0]
        for _ in range(4):
            trial = sch.copy()
            block = trial.get_block(rng.choice(sch.block_names))
            with contextlib.suppress(ms.ScheduleError):
                move(trial, block, rng)
                _ = trial.plan  # within the device's limits
                sch = trial
                break
    return sch


def own_loops(sch, block):
    loops, state = sch.get_loops(block), sch._state  # `sch.get` would take half of a case's time
    return loops[len(loops) - len(state.block(sch._resolve(block)).loops) :]


def pick(items, rng):
    if not items:
        raise ms.ScheduleError("nothing to choose from")
    return rng.choice(items)


def split(sch, block, rng):
    loop, levels = pick(own_loops(sch, block), rng), rng.choice((2, 2, 2, 3))
    way = rng.random()
    if way < 0.1:
        factors = sch.sample_perfect_tile(loop, levels)
    elif way < 0.2:
        factors = sch.sample_tile(loop, levels)
    elif way < 0.3:
        factors = [None, sch.sample_categorical(FACTORS)]
    else:
        factors = rng.choices(FACTORS, k=levels - 1)
        factors.insert(rng.choice((0, 0, 0, levels - 1)), None)
    sch.split(loop, factors)


def tile(sch, block, rng):
    """Tiles around a micro-kernel, which single steps would rarely come upon."""
    outer, reducing, inner = [], [], []
    for loop in own_loops(sch, block):
        reduces = sch.get(loop).reduces
        if rng.random() < (0.4 if reduces else 0.8):
            first, second = sch.split(loop, [None, rng.choice(FACTORS)])
            outer.append(first)
            (reducing if reduces else inner).append(second)
        else:
            (reducing if reduces else outer).append(loop)
    rng.shuffle(inner)
    sch.reorder(*outer, *reducing, *inner)
    for loop in reversed(inner):
        with contextlib.suppress(ms.ScheduleError):
            kind = "vectorize" if loop == inner[-1] and rng.random() < 0.85 else "unroll"
            write_out(sch, block, loop, kind)


def write_out(sch, block, loop, kind):
    nest = sch.plan._nests[sch._resolve(block)]
    size = math.prod(level.steps for level in nest.outer + nest.levels if level.kind in UNROLLED)
    if size * sch.get(loop).largest > MAX_UNROLLED // (1 if kind == "vectorize" else 2):
        raise ms.ScheduleError("too large")
    getattr(sch, kind)(loop)


def fuse(sch, block, rng):
    loops = own_loops(sch, block)
    first = pick(range(len(loops) - 1), rng)
    sch.fuse(*loops[first : first + rng.choice((2, 2, 3))])


def reorder(sch, block, rng):
    loops = own_loops(sch, block)
    sch.reorder(*rng.sample(loops, pick(range(2, len(loops) + 1), rng)))


def parallel(sch, block, rng):
    loops = own_loops(sch, block)
    sch.parallel(pick(loops[:1] * 3 + loops, rng))


def vectorize(sch, block, rng):
    loops = own_loops(sch, block)
    loop = pick(loops[-1:] * 6 + loops, rng)
    if rng.random() < 0.6:
        loop = sch.split(loop, [None, rng.choice(FACTORS)])[1]
    write_out(sch, block, loop, "vectorize")


def unroll(sch, block, rng):
    loop = pick(own_loops(sch, block), rng)
    if sch.get(loop).largest > 8:
        loop = sch.split(loop, [None, rng.choice((2, 3, 4))])[1]
    write_out(sch, block, loop, "unroll")


def cache_read(sch, block, rng):
    read = pick(sch.get(block).reads, rng)
    copy = sch.cache_read(block, read.index, pack=rng.random() < 0.6)
    if rng.random() < 0.6:
        sch.compute_at(copy, pick(sch.get_loops(block), rng))


def cache_write(sch, block, rng):
    copy = sch.cache_write(block)
    if rng.random() < 0.7:
        sch.reverse_compute_at(copy, pick(own_loops(sch, block), rng))


def compute_at(sch, block, rng):
    if rng.random() < 0.3:
        sch.compute_at(block, sch.sample_compute_location(block))
    else:
        sch.compute_at(block, pick(sch.get_loops(pick(sch.get_consumers(block), rng)), rng))


def reverse_compute_at(sch, block, rng):
    sch.reverse_compute_at(block, pick(sch.get_loops(pick(sch.get_producers(block), rng)), rng))


def compute_inline(sch, block, rng):
    sch.compute_inline(block)


def reverse_compute_inline(sch, block, rng):
    sch.reverse_compute_inline(block)


def rfactor(sch, block, rng):
    loop = pick([each for each in own_loops(sch, block) if sch.get(each).reduces], rng)
    if rng.random() < 0.6:
        loop = rng.choice(sch.split(loop, [None, rng.choice(FACTORS)]))
    sch.rfactor(loop, rng.choice((0, 1, -1, -1)))


def annotate(sch, block, rng):
    sch.annotate(block, rng.choice(("threads", "unroll", "unroll", "prefetch")), rng.randrange(5))


MOVES = {
    split: 4, tile: 5, fuse: 2, reorder: 3, parallel: 3, vectorize: 4, unroll: 2,
    cache_read: 3, cache_write: 2, compute_at: 6, reverse_compute_at: 4,
    compute_inline: 1, reverse_compute_inline: 2, rfactor: 2, annotate: 1,
}  # fmt: skip
