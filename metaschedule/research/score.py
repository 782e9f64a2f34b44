"""`ms.score`: benchmark cost models on measured records that they have not seen."""

from __future__ import annotations

import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from metaschedule.core.checks import whole
from metaschedule.core.errors import ArgumentError
from metaschedule.core.garbage import collecting_seldom
from metaschedule.core.plugins import load_plugin, unshared
from metaschedule.core.record import Record
from metaschedule.database.database import Database
from metaschedule.database.datasets import SEARCHED, TRAIN
from metaschedule.database.record_filter import RecordFilter
from metaschedule.problems import tables
from metaschedule.problems.datasets import Dataset
from metaschedule.problems.logs.reading import read_records
from metaschedule.problems.replay import ReplaySpace
from metaschedule.research import significance
from metaschedule.research.arms import by_name
from metaschedule.research.cross_validation import LEAST_TESTED, FoldTest, Tally
from metaschedule.research.hold_out import HoldOut
from metaschedule.research.score_table import CEILING, ScoreRows, Scores, save_splits
from metaschedule.research.splits import Fold, Note, families, fixed_split, gather, grouped, split

DEFAULT_MODELS = ("random", "analytic", "xgboost")
DATASET_TRAIN_LIMIT = 10_000


@collecting_seldom()
def score(
    databases: Any,
    cost_models: Any = None,
    *,
    hold_out: str | Sequence[str] = "workloads",
    folds: int = 4,
    fine_tune: int | Sequence[int] = (),
    learning_curve: int | Sequence[int] = (),
    train_limit: int | None = None,
    search: Any = "auto",
    weights: Mapping[Any, float] | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    note: Note = warnings.warn,
    progress: Callable[[int, int], object] | None = None,
) -> ScoreRows:
    """Cross-validate cost models, and give a row for each hold-out, model and amount of training.

    Args:
        databases: Databases, their paths, log files or records. A `dataset` alone has fixed splits.
        cost_models: One model, a list, or a dict that names them.
        hold_out: "records", "workloads", "families", "targets" or "sizes", or several of them.
        fine_tune: Adds rows for a model that has also seen N records of each held-out workload.
        learning_curve: Adds rows for a model that was trained on only N records.
        train_limit: The most records to train on: by default 10,000 of a `dataset`, and else all.
            0 is all.
        search: Replayed spaces, or a group of them, on which each trained model drives one fixed
            search and so gets a `regret`. By default "large" for "cpu-search", and else None.
        weights: By workload, for TenSet's score.
        out: A folder for the splits and the scores.
        note: Is told what is skipped.
        progress: Called with `(done, total)` after each fit.
    """
    folds, seed = whole("folds", folds, 2), whole("seed", seed, 0)
    tunings = sorted({0, *_counts("fine_tune", fine_tune, 0)})
    limits = [None, *sorted(_counts("learning_curve", learning_curve, 1))]
    hold_outs = list(dict.fromkeys(_listed(hold_out)))
    if not hold_outs:
        raise ArgumentError("there is nothing to hold out")
    weight_of = _weights(weights)
    sources = _listed(databases)
    shipped = sources[0] if len(sources) == 1 and isinstance(sources[0], Dataset) else None
    searched = _searched(search, shipped)
    defaults = (*DEFAULT_MODELS, "pretrained") if shipped else DEFAULT_MODELS
    named = by_name(defaults if cost_models is None else cost_models, "cost model")
    if CEILING in named:
        raise ArgumentError(f"no model can be called {CEILING!r}. Name it in a dict.")
    models = {name: unshared(spec) for name, spec in named.items()}  # tells a wrong name early
    if train_limit is None:
        train_limit = DATASET_TRAIN_LIMIT if shipped else 0
    most = whole("train_limit", train_limit, 0) or None
    if shipped:
        items = gather(shipped.records(), seed, note, by_space=shipped.name != SEARCHED)
    else:
        with RecordFilter("the data", note) as usable:
            records = (record for source in sources for record in _read(source, note))
            items = gather(filter(usable.builds, records), seed, note)
    fixed = shipped.splits() if shipped else {}
    if cost_models is None and any(e.record.candidate.workload.features != "plan" for e in items):
        del models["analytic"]
    tests: dict[str, list[FoldTest]] = {}
    for kind in hold_outs:
        if kind != TRAIN and kind in fixed:
            found = [fixed_split(items, fixed[TRAIN], fixed[kind])]
        else:
            found = split(items, kind, folds, seed)
        # A shipped data set's own splits say which workloads are of one family.
        known = _known(models, found, kind == "families" and not shipped, note)
        made = (FoldTest(fold.without(known, most), tunings[-1], note) for fold in found)
        tests[kind] = [test for test in made if test.groups]
        if not tests[kind]:
            raise ArgumentError(
                f"holding out {kind} leaves no workload {LEAST_TESTED} programs to rank. "
                "Use fewer folds, or fewer records to fine-tune on."
            )
    if out is not None:
        folds_of = {kind: [test.as_json() for test in each] for kind, each in tests.items()}
        save_splits(Path(out), seed, folds_of)

    scores = Scores()
    done, total = itertools.count(1), sum(map(len, tests.values())) * len(models) * len(limits)

    def fitted() -> None:
        if progress is not None:
            progress(next(done), total)

    for kind, each in tests.items():
        tallies = HoldOut(kind, each, limits, tunings, searched, shipped).tallies(
            models, note, fitted
        )
        figures: dict[Tally, dict[str, Any]] = {}
        for alike in grouped(tallies, lambda e: (e.head["space"], e.limit, e.fine_tune)).values():
            figures |= zip(alike, significance.figures(alike, weight_of))
        for tally in tallies:
            tally.add_to(scores, figures[tally])
    if out is not None:
        scores.save(Path(out))
    return ScoreRows(scores.rows)


