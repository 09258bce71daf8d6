"""Model number `index` of a seed."""

from __future__ import annotations

import difflib
import functools
import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from lockstep.errors import LockstepError
from lockstep.fuzzing.choices import Discard
from lockstep.fuzzing.registry import Recipe, recipes
from lockstep.fuzzing.validity import completed

_ATTEMPTS = 12


@dataclass
class Case:
    """A generated model with its inputs."""

    index: int
    recipe: str
    model: bytes = field(default=b"", repr=False)
    """Serialised. It is empty if every attempt was discarded."""
    feeds: dict[str, Any] = field(default_factory=dict, repr=False)
    discards: list[str] = field(default_factory=list)
    """Why each earlier attempt was no valid model."""

    def __str__(self) -> str:
        """The model in ONNX's text syntax, and then its inputs."""
        if not self.model:
            return "\n".join(self.discards)
        with np.printoptions(threshold=64, linewidth=120):
            inputs = [f"{name} = {value!r}" for name, value in self.feeds.items()]
        return "\n".join([onnx.printer.to_text(onnx.load_from_string(self.model)), *inputs])


def generate(seed: int, index: int, only: Sequence[str] = ()) -> Case:
    """One valid model, which depends on these arguments alone. `only` names recipes, or kinds of them."""
    chosen, weights = selection(tuple(only))
    (recipe,) = random.Random(f"{seed}/{index}").choices(chosen, cum_weights=weights)
    case = Case(index, recipe.name)
    for attempt in range(_ATTEMPTS):
        builder = recipe.start(f"{seed}/{index}/{attempt}")
        try:
            recipe.build(builder)
            case.model, case.feeds = completed(builder.model(), builder.feeds, finite=builder.finite), builder.feeds
            break
        except Discard as reason:
            case.discards.append(" ".join(str(reason).split()))
    return case


@functools.cache
def selection(only: tuple[str, ...]) -> tuple[list[Recipe], list[float]]:
    """The recipes and their cumulative weights, by which each kind has an equal share."""
    names = sorted({name for recipe in recipes() for name in (recipe.name, recipe.kind)})
    for name in only:
        if name not in names:
            close = difflib.get_close_matches(name, names, 1)
            raise LockstepError(f"there is no recipe '{name}'" + (f": did you mean {close[0]}?" if close else ""))
    chosen = [recipe for recipe in recipes() if not only or recipe.name in only or recipe.kind in only]
    totals = {kind: sum(r.weight for r in chosen if r.kind == kind) for kind in {r.kind for r in chosen}}
    return chosen, list(itertools.accumulate(recipe.weight / totals[recipe.kind] for recipe in chosen))
