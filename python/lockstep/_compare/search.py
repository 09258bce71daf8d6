"""A small set that passes a costly test."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from lockstep import _core

_MOST_TRIES = 300


def smallest_passing(ranked: Sequence[str], passes: Callable[[Collection[str]], bool]) -> set[str] | None:
    """Takes ever more of the likeliest until they pass, and then drops what it can, the least likely first.

    The test need not be monotonic: whatever is returned has passed it. Unless the tries run out, no single member can
    be left out.
    """
    count = 0
    while not passes(ranked[:count]):
        if count >= len(ranked):
            return None
        count = min(max(1, 2 * count), len(ranked))
    kept = _core.minimize(range(count), lambda places: passes([ranked[place] for place in places]), _MOST_TRIES)
    return {ranked[place] for place in kept}
