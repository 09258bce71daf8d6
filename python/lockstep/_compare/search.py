"""A small set that passes a costly test."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

_MOST_TRIALS = 300


def smallest_passing(ranked: Sequence[str], passes: Callable[[Collection[str]], bool]) -> set[str] | None:
    """Takes ever more of the likeliest until they pass, and then drops what it can, the least likely first.

    The test need not be monotonic: whatever is returned has passed it. Unless the trials run out, no single member can
    be left out.
    """
    count = 1
    while not passes(ranked[:count]):
        if count >= len(ranked):
            return None
        count *= 2
    kept = list(ranked[:count])
    trials = 0
    step = max(1, len(kept) // 4)
    while True:
        before = len(kept)
        for end in range(before, 0, -step):
            if trials == _MOST_TRIALS:
                return set(kept)
            trials += 1
            fewer = kept[: max(0, end - step)] + kept[end:]
            if passes(fewer):
                kept = fewer
        if step == 1 and len(kept) == before:
            return set(kept)
        step = max(1, step // 2)
