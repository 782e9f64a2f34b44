"""Random schedules in which plug-in primitives rewrite blocks."""

import contextlib
import random
from pathlib import Path

import numpy as np
from random_schedules import random_schedule

import metaschedule as ms
from metaschedule import te
from metaschedule.core import plugins

EXAMPLE = Path(__file__).parents[2] / "examples" / "extra_primitive.py"


def backwards(view, block):
    old, reducer = view.definition(block), view.get(block).reducer
    axes = [te.reduce_axis(extent) for extent in old.reduced]
    steps = [extent - 1 - axis for extent, axis in zip(old.reduced, axes)]
    if not axes:
        return view.redefine(block, old.term)
    return view.redefine(block, lambda *at: getattr(te, reducer)(old.term(*at, *steps), axis=axes))


def load():
    plugins.load_file(EXAMPLE)
    ms.primitive(backwards)


class Rewrite(ms.ScheduleRule):
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def apply(self, sch, block):
        with contextlib.suppress(ms.ScheduleError):
            if (reads := sch.get(block).reads) and self.rng.random() < 0.6:
                sch.pad_rows(block, self.rng.choice(reads).index, self.rng.randint(0, 5))
        with contextlib.suppress(ms.ScheduleError):
            sch.backwards(block)
        return [sch]


def before_the_rules(workload, target, number, effort):
    rules = [Rewrite(number), *ms.default_rules(target)]
    return (
        ms.design_space(workload, target, rules=rules).sample(np.random.default_rng(number)).trace
    )


def after_primitives(workload, target, number, effort):
    sch, rule = random_schedule(workload, target, number, effort), Rewrite(number)
    for name in sch.block_names:
        rule.apply(sch, sch.get_block(name))
    return sch.trace
