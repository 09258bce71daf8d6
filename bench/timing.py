"""Timing calls in this process against each other."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable, Mapping

from lockstep.runtimes.timing import FEWEST_ROUNDS, interleaved, seconds


def medians(calls: Mapping[str, Callable[[], object]], budget: float, fewest: int = FEWEST_ROUNDS) -> dict[str, float]:
    """The median seconds per call, over as many interleaved rounds as fit the budget."""
    samples = interleaved(
        {name: functools.partial(seconds, call) for name, call in calls.items()}, budget, fewest=fewest
    )
    return {name: statistics.median(values) for name, values in samples.items()}


def milliseconds(value: float) -> str:
    return f"{1000 * value:.3g}" if value < 1 else f"{1000 * value:.0f}"
