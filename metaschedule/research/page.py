"""A self-contained HTML page. Whatever is added to it is escaped here, and so stays text."""

from __future__ import annotations

import base64
import contextlib
import html
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from metaschedule.core.errors import ArgumentError

_DPI = 144
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2433; background: #fff;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccd }
p { max-width: 52rem; color: #495166 }
.table { overflow-x: auto }
table { border-collapse: collapse; margin: .5rem 0; font-size: 14px;
        font-variant-numeric: tabular-nums }
th, td { padding: .2rem .5rem; border-bottom: 1px solid #e3e5ec; text-align: right;
         vertical-align: top }
th { vertical-align: bottom; font-size: 13px; min-width: 2.8rem }
td { white-space: nowrap }
.text { text-align: left; white-space: normal; max-width: 40rem }
.text:first-child { min-width: 14rem }
img { max-width: 100%; height: auto; display: block; margin: 1rem 0 }
pre { background: #f4f5f8; padding: .8rem; overflow-x: auto; font-size: 13px }
details { margin: .3rem 0 } summary { cursor: pointer }
"""


def _escaped(text: object) -> str:
    shown = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))
    return html.escape("".join(shown))


class Page:
    def __init__(self, title: str) -> None:
        self._title = _escaped(title)
        self._parts: list[str] = []
        self._files: dict[str, bytes] = {}

    def heading(self, text: str, level: int = 2) -> None:
        self._parts.append(f"<h{level}>{_escaped(text)}</h{level}>")

    def text(self, text: str) -> None:
        self._parts.append(f"<p>{_escaped(text)}</p>")

    def code(self, text: object) -> None:
        self._parts.append(f"<pre>{_escaped(text)}</pre>")

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
        """The first `left` columns are text, and the rest numbers."""

        def line(tag: str, cells: Sequence[object]) -> str:
            opening = [f'<{tag} class="text">'] * left + [f"<{tag}>"] * len(cells)
            inner = (f"{start}{_escaped(cell)}</{tag}>" for start, cell in zip(opening, cells))
            return f"<tr>{''.join(inner)}</tr>"

        lines = "\n".join([line("th", header), *(line("td", row) for row in rows)])
        self._parts.append(f'<div class="table"><table>\n{lines}\n</table></div>')

    @contextlib.contextmanager
    def folded(self, summary: str, shown: bool = False) -> Iterator[None]:
        self._parts.append(f"<details{' open' * shown}><summary>{_escaped(summary)}</summary>")
        yield
        self._parts.append("</details>")

    def figure(self, name: str, figure: Any) -> None:
        """Show a Matplotlib figure, and keep it as PNG and PDF. `name` is never a user's text."""
        count = sum(file.startswith(name) for file in self._files) // 2
        stem = f"{name}-{count + 1}" if count else name
        for kind in ("png", "pdf"):
            buffer = io.BytesIO()
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
                figure.savefig(buffer, format=kind, dpi=_DPI)
            self._files[f"{stem}.{kind}"] = buffer.getvalue()
            figure.set_layout_engine("none")  # once laid out is enough
        data = base64.b64encode(self._files[f"{stem}.png"]).decode()
        size = f'width="{figure.get_figwidth() * 96:.0f}"'
        alt = name.replace("-", " ")
        self._parts.append(f'<img alt="{alt}" {size} src="data:image/png;base64,{data}">')

    def write(self, folder: Path) -> Path:
        head = (
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
            f"<title>{self._title}</title>\n<style>{_STYLE}</style>\n<h1>{self._title}</h1>"
        )
        page = "\n".join([head, *self._parts, "</html>\n"]).encode()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, data in (self._files | {"index.html": page}).items():
                (folder / name).write_bytes(data)
        except OSError as error:
            raise ArgumentError(f"cannot write the report to {folder}: {error.strerror}") from None
        return folder / "index.html"
