"""The weights of two models, side by side. Only two are in memory at a time."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from lockstep._check.judging import Tolerance, judge_within
from lockstep._compare.gaps import Gap, compare, unit_roundoff
from lockstep._model.outline import Outline
from lockstep._util.arrays import Array, is_float

_SAMPLES = 64
_CHUNK = 1 << 20


@dataclass
class WeightChange:
    """A weight of the copy that differs from the original's by more than its rounding."""

    name: str
    original_name: str
    nodes: list[str]
    """Those of the copy that read it."""
    gap: Gap
    edited: bool
    """Most of its floats are untouched, and no other weight was folded into it."""


@dataclass
class _Print:
    dtype: np.dtype[np.generic]
    shape: tuple[int, ...]
    digest: tuple[int, int]
    """The same for any order of the elements, since rewrites transpose weights."""
    sample: Array

    @classmethod
    def of(cls, weight: Array) -> _Print:
        flat = weight.ravel()
        bits = flat.view(f"u{min(flat.itemsize, 8)}") if flat.dtype != object else np.array([hash(tuple(flat))])
        sample = flat[:: max(1, flat.size // _SAMPLES) | 1].copy()
        return cls(weight.dtype, weight.shape, (flat.size, int(bits.sum(dtype=np.uint64))), sample)

    def agreement(self, other: _Print) -> float:
        """The share of sampled elements that are equal, zeros aside."""
        if (self.shape, self.dtype) != (other.shape, other.dtype) or not is_float(self.dtype):
            return 0.0
        return float(np.mean((self.sample == other.sample) & (self.sample != 0))) if self.sample.size else 0.0


def rounds_to(a: Array, b: Array) -> bool:
    """Whether one is the other, but for storing it."""
    if a.shape != b.shape or not (is_float(a.dtype) and is_float(b.dtype)):
        return a.shape == b.shape and np.array_equal(a, b)
    coarse = ml_dtypes.finfo(max(a.dtype.name, b.dtype.name, key=unit_roundoff))
    # Converters clamp to the range of the narrower type.
    limit, floor = (float(coarse.max), float(coarse.smallest_subnormal)) if a.dtype != b.dtype else (np.inf, 0.0)
    a, b = a.ravel(), b.ravel()
    for start in range(0, a.size, _CHUNK):
        x, y = a[start : start + _CHUNK], b[start : start + _CHUNK]
        if x.dtype != y.dtype or not np.array_equal(x, y):
            x, y = (np.clip(part.astype(np.float64), -limit, limit) for part in (x, y))
            if judge_within(y, x, Tolerance(float(coarse.eps), floor)).verdict == "wrong":
                return False
    return True


class Weights:
    """Pairs the copy's weights with the original's, by name and then by value."""

    def __init__(self, original: Outline, copy: Outline) -> None:
        self._original, self._copy = original, copy
        self.changes: dict[str, WeightChange] = {}
        self.same = 0
        self.narrowed = 0
        self._unpaired: dict[str, _Print] = {}
        prints = {name: _Print.of(original.weight(name)) for name in original.weights}
        digests = defaultdict(list)
        for name, known in prints.items():
            digests[known.digest].append(name)
        self._spare = dict(prints)
        for name in copy.weights:
            weight = copy.weight(name)
            own = _Print.of(weight)
            twins = digests.get(own.digest, [])
            if name in prints and own.shape == prints[name].shape:
                self._compare(name, name, weight, moved=bool(twins) and name not in twins)
            elif twins:
                self.same += 1
                for twin in twins:
                    self._spare.pop(twin, None)
            else:
                self._unpaired[name] = own
        for name, own in list(self._unpaired.items()):
            shares = {other: own.agreement(known) for other, known in self._spare.items()}
            best = max(shares, key=shares.__getitem__, default=None)
            if best is not None and shares[best] > 0.5:
                self._compare(best, name, copy.weight(name))

    def pair_within(self, originals: list[str], copies: list[str]) -> None:
        """Pairs what is left among the weights of two stretches of nodes that correspond, where shapes decide it."""
        for name in copies:
            if own := self._unpaired.get(name):
                fitting = [
                    other
                    for other in originals
                    if (known := self._spare.get(other)) and (known.shape, known.dtype) == (own.shape, own.dtype)
                ]
                if len(fitting) == 1:
                    self._compare(fitting[0], name, self._copy.weight(name))

    def _compare(self, original_name: str, name: str, weight: Array, *, moved: bool = False) -> None:
        self._spare.pop(original_name, None)
        self._unpaired.pop(name, None)
        original = self._original.weight(original_name)
        if rounds_to(original, weight):
            self.same += 1
            self.narrowed += unit_roundoff(weight.dtype.name) > unit_roundoff(original.dtype.name)
            return
        if is_float(original.dtype) and is_float(weight.dtype) and weight.itemsize < original.itemsize:
            with np.errstate(over="ignore"):
                original = original.astype(weight.dtype)
        gap = Gap.of(compare(original, weight))
        edited = is_float(weight.dtype) and not moved and 0 < 2 * gap.changed < np.count_nonzero(original)
        edited = edited and not self._has_absorbed_another(original_name)
        readers = [node.name for node in self._copy.readers[name]]
        self.changes[name] = WeightChange(name, original_name, readers, gap, bool(edited))

    def _has_absorbed_another(self, name: str) -> bool:
        """Whether the copy lacks the result of the weight's reader, and a weight that the next node applies to that.

        Folding leaves most elements as they were where most factors are 1, or most terms 0.
        """
        original, copy = self._original, self._copy
        results = [result for node in original.readers.get(name, ()) for result in node.outputs]
        after = [
            node for result in results if result not in copy.producers for node in original.readers.get(result, ())
        ]
        return any(
            node.outputs[0] in copy.producers and read in original.weights and read not in copy.weights
            for node in after
            for read in node.reads
        )
