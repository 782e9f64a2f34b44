"""A self-contained HTML page. The template escapes whatever is added to it, so that stays text."""

from __future__ import annotations

import base64
import contextlib
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from metaschedule.core.errors import ArgumentError
from metaschedule.research.table_files import Rows

_DPI = 144


def _printable(value: object) -> str:
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


class Page:
    def __init__(self, title: str) -> None:
        self._title = title
        self._parts: list[tuple[str, Any]] = []
        self._files: dict[str, bytes] = {}

    def heading(self, text: str, level: int = 2) -> None:
        self._parts.append((f"h{level}", text))

    def text(self, text: str) -> None:
        self._parts.append(("p", text))

    def code(self, text: object) -> None:
        self._parts.append(("pre", text))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
        """The first `left` columns are text, and the rest numbers."""
        self._parts.append(("table", {"rows": [header, *rows], "left": left}))

    @contextlib.contextmanager
    def folded(self, summary: str, shown: bool = False) -> Iterator[None]:
        self._parts.append(("fold", {"summary": summary, "shown": shown}))
        yield
        self._parts.append(("end of fold", None))

    def figure(self, name: str, figure: Any) -> None:
        """Show a Matplotlib figure, and keep it as PNG and PDF. `name` is never a user's text."""
        import matplotlib

        count = sum(file.startswith(name) for file in self._files) // 2
        stem = f"{name}-{count + 1}" if count else name
        for kind in ("png", "pdf"):
            buffer = io.BytesIO()
            # Journals refuse PDFs with Type 3 fonts, which are Matplotlib's default.
            with warnings.catch_warnings(), matplotlib.rc_context({"pdf.fonttype": 42}):
                warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
                figure.savefig(buffer, format=kind, dpi=_DPI)
            self._files[f"{stem}.{kind}"] = buffer.getvalue()
            figure.set_layout_engine("none")  # once laid out is enough
        data = base64.b64encode(self._files[f"{stem}.png"]).decode()
        alt, width = name.replace("-", " "), round(figure.get_figwidth() * 96)
        self._parts.append(("figure", {"alt": alt, "width": width, "data": data}))

    def attach(self, name: str, rows: Rows) -> None:
        """Keep a table as CSV and LaTeX beside the page."""
        for kind, text in (("csv", rows.to_csv()), ("tex", rows.to_latex())):
            self._files[f"{name}.{kind}"] = text.encode(errors="replace")

    def write(self, folder: Path) -> Path:
        import jinja2

        source = Path(__file__).with_suffix(".html").read_text("utf-8")
        template = jinja2.Template(
            source, autoescape=True, finalize=_printable, trim_blocks=True, lstrip_blocks=True
        )
        page = template.render(title=self._title, parts=self._parts).encode()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, data in (self._files | {"index.html": page}).items():
                (folder / name).write_bytes(data)
        except OSError as error:
            raise ArgumentError(f"cannot write the report to {folder}: {error.strerror}") from None
        return folder / "index.html"
