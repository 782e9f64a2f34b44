"""Fill in the Jinja templates that lie beside a package's code."""

from __future__ import annotations

import functools
from typing import Any


def render(package: str, name: str, /, **values: Any) -> str:
    """The text of the file `name`.jinja. Nothing in `values` is escaped."""
    return str(_environment(package).get_template(f"{name}.jinja").render(values))


@functools.cache
def _environment(package: str) -> Any:
    import jinja2  # most processes never need it

    loader, strict = jinja2.PackageLoader(package, ""), jinja2.StrictUndefined
    return jinja2.Environment(loader=loader, undefined=strict, line_statement_prefix="##")
