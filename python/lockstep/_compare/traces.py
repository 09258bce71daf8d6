"""An exact run, of which each tensor leaves only a small sketch. Memory so stays that of one run."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._compare.gaps import largest_magnitude, leaves, unit_roundoff
from lockstep._inputs.feeds import Feeds
from lockstep._model.outline import Outline
from lockstep._util.arrays import Array, converted, is_float

_BUCKETS = 8191  # A prime, so that no row or column of a tensor falls into one bucket.
_LARGE = 1e4  # Larger values count by their logarithm, or a mask of -3e38 would drown the rest of its bucket.
_WINDOW_BYTES = 192 << 20  # Of tensors that a noisy run holds at once.
_NOISY_RUNS = 2
_MARGIN = 10  # The referee's: real rounding errors reach 2.5 times the largest spread in their tensor.


@functools.cache
def _signs(rows: int) -> Array:
    return np.random.default_rng(0).choice([-1.0, 1.0], rows)


def _folded(flat: Array) -> Array:
    """Signed sums over buckets. Unlike a sample, they move whichever element changes."""
    values = flat.astype(np.float64, copy=False)
    if values.size and not -_LARGE <= values.min() <= values.max() <= _LARGE:
        values = np.nan_to_num(values, nan=-math.pi * _LARGE)
        large = np.abs(values) > _LARGE
        values[large] = np.copysign(_LARGE * (1 + np.log(np.abs(values[large]) / _LARGE)), values[large])
    rows = values.size // _BUCKETS
    if not rows:
        return values
    sums: Array = np.einsum("i,ij->j", _signs(rows), values[: rows * _BUCKETS].reshape(rows, _BUCKETS))
    sums[: values.size % _BUCKETS] += values[rows * _BUCKETS :]
    return sums


@dataclass
class Sketch:
    """Floats are folded into a few thousand sums, and all else into a checksum."""

    type: str
    shape: tuple[int, ...]
    size: int
    sums: Array
    checksum: int

    @classmethod
    def of(cls, value: Any, type_name: str = "") -> Sketch:
        parts = list(leaves(value))
        floats = [part.ravel() for part in parts if is_float(part.dtype)]
        checksum = 0
        for part in parts:
            if not is_float(part.dtype):
                text = part.dtype.kind in "OU"
                data = ascii(part.ravel().tolist()).encode() if text else part.astype(np.int64).tobytes()
                checksum = zlib.crc32(data, checksum)
        sums = _folded(floats[0] if len(floats) == 1 else np.concatenate([np.empty(0), *floats]))
        size = sum(part.size for part in parts)
        shape = value.shape if isinstance(value, np.ndarray) else (size,)
        # The floats of a noisy run come without their declared type.
        return cls(type_name if unit_roundoff(type_name) or not floats else "float32", shape, size, sums, checksum)

    @property
    def kind(self) -> tuple[tuple[int, ...], int, int]:
        """Only sketches of one kind can be near each other. The same values in another shape are another tensor."""
        return self.shape, self.sums.size, self.checksum

    def distance(self, other: Sketch) -> float:
        """Relative, and at most 2 within one kind."""
        if self.kind != other.kind:
            return math.inf
        scale = max(_norm(self.sums), _norm(other.sums))
        return _norm(self.sums - other.sums) / scale if scale else 0.0

    def decibels(self, copy: Sketch) -> float:
        """The signal-to-noise ratio of a copy of this tensor."""
        signal, noise = _norm(self.sums), _norm(self.sums - copy.sums) if self.kind == copy.kind else math.inf
        return math.inf if not noise else 20 * math.log10(signal / noise) if signal / noise else -math.inf

    def within(self, other: Sketch, noise: float, unit: float) -> bool:
        if self.kind != other.kind:
            return False
        return largest_magnitude(self.sums - other.sums) <= noise + 4 * unit * largest_magnitude(self.sums)


def _norm(values: Array) -> float:
    return math.sqrt(np.einsum("i,i", values, values))


class Trace:
    """One model on one set of inputs."""

    def __init__(self, outline: Outline, feeds: Feeds) -> None:
        self.outline, self.feeds = outline, feeds
        self.sketches: dict[str, Sketch] = {}
        self._kept: dict[str, Any] = {}
        outputs, self.refusals, unrepeatable = _core.watch_exact(outline.model, feeds, self._keep)
        self.outputs = dict(zip(outline.model.output_names, outputs, strict=True))
        self.overflows = [outline.nodes[index] for index, kind in unrepeatable if kind == "overflow"]
        self.random = [outline.nodes[index] for index, kind in unrepeatable if kind == "random"]
        self.missing = outline.after(index for index, _, _ in self.refusals)
        self.coarsest_type = max({sketch.type for sketch in self.sketches.values()}, key=unit_roundoff, default="")
        self.unit = unit_roundoff(self.coarsest_type)

    def nearby_values(self, names: Sequence[str]) -> dict[str, Any]:
        """These tensors or feeds in their own types. A run also keeps those that follow, for the next call."""
        computed = [name for name in names if name not in self.feeds]
        if not self._kept.keys() >= set(computed):
            order = list(self.sketches)
            following = next(self._windows(order[max(map(order.index, computed)) :]))
            self._kept = {}
            self._kept = self.values([*computed, *following])
        values = {name: self.feeds[name] if name in self.feeds else self._kept[name] for name in names}
        return {name: self.as_declared(name, value) for name, value in values.items()}

    def type_of(self, name: str) -> str:
        """The declared type of a value's elements, or "" if it has none."""
        if name in self.sketches:
            return self.sketches[name].type
        return next((part.dtype.name for part in leaves(self.feeds.get(name))), "")

    def as_declared(self, name: str, value: Any) -> Any:
        """A number tensor in the type that `name` has in this model."""
        type_name = self.type_of(name)
        return converted(value, np.dtype(type_name) if "float" in type_name or "int" in type_name else None)

    def _keep(self, name: str, value: Any, type_name: str) -> None:
        if value is not None and name not in self.outline.weights:
            self.sketches[name] = Sketch.of(value, type_name)

    def values(self, names: Sequence[str]) -> dict[str, Any]:
        """These tensors in full, from another run."""
        found: dict[str, Any] = {}
        wanted = set(names)

        def keep(name: str, value: Any, _: str) -> None:
            if name in wanted:
                found[name] = value

        _core.watch_exact(self.outline.model, self.feeds, keep)
        return found

    def tolerances(self, names: Sequence[str]) -> dict[str, float]:
        """How far rounding alone may move the sums in each of these sketches."""
        spreads = dict.fromkeys(names, 0.0)

        def note(name: str, value: Any) -> None:
            clean, noisy = self.sketches[name], Sketch.of(value)
            if clean.kind == noisy.kind:
                spreads[name] += largest_magnitude(noisy.sums - clean.sums) / _NOISY_RUNS

        for window in self._windows(list(spreads)):
            _core.watch_noise(self.outline.model, self.feeds, window, _NOISY_RUNS, note)
        return {name: _MARGIN * spread for name, spread in spreads.items()}

    def _windows(self, names: list[str]) -> Iterator[list[str]]:
        window: list[str] = []
        held = 0
        for name in names:
            window.append(name)
            held += 8 * self.sketches[name].size
            if held > _WINDOW_BYTES:
                yield window
                window, held = [], 0
        if window:
            yield window
