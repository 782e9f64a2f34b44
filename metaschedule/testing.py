"""Conformance checks for the authors of plug-ins.

Each raises `PluginError` at the first breach of the contract; a plug-in's own exception passes
through with a note of what was being tried. Only `check_primitive` compiles: for the others,
times are the analytic estimates.
"""

from __future__ import annotations

import contextlib
import json
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metaschedule import ops, te
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block, Trace
from metaschedule.compiler.space.design import design_space
from metaschedule.compiler.space.rule_sets import default_rules
from metaschedule.core.candidate import Candidate
from metaschedule.core.checks import whole
from metaschedule.core.errors import InvalidCandidate, PluginError, ScheduleError
from metaschedule.core.plugins import name_of, new_plugin
from metaschedule.core.record import Record
from metaschedule.core.space import Space
from metaschedule.measurement.local import LocalRunner
from metaschedule.measurement.trials import measure
from metaschedule.rules import ScheduleRule
from metaschedule.tuning.interfaces import CostModel, SearchContext
from metaschedule.tuning.search import ask

__all__ = ["check_cost_model", "check_primitive", "check_strategy"]

_SIZES = (4, 1, 8, 3, 5, 2)  # the batches asked for
_SAMPLES = 96
_REVERSED = -0.35  # 3.4 standard deviations of a random ranking's correlation below none


def check_strategy(strategy: Any, cost_model: Any = None) -> None:
    """Drive a strategy (a name, object or factory) through all that the tuning loop may do to it.

    Without `cost_model`, it gets a stand-in that has an uncertainty.
    """
    static, dynamic = _spaces()
    history = _records(static, 8)
    history[:2] = _failure(history[0].candidate), _cut_short(history[1].candidate)

    def drive(space: Space, **how: Any) -> list[str]:
        model = _StandIn() if cost_model is None else new_plugin("cost model", cost_model)
        return _drive(new_plugin("strategy", strategy), model, space, **how)

    with _trying(strategy, "a plain run"):
        proposals = drive(static)
        _require(bool(proposals), "it proposes nothing")
    with _trying(strategy, "the same run again"):
        _require(drive(static) == proposals, "it proposes otherwise. Draw only from context.rng")
    with _trying(strategy, "results told late and out of order"):
        drive(static, late=True)
    with _trying(strategy, "a run in which every candidate fails"):
        drive(static, outcome=_failure)
    with _trying(strategy, "a run in which every candidate is cut short"):
        drive(static, outcome=_cut_short)
    with _trying(strategy, "a run with a history and no known budget"):
        drive(static, history=history, trials=None)
    with _trying(strategy, "a dynamic workload"):
        drive(dynamic)
    with _trying(strategy, "a space of four candidates"):
        drive(design_space(static.workload, schedule=_four_ways))


def check_cost_model(cost_model: Any) -> None:
    """Train a cost model (a name, object or factory) on awkward and ordinary records.

    It need not be accurate, but it must not rank the records that it learnt from backwards.
    """
    static, dynamic = _spaces()
    records = _records(static, _SAMPLES)
    candidates = [record.candidate for record in records]
    others = _records(dynamic, 8)
    training_sets = {
        "no records": [],
        "one record": records[:1],
        "a time of zero": [Record(candidates[0], timings={(): (0.0,)}), *records[1:4]],
        "only failures": [_failure(each) for each in candidates[:4]],
        "trials that were cut short": [
            *records[:4],
            *(_cut_short(each.candidate) for each in (*records[4:8], others[0])),
        ],
        "a static and a dynamic workload": records[:8] + others,
    }
    asked = [*candidates[:3], others[0].candidate, others[1].candidate.at(m=5)]
    for name, training in training_sets.items():
        with _trying(cost_model, f"learning from {name}"):
            model = new_plugin("cost model", cost_model)
            model.update(training)
            _scores(model, candidates[:1])
            _scores(model, asked)
    with _trying(cost_model, "learning in several batches"):
        model = new_plugin("cost model", cost_model)
        for batch in (records[:32], [], records[32:]):
            model.update(batch)
            scores = _scores(model, candidates)
        _require(
            _correlation(scores, [-record.cost for record in records]) > _REVERSED,
            "it scores slow candidates higher. A higher score must mean faster",
        )
    if hasattr(model, "save") or hasattr(model, "load"):
        with _trying(cost_model, "saving and loading"), tempfile.TemporaryDirectory() as folder:
            _require(hasattr(model, "save") and hasattr(model, "load"), "it has only one of them")
            model.save(Path(folder, "model"))
            fresh = new_plugin("cost model", cost_model)
            loaded = _scores(fresh.load(Path(folder, "model")) or fresh, candidates)
            _require(np.allclose(loaded, scores, 1e-4, 1e-6), "the loaded model scores otherwise")


