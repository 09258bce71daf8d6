"""The flags of the limits, which every command that loads a model takes."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable

from lockstep import limits
from lockstep._cli import _units


def count(text: str) -> int:
    """Such as `5000` or `2e6`."""
    match = re.fullmatch(r"([0-9]{1,18})(?:e([0-9]{1,2}))?", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected a whole number, not '{text}'")
    return int(int(match[1]) * 10 ** int(match[2] or 0))


def size(text: str) -> int:
    """A size with a unit, or plain bytes."""
    return count(text) if text.isdigit() else _units.size(text)


def seconds(text: str) -> float:
    """A time, or `inf` for no limit."""
    return math.inf if text == "inf" else _units.duration(text)


_DEFAULT = limits.Limits()
_FLAGS: dict[str, tuple[Callable[[str], float], str, str]] = {
    "max_depth": (count, "N", f"of subgraphs, types and JSON (default: {_DEFAULT.max_depth})"),
    "max_call_depth": (count, "N", f"of functions that call functions (default: {_DEFAULT.max_call_depth})"),
    "max_nodes": (count, "N", f"with functions expanded (default: {_DEFAULT.max_nodes:,})"),
    "max_tensor_size": (size, "SIZE", f"of one tensor (default: {_DEFAULT.max_tensor_size >> 30}G)"),
    "max_memory": (size, "SIZE", "of all tensors at once (default: 90%% of the machine's)"),
    "max_expansion": (count, "N", f"times its size that an archive may unpack to (default: {_DEFAULT.max_expansion})"),
    "max_trips": (count, "N", f"of one Loop or Scan (default: {_DEFAULT.max_trips:,})"),
    "max_time": (seconds, "TIME", f"of each run of Lockstep's own engine (default: {_DEFAULT.max_time:g}s)"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits", "A model that passes one is refused, with exit code 2.")
    for name, (kind, metavar, text) in _FLAGS.items():
        group.add_argument(f"--{name.replace('_', '-')}", dest=f"limit_{name}", type=kind, metavar=metavar, help=text)


def changes(args: argparse.Namespace) -> dict[str, float]:
    """The limits that the flags set."""
    return {name: value for name in _FLAGS if (value := getattr(args, f"limit_{name}", None)) is not None}
