"""A sketch is a schedule with its decisions left open. This makes sketches, and runs them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from metaschedule.compiler.schedule.kinds import SAMPLERS
from metaschedule.compiler.schedule.recorder import Branches, Mode
from metaschedule.compiler.schedule.schedule import Schedule
from metaschedule.compiler.schedule.trace import Block, Handle, Instruction, handles_in
from metaschedule.core.choice import Choice, Chooser, likeliest_option, uniform
from metaschedule.core.errors import InvalidCandidate, PluginError
from metaschedule.rules import ScheduleRule

MAX_SKETCHES = 64
_Handles = dict[str, Block]  # of the blocks that rules have been given so far, by name
# The most nodes that one run of rules adds to the prefix cache. A new prefix is seldom met again.
_NEW_NODES = 8


def plugin_name(plugin: object) -> str:
    return str(getattr(plugin, "name", None) or getattr(plugin, "__name__", type(plugin).__name__))


class _Checkpoint(NamedTuple):
    """A schedule on its way: the number of its next `step`, and the blocks left for that step."""

    sch: Schedule
    step: int
    names: Sequence[str]
    handles: _Handles


@dataclass(slots=True, eq=False)
class _Node:
    """A series of decisions: the `choice` that comes next, if known, and a schedule, if saved."""

    choice: Choice | None = None
    saved: _Checkpoint | None = None  # never edited


@functools.lru_cache(maxsize=2048)  # more would cost more in garbage collection than it saves
def _node_after(parent: Sketch | _Node, decision: Any) -> _Node:
    """The prefix cache: the decisions of recent candidates, as a tree for each sketch."""
    return _Node()


class Sketch:
    """The instructions of `sch`, then the first of `rules` on the blocks `names`, then the others.

    It runs in steps: a sampling instruction with those that follow it, or one rule on one block.
    A mutant shares its first decisions with its parent, and so resumes after the steps for those.
    """

    def __init__(
        self, sch: Schedule, rules: Sequence[ScheduleRule] = (), names: Sequence[str] = ()
    ) -> None:
        self.rules = rules
        self.all_branch = bool(rules) and all(getattr(rule, "branches", False) for rule in rules)
        self._start = _Checkpoint(Schedule(sch.workload, sch.target), 0, names, {})
        self._replayed: list[list[Instruction]] = [[]]
        for each in _without_unused(sch.trace.without_decisions().instructions):
            if each.kind in SAMPLERS:
                self._replayed.append([])
            self._replayed[-1].append(each)

    def run(self, choose: Chooser, traced: bool) -> Schedule:
        """The schedule for the decisions of `choose`. It is shared: edit only a copy.

        Unless `traced`, the rules leave no trace, which is faster. They must all set `branches`.
        """
        unchecked = Mode.UNCHECKED_RULE if traced else Mode.UNTRACED_RULE
        node = ahead = _node_after(self, traced)
        taken: list[Any] = []  # since `node`, the latest first
        while ahead.choice:
            taken.insert(0, choose(ahead.choice))
            if (ahead := _node_after(ahead, taken[0])).saved:
                node, taken = ahead, []
        sch, step, names, handles = node.saved or self._start
        replays, end = len(self._replayed), len(self._replayed) + len(self.rules)
        if step == end:
            return sch

        room = _NEW_NODES if self.rules else math.inf

        def decide(choice: Choice) -> Any:
            nonlocal node, room
            decision, room = taken.pop() if taken else choose(choice), room - (not node.choice)
            if room > 0:
                node.choice, node = choice, _node_after(node, decision)
            return decision

        sch, handles = edited_by(sch.copy(), decide), dict(handles)
        while step < end:
            if step < replays:
                sch._execute(self._replayed[step])
                step += 1
            elif names:
                *names, name = names
                rule = self.rules[step - replays]
                sch._mode = unchecked if getattr(rule, "branches", False) else Mode.RULE
                sch = _apply_once(rule, sch, name, handles)
            else:
                step, names = step + 1, sch.block_names
            # Only a node that has been here before has a choice, and is worth a checkpoint.
            if node.choice and not node.saved and room > 0:
                _save(node, _Checkpoint(sch.copy(), step, names, dict(handles)))
        if not self.rules:  # with rules there are too many candidates to meet one again
            _save(node, _Checkpoint(sch, step, names, handles))
        return sch


def edited_by(sch: Schedule, choose: Chooser, mode: Mode = Mode.USER) -> Schedule:
    sch._chooser, sch._mode = choose, mode
    return sch


def _save(node: _Node, checkpoint: _Checkpoint) -> None:
    edited_by(checkpoint.sch, likeliest_option)  # the last chooser would keep its walk alive
    node.saved = checkpoint


def _apply_once(rule: ScheduleRule, sch: Schedule, name: str, handles: _Handles) -> Schedule:
    """For one candidate. Where the rule gives several schedules, a decision picks one."""
    if name not in sch._state.blocks:
        return sch
    if name not in handles:
        handles[name] = sch.get_block(name)
    results = _apply(rule, sch, handles[name])
    if not results:
        raise InvalidCandidate(f"the rule {plugin_name(rule)} leaves no schedule")
    if len(results) == 1:
        return results[0]
    return results[sch._chooser(uniform(f"{name}.{plugin_name(rule)}", (*range(len(results)),)))]


def _apply(rule: ScheduleRule, sch: Schedule, block: Block) -> Sequence[Schedule]:
    results = rule.apply(sch, block)
    if results == [sch] or (
        isinstance(results, Sequence) and all(isinstance(e, Schedule) for e in results)
    ):
        return results
    raise PluginError(
        f"{plugin_name(rule)}.apply must return a list of schedules, not {results!r:.60}"
    )


def from_rules(start: Schedule, rules: Sequence[ScheduleRule]) -> list[Sketch]:
    """Apply each rule to each block, consumers first. Past the limit, only first results count."""
    for rule in rules:
        if not hasattr(rule, "apply") or isinstance(rule, type):
            raise PluginError(f"a rule is an object with apply(sch, block), not {rule!r:.60}")
    schedules = [edited_by(start, likeliest_option, Mode.SKETCH)]
    branching: list[Sketch] = []
    for place, rule in enumerate(rules):
        done: list[Schedule] = []
        waiting = [(sch, sch.block_names) for sch in reversed(schedules)]
        while waiting:
            sch, names = waiting.pop()
            if not names:
                done.append(sch)
            elif names[-1] not in sch.block_names:
                waiting.append((sch, names[:-1]))
            elif (results := _apply_for_all(rule, sch.copy(), names[-1])) is None:
                branching.append(Sketch(sch, rules[place:], names))
            else:
                room = max(MAX_SKETCHES - len(branching) - len(done) - len(waiting), 1)
                waiting += [(each, names[:-1]) for each in reversed(results[:room])]
        if not done and not branching:
            raise PluginError(
                f"the rule {plugin_name(rule)} leaves no schedule. Return [sch] to do nothing."
            )
        schedules = done
    return [*map(Sketch, schedules), *branching]


def _apply_for_all(rule: ScheduleRule, sch: Schedule, name: str) -> Sequence[Schedule] | None:
    """For all candidates at once. None if what the rule does depends on their decisions."""
    try:
        return None if getattr(rule, "branches", False) else _apply(rule, sch, sch.get_block(name))
    except Branches:
        return None


def _without_unused(instructions: Sequence[Instruction]) -> list[Instruction]:
    """Drop the look-ups whose results nothing uses."""
    used: set[Handle] = set()
    kept = []
    for each in reversed(instructions):
        if not each.kind.startswith("get_") or used.intersection(each.outputs):
            kept.append(each)
            used.update(handles_in((*each.inputs, *each.attrs.values())))
    return kept[::-1]
