"""What the commands share: options, and the words that name workloads.

    words ::= (operator setting*)+ | model.onnx setting*
    operator ::= matmul | C2D | ... | file.py:function
    setting ::= name=512 | name=1..2048 | name=8,16,64 | name=3x3 | name=other | name=true | ...
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import metaschedule as ms
from metaschedule import te
from metaschedule.errors import ArgumentError, suggest
from metaschedule.ir.workload import Workload
from metaschedule.target import Runtime
from metaschedule.tuning.plugins import attribute, load_file

DEFAULT_DB = Path("tuning.db")
DEFAULT_SPIN_US = Runtime().spin_us

Words = Annotated[
    list[str],
    typer.Argument(
        metavar="WORKLOAD [NAME=VALUE]...",
        help="An operator with its sizes (matmul m=1..64 n=512 k=512), C2D, file.py:function, "
        "or model.onnx.",
    ),
]
DbOption = Annotated[Path, typer.Option("--db", help="The database of records.")]
ShapesOption = Annotated[
    Path | None, typer.Option("--shapes", help="A CSV table with a workload's sizes in each row.")
]
TargetOption = Annotated[
    str | None, typer.Option("--target", help="Such as 'llvm -mcpu=znver3 -num-cores=2'.")
]
SeedOption = Annotated[int, typer.Option("--seed", help="Seeds every random choice.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ClusterOption = Annotated[
    str | None,
    typer.Option("--cluster", metavar="ADDRESS", help="Measure on this Dask scheduler's workers."),
]
PinOption = Annotated[bool, typer.Option("--pin", help="Bind each thread of a kernel to a core.")]
SpinOption = Annotated[
    int, typer.Option("--spin-us", help="How long an idle thread spins before it sleeps.")
]

_WHOLE = r"[0-9]{1,18}"
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def measurement_options(
    cluster: str | None = None,
    pin: bool = False,
    spin_us: int = DEFAULT_SPIN_US,
    repeats: int | None = None,
) -> dict[str, Any]:
    """The keywords that tell `tune`, `collect` or `compare` where and how to measure.

    `repeats` fixes those of a cluster's runner, which the caller cannot set later.
    """
    runtime = Runtime(pin, spin_us)
    if cluster is None:
        return {"runtime": runtime}
    runner = ms.DaskRunner(cluster, runtime, repeats=repeats)
    return {"builder": ms.DaskBuilder(cluster), "runner": runner}


def parse_workloads(words: Sequence[str], shapes: str | Path | None = None) -> Any:
    """The list of workloads that `words` name, or their graph if they name a model."""
    groups = _groups(words)
    if shapes is not None and (len(groups) > 1 or _is_model(groups[0][0])):
        raise ArgumentError("--shapes goes with one operator, as in: matmul --shapes layers.csv")
    made = [each for name, settings in groups for each in _make(name, settings, shapes)]
    if all(isinstance(each, Workload) for each in made):
        return made
    if len(made) > 1:
        raise ArgumentError("a model is tuned on its own. Give the other workloads in another call.")
    return made[0]


def _groups(words: Sequence[str]) -> list[tuple[str, dict[str, str]]]:
    groups: list[tuple[str, dict[str, str]]] = []
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or _is_model(word) or ".py:" in word:
            groups.append((word, {}))
        elif not name or not text:
            raise ArgumentError(f"cannot read {word!r:.60}. Write name=value, with no spaces.")
        elif not groups:
            raise ArgumentError(f"name an operator before {word!r:.60}, as in: matmul m=512")
        elif name in groups[-1][1]:
            raise ArgumentError(f"{name!r:.60} is given twice for {groups[-1][0]}")
        else:
            groups[-1][1][name] = text
    if not groups:
        raise ArgumentError("name a workload, as in: matmul m=512 n=512 k=512")
    return groups


def _is_model(word: str) -> bool:
    return word.lower().endswith(".onnx")


def _make(name: str, settings: Mapping[str, str], shapes: str | Path | None) -> list[Any]:
    if _is_model(name):
        dims = {key: _size(key, text) for key, text in settings.items()}
        return [ms.from_onnx(name, dims=dims)]
    operator = _operator(name)
    arguments = _arguments(name, operator, settings, complete=shapes is None)
    if shapes is not None:
        from metaschedule.research.shapes import read_shapes

        return list(read_shapes(shapes, operator, **arguments))
    result = operator(**arguments)
    made = list(result) if isinstance(result, list | tuple) else [result]
    if not made or not all(isinstance(each, Workload) or hasattr(each, "tasks") for each in made):
        raise ArgumentError(f"{name} must give a workload, a list of them or a graph, not {result!r:.60}")
    return made


def _operator(name: str) -> Callable[..., Any]:
    file, colon, member = name.rpartition(":")
    if colon and file.endswith(".py"):
        found = attribute(load_file(file), member)
        return found if callable(found) else lambda: found
    if name.endswith(".py"):
        raise ArgumentError(f"say which function of the file to call, as in {name}:dense")
    from metaschedule import ops

    return ops.by_name(name)


def _arguments(
    name: str, operator: Callable[..., Any], settings: Mapping[str, str], complete: bool
) -> dict[str, Any]:
    listed = inspect.signature(operator).parameters.values()
    named = {p.name: p for p in listed if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    if not any(p.kind is p.VAR_KEYWORD for p in listed):
        for key in settings:
            if key not in named:
                hint = suggest(key, named) if named else "It takes none."
                raise ArgumentError(f"{name} has no parameter {key!r:.60}. {hint}")
    missing = [key for key, p in named.items() if p.default is p.empty and key not in settings]
    if complete and missing:
        raise ArgumentError(f"{name} needs {' '.join(f'{key}=...' for key in missing)}")
    # `m=1..128 n=m` uses one size in two places.
    shared = {key: text for key, text in settings.items() if text in settings and text != key}
    values = {
        key: _value(key, text, named.get(key)) for key, text in settings.items() if key not in shared
    }
    for key, other in shared.items():
        if other in shared:
            raise ArgumentError(f"{key}={other} must name a parameter that has a value of its own")
    return values | {key: values[other] for key, other in shared.items()}


def _value(key: str, text: str, parameter: inspect.Parameter | None) -> Any:
    """`text` as the type that the parameter's annotation or default asks for, or as it looks."""
    kind = _kind(parameter) if parameter else None
    if kind == "str":
        return text
    if kind == "bool" or (kind is None and text.lower() in ("true", "false")):
        if text.lower() not in _TRUTH:
            raise ArgumentError(f"{key} is true or false, not {text!r:.60}")
        return _TRUTH[text.lower()]
    if kind == "float" or (kind is None and re.fullmatch(r"-?[0-9]*\.[0-9]+|.*[0-9]e-?[0-9]+", text)):
        try:
            return float(text)
        except ValueError:
            raise ArgumentError(f"{key} is a number, not {text!r:.60}") from None
    if re.fullmatch(rf"-{_WHOLE}", text):
        return int(text)
    if re.fullmatch(rf"{_WHOLE}(x{_WHOLE})+", text):
        return tuple(map(int, text.split("x")))
    if kind is None and text[0].isalpha():
        return text
    size = _size(key, text)
    if isinstance(size, int):
        return size
    return te.var(key, *size) if isinstance(size, tuple) else te.var(key, sizes=size)


def _kind(parameter: inspect.Parameter) -> str | None:
    if parameter.annotation is not parameter.empty:
        name = getattr(parameter.annotation, "__name__", str(parameter.annotation))
        return name.removesuffix(" | None")
    if isinstance(parameter.default, str | int | float):
        return type(parameter.default).__name__
    return None


def _size(key: str, text: str) -> int | tuple[int, int] | list[int]:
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
