"""Workloads from a table of an operator's parameters, as a spreadsheet saves it."""

from __future__ import annotations

import csv
import inspect
import io
import itertools
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from decimal import Decimal
from typing import Any

from metaschedule.compiler.ir.workload import Workload
from metaschedule.core.errors import ArgumentError, FormatError, MetaScheduleError
from metaschedule.ops.argument_parsing import parse_value

MAX_BYTES = 4 << 20
MAX_ROWS = 10_000
_HEADER_ROWS = 50  # how far down the header may be
_LEADING = r"[1-9][0-9]{0,2}"  # the digits before a thousands separator
_NUMBER = r"[0-9]{1,18}(\.[0-9]{0,30})?([eE][+-]?[0-9]{1,2})?"

Rows = Iterator[tuple[int, list[str]]]


def read_shapes(
    path: str | os.PathLike[str], operator: Callable[..., Any], /, **fixed: Any
) -> dict[Workload, int]:
    """The distinct workloads of a table, each with its number of rows.

    `fixed` gives the parameters that have no column. Notes on what is ignored go to stderr.
    """
    name, text = os.fspath(path), _load(path)
    listed = inspect.signature(operator).parameters.values()
    parameters = {p.name: p for p in listed if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    required = [key for key, p in parameters.items() if p.default is p.empty and key not in fixed]
    header, rows = _find_header(name, text, parameters, required)
    columns = _columns(header, parameters)
    for place, key in columns.items():
        if key in fixed:
            raise ArgumentError(f"{key} is both an argument and a column of {name}. Keep one.")
        if list(columns.values()).count(key) > 1:
            raise FormatError(f"{name} has more than one column {header[place]!r}")
    if ignored := [cell for place, cell in enumerate(header) if cell and place not in columns]:
        _note(f"{name}: ignoring the columns {ignored}, which are not among {list(parameters)}")

    table = list(itertools.islice(rows, MAX_ROWS + 1))
    if len(table) > MAX_ROWS:
        raise FormatError(f"{name} is past the limit of {MAX_ROWS} rows")
    workloads: dict[Workload, int] = {}
    for number, cells in table:
        where = f"{name}, row {number}"
        if _is_summary(cells):
            _note(f"{where}: ignoring this row of totals")
            continue
        if any(cells[len(header) :]) or len(cells) <= max(columns):
            raise FormatError(f"{where}: it has {len(cells)} cells, and the header {len(header)}")
        values = dict(fixed)
        for place, key in columns.items():
            try:
                if cells[place] or key in required:  # else the parameter's default holds
                    values[key] = _value(cells[place], parameters[key])
            except MetaScheduleError as error:
                raise FormatError(f"{where}, column {header[place]!r}: {error}") from None
        workload = _make(operator, values, where)
        workloads[workload] = workloads.get(workload, 0) + 1
    if not workloads:
        raise FormatError(f"{name} has no rows below its header")
    return workloads


def _load(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"cannot read {os.fspath(path)!r}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise FormatError(f"{os.fspath(path)} is past the limit of {MAX_BYTES >> 20} MiB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise FormatError(
            f"{os.fspath(path)} is not UTF-8: line {line} has the byte "
            f"0x{error.object[error.start]:02x}. Save the table as CSV in UTF-8."
        ) from None


def _rows(name: str, text: str, separator: str) -> Rows:
    """The rows that hold something, numbered as a spreadsheet numbers them."""
    file, number = io.StringIO(text, newline=None), 0
    try:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        for number, row in enumerate(reader, 1):
            cells = [unicodedata.normalize("NFKC", cell).strip() for cell in row]
            if any(cells):
                yield number, cells
            if any(cell.count("\n") > 1 and cell.count(separator) > 2 for cell in row):
                raise FormatError(f"{name}, row {number}: a quotation mark is never closed")
    except csv.Error as error:
        raise FormatError(f"{name}, row {number + 1}: {error}") from None


def _find_header(
    name: str, text: str, parameters: Collection[str], required: list[str]
) -> tuple[list[str], Rows]:
    """The row, under any separator, that names the most parameters; and the rows after it."""
    best, found = (0, 0), None
    for separator in ",;\t":
        try:
            for number, cells in itertools.islice(_rows(name, text, separator), _HEADER_ROWS):
                named = set(_columns(cells, parameters).values())
                if (score := (len(named & set(required)), len(named))) > best:
                    best, found = score, (separator, number, cells)
        except FormatError:
            continue
    if found is None:
        raise FormatError(
            f"{name} has no header row with columns among {list(parameters)}. "
            "Save the table as CSV in UTF-8."
        )
    separator, first, header = found
    if missing := [key for key in required if key not in _columns(header, parameters).values()]:
        raise FormatError(
            f"{name}, row {first}: the header lacks {missing}; it has {header!r:.200}. "
            f"Rename or add the columns, or give arguments such as {missing[0]}=1."
        )
    return header, (row for row in _rows(name, text, separator) if row[0] > first)


def _columns(header: list[str], parameters: Collection[str]) -> dict[int, str]:
    """The parameter of each column that has one: `A T` is `a_t`."""
    spellings = {key.casefold(): key for key in parameters}
    keys = [
        cell if cell in parameters else spellings.get(re.sub(r"[\s-]+", "_", cell.casefold()))
        for cell in header
    ]
    return {place: key for place, key in enumerate(keys) if key is not None}


def _is_summary(cells: list[str]) -> bool:
    return bool(re.fullmatch(r"(?i)(grand |sub)?totals?:?", next(filter(None, cells))))


def _value(text: str, parameter: inspect.Parameter) -> Any:
    """A cell is read like a command-line argument, once its number is spelled plainly."""
    if not text:
        raise FormatError("the cell is empty")
    kind = getattr(parameter.annotation, "__name__", str(parameter.annotation))
    if kind.startswith(("str", "float")) or isinstance(parameter.default, str | float):
        return parse_value(parameter.name, text, parameter)
    if re.fullmatch(rf"{_LEADING}([.,][0-9]{{3}})+", text):
        raise FormatError(f"{text!r:.60} is ambiguous. Write it with no thousands separator.")
    if re.fullmatch(rf"{_LEADING}( [0-9]{{3}})+", text):
        text = text.replace(" ", "")
    elif re.fullmatch(_NUMBER, text) and (number := Decimal(text)) == int(number):
        text = str(int(number))
    elif re.fullmatch(r"[0-9]+( ?[xX×] ?[0-9]+)+", text):
        text = "x".join(re.findall(r"[0-9]+", text))
    return parse_value(parameter.name, text, parameter)


def _make(operator: Callable[..., Any], values: Mapping[str, Any], where: str) -> Workload:
    try:
        workload = operator(**values)
    except MetaScheduleError as error:
        raise FormatError(f"{where}: {error}") from None
    if not isinstance(workload, Workload):
        raise ArgumentError(f"{where}: the operator must give a workload, not {workload!r:.60}")
    return workload


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)
