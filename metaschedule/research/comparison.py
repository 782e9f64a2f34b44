"""What `compare` returns, and its tables as text."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeAlias

from metaschedule.research import calls
from metaschedule.research.experiment import Experiment
from metaschedule.research.runs import PHASES
from metaschedule.research.table_files import Rows

Row: TypeAlias = dict[str, Any]
Table: TypeAlias = tuple[list[str], list[list[str]]]
_FOR_PAPER = (
    "Workload", "Arm", "Pretrained on", "Transfer from", "Best, µs", "Regret", "End ÷ first arm",
    "p, paired", "Mean rank",
)  # fmt: skip


def _main_columns(header: list[str], lines: list[list[str]]) -> Table:
    kept = [place for place, name in enumerate(header) if name in _FOR_PAPER]
    return [header[place] for place in kept], [[line[place] for place in kept] for line in lines]


class Summary(Rows):
    """A row for each arm, across the workloads."""

    def _for_paper(self) -> tuple[list[str], list[list[str]], int]:
        return *_main_columns(*summary_table(self)), 1


class Comparison(Rows):
    """A row for each workload and arm, and what they say together."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment.summary())
        self._experiment = experiment

    @staticmethod
    def load(folder: str | os.PathLike[str]) -> Comparison:
        """Every run that has finished in `folder`, of all the calls that were made on it."""
        return Comparison(calls.load(folder))

    def summary(self, baseline: str | None = None) -> Summary:
        """A row for each arm, across the workloads, against the arm `baseline` or the first."""
        return Summary(self._experiment.across(baseline))

    def spaces(self) -> list[Row]:
        """A row for each workload and space: its size, valid share and distribution of times."""
        return self._experiment.space_rows()

    def runs(self) -> list[Row]:
        """A row for each workload, arm and seed, with each trial's decisions and time."""
        return self._experiment.run_rows()

    @property
    def threshold(self) -> float:
        """The factor of the best time at which a run has reached its goal."""
        return self._experiment.threshold

    def _for_paper(self) -> tuple[list[str], list[list[str]], int]:
        return *_main_columns(*arms_table(self, self.threshold)), 2


def arms_table(rows: Sequence[Row], threshold: float) -> Table:
    within = f"Within {threshold - 1:.0%}"
    return _table(
        [
            {
                "Workload": row["workload"],
                "Arm": row["arm"],
                **_prior_data(rows, row, "this one too" if row["seen"] else "not this one"),
                "Best, µs": spanned(row, "best_seconds", "best", ",.1f", 1e6),
                "Regret": spanned(row, "regret"),
                **({"Score": spanned(row, "score")} if _any(rows, "score") else {}),
                "p": show(row["p_value"], ".2g"),
                within: show(row["reached"], ".0%"),
                "End ÷ first arm": spanned(row, "ratio"),
                "p, paired": show(row["ratio_p_value"], ".2g"),
                "Curve ÷ first arm": spanned(row, "curve_ratio"),
                "p, curve": show(row["curve_p_value"], ".2g"),
                "At trial": show(row["trials_to_threshold"], ".0f"),
                "At s": show(row["seconds_to_threshold"], ",.1f"),
                "Wall, s": show(row["wall_seconds"], ",.1f"),
                "Search + model + build + run, s": " + ".join(
                    show(row[f"{phase}_seconds"], ",.1f") for phase in PHASES
                ),
            }
            for row in rows
        ]
    )


def summary_table(rows: Sequence[Row]) -> Table:
    return _table(
        [
            {
                "Arm": row["arm"],
                **_prior_data(rows, row, f"{row['seen']} of these"),
                "Regret": spanned(row, "regret"),
                "End ÷ first arm": spanned(row, "ratio"),
                "p, paired": show(row["p_value"], ".2g"),
                "Curve ÷ first arm": spanned(row, "curve_ratio"),
                "p, curve": show(row["curve_p_value"], ".2g"),
                "Mean rank": show(row["mean_rank"], ".2f"),
                "Faster : slower": "-"
                if row["wins"] is None
                else f"{row['wins']} : {row['losses']}",
                "p, by workload": show(row["workloads_p_value"], ".2g"),
            }
            for row in rows
        ]
    )


def spaces_table(rows: Sequence[Row]) -> Table:
    def quantile(row: Row, key: str) -> str:
        return "> " * (key in row["lower_bounds"]) + show(row[key], ",.2f")

    return _table(
        [
            {
                "Workload": row["workload"],
                "Space": row["space"],
                "Times of": f"{row['samples']:,} {row['sampled']}",
                "Size": _size(row["size"]),
                "Valid": show(row["valid_share"], ".0%"),
                "Failed": show(row["failed_share"], ".0%"),
                "Best, µs": show(row["best_seconds"], ",.1f", 1e6),
                "10% ÷ best": quantile(row, "p10"),
                "Median ÷ best": quantile(row, "median"),
                "90% ÷ best": quantile(row, "p90"),
            }
            for row in rows
        ]
    )


def show(value: float | None, form: str, scale: float = 1) -> str:
    return "-" if value is None else format(value * scale, form)


def _size(size: int | None) -> str:
    """A space of many blocks has more candidates than a float can count."""
    return show(size, ",") if size is None or size < 1e6 else format(Decimal(int(size)), ".1e")


def spanned(row: Row, key: str, prefix: str = "", form: str = ".2f", scale: float = 1) -> str:
    """A value with its interval."""
    low, high = (show(row[f"{prefix or key}_{end}"], form, scale) for end in ("low", "high"))
    return show(row[key], form, scale) + ("" if low == "-" else f" ({low} to {high})")


def _prior_data(rows: Sequence[Row], row: Row, overlap: str) -> dict[str, str]:
    cells = {}
    if any(each["pretrained_on"] for each in rows):
        count = row["pretrained_on"]
        cells["Pretrained on"] = f"{count} workloads, {overlap}" if count else "-"
    if any(each["transfer"] for each in rows):
        count = len(row["transfer"])
        cells["Transfer from"] = f"{count} table{'s' * (count > 1)}" if count else "-"
    return cells


def _any(rows: Sequence[Row], key: str) -> bool:
    return any(row[key] is not None for row in rows)


def _table(lines: Sequence[Mapping[str, str]]) -> Table:
    return list(lines[0]) if lines else [], [list(line.values()) for line in lines]
