"""Rows of results as CSV and as LaTeX. Names stay text in both."""

from __future__ import annotations

import csv
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from metaschedule.database.dump import as_text
from metaschedule.database.files import replacing

_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
    "µ": r"$\mu$", "÷": r"$\div$", "×": r"$\times$", "±": r"$\pm$",
    **{each: f"\\{each}" for each in "#$%&_{}"},
}  # fmt: skip


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """A column for each key. A list or a dict is written as JSON, and None as nothing."""

    def cell(value: Any) -> Any:
        value = json.dumps(value) if isinstance(value, list | dict) else value
        return as_text(value) if isinstance(value, str) else value

    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def as_latex(header: Sequence[str], lines: Sequence[Sequence[str]], names: int) -> str:
    """A tabular for the package booktabs. The first `names` columns are text."""

    def line(cells: Sequence[str]) -> str:
        plain = (re.sub(r"[\s\x00-\x1f\x7f]+", " ", each) for each in cells)
        return " & ".join(each.translate(str.maketrans(_LATEX)) for each in plain) + r" \\"

    columns = "l" * names + "r" * (len(header) - names)
    top = rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(header), r"\midrule"
    return "\n".join([*top, *map(line, lines), r"\bottomrule", r"\end{tabular}", ""])


def written(text: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        with replacing(path) as file:
            file.write(text.encode(errors="replace"))
    return text


class Rows(list[dict[str, Any]]):
    """A list of dicts that can be written as a table."""

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str:
        """Every key of every row. The text is returned, and also written to `path` if given."""
        return written(as_csv(self), path)

    def to_latex(self, path: str | os.PathLike[str] | None = None) -> str:
        """The main columns as a tabular for the package booktabs, returned or written likewise."""
        return written(as_latex(*self._for_paper()), path)

    def _for_paper(self) -> tuple[list[str], list[list[str]], int]:
        """The header, the lines, and how many of the columns are text."""
        raise NotImplementedError
