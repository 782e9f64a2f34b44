"""A rule from outside the package: the tiling of Ansor and TVM, as one more sketch."""

import metaschedule as ms


class PerfectTiling(ms.ScheduleRule):
    """Tile a reduction as spatial, spatial, reduced, spatial, reduced, spatial, by divisors."""

    name = "perfect-tiling"

    def apply(self, sch, block):
        info = sch.get(block)
        static = all(axis.extent for axis in info.axes)
        if not (info.reducer and info.is_plain and static) or len(info.reads) < 2:
            return [sch]
        tiled, spatial, reduced = sch.copy(), [], []
        for loop, axis in zip(tiled.get_loops(block), info.axes):
            name = f"{info.name}.{axis.name}.perfect"
            factors = tiled.sample_perfect_tile(loop, 2 if axis.reduces else 4, 32, name=name)
            (reduced if axis.reduces else spatial).append(tiled.split(loop, factors))
        if not spatial:
            return [sch]
        (s0, s1, s2, s3), (r0, r1) = zip(*spatial), zip(*reduced)
        tiled.reorder(*s0, *s1, *r0, *s2, *r1, *s3)
        tiled.fuse(*s0, *s1)
        for loop in s3[:-1]:
            tiled.unroll(loop)
        tiled.vectorize(s3[-1])
        return [sch, tiled]


def space(workload, target=None):
    """The default space with that rule, for `--space extra_rule.py:space`."""
    rules = ms.default_rules(target)
    rules.insert([rule.name for rule in rules].index("tiling"), PerfectTiling())
    return ms.design_space(workload, target, rules=rules)
