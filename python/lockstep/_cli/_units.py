"""Times and sizes as flags spell them."""

from __future__ import annotations

import argparse
import re

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+) ?"


def duration(text: str) -> float:
    """Seconds, from `90`, `500ms`, `90s`, `10m` or `1.5h`."""
    match = re.fullmatch(_NUMBER + "(ms|[smh]?)", text.strip())
    if not match or float(match[1]) == 0:
        raise argparse.ArgumentTypeError(f"expected a time such as 90s, 10m or 2h, not '{text}'")
    return float(match[1]) * _SECONDS[match[2]]


def size(text: str) -> int:
    """Bytes, from `500M`, `4G` or `1.5GiB`, in powers of 1,024."""
    match = re.fullmatch(_NUMBER + "([kmgt])(?:i?b)?", text.strip().lower())
    if not match or float(match[1]) == 0:
        raise argparse.ArgumentTypeError(f"expected a size such as 500M or 4G, not '{text}'")
    return int(float(match[1]) * 1024 ** (1 + "kmgt".index(match[2])))
