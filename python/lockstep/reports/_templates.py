"""The Jinja templates beside this file."""

from __future__ import annotations

from typing import Any

import jinja2
from markupsafe import Markup

from lockstep._text import counted, printable


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def fill(name: str, **values: Any) -> str:
    """Renders a template. In a page, every value is escaped, and its control characters are spelt out."""
    is_page = name.endswith(".html.jinja")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lockstep.reports"),
        autoescape=is_page,
        finalize=_shown if is_page else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(counted=counted, thousands="{:,}".format, printable=printable)
    return environment.get_template(name).render(values)