def check_primitive(
    use: Callable[[Schedule, Block], object],
    workloads: Sequence[Workload] | None = None,
    samples: int = 2,
) -> None:
    """Try `use(sch, block)`, which calls a primitive, on each block of some workloads.

    A `ScheduleError` is a refusal. Each result, alone and with the default rules after it, must
    replay from its text and its JSON, build in a worker, and give what the oracle gives.
    """
    count, rng = whole("samples", samples), np.random.default_rng(0)
    refusal, cases = "it changes no schedule", {}
    for workload in _small_workloads() if workloads is None else workloads:
        untouched = Schedule(workload)
        for name in untouched.block_names:
            case = f"block {name!r} of {workload!r}"
            with _trying(use, case):
                try:
                    alone = _uses(workload, [_Use(use, name)], count, rng)
                except ScheduleError as error:
                    refusal = f"it applies to no block. The last refusal: {error}"
                    continue
                if all(each.key == untouched.plan.key for each in alone):
                    continue
                further = _uses(workload, [_Use(use, name), *default_rules()], count, rng)
                for candidate in dict.fromkeys(alone + further):
                    _check_replay(candidate)
                    cases[candidate] = case
    with _trying(use, "these workloads"):
        _require(bool(cases), refusal)
    for record, case in zip(measure(cases, runner=LocalRunner(repeats=1)), cases.values()):
        with _trying(use, case):
            what = f"{record.status}: {record.error}. The trace is\n{record.candidate.trace}\n"
            _require(record.status == "ok", what)


class _StandIn(CostModel):
    def update(self, records: Sequence[Record]) -> None:
        pass

    def predict(self, candidates: Sequence[Candidate]) -> np.ndarray:
        return np.array([zlib.crc32(each.key.encode()) / 2**32 for each in candidates])

    def uncertainty(self, candidates: Sequence[Candidate]) -> np.ndarray:
        return np.full(len(candidates), 0.1)


class _Use(ScheduleRule):
    def __init__(self, use: Callable[[Schedule, Block], object], block: str) -> None:
        self.use, self.block = use, block

    def apply(self, sch: Schedule, block: Block) -> list[Schedule]:
        if sch.get(block).name == self.block:
            self.use(sch, block)
        return [sch]


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise PluginError(otherwise)


@contextlib.contextmanager
def _trying(plugin: Any, case: str) -> Iterator[None]:
    try:
        yield
    except PluginError as breach:
        why = str(breach).rstrip(".")
        raise PluginError(f"{name_of(plugin)} fails on {case}: {why}.") from None
    except Exception as error:
        error.add_note(f"while checking {name_of(plugin)} on {case}")
        raise


def _spaces() -> tuple[Space, Space]:
    dynamic = ops.matmul(m=te.var("m", 1, 16), n=32, k=16)
    return design_space(ops.matmul(m=96, n=64, k=80)), design_space(dynamic)


def _small_workloads() -> list[Workload]:
    """Odd and even extents, a padding, several stages, and a symbolic size."""
    return [
        ops.matmul(m=12, n=32, k=16),
        ops.matmul(m=te.var("m", sizes=[1, 7]), n=13, k=11),
        ops.conv2d(1, 6, 5, 3, 8, kernel=3, padding=1),
        ops.softmax(5, 19),
    ]


