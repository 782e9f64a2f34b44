"""What MkDocs needs to know of this repository."""

import re
from pathlib import Path

import typer
from mkdocs.structure.files import File

from metaschedule import cli

ROOT = Path(__file__).resolve().parents[1]
SHOWN = (
    "*.md",
    "docs/**/*.md",
    "docs/*/*.png",
    "docs/*/*.jsonl",
    "examples/*.py",
    "experiments/*.md",
)


def on_files(files, config):
    """Lay the site out as the repository is, so that the same links work in both."""
    for file in [each for each in files if each.src_dir == config.docs_dir]:
        files.remove(file)
    for path in (path for pattern in SHOWN for path in ROOT.glob(pattern)):
        files.append(File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, False))
    return files


def on_page_markdown(markdown, **_):
    """Put a command's `--help` in place of `<!-- help: NAME -->`."""

    def help_text(match):
        command = typer.main.get_command(cli.app).commands[match[1]]
        context = typer.Context(command, info_name=f"metaschedule {match[1]}", terminal_width=100)
        return f"```text\n{command.get_help(context)}\n```"

    return re.sub(r"<!-- help: (\w+) -->", help_text, markdown)
