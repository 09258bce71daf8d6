"""Interleaved timing, so that a noisy machine slows every contestant alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping

SHORTEST_SAMPLE = 0.002  # Seconds. Faster calls are timed in bursts.
FEWEST_ROUNDS = 3


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def medians(calls: Mapping[str, Callable[[], object]], budget: float) -> dict[str, float]:
    """The median seconds per call, over as many rounds as fit the budget. Each call is warmed up first."""
    repeats = {}
    for name, call in calls.items():
        first = seconds(call)
        repeats[name] = 1 if first > 0.1 else max(1, round(SHORTEST_SAMPLE / seconds(call)))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    end = time.perf_counter() + budget
    rounds = 0
    while rounds < FEWEST_ROUNDS or time.perf_counter() < end:
        for name, call in calls.items():
            samples[name].append(seconds(call, repeats[name]))
        rounds += 1
    return {name: statistics.median(values) for name, values in samples.items()}


def milliseconds(value: float) -> str:
    return f"{1000 * value:.3g}" if value < 1 else f"{1000 * value:.0f}"
