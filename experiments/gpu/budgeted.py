"""An experiment in steps, which keeps to a time budget over several calls and resumes."""

import json
import time
import traceback
from collections.abc import Callable
from typing import NamedTuple

RESULTS, REPORT = "results.json", "results.md"
_SHORTEST_STEP = 10  # seconds


class Step(NamedTuple):
    """`work(seconds)` gives a result that JSON can hold, in about that time at most.

    It gets a share of the time that is left, by its `weight` among the steps that are left.
    A `gate` gets all the time that it needs, and nothing runs after it until it has passed.
    """

    name: str
    weight: float
    work: Callable[[float], object]
    gate: bool = False


class Section(NamedTuple):
    """`report` makes Markdown of the results so far, by the names of their steps."""

    name: str
    steps: list[Step]
    report: Callable[[dict], str]


class Wrong(Exception):
    """A kernel is wrong, so no time is worth taking."""


class Progress:
    """What the folder holds: the results, the errors of steps that failed, and the time spent."""

    def __init__(self, folder, sections):
        self.folder, self.sections = folder, sections
        self.state = {"results": {}, "errors": {}, "seconds": {}, "spent": 0.0}
        if (folder / RESULTS).exists():
            self.state |= json.loads((folder / RESULTS).read_text(encoding="utf-8"))
        self.results, self.errors = self.state["results"], self.state["errors"]

    def advance(self, skipped, deadline, budget):
        """Run steps until `deadline`, or until all calls have spent `budget` seconds.

        Gives a sentence that says why it has stopped. A step that failed is tried again.
        """
        wanted = [step for each in self.sections if each.name not in skipped for step in each.steps]
        steps = [step for step in wanted if step.name not in self.results]
        for place, step in enumerate(steps):
            in_call, in_all = deadline - time.monotonic(), budget - self.state["spent"]
            share = in_all * step.weight / sum(each.weight for each in steps[place:])
            if in_all < _SHORTEST_STEP:
                return f"The budget is spent before {step.name!r}. A larger one would go on."
            planned = min(share, budget * step.weight / sum(each.weight for each in wanted))
            if in_call < max(planned if place else 0, _SHORTEST_STEP):
                return f"Out of time before {step.name!r}. Run this again to go on."
            if not self._run(step, min(in_call, in_all if step.gate else share)):
                return f"Nothing more runs while {step.name!r} fails."
        return "All steps have run."

    def _run(self, step, seconds):
        """Whether the run may go on."""
        began, may_go_on = time.monotonic(), True
        try:
            self.results[step.name] = step.work(seconds)
            self.errors.pop(step.name, None)
        except Exception as error:
            self.errors[step.name] = traceback.format_exc()
            may_go_on = not (step.gate or isinstance(error, Wrong))
        self.state["seconds"][step.name] = taken = time.monotonic() - began
        self.state["spent"] += taken
        outcome = self.errors.get(step.name) or self.results[step.name]
        print(f"{step.name} ({taken:.0f} s): {outcome}", flush=True)
        self._write(RESULTS, json.dumps(self.state, indent=1))
        self._write(REPORT, self.report() + "\n")
        return may_go_on

    def _write(self, name, text):
        """A call that is killed leaves the old file or the new one."""
        draft = self.folder / f"{name}.new"
        draft.write_text(text, encoding="utf-8")
        draft.replace(self.folder / name)

    def report(self):
        parts, missing = [], []
        for section in self.sections:
            names = [step.name for step in section.steps]
            if done := {name: self.results[name] for name in names if name in self.results}:
                parts.append(section.report(done))
            missing += [name for name in names if name not in done and name not in self.errors]
        parts += [f"Failed: {', '.join(self.errors)}."] * bool(self.errors)
        parts += [f"Not run: {', '.join(missing)}."] * bool(missing)
        return "\n\n".join(parts)
