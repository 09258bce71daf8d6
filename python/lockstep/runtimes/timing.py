"""Interleaved timing, so that a noisy machine slows every contestant alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

SHORTEST_SAMPLE = 0.002  # Seconds. Faster calls are timed in bursts.
FEWEST_ROUNDS = 3
_NEEDS_NO_BURST = 0.1

_Key = TypeVar("_Key")


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    """The mean time of a call."""
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def interleaved(
    timers: Mapping[_Key, Callable[[int], float | None]],
    budget: float,
    shortest: float = SHORTEST_SAMPLE,
    fewest: int = FEWEST_ROUNDS,
) -> dict[_Key, list[float]]:
    """Each contestant's seconds per call in each of as many rounds as fit the budget, after a warm-up.

    A timer makes so many calls, and gives their mean time. One that gives None is out, and has no samples.
    """
    repeats = {}
    for name, timer in timers.items():
        once = timer(1)
        once = timer(1) if once is not None and once < _NEEDS_NO_BURST else once
        if once is not None:
            repeats[name] = max(1, round(shortest / max(once, 1e-7)))
    samples: dict[_Key, list[float]] = {name: [] for name in repeats}
    end = time.perf_counter() + budget
    rounds = 0
    while samples and (rounds < fewest or time.perf_counter() < end):
        for name in list(samples):
            sample = timers[name](repeats[name])
            if sample is None:
                del samples[name]
            else:
                samples[name].append(sample)
        rounds += 1
    return samples
