"""Test every model on the folds of one hold-out, and let each drive the fixed search."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metaschedule.core import cache, host, plugins
from metaschedule.core.digest import digest
from metaschedule.core.identity import identity
from metaschedule.problems import tables
from metaschedule.problems.datasets import Dataset
from metaschedule.research import fixed_search
from metaschedule.research.cross_validation import LEAST_TESTED, FoldTest, Tally
from metaschedule.research.score_table import CEILING
from metaschedule.research.splits import Note, costs

_AGAIN = "Run the same collect again with --run second (run='second')."


@dataclass
class HoldOut:
    """`limits` and `tunings` are the amounts of training and of fine-tuning that get a row.

    `searched` are the replayed spaces of the fixed search. On a `shipped` data set, the results of
    the built-in models are kept in the cache.
    """

    kind: str
    tests: Sequence[FoldTest]
    limits: Sequence[int | None]
    tunings: Sequence[int]
    searched: Sequence[Any]
    shipped: Dataset | None

    def __post_init__(self) -> None:
        self._spaces = sorted({group.space for test in self.tests for group in test.groups})[::-1]

    def tallies(
        self, models: Mapping[str, Any], note: Note, fitted: Callable[[], object]
    ) -> list[Tally]:
        """Those of each model, and then the noise ceiling's. `fitted` is told of each fit."""
        ceilings = list(filter(None, [self._ceiling(space, note) for space in self._spaces]))
        specs = dict(models) | ({CEILING: "oracle"} if ceilings and self.searched else {})
        keys = self._keys(specs)
        found = {name: kept for name, key in keys.items() if (kept := cache.get(key))}
        new = [name for name in specs if name not in found]
        if set(new) - {CEILING}:
            self._make_plans()
        trained: list[tuple[str, Any]] = []
        for name in specs:
            if name in found:
                for _ in range(len(self.tests) * len(self.limits) * (name != CEILING)):
                    fitted()
            elif name == CEILING:
                found[name] = ceilings
                trained.append((name, plugins.load_plugin("cost model", specs[name])))
            else:
                found[name] = self._of_model(name, specs[name], trained, fitted)
        if trained:
            regrets = fixed_search.regrets([model for _, model in trained], self.searched)
            for (name, _), own in zip(trained, regrets):
                for tally in found[name]:
                    tally.regrets += [own] * (tally.limit is None and not tally.fine_tune)
        for name in keys.keys() & new:
            cache.put(keys[name], found[name])
        return [*itertools.chain(*map(found.__getitem__, models)), *found.get(CEILING, ceilings)]

    def _keys(self, specs: Mapping[str, Any]) -> dict[str, str]:
        """For each model whose results may be kept. A user's own is always run."""
        names = [each for each in self.searched if isinstance(each, str)]
        files = list(filter(None, map(tables.shipped_file, names)))
        if self.shipped is None or len(files) < len(self.searched):
            return {}
        asked = self.kind, self.limits, self.tunings, [test.as_json() for test in self.tests]
        common = self.shipped._key, digest([asked, host.describe(), host.library_versions()]), files
        own = {
            name: plugins.ingredients("cost model", spec)
            for name, spec in specs.items()
            if isinstance(spec, str)
        }
        return {
            name: identity(repr(name), *ingredients, *common)
            for name, ingredients in own.items()
            if str(getattr(ingredients[0], "__module__", "")).startswith("cost_model.")
        }

    def _make_plans(self) -> None:
        """Replaying every trace now keeps that cost out of the first model's time."""
        items = [item for test in self.tests for item in (*test.fold.train, *test.fold.test)]
        if self.shipped is not None:
            self.shipped._make_plans([item.record.candidate for item in items])
        for item in items:
            _ = item.record.candidate.plan

    def _of_model(
        self, name: str, spec: Any, trained: list[tuple[str, Any]], fitted: Callable[[], object]
    ) -> list[Tally]:
        """The model of each fold joins `trained`, as it is before any fine-tuning."""
        found: list[Tally] = []

        def keep(model: Any) -> None:
            if self.searched and limit is None:
                changes = len(self.tunings) > 1
                trained.append(
                    (name, plugins.new_plugin("cost model", model) if changes else model)
                )

        for limit in self.limits:
            counts = self.tunings if limit is None else [0]
            own = {
                n: {s: Tally(self.kind, s, name, limit, n) for s in self._spaces} for n in counts
            }
            for test in self.tests:
                test.run(spec, name, limit, own, keep)
                fitted()
            found += [tally for by_space in own.values() for tally in by_space.values()]
        return found

    def _ceiling(self, space: str, note: Note) -> Tally | None:
        """Rank by a second, independent measurement, and score that as a model's ranking is."""
        groups = [own for e in self.tests for key, own in e.groups.items() if key.space == space]
        tally = Tally(self.kind, space, CEILING)
        for group in groups:
            twins = [(each, twin) for each in group if (twin := each.twin) and twin.cost > 0]
            if len(twins) >= max(len(group) / 2, LEAST_TESTED):
                items, again = zip(*twins)
                tally.rank(items, -np.log(costs(again)))
        what = f"noise ceiling for held-out {self.kind}"
        if not tally.groups:
            note(f"no {what}: the programs were collected once. {_AGAIN}")
        elif len(tally.groups) < len(groups):
            have, of = {e["key"] for e in tally.groups}, {e[0].group.workload for e in groups}
            note(
                f"the {what} is of those programs that were collected "
                f"twice, in {len(have)} of {len(of)} workloads. {_AGAIN}"
            )
        return tally if tally.groups else None