def _uses(
    workload: Workload, rules: list[ScheduleRule], count: int, rng: np.random.Generator
) -> list[Candidate]:
    space = design_space(workload, rules=rules)
    return [space.sample(rng) for _ in range(count)]


def _check_replay(candidate: Candidate) -> None:
    printed = Schedule(candidate.workload)
    exec(str(candidate.trace), {"sch": printed})
    stored = Trace.from_json(json.loads(json.dumps(candidate.trace.as_json())))
    _require(
        printed.plan.key == Candidate(candidate.workload, stored).key == candidate.key,
        "its trace gives another program when replayed. It may depend only on its arguments",
    )


def _four_ways(sch: Schedule) -> None:
    rows, *_ = sch.get_loops(sch.get_block(sch.workload.args_info[-1].name))
    sch.split(rows, [None, sch.sample_categorical([2, 4, 8, 16])])


def _record(candidate: Candidate) -> Record:
    workload = candidate.workload
    timings = {
        sizes: (candidate.at(**dict(zip(workload.size_names, sizes))).plan.estimate(),)
        for sizes in workload.tuning_sizes
    }
    return Record(candidate, timings=timings)


def _failure(candidate: Candidate) -> Record:
    return Record(candidate, "crash", error="a failure made up by the check")


def _cut_short(candidate: Candidate) -> Record:
    return Record(candidate, "slow", _record(candidate).timings, "cut short by the check")


def _records(space: Space, count: int) -> list[Record]:
    rng = np.random.default_rng(0)
    distinct = dict.fromkeys(space.sample(rng) for _ in range(2 * count))
    return [_record(candidate) for candidate in list(distinct)[:count]]


def _drive(
    strategy: Any,
    model: CostModel,
    space: Space,
    history: Sequence[Record] = (),
    trials: int | None = sum(_SIZES),
    late: bool = False,
    outcome: Callable[[Candidate], Record] = _record,
) -> list[str]:
    """Run a few rounds as the tuning loop would, and give the keys of what was proposed."""
    rng = np.random.default_rng(0)
    model.update(history)
    strategy.start(SearchContext(space.workload, space.target, space, model, rng, history, trials))
    known = {record.candidate.key: record for record in history}
    proposed: list[str] = []
    untold: list[Candidate] = []
    for turn, n in enumerate(_SIZES):
        for each in (asked := ask(strategy, n, space)):
            _require(_is_member(each, space), f"{each} is not of context.space")
        if not asked and not untold:
            break
        proposed += [candidate.key for candidate in asked]
        untold += asked
        if late and turn % 2 == 0:
            continue
        told = untold[::-1] if late else untold
        new = {c.key: outcome(c) for c in told if c.key not in known}
        known |= new
        model.update(list(new.values()))
        strategy.tell([known[candidate.key] for candidate in told])
        untold = []
    return proposed


def _is_member(candidate: Candidate, space: Space) -> bool:
    try:
        return space.candidate(candidate.decisions) == candidate
    except InvalidCandidate:
        return False


def _scores(model: Any, candidates: Sequence[Candidate]) -> np.ndarray:
    found = {}
    for method in ("predict", "uncertainty"):
        if hasattr(model, method):
            found[method] = values = np.asarray(getattr(model, method)(candidates))
            _require(
                values.shape == (len(candidates),) and values.dtype.kind in "fiu",
                f"{method} must give one number for each of {len(candidates)} candidates, "
                f"not {values.dtype} of shape {values.shape}",
            )
            _require(bool(np.isfinite(values).all()), f"{method} gave NaN or infinity")
    _require(bool(np.all(found.get("uncertainty", 0) >= 0)), "an uncertainty is negative")
    return found["predict"]


def _correlation(first: np.ndarray, second: Sequence[float]) -> float:
    """Spearman's, and 0 for constant scores."""
    from scipy.stats import spearmanr

    return float(spearmanr(first, second).statistic) if np.ptp(first) else 0.0
