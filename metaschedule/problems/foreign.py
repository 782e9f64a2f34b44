"""The workloads and targets of other tuners, known only by what their records say of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from metaschedule.core.candidate import Candidate
from metaschedule.core.digest import digest
from metaschedule.core.errors import FormatError
from metaschedule.core.stored import StoredTrace, as_tuples, plain_text, to_text
from metaschedule.core.tunable import FOREIGN, Tunable

PROBLEM = "Problem"  # the source of the records of an `ms.Problem`, read without its functions


class ForeignWorkload(Tunable):
    """A program known only by its identity in the log of `source`.

    `parameters` has the values of each tunable parameter, if the tuner's space is a grid.
    """

    _kind_name = FOREIGN

    def __init__(
        self,
        key: str,
        name: str,
        family: str,
        source: str = "",
        parameters: Mapping[str, tuple[Any, ...]] | None = None,
    ) -> None:
        self.key, self.name, self._family = map(plain_text, (key, name, family))
        self.source, self.parameters = source, dict(parameters or {})
        self._imported = source != PROBLEM
        self.features = "decisions" if parameters else "sequence"

    @property
    def family(self) -> str:
        return self._family

    def as_json(self) -> dict[str, Any]:
        names = {"foreign": self.source, "key": self.key, "name": self.name, "family": self.family}
        return names | {"parameters": [[k, list(v)] for k, v in self.parameters.items()]}

    @staticmethod
    def from_json(data: Any) -> ForeignWorkload:
        match data:
            case {"foreign": str(source), "key": str(key), "name": str(name), "family": str(kin)}:
                parameters = {str(k): as_tuples(list(v)) for k, v in data["parameters"]}
                return ForeignWorkload(key, name, kin, source, parameters)
        raise FormatError(f"not a foreign workload: {data!r:.100}")

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ForeignTarget:
    """A machine as another tuner's log describes it."""

    key: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", plain_text(self.key))

    def as_json(self) -> dict[str, Any]:
        return {"foreign": self.key}

    def __str__(self) -> str:
        return self.key


def foreign_candidate(
    workload: ForeignWorkload,
    target: ForeignTarget,
    decisions: Sequence[Any],
    steps: Sequence[Any] = (),
    samples: Sequence[Any] = (),
) -> Candidate:
    """A candidate from JSON data. `samples` pairs the index of a step with its decision."""
    trace = StoredTrace(to_text(steps), as_tuples(list(samples)))
    if steps or samples:
        workload._kind.read_trace(trace)  # refuse now what would fail when the trace is needed
    key = digest([trace.sketch, samples, decisions])
    return Candidate._restore(workload, trace, target, as_tuples(list(decisions)), key)
