"""Read an operator's argument as it is typed on a command line or in a table's cell.

512      1..2048      8,16,64      3x3      true      1e-5      relu
"""

from __future__ import annotations

import inspect
import math
import re
from typing import Any

from metaschedule import te
from metaschedule.core.errors import ArgumentError

_WHOLE = r"[0-9]{1,18}"
_DECIMAL = r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parse_value(key: str, text: str, parameter: inspect.Parameter | None) -> Any:
    """`text` as the type that the parameter's annotation or default asks for, or as it looks."""
    kind = _kind(parameter) if parameter else None
    if kind == "str":
        return text
    if kind == "bool" or (kind is None and text.lower() in ("true", "false")):
        if text.lower() not in _TRUTH:
            raise ArgumentError(f"{key} is true or false, not {text!r:.60}")
        return _TRUTH[text.lower()]
    fractional = re.fullmatch(_DECIMAL, text[:100]) and not text.lstrip("-").isdigit()
    if kind == "float" or (kind is None and fractional):
        if len(text) > 100 or not re.fullmatch(_DECIMAL, text) or math.isinf(float(text)):
            raise ArgumentError(f"{key} is a number, not {text!r:.60}")
        return float(text)
    if re.fullmatch(rf"-{_WHOLE}", text):
        return int(text)
    if re.fullmatch(rf"{_WHOLE}(x{_WHOLE})+", text):
        return tuple(map(int, text.split("x")))
    if kind is None and text[:1].isalpha():
        return text
    size = parse_size(key, text)
    if isinstance(size, int):
        return size
    return te.var(key, *size) if isinstance(size, tuple) else te.var(key, sizes=size)


def parse_size(key: str, text: str) -> int | tuple[int, int] | list[int]:
    """A number, the two ends of a range, or a list of sizes."""
    if re.fullmatch(_WHOLE, text):
        return int(text)
    if match := re.fullmatch(rf"({_WHOLE})\.\.({_WHOLE})", text):
        return int(match[1]), int(match[2])
    if re.fullmatch(rf"{_WHOLE}(,{_WHOLE})+", text):
        if re.search(r",0[0-9]", text):
            raise ArgumentError(f"{key}={text:.60} reads as a list. Write a number without commas.")
        return [int(each) for each in text.split(",")]
    raise ArgumentError(
        f"{key}={text!r:.60} is not a size. Write a number, a range such as 1..2048, "
        "or a list such as 8,16,64."
    )


def _kind(parameter: inspect.Parameter) -> str | None:
    if parameter.annotation is not parameter.empty:
        name = getattr(parameter.annotation, "__name__", str(parameter.annotation))
        return name.removesuffix(" | None")
    if isinstance(parameter.default, str | int | float):
        return type(parameter.default).__name__
    return None
