"""The flags of the commands that check many models."""

from __future__ import annotations

import argparse

from lockstep._cli._common import whole_number
from lockstep._cli._units import duration, size
from lockstep._process.sandbox import Budget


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
