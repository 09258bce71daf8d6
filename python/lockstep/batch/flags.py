"""The flags of the commands that check many models."""

from __future__ import annotations

import argparse
import re

from lockstep.batch.sandbox import Budget
from lockstep.commands._common import whole_number

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+) ?"


def duration(text: str) -> float:
    """Seconds, from `90`, `90s`, `10m` or `1.5h`."""
    match = re.fullmatch(_NUMBER + "([smh]?)", text.strip())
    if not match or float(match[1]) == 0:
        raise argparse.ArgumentTypeError(f"expected a time such as 90s, 10m or 2h, not '{text}'")
    return float(match[1]) * _SECONDS[match[2]]


def size(text: str) -> int:
    """Bytes, from `500M`, `4G` or `1.5GiB`, in powers of 1,024."""
    match = re.fullmatch(_NUMBER + "([kmgt])(?:i?b)?", text.strip().lower())
    if not match or float(match[1]) == 0:
        raise argparse.ArgumentTypeError(f"expected a size such as 500M or 4G, not '{text}'")
    return int(float(match[1]) * 1024 ** (1 + "kmgt".index(match[2])))


def add_executor_flags(parser: argparse.ArgumentParser, *, seconds: float = Budget.seconds) -> None:
    """Adds `jobs`, `scheduler`, `model_time` (by default `seconds`) and `model_memory`."""
    group = parser.add_argument_group("workers")
    group.add_argument(
        "--jobs", "-j", type=whole_number, default=0, metavar="N", help="models at once (default: one for each core)"
    )
    group.add_argument("--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")
    group.add_argument(
        "--model-time",
        type=duration,
        default=seconds,
        metavar="TIME",
        help=f"give up on a model after this long, such as 90s or 10m (default: {seconds:g}s)",
    )
    group.add_argument(
        "--model-memory",
        type=size,
        metavar="SIZE",
        help="resident memory for the oracle and for the runtime, each, such as 4G (default: half of the machine's)",
    )


def budget_from(args: argparse.Namespace) -> Budget:
    return Budget(args.model_time, args.model_memory)
