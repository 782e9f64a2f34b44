"""Run a folder's comparison again, or extend it, from what the folder holds."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from metaschedule.core.errors import ArgumentError
from metaschedule.research import calls, sources
from metaschedule.research.arms import KINDS, Arm, expand, labelled
from metaschedule.research.calls import Call
from metaschedule.research.compare import checked_seeds
from metaschedule.research.comparison import Comparison
from metaschedule.research.folder import Folder
from metaschedule.research.study import Study

_AXES = dict(zip(KINDS, ("strategies", "cost_models", "spaces")))


def repeat(
    path: Path,
    changes: Mapping[str, Any],
    announce: Callable[[list[str]], object],
    progress: Callable[[int, int], object] | None = None,
) -> Comparison:
    """Make every call of the folder again, and give all that the folder then holds.

    `changes` are arguments of `compare`. Its workloads and arms are added, and the others replace
    the stored ones. `announce` is told of the code that came with the folder, before any runs.
    """
    folder = Folder(path)
    stored = calls.stored_calls(folder)
    if not stored:
        calls.load(path)  # says so if it is no comparison at all
        raise ArgumentError(
            f"{path} is of an older format, which did not keep its settings. `metaschedule report` "
            "reads it. To add to it, give the workloads and arms again, with --out."
        )
    current = _current(stored)
    kept = [each for call in current for each in _sources(call)]
    if code := list(dict.fromkeys(name for each in kept for name in sources.code_of(each))):
        announce(code)
    out = Path(changes.get("out", path))
    restore = functools.cache(lambda text: sources.restore(json.loads(text), path))
    for call in current:
        study = _study(call, changes, lambda each: restore(json.dumps(each)))
        study.run(Folder(out), progress, changes.get("jobs", 1))
    return Comparison.load(out)


def _current(stored: list[Call]) -> list[Call]:
    """The calls without the arms that a later one has renamed, or has given other plug-ins."""
    holders = {arm.label: arm.series for call in stored for arm in call.arms}
    latest = {arm.series: call for call in stored for arm in call.arms}
    found = []
    for call in stored:
        series = dict.fromkeys(arm.series for arm in call.arms)
        named = (arm for each in series for arm in latest[each].arms if arm.series == each)
        if arms := [arm for arm in named if holders[arm.label] == arm.series]:
            found.append(dataclasses.replace(call, arms=arms))
    return found


def _sources(call: Call) -> list[dict[str, Any]]:
    found = [subject.source for subject in call.subjects]
    found += [each for arm in call.arms for each in arm.sources.values()]
    return [*found, call.settings["builder"], call.settings["runner"]]


def _study(call: Call, changes: Mapping[str, Any], restore: Callable[[Any], Any]) -> Study:
    seeds = checked_seeds(changes.get("seeds", call.seeds))
    subjects = {each.labels[0]: restore(each.source) for each in call.subjects}
    subjects |= labelled(changes["workloads"]) if changes.get("workloads") else {}
    arms = []
    for arm in call.arms:
        specs = {key: restore(each) for key, each in arm.sources.items()}
        transfer = list(map(restore, arm.transfer))
        arms.append(Arm(arm.name, arm.names, specs, arm.seed_offset, transfer))
    if changes.keys() & {"arms", "transfer", *_AXES.values()}:
        # What a new arm leaves out is the first arm's.
        axes = [changes.get(_AXES[k], {arms[0].names[k]: arms[0].specs[k]}) for k in KINDS]
        transfer = changes.get("transfer", arms[0].transfer)
        added = expand(changes.get("arms"), axes, seeds, transfer)
        arms = list({each.label: each for each in (*arms, *added)}.values())
    how = {key: changes.get(key, call.settings[key]) for key in ("target", "runtime")}
    for key in ("builder", "runner"):
        how[key] = changes[key] if key in changes else restore(call.settings[key])
    if "runner" in changes:
        how["runtime"] = None
    numbers = {"trials": call.trials, "threshold": call.threshold, **call.settings, **changes}
    settings = (numbers[key] for key in ("trials", "threshold", "batch_size"))
    return Study(subjects, arms, seeds, *settings, **how)
