"""Model number `index` of a seed."""

from __future__ import annotations

import difflib
import functools
import itertools
import random
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from lockstep.errors import LockstepError
from lockstep.fuzzing.choices import Discard
from lockstep.fuzzing.mutating import mutant
from lockstep.fuzzing.originals import Original
from lockstep.fuzzing.registry import Recipe, recipes
from lockstep.fuzzing.surroundings import respell_constants, surround
from lockstep.fuzzing.validity import completed

_ATTEMPTS = 12
_LONG_LIST = re.compile(r"\{([^{},\n]+(?:,[^{},\n]+){23}),[^{}\n]+\}")


@dataclass
class GeneratedModel:
    """A generated model with its inputs."""

    index: int
    recipe: str
    model: bytes = field(default=b"", repr=False)
    """Serialised. It is empty if every attempt was discarded."""
    feeds: dict[str, Any] = field(default_factory=dict, repr=False)
    discards: list[str] = field(default_factory=list)
    """Why each earlier attempt was no valid model."""

    def __str__(self) -> str:
        """The model in ONNX's text syntax, and then its inputs. Long tensors are cut short."""
        if not self.model:
            return "\n".join(self.discards)
        with np.printoptions(threshold=64, linewidth=120):
            inputs = [f"{name} = {value!r}" for name, value in self.feeds.items()]
        return "\n".join(
            [_LONG_LIST.sub(r"{\1, ...}", onnx.printer.to_text(onnx.load_from_string(self.model))), *inputs]
        )


def generate(seed: int, index: int, only: Sequence[str] = (), originals: Sequence[Original] = ()) -> GeneratedModel:
    """One valid model, which depends on these arguments alone.

    It is a mutation of one of the `originals`, if there are any. `only` names recipes or their kinds, or mutations.
    """
    source = maker(seed, index, only, originals)
    case = GeneratedModel(index, source.name)
    for attempt in range(_ATTEMPTS):
        try:
            stream = f"{seed}/{index}/{attempt}"
            case.model, case.feeds = (
                _follow(source, stream) if isinstance(source, Recipe) else mutant(source, only, stream)
            )
            break
        except Discard as reason:
            case.discards.append(" ".join(str(reason).split()))
    return case


def maker(seed: int, index: int, only: Sequence[str], originals: Sequence[Original]) -> Recipe | Original:
    """What a model comes from."""
    draw = random.Random(f"{seed}/{index}")
    if originals:
        return draw.choice(originals)
    chosen, weights = selection(tuple(only))
    return draw.choices(chosen, cum_weights=weights)[0]


def _follow(recipe: Recipe, seed: str) -> tuple[bytes, dict[str, Any]]:
    builder = recipe.start(seed)
    recipe.build(builder)
    if recipe.kind == "patterns":
        surround(builder)
    model = builder.model()
    respell_constants(builder, model)
    return completed(model, builder.feeds, finite=builder.finite), builder.feeds


def require_known(only: Sequence[str], names: Collection[str], what: str) -> None:
    for name in only:
        if name not in names:
            close = [known for known in names if known.lower() == name.lower()] or difflib.get_close_matches(
                name, names
            )
            hint = f"did you mean {close[0]}?" if close else "`lockstep fuzz --list` shows them"
            raise LockstepError(f"there is no {what} '{name}': {hint}")


@functools.cache
def selection(only: tuple[str, ...]) -> tuple[list[Recipe], list[float]]:
    """The recipes and their cumulative weights, by which each kind has an equal share."""
    require_known(only, sorted({name for recipe in recipes() for name in recipe.names}), "recipe")
    chosen = [recipe for recipe in recipes() if not only or set(recipe.names) & set(only)]
    totals = {kind: sum(r.weight for r in chosen if r.kind == kind) for kind in {r.kind for r in chosen}}
    return chosen, list(itertools.accumulate(recipe.weight / totals[recipe.kind] for recipe in chosen))
