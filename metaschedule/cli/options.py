"""What the commands share: options, and the words that name workloads.

words ::= (operator setting*)+ | model.onnx setting*
operator ::= matmul | C2D | ... | file.py:function
setting ::= name=512 | name=1..2048 | name=8,16,64 | name=3x3 | name=other | name=true | ...
"""

from __future__ import annotations

import contextlib
import inspect
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import metaschedule as ms
from metaschedule import ops
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.target import Target
from metaschedule.core.errors import ArgumentError, MetaScheduleError, suggest
from metaschedule.core.plugins import attribute, load_file, user_file
from metaschedule.core.runtime import Runtime
from metaschedule.core.tunable import Tunable
from metaschedule.ops.argument_parsing import parse_size, parse_value
from metaschedule.ops.shape_lists import read_shapes

DEFAULT_DB = Path("tuning.db")
DEFAULT_SPIN_US = Runtime().spin_us

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[WORKLOAD [NAME=VALUE]...]",
        help="An operator with its sizes (matmul m=1..64 n=512 k=512), C2D, file.py:function, "
        "or model.onnx.",
    ),
]
DbOption = Annotated[Path, typer.Option("--db", help="The database of records.")]
DatasetOption = Annotated[
    str | None,
    typer.Option("--dataset", metavar="NAME", help="The records that ship: cpu-search or cpu."),
]
ShapesOption = Annotated[
    Path | None, typer.Option("--shapes", help="A CSV table with a workload's sizes in each row.")
]
SuiteOption = Annotated[
    list[str] | None,
    typer.Option(
        "--suite", metavar="NAME", help="Workloads: twelve, hard or file.py:function. Repeatable."
    ),
]
TargetOption = Annotated[
    str | None, typer.Option("--target", help="Such as 'llvm -mcpu=znver3 -num-cores=2'.")
]
WorkloadOption = Annotated[
    list[str] | None,
    typer.Option(
        "--workload", metavar="NAME", help="Only this name, or key as `show` prints it. Repeatable."
    ),
]
SpaceOption = Annotated[
    str, typer.Option(help="A name, or file.py:function of a workload and a target.")
]
RunOption = Annotated[str | None, typer.Option(help="Only the records of this run.")]
SeedOption = Annotated[int, typer.Option("--seed", help="Seeds every random choice.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ClusterOption = Annotated[
    str | None,
    typer.Option("--cluster", metavar="ADDRESS", help="Measure on this Dask scheduler's workers."),
]
PinOption = Annotated[bool, typer.Option("--pin", help="Bind each thread of a kernel to a core.")]
EmulateOption = Annotated[
    bool, typer.Option("--emulate", help="Run a GPU's kernels on the CPU, to check them.")
]
SpinOption = Annotated[
    int, typer.Option("--spin-us", help="How long an idle thread spins before it sleeps.")
]


def measurement_options(
    cluster: str | None = None,
    pin: bool = False,
    spin_us: int = DEFAULT_SPIN_US,
    emulate: bool = False,
) -> dict[str, Any]:
    """The keywords that tell `tune`, `collect` or `compare` where and how to measure."""
    runtime = Runtime(pin, spin_us, emulate)
    if cluster is None:
        return {"runtime": runtime}
    runner = ms.DaskRunner(cluster, runtime)
    return {"builder": ms.DaskBuilder(cluster), "runner": runner}


def select_tasks(
    pairs: Sequence[tuple[Any, Any]], names: Sequence[str] | None, target: str | None
) -> list[tuple[Any, Any]]:
    """A database's (workload, target) pairs that `--workload` and `--target` ask for."""
    if target is not None:
        stored = {goal.key for _, goal in pairs}
        key = target if target in stored else Target(target).key  # foreign keys do not parse
        if key not in stored:
            raise ArgumentError(f"there are no records for {key!r}, only for {sorted(stored)}")
        pairs = [(each, goal) for each, goal in pairs if goal.key == key]

    def is_called(workload: Any, name: str) -> bool:
        return workload.name == name or (len(name) >= 4 and workload.key.startswith(name))

    for name in names or []:
        if not any(is_called(each, name) for each, _ in pairs):
            known = {each.name for each, _ in pairs}
            raise ArgumentError(f"no workload has the name or key {name!r}. {suggest(name, known)}")
    return [pair for pair in pairs if not names or any(is_called(pair[0], n) for n in names)]


def working_kernels(
    database: ms.Database, pairs: Sequence[tuple[Any, Any]], purpose: str
) -> tuple[list[Workload], Target]:
    """The tensor programs with a working kernel for the only target, or else for this machine."""
    tuned = [pair for pair in pairs if pair[0]._kind.has_compiler and database.best(*pair)]
    if not tuned:
        raise ArgumentError(
            f"{database.path} holds no working kernel to {purpose}. Run `metaschedule tune` first: "
            "records imported from other tuners cannot be compiled."
        )
    targets = {goal.key: goal for _, goal in tuned}
    goal = next(iter(targets.values())) if len(targets) == 1 else targets.get(Target().key)
    if goal is None:
        raise ArgumentError(f"choose a target of {database.path} with --target: {list(targets)}")
    return [each for each, own in tuned if own.key == goal.key], goal


def parse_workloads(
    words: Sequence[str] | None,
    shapes: str | Path | None = None,
    repeats: bool = False,
    suites: Sequence[str] | None = None,
) -> Any:
    """The list of workloads that `words` and `suites` name, or their graph if they name a model.

    With `repeats`, a workload is listed as often as it is named.
    """
    groups = _groups(words or ())
    if not groups and not suites:
        raise ArgumentError("name a workload, as in: matmul m=512 n=512 k=512, or give --suite")
    if shapes is not None and (len(groups) != 1 or _is_model(groups[0][0])):
        raise ArgumentError("--shapes goes with one operator, as in: matmul --shapes layers.csv")
    made = []
    for name, settings in groups:
        with _located(name.rpartition(":")[0]):
            made += _make(name, settings, shapes)
    for name in suites or ():
        with _located(str(user_file(name))):
            made += ms.suite(name)
    if all(isinstance(each, Tunable) for each in made):
        return made if repeats else list(dict.fromkeys(made))
    if len(made) > 1:
        raise ArgumentError(
            "a model is tuned on its own. Give the other workloads in another call."
        )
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
    return groups


def _is_model(word: str) -> bool:
    return word.lower().endswith(".onnx")


@contextlib.contextmanager
def _located(file: str) -> Iterator[None]:
    """Name the line of a user's file that defines a bad workload, in place of a traceback."""
    try:
        yield
    except SyntaxError as error:
        raise ArgumentError(f"{error.filename or file}, line {error.lineno}: {error.msg}") from None
    except MetaScheduleError as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [each.lineno for each in frames if Path(each.filename) == Path(file).resolve()]
        if not lines:
            raise
        raise ArgumentError(f"{file}, line {lines[-1]}: {error}") from None


def _make(name: str, settings: Mapping[str, str], shapes: str | Path | None) -> list[Any]:
    if _is_model(name):
        dims = {key: parse_size(key, text) for key, text in settings.items()}
        return [ms.from_onnx(name, dims=dims)]
    operator = _operator(name)
    arguments = _arguments(name, operator, settings, complete=shapes is None)
    if shapes is not None:
        return list(Counter(read_shapes(shapes, operator, **arguments)).elements())
    result = operator(**arguments)
    if isinstance(result, tuple) and len(result) in (2, 3) and hasattr(result[0], "forward"):
        result = ms.from_torch(*result)
    made = list(result) if isinstance(result, list | tuple) else [result]
    if not made or not all(isinstance(each, Tunable) or hasattr(each, "tasks") for each in made):
        raise ArgumentError(
            f"{name} must give a workload or a problem, a list of them, a graph, or a PyTorch "
            f"module with its example inputs, not {result!r:.60}"
        )
    return made


def _operator(name: str) -> Callable[..., Any]:
    file, colon, member = name.rpartition(":")
    if colon and file.endswith(".py"):
        found = attribute(load_file(file), member)
        return found if callable(found) else lambda: found
    if name.endswith(".py"):
        raise ArgumentError(f"say which function of the file to call, as in {name}:dense")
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
        key: parse_value(key, text, named.get(key))
        for key, text in settings.items()
        if key not in shared
    }
    for key, other in shared.items():
        if other in shared:
            raise ArgumentError(f"{key}={other} must name a parameter that has a value of its own")
    return values | {key: values[other] for key, other in shared.items()}
