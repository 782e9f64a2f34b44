"""The `metaschedule` command. Each subcommand is the function `command` of a module here."""

from __future__ import annotations

import importlib
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

from metaschedule.cli.output import printable
from metaschedule.core.errors import MetaScheduleError
from metaschedule.core.plugins import load_primitives
from metaschedule.version import __version__

_COMMANDS = "tune show export import_ dump merge bench collect compare score report"
# Our packages and what they call. Anything else in a traceback is a plug-in's.
_NOT_PLUGINS = sys.stdlib_module_names | {
    "metaschedule", "search", "cost_model", "PIL", "click", "dask", "distributed", "llvmlite",
    "matplotlib", "numpy", "onnx", "optuna", "rich", "scipy", "sklearn", "tornado", "typer",
    "xgboost",
}  # fmt: skip

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in _COMMANDS.split():
    app.command(_name.rstrip("_"))(importlib.import_module(f"{__name__}.{_name}").command)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    plugin: Annotated[
        list[str] | None,
        typer.Option(help="A file.py, module or entry point that defines primitives. Repeatable."),
    ] = None,
) -> None:
    """Tune tensor programs, and study how they are tuned."""
    for each in plugin or ():
        load_primitives(each)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. Our errors are one message; a plug-in's keep their traceback."""
    try:
        app(args=arguments, prog_name="metaschedule")
    except (MetaScheduleError, OSError, MemoryError) as error:
        if _from_plugin(error):
            raise
        print(printable(f"error: {_message(error)}"), file=sys.stderr)
        sys.exit(1)


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)


def _from_plugin(error: BaseException) -> bool:
    """Whether foreign code ran between the command's function and the error."""
    frames = traceback.walk_tb(error.__traceback__)
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
    return bool(packages - _NOT_PLUGINS)
