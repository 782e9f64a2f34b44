"""The pages of the manual, and running one as a reader would. docs/development.md has the rules."""

import inspect
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), ROOT / "experiments" / "README.md", *sorted(DOCS.rglob("*.md"))]
GUIDES = sorted((DOCS / "guides").glob("*.md"))
WITH_PYTORCH = [*GUIDES, DOCS / "reference" / "pytorch.md"]
WITH_TUNERS = [DOCS / "reference" / name for name in ("kernel-tuner.md", "tvm.md")]
BLOCK = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def script_of(text):
    """A page as one program. Each block keeps its lines, so a traceback points into the page."""
    script = ""
    for block in BLOCK.finditer(text):
        language, title, body = block.groups()
        if title and title != "Output":
            body = f"__import__('pathlib').Path({title!r}).write_text({body!r})\n"
        elif language == "sh":
            body = f"__import__('subprocess').run(['sh', '-ec', {body!r}], check=True)\n"
        elif language != "python":
            continue
        script += "\n" * (text.count("\n", 0, block.start(3)) - script.count("\n")) + body
    return script


def run(text, folder, python=sys.executable, environment=os.environ):
    """Run a page in `folder`. Gives what went wrong, or nothing."""
    (folder / "example.py").write_text(script_of(text))
    path = os.pathsep.join([str(Path(python).parent), environment["PATH"]])
    how = {"cwd": folder, "env": {**environment, "PATH": path}, "timeout": 900}
    done = subprocess.run([python, "example.py"], capture_output=True, text=True, **how)
    if done.returncode:
        return done.stderr or f"The exit status was {done.returncode}."
    shown = [body for _, title, body in BLOCK.findall(text) if title == "Output"]
    return "".join(f"It has not printed:\n{each}" for each in shown if each not in done.stdout)


def rendered():
    """The objects whose docstrings the reference shows, by their path."""
    paths = re.findall(r"(?m)^::: (.*)", "".join(page.read_text() for page in PAGES))
    return {path: pkgutil.resolve_name(path) for path in paths}


def documented():
    """The words that the site shows as code, as headings from docstrings, or as their fields."""
    texts, names = [page.read_text() for page in PAGES], set()
    for path, value in rendered().items():
        members = inspect.getmembers(value) if inspect.isclass(value) else []
        for name, each in [(path.rpartition(".")[2], value), *members]:
            text = getattr(each, "__doc__", None)
            if name[0] != "_" and name != "renumbered" and text and text != type(each).__doc__:
                names |= {name, *re.findall(r"(?m)^ +(\w+): ", text)}
                texts.append(text)
    code = re.findall(r"(?s)```.*?```|`[^`\n]*`", "\n".join(texts))
    return names | set(re.findall(r"\w+", " ".join(code)))
