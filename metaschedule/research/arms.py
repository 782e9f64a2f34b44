"""What `compare` is asked to compare: its workloads, and the plug-ins of each arm."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from metaschedule.core.checks import whole
from metaschedule.core.errors import ArgumentError, suggest
from metaschedule.core.plugins import name_of
from metaschedule.core.space import Space
from metaschedule.core.tunable import Tunable
from metaschedule.problems.replay import ReplaySpace

KINDS = {"strategy": "strategy", "cost_model": "cost model", "space": "space"}
_KEYS = (*KINDS, "seed_offset", "transfer")


class Arm(NamedTuple):
    """`names` and `specs` are by the keys of `KINDS`. `name` is the user's own, if any."""

    name: str
    names: dict[str, str]
    specs: dict[str, Any]
    seed_offset: int
    transfer: Any = ()  # the tables that it may learn from

    @property
    def label(self) -> tuple[Any, ...]:
        return self.name, *self.names.values(), self.seed_offset, bool(self.transfer)


def expand(arms: Any, axes: Sequence[Any], seeds: Sequence[int], transfer: Any) -> list[Arm]:
    """Each of `arms`, with every combination of the `axes` that it leaves out."""
    named = {key: by_name(specs, KINDS[key]) for key, specs in zip(KINDS, axes)}
    known = {key: dict(each) for key, each in named.items()}
    found: list[Arm] = []
    for name, given in _settings([{}] if arms is None else arms):
        offset = whole("seed_offset", given.get("seed_offset", 0), 0)
        own = named | {
            key: {_unique(given[key], known[key]): given[key]} for key in KINDS if key in given
        }
        for space, strategy, model in itertools.product(
            own["space"], own["strategy"], own["cost_model"]
        ):
            names = dict(zip(KINDS, (strategy, model, space)))
            specs = {key: own[key][names[key]] for key in KINDS}
            arm = Arm(name, names, specs, offset, given.get("transfer", transfer))
            if any(each.label == arm.label for each in found):
                raise ArgumentError(
                    f"the arm {'/'.join(names.values())} is given twice. "
                    "To run it with other seeds, give one a seed_offset."
                )
            found.append(arm)
    offsets = {arm.seed_offset for arm in found}
    if len({seed + offset for seed in seeds for offset in offsets}) < len(seeds) * len(offsets):
        raise ArgumentError(
            f"with the seed offsets {sorted(offsets)}, arms share some of their seeds, so the "
            f"runs are not independent. Keep the offsets more than {max(seeds)} apart."
        )
    return found


def _settings(arms: Any) -> list[tuple[str, Mapping[str, Any]]]:
    listed = isinstance(arms, list | tuple)
    if not (listed or isinstance(arms, Mapping)) or not arms:
        raise ArgumentError(f"arms is a list of arms, or a dict that names them, not {arms!r:.60}")
    found = []
    for name, arm in [("", each) for each in arms] if listed else arms.items():
        if isinstance(arm, list | tuple) and 0 < len(arm) <= len(KINDS):
            arm = dict(zip(KINDS, arm))
        if not isinstance(arm, Mapping):
            raise ArgumentError(
                f"an arm is (strategy, cost model), or a dict of {', '.join(_KEYS)}; "
                f"not {arm!r:.60}"
            )
        for key in arm:
            if key not in _KEYS:
                raise ArgumentError(f"an arm has no {key!r:.60}. {suggest(str(key), _KEYS)}")
        found.append((str(name), arm))
    return found


def _unique(spec: Any, known: dict[str, Any]) -> str:
    """The plug-in's name, with a number if another has it."""
    numbered = (f"{name_of(spec)} ({number})" for number in itertools.count(2))
    names = itertools.chain([name_of(spec)], numbered)
    return next(name for name in names if known.setdefault(name, spec) == spec)


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def by_name(specs: Any, kind: str) -> dict[str, Any]:
    if isinstance(specs, Mapping):
        named = {str(name): spec for name, spec in specs.items()}
    else:
        named = {}
        for spec in _listed(specs):
            if name_of(spec) in named:
                raise ArgumentError(
                    f"the {kind} {name_of(spec)!r} is given twice. "
                    "If they differ, name them in a dict."
                )
            named[name_of(spec)] = spec
    if not named:
        raise ArgumentError(f"there is no {kind} to compare")
    return named


def labelled(workloads: Any) -> dict[str, Any]:
    """Workloads, problems and spaces, each under the shortest label that tells it apart.

    A text names a space to replay.
    """
    given = list(workloads.values()) if isinstance(workloads, Mapping) else _listed(workloads)
    items = [ReplaySpace(each) if isinstance(each, str) else each for each in given]
    inner = [each.workload if isinstance(each, Space) else each for each in items]
    if not inner or not all(isinstance(each, Tunable) for each in inner):
        raise ArgumentError(f"compare takes workloads, problems and spaces, not {workloads!r:.60}")
    if len(set(given)) < len(given):
        raise ArgumentError("a workload is given twice")
    if isinstance(workloads, Mapping):
        return {str(label): each for label, each in zip(workloads, items)}
    forms = [[each.name, *other_labels(each.name, item)] for each, item in zip(inner, items)]
    for labels in zip(*forms):
        if len(set(labels)) == len(labels):
            return dict(zip(labels, items))
    return {f"{each.name} {n}": item for n, (each, item) in enumerate(zip(inner, items), 1)}


def other_labels(label: str, subject: Any, target: Any = None) -> list[str]:
    """Longer labels, for a workload or a replayed space that has a namesake."""
    if isinstance(subject, Space):
        subject, target = subject.workload, subject.target
    device = f" on {target}" if target else ""
    spelled = repr(subject) if subject.args_info else label
    return [label + device, spelled, spelled + device]
