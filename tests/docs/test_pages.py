"""What the manual names exists, and what exists is named. `make lint` checks its links."""

import re
import shlex

import manual
import pytest
import typer
from manual import DOCS, ROOT

import metaschedule as ms
from metaschedule import cli, testing
from metaschedule.cli import experiment_file

COMMANDS = typer.main.get_command(cli.app)
LANGUAGES = {"python", "sh", "bash", "text", "toml", "c"}


def parse(line):
    """Raises if a command or an option does not exist, or a value has the wrong type."""
    words = shlex.split(line, comments=True)
    words = words[words.index("metaschedule") + 1 :]
    start = next(place for place, word in enumerate(words) if word in COMMANDS.commands)
    COMMANDS.make_context("metaschedule", words[: start + 1])
    COMMANDS.commands[words[start]].make_context(words[start], words[start + 1 :])


@pytest.mark.parametrize("page", manual.PAGES, ids=manual.name_of)
def test_what_is_too_long_to_run_exists(page, tmp_path):
    text = page.read_text()
    for language, title, body in manual.BLOCK.findall(text):
        assert language in LANGUAGES
        if language == "bash":
            for line in re.findall(r"(?m)^.*\bmetaschedule [-a-z].*", body.replace("\\\n", "")):
                parse(line)
        if language == "toml" and title:
            (tmp_path / title).write_text(body)
            assert experiment_file.read(tmp_path / title)
    paths = [f"{each.replace('.', '/')}.py" for each in re.findall(r"-m (experiments[\w.]+)", text)]
    paths += re.findall(r"\b(?:experiments|examples|tests)/[\w/]+\.py", text)
    assert [each for each in paths if not (ROOT / each).exists()] == []
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"(?m)(?:^|`)make ([\w-]+)", text)) - set(targets) == set()


def test_a_wrong_option_is_seen():
    parse("taskset -c 0 metaschedule --plugin x.py tune GMM --trials 3  # fine")
    with pytest.raises(Exception, match="--trails"):
        parse("metaschedule tune GMM --trails 3")


def test_the_reference_shows_every_public_name():
    shown = list(manual.rendered().values())
    public = [
        getattr(module, name) for module in (ms, ms.types, testing) for name in module.__all__
    ]
    public += ms.ops.OPERATORS.values()
    assert [each for each in public if callable(each) and each not in shown] == []


def test_every_experiment_is_listed_with_its_time():
    listed = (ROOT / "experiments" / "README.md").read_text()
    scripts = [
        f"{path.parent.name}.{path.stem}"
        for path in (ROOT / "experiments").glob("*/*.py")
        if '__name__ == "__main__"' in path.read_text() and path.stem not in ("turns", "offline")
    ]
    assert scripts and [e for e in scripts if not re.search(rf"`{e}`.*\d.* \|\n", listed)] == []


def test_every_table_that_an_experiment_writes_has_its_place():
    sources = "".join(path.read_text() for path in (ROOT / "experiments").rglob("*.py"))
    places = re.findall(r'publish\(\s*"(.*?)",\s*"(.*?)"', sources)
    missing = [e for e in places if f"<!-- {e[1]} -->" not in (DOCS / e[0]).read_text()]
    assert places and missing == []
