"""A primitive from outside the package, and a space that uses it in place of packing."""

import metaschedule as ms
from metaschedule import te


@ms.primitive
def pad_rows(view, block, index, extra):
    """Read an input through a copy with longer rows, which fall in different cache sets."""
    source = view.definition(block).inputs[index]
    if source.ndim < 2:
        raise ms.ScheduleError(f"{source.name} has no rows")
    *rows, width = source.shape
    padded = te.compute(
        (*rows, width + extra),
        lambda *at: te.if_then_else(at[-1] < width, source[at], 0),
        name=f"{source.name}_padded",
    )
    view.replace_reads(block, source, lambda *at: padded[at])
    return padded


class PadRows(ms.ScheduleRule):
    def apply(self, sch, block):
        info = sch.get(block)
        if info.reducer and len(info.reads) == 2 and len(info.reads[1].strides) > 1:
            sch.pad_rows(block, info.reads[1].index, sch.sample_categorical([8, 16, 48]))
        return [sch]


def space(workload, target=None):
    rules = ms.default_rules(target, pack="none")
    rules.insert([rule.name for rule in rules].index("tiling"), PadRows())
    return ms.design_space(workload, target, rules=rules)
