"""Jinja templates."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from lockstep._util.text import counted, printable

TEMPLATES = Path(__file__).with_name("templates")


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def fill(template: Path, **values: Any) -> str:
    """Renders a template. In a page, every value is escaped, and its control characters are spelt out."""
    is_page = template.name.endswith(".html.jinja")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, TEMPLATES]),
        autoescape=is_page,
        finalize=_shown if is_page else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(counted=counted, thousands="{:,}".format, printable=printable)
    return environment.get_template(template.name).render(values)
