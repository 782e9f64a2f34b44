"""The results of `score`, as stored in a folder and as a table.

splits.json   for each hold-out and fold, the programs that were trained on, fine-tuned on, tested
scores.json   the rows, the scores of each workload, and what the plots are drawn from
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from metaschedule.core.errors import ArgumentError, FormatError
from metaschedule.database.files import replacing

FORMAT_VERSION = 1
SPLITS, SCORES = "splits.json", "scores.json"
CEILING = "noise ceiling"
_COLUMNS = {
    "Trained on": ("train_records", ",.0f", 1),
    "Pairwise": ("pairwise", ".3f", 1),
    "Spearman": ("spearman", ".3f", 1),
    "Kendall": ("kendall", ".3f", 1),
    "Top-1": ("top1", ".3f", 1),
    "Top-5": ("top5", ".3f", 1),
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


def save_splits(folder: Path, seed: int, folds: dict[str, Any]) -> None:
    _write(folder / SPLITS, {"seed": seed, "hold_outs": folds})


def title(row: dict[str, Any]) -> str:
    """What a row is tested on. Rows of one title make one table."""
    space = f", {row['space']} space" if row.get("space") else ""
    return f"Held-out {row['hold_out']}{space}"


def table(rows: Sequence[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """The rows of one title as a header and rows of text. Empty columns are left out."""
    shown = {
        heading: column
        for heading, column in _COLUMNS.items()
        if any(row[column[0]] is not None for row in rows)
    }
    lines = [
        [_label(row)]
        + [
            "-" if row[key] is None else format(float(row[key]) * scale, form)
            for key, form, scale in shown.values()
        ]
        for row in rows
    ]
    return ["Model", *shown], lines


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
