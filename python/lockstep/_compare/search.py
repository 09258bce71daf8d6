"""A small set that passes a costly test."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from lockstep import _core

_Item = TypeVar("_Item")

_MOST_TRIES = 300


def smallest_passing(
    ranked: Sequence[_Item], passes: Callable[[Collection[_Item]], bool], gives_up: Callable[[], bool] | None = None
) -> set[_Item] | None:
    """Takes ever more of the likeliest until they pass, and then drops what it can, the least likely first.

    The test need not be monotonic: whatever is returned has passed it. Unless the tries run out, or the caller gives
    up, no single member can be left out.
    """
    failed, count = 0, 0
    while not passes(ranked[:count]):
        if count >= len(ranked):
            return None
        failed, count = count, min(max(1, 2 * count), len(ranked))
    while gives_up and count - failed > 1:  # The dropping may be cut short, so it should start from few.
        middle = (failed + count) // 2
        failed, count = (failed, middle) if passes(ranked[:middle]) else (middle, count)

    def holds(places: list[int]) -> bool:
        return not (gives_up and gives_up()) and passes([ranked[place] for place in places])

    return {ranked[place] for place in _core.minimize(range(count), holds, _MOST_TRIES)}
