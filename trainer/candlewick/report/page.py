"""Writes a self-contained HTML page. Whatever a template is given is escaped, and so stays text."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from candlewick_data.storage import writing


def write_page(template: str, path: Path, **values: Any) -> Path:
    """Renders a template of this package to a file."""
    with writing(path) as file:
        file.write(_pages().get_template(template).render(values).encode(errors="replace"))
    return path


@cache  # so that a template is compiled once
def _pages() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("candlewick.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"count": "{:,}".format, "percent": "{:.1%}".format, "price": "{:,.6g}".format}
    return pages