def _known(models: Mapping[str, Any], folds: list[Fold], by_family: bool, note: Note) -> set[str]:
    """The held-out workloads that a model has learned beforehand. No model is tested on them.

    Where families are held out, a model that knows one member knows the family.
    """
    workloads = {e.group.workload: e.record.candidate.workload for f in folds for e in f.test}
    held, known = set(workloads), set[str]()
    unit = families(workloads.values()) if by_family else {key: key for key in held}
    for name, spec in models.items():
        trained_on = getattr(load_plugin("cost model", spec), "trained_on", ())
        seen = {unit[key] for key in held.intersection(trained_on)}
        if own := {key for key in held if unit[key] in seen}:
            whose = "whose family " if by_family else "that "
            note(f"no model is tested on {len(own)} workloads {whose}{name} was trained on")
            known |= own
    if known and known == held:
        raise ArgumentError("no workload is left that every model is new to. Collect others.")
    return known


def _searched(search: Any, shipped: Dataset | None) -> list[Any]:
    if search == "auto":
        search = "large" if shipped and shipped.name == SEARCHED else ()
    found: list[Any] = []
    for each in _listed(() if search is None else search):
        if not isinstance(each, str | os.PathLike | ReplaySpace):
            raise ArgumentError(
                f"search takes replayed spaces or a group of them, not {each!r:.60}"
            )
        if isinstance(each, str) and each.strip().lower() in tables.groups():
            found += tables.replay_spaces(each)
        elif isinstance(each, ReplaySpace) or tables.shipped_file(str(each)):
            found.append(each)
        else:
            found.append(ReplaySpace(each))  # a wrong one is told before any model is trained
    return found


def _read(source: Any, note: Note) -> Iterable[Record]:
    if isinstance(source, Record):
        return [source]
    if isinstance(source, Database):
        return source.records()
    if isinstance(source, str | os.PathLike):
        return read_records(Path(source), lambda _, cause: note(f"skipped in {source}, {cause}"))
    raise ArgumentError(f"score takes databases, logs or records, not {source!r:.60}")


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple | range) else [items]


def _counts(name: str, values: Any, least: int) -> set[int]:
    return {whole(name, each, least) for each in _listed(values)}


def _weights(weights: Any) -> dict[str, float]:
    if not isinstance(weights, Mapping | None) or not all(
        hasattr(each, "tuning_sizes") and isinstance(weight, int | float) and 0 < weight < math.inf
        for each, weight in (weights or {}).items()
    ):
        raise ArgumentError("weights is a dict of workloads and positive numbers")
    return {each.key: float(weight) for each, weight in (weights or {}).items()}
