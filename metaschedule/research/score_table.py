"""The results of `score`, as stored in a folder and as a table.

splits.json   for each hold-out and fold, the programs that were trained on, fine-tuned on, tested
scores.json   the rows, the scores of each workload, and what the plots are drawn from
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from metaschedule.core.errors import ArgumentError, FormatError
from metaschedule.database.files import replacing
from metaschedule.research.table_files import Rows

FORMAT_VERSION = 1
SPLITS, SCORES = "splits.json", "scores.json"
CEILING = "noise ceiling"
_SIGNIFICANT = 0.05
LEADING = ("Model", "Trained on", "Contenders", "nDCG", "Top-1", "Top-5", "Regret")
_COLUMNS = {
    "Trained on": ("train_records", ",.0f", 1),
    "Contenders": ("contenders", ".3f", 1),
    "nDCG": ("ndcg", ".3f", 1),
    "Top-1": ("top1", ".3f", 1),
    "Top-5": ("top5", ".3f", 1),
    "Regret": ("regret", ".3f", 1),
    "Spearman": ("spearman", ".3f", 1),
    "Pairwise": ("pairwise", ".3f", 1),
    "Kendall": ("kendall", ".3f", 1),
    "TenSet top-1": ("tenset_top1", ".3f", 1),
    "TenSet top-5": ("tenset_top5", ".3f", 1),
    "Calibration error": ("calibration_error", ".3f", 1),
    "Fit, s": ("fit_seconds", ".2f", 1),
    "Predict, µs": ("predict_seconds", ",.0f", 1e6),
}


@dataclass
class Scores:
    rows: list[dict[str, Any]] = field(default_factory=list)
    workloads: list[dict[str, Any]] = field(default_factory=list)
    plots: list[dict[str, Any]] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        _write(folder / SCORES, vars(self))

    @staticmethod
    def load(folder: Path) -> Scores:
        path = folder / SCORES
        try:
            data = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise FormatError(f"{path} is damaged: {error}") from None
        match data:
            case {"version": 1, "rows": list(rows), "workloads": list(each), "plots": list(plots)}:
                return Scores(rows, each, plots)
        raise FormatError(f"{path} holds no scores of format {FORMAT_VERSION}")


class ScoreRows(Rows):
    """A row for each hold-out, model and amount of training."""

    def _for_paper(self) -> tuple[list[str], list[list[str]], int]:
        header, lines = table(self, LEADING)
        if len(set(titles := list(map(title, self)))) == 1:
            return header, lines, 1
        return ["Test", *header], [[own, *line] for own, line in zip(titles, lines)], 2


def save_splits(folder: Path, seed: int, folds: dict[str, Any]) -> None:
    _write(folder / SPLITS, {"seed": seed, "hold_outs": folds})


def title(row: dict[str, Any]) -> str:
    """What a row is tested on. Rows of one title make one table."""
    space = f", {row['space']} space" if row.get("space") else ""
    return f"Held-out {row['hold_out']}{space}"


def table(
    rows: Sequence[dict[str, Any]], headings: Collection[str] = tuple(_COLUMNS)
) -> tuple[list[str], list[list[str]]]:
    """The rows of one title as a header and rows of text. Empty columns are left out."""
    shown = {
        heading: column
        for heading, column in _COLUMNS.items()
        if heading in headings and any(row.get(column[0]) is not None for row in rows)
    }
    lines = [[_label(row), *(_cell(row, *each) for each in shown.values())] for row in rows]
    return ["Model", *shown], lines


def legend(rows: Sequence[dict[str, Any]]) -> str:
    """Scores that were stored without tests have none."""
    if "baseline" not in rows[0]:
        return ""
    return (
        "Contenders is Spearman's correlation among the programs within 2× of the best. "
        f"± spans 95% over the workloads, and * differs from {rows[0]['baseline']} "
        f"with p < {_SIGNIFICANT}."
    )


def _cell(row: dict[str, Any], key: str, form: str, scale: float) -> str:
    if row.get(key) is None:
        return "-"
    text, p_value = format(float(row[key]) * scale, form), row.get(f"{key}_p")
    if row.get(f"{key}_low") is not None:
        text += f" ±{(row[f'{key}_high'] - row[f'{key}_low']) / 2:.2f}"
    return text + "*" * (p_value is not None and p_value < _SIGNIFICANT)


def _label(row: dict[str, Any]) -> str:
    if row["fine_tune"]:
        return f"{row['model']}, fine-tuned on {row['fine_tune']}"
    return f"{row['model']}, only {row['limit']} records" if row["limit"] else str(row["model"])


def _write(path: Path, data: dict[str, Any]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps({"version": FORMAT_VERSION, **data}).encode())
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None
