"""What a candidate offers a cost model. Nothing else in this package asks."""

from __future__ import annotations

from typing import Literal

import metaschedule as ms

Kind = Literal["plan", "parameters", "trace"]


def kind_of(candidate: ms.Candidate) -> Kind:
    """A plan of loops and buffers, values of its workload's `parameters`, or only a trace."""
    if candidate.plan is not None:
        return "plan"
    return "parameters" if getattr(candidate.workload, "parameters", None) else "trace"
