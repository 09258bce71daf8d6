"""Other values than the given ones, which show what tracing froze.

Nothing is known of a model's domain but the given inputs, so each variation keeps what it can of their structure.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from lockstep._inputs.nesting import Inputs
from lockstep._util.arrays import Array, is_float

finfo: Callable[[Any], Any] = ml_dtypes.finfo

# Far enough to cross a threshold on a sum, a mean or an extreme, and near enough for float16 to hold a square.
_STRETCH = 16.0


@dataclass
class Variation:
    """One thing to try. The first of `candidates` that the framework accepts stands for it."""

    candidates: list[tuple[str, Inputs]]
    in_range: bool = True
    """Whether the values stay within the range of the given ones."""


def of_values(inputs: Inputs, seed: int) -> Iterator[Variation]:
    """Between them, these move any sum, mean or extreme to either side of where it was."""
    rng = np.random.default_rng(seed)
    changes: dict[str, Callable[[Array], Array]] = {
        "fresh values": lambda x: _drawn(x, rng),
        "negated values": np.negative,
        "large positive values": lambda x: _STRETCH * np.abs(_drawn(x, rng)),
        "large negative values": lambda x: -_STRETCH * np.abs(_drawn(x, rng)),
        "small values": lambda x: _drawn(x, rng) / _STRETCH,
    }
    tensors = inputs.tensors
    for place, (title, change) in enumerate(changes.items()):
        floats = [_changed(x, change) if is_float(x.dtype) else x for x in tensors]
        both = [x if is_float(x.dtype) else _discrete(x, rng, break_constants=place % 2 == 1) for x in floats]
        distinct = [new for new, old in ((both, floats), (floats, tensors)) if _differ(new, old)]
        if not any(is_float(x.dtype) for x in tensors):
            title = "fresh values"
        if distinct:
            yield Variation([(title, inputs.filled(new)) for new in distinct], in_range=place == 0)


def redrawn(tensors: list[Array], seed: int) -> list[Array]:
    """With other floats, in the range of these."""
    rng = np.random.default_rng(seed)
    return [_changed(x, lambda y: _drawn(y, rng)) if is_float(x.dtype) else x for x in tensors]


def _differ(first: list[Array], second: list[Array]) -> bool:
    return any(a.tobytes() != b.tobytes() for a, b in zip(first, second, strict=True))


def _changed(x: Array, change: Callable[[Array], Array]) -> Array:
    """What is not finite, or is the type's extreme, is a mask's filler and stays."""
    wide = x.astype(np.float64)
    limit = float(finfo(x.dtype).max)
    ordinary = np.abs(wide) < limit
    if ordinary.any():
        with np.errstate(over="ignore"):
            wide[ordinary] = np.clip(change(wide[ordinary]), -limit, limit)
    return wide.astype(x.dtype)


def _drawn(values: Array, rng: np.random.Generator) -> Array:
    low, high = values.min(), values.max()
    if low == high:
        low, high = sorted((low / 2, low or 1.0))
    share = rng.random(values.shape)
    drawn: Array = low * (1 - share) + high * share
    return drawn


def _discrete(x: Array, rng: np.random.Generator, *, break_constants: bool) -> Array:
    """Indices stay in range and as distinct as they were, offsets stay sorted, and a mask keeps its count per row."""
    if x.dtype.kind not in "biu" or not x.size:
        return x
    values, places = np.unique(x, return_inverse=True)
    low, high = int(values[0]), int(values[-1])
    result = x.copy()
    if low == high:
        if break_constants:
            # The first of a row stays, since a row of an attention mask must attend to something.
            part = result[..., (x.shape[-1] + 1) // 2 :] if x.size > 1 else result
            part[...] = low - 1 if low > 0 else low + 1
        return result
    if (low, high) == (0, 1):
        result[..., 1:] = rng.permuted(x[..., 1:], axis=-1)
        return result
    if high - low < 2**62:
        labels = values[0] + rng.choice(high - low + 1, len(values), replace=False).astype(x.dtype)
    else:
        labels = rng.permutation(values)
    if x.ndim == 1 and np.all(x[:-1] <= x[1:]):
        labels = np.sort(labels)
        labels[0] = low
    return np.asarray(labels[places]).reshape(x.shape)
