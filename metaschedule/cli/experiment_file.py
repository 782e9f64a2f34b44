"""The TOML file that `metaschedule compare` takes in place of flags."""

from __future__ import annotations

import itertools
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from metaschedule.core.errors import FormatError, suggest
from metaschedule.core.plugins import relocated

_PATH = re.compile(r"[^:=~][^:=]*\.\w+")
_PLUGINS = ("strategies", "cost_models", "spaces")
_LISTS = ("workloads", "suites", "replay", "transfer", *_PLUGINS)
_TEXTS = ("shapes", "out", "target")
_KEYS = (*_LISTS, *_TEXTS, "arms", "seeds", "trials", "threshold", "batch_size", "blind", "jobs")
_SINGULAR = {"workload": "workloads", "suite": "suites", "space": "spaces", "arm": "arms"}
_SINGULAR |= {"strategy": "strategies", "cost_model": "cost_models"}  # as the flags are
_MOST_COMBINATIONS = 1000


def read(path: Path) -> dict[str, Any]:
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not TOML in UTF-8: {error}") from None
    settings: dict[str, Any] = {}
    for written, value in given.items():
        key = _SINGULAR.get(_plain(written), _plain(written))
        if key not in _KEYS:
            raise FormatError(f"{path} has the unknown setting {written!r}. {suggest(key, _KEYS)}")
        if key in settings:
            raise FormatError(f"{path} gives {key} twice")
        if isinstance(value, bool) and key != "blind":
            raise FormatError(f"{key} in {path} cannot be true or false")
        if key in _LISTS:
            value = value if isinstance(value, list) else [value]
            if key in _PLUGINS:
                value = [name for each in value for name in _names(each, f"{key} in {path}")]
            if not all(isinstance(each, str) for each in value):
                raise FormatError(f"{key} in {path} must be a list of text in quotes")
        if key in _TEXTS and not isinstance(value, str):
            raise FormatError(f"{key} in {path} must be text in quotes")
        if key == "arms" and isinstance(value, dict):
            value = {name: _arm(arm, path) for name, arm in value.items()}
        elif key == "arms" and isinstance(value, list):
            value = [_arm(arm, path) for arm in value]
        settings[key] = " ".join(value).split() if key == "workloads" else value
    return {key: _located(key, value, path.parent) for key, value in settings.items()}


def _located(key: str, value: Any, folder: Path) -> Any:
    """A setting with its paths taken from the experiment file's folder."""

    def place(text: str) -> Path | None:
        """A word is a path if it is a file's name, or if it is written like one."""
        is_table = key in ("replay", "transfer")
        written = is_table or text.lower().endswith((".py", ".onnx")) or "/" in text
        if os.path.isfile(folder / text) or os.path.isfile(text):
            return folder / text
        return folder / text if written and _PATH.fullmatch(text) else None

    if isinstance(value, dict):
        return {name: _located(key, each, folder) for name, each in value.items()}
    if isinstance(value, list):
        return [_located(key, each, folder) for each in value]
    if key in ("shapes", "out"):
        return str(folder / value)
    return relocated(value, place) if isinstance(value, str) and key != "target" else value


def _plain(key: str) -> str:
    return key.lower().replace("-", "_")


def _arm(arm: Any, path: Path) -> Any:
    if not isinstance(arm, dict):
        return arm
    settings = {}
    for key, value in arm.items():
        settings[_plain(key)], *others = _names(value, f"arms in {path}")
        if others:
            raise FormatError(f"an arm in {path} has one {key}. Write an arm for each value.")
    return settings


def _names(plugin: Any, where: str) -> list[Any]:
    """A table is a plug-in's `name` and options. An option that is a list takes each value."""
    if not isinstance(plugin, dict):
        return [plugin]
    options = dict(plugin)
    name = options.pop("name", None)
    if not isinstance(name, str):
        raise FormatError(f'each table of {where} needs a name, as in name = "wide"')
    values = [each if isinstance(each, list) else [each] for each in options.values()]
    combinations = list(itertools.islice(itertools.product(*values), _MOST_COMBINATIONS + 1))
    if not 0 < len(combinations) <= _MOST_COMBINATIONS:
        raise FormatError(
            f"the options of {name} among the {where} must have 1 to {_MOST_COMBINATIONS} "
            "combinations"
        )
    written = [",".join(map(_option, options, each)) for each in combinations]
    return [f"{name}{',' if '=' in name else ':'}{each}" if each else name for each in written]


def _option(key: str, value: Any) -> str:
    text = json.dumps(value, default=str, separators=(",", ":"))
    return f"{key.replace('-', '_')}={text}"
