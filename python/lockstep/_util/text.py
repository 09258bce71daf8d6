"""Text from a model, made safe to show."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot move a terminal's cursor or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def file_name(text: str) -> str:
    """A short name that is safe on any file system."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:60] or "unnamed"


def counted(count: int, noun: str) -> str:
    """Such as `1 node` or `1,200 nodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int = 4, separator: str = ", ") -> str:
    """The first few, and how many more there are."""
    return separator.join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def paragraphs(*sections: Iterable[str]) -> str:
    """Printable lines, with an empty one between the sections that have any."""
    return "\n\n".join(filter(None, ("\n".join(map(printable, lines)) for lines in sections)))
