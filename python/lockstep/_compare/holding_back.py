"""Divides the inputs into those that a search sees and those that are kept back to score its result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lockstep import _core
from lockstep._inputs.feeds import Feeds
from lockstep._model.outline import Outline
from lockstep._util.text import counted
from lockstep.errors import LimitError, LockstepError

_EVERY = 4


@dataclass
class Division:
    searched: list[Feeds]
    held_back: list[Feeds]
    which: str
    """Those kept back, in words."""


def divide(outline: Outline, sets: list[Feeds], most_parts: int) -> Division:
    """Keeps back every fourth set, or every fourth row of a single batch. Its other rows make up to so many sets."""
    rows = _batch_size(outline, sets[0]) if len(sets) == 1 else 0
    count = rows or len(sets)
    held = [place for place in range(count) if place % _EVERY == _EVERY - 1] or list(range(1, count))[-1:]
    rest = sorted(set(range(count)) - set(held))
    if not rows:
        which = f"{len(held):,} of {counted(count, 'data set')}"
        return Division([sets[place] for place in rest], [sets[place] for place in held], which)
    parts = [*np.array_split(rest, min(most_parts, len(rest))), held]
    *searched, last = ({name: value[part] for name, value in sets[0].items()} for part in parts)
    try:
        _core.Engine(outline.model, optimize=False).run(last)
    except LimitError:
        raise
    except LockstepError:  # The model declares any size, and works only with this one.
        return Division(sets, [], "")
    return Division(searched, [last], f"{len(held):,} of {counted(count, 'row')}")


def _batch_size(outline: Outline, feeds: Feeds) -> int:
    """The size of the first axis, if all inputs share it, it is open, and there are rows to divide; or else 0."""
    declared = outline.graph.input_sizes()
    firsts = {declared[name][0] if declared.get(name) else 0 for name in feeds}
    others = {size for name in feeds for size in declared.get(name, [])[1:] if size != ""}
    sizes = {len(value) if isinstance(value, np.ndarray) and value.ndim else 0 for value in feeds.values()}
    is_open = all(isinstance(size, str) for size in firsts) and firsts.isdisjoint(others)
    return max(sizes) if is_open and len(sizes) == 1 and max(sizes) > 1 else 0
