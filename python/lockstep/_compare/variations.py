"""Other values and other sizes for a set of feeds, to reach what the feeds themselves do not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lockstep._compare.gaps import largest_magnitude
from lockstep._inputs.feeds import Feeds
from lockstep._util.arrays import Array, is_float

# An open size: its name or, if it has none, its present value, since unnamed sizes that are equal are often one.
Size: TypeAlias = "str | int"

_LARGEST_NUMBER = 1e12  # A larger constant stands for infinity.
_LARGEST_COUNT = 1 << 16  # A lone integer may be a loop's count or a tensor's size.
_RANDOM_ROUNDS = 16  # A condition that holds for every other input is then missed once in 65,000 times.


@dataclass
class Variation:
    title: str
    feeds: Feeds
    doubtful: bool = False
    """Whether a model may rightly refuse it, though another takes it."""
    data_set: int | None = None
    """Its number, if it is a set of its own."""


def _is_tensor(value: Any) -> bool:
    return isinstance(value, (np.ndarray, np.generic)) and value.size > 0


def _is_mask(array: Array) -> bool:
    return array.dtype == bool or (array.size > 1 and array.itemsize > 1 and 0 <= array.min() <= array.max() <= 1)


def _flipped(mask: Array) -> Array:
    """Rows stay padded on the right, and keep their start: fused attention is defined for no other mask."""
    rows = np.array(mask, ndmin=1)
    if rows.min() != rows.max() and rows.shape[-1] > 1:
        rows[...] = rows[..., :1]
    else:
        tail = rows[..., rows.shape[-1] // 2 :]
        tail[...] = tail == 0
    return rows.reshape(mask.shape)


class Varier:
    """`numbers` are constants that the values may be compared with, the likeliest first."""

    def __init__(self, feeds: Feeds, numbers: Sequence[float], seed: int) -> None:
        self._feeds, self._random = feeds, np.random.default_rng(seed)
        self._numbers = [number for number in dict.fromkeys(numbers) if abs(number) <= _LARGEST_NUMBER]
        tensors = {name: np.asarray(value) for name, value in feeds.items() if _is_tensor(value)}
        self._floats = [name for name, value in feeds.items() if _holds_floats(value)]
        self._integers = {name: array for name, array in tensors.items() if array.dtype.kind in "biu"}

    def few(self, *, aimed: bool = False) -> Iterator[Variation]:
        """Enough for a few nodes: both signs, three scales, the constants themselves, and each condition flipped.

        Integers that are all 0 or 1 are taken for a mask, unless the search is `aimed` and there are no others.
        """
        yield from self._of_integers(aimed and all(map(_is_mask, self._integers.values())))
        yield from self._of_floats("random values", self._noise)
        yield from self._of_floats("random values 100 times as large", lambda x: 100 * self._noise(x))
        yield from self._of_floats("large positive values", lambda x: 1e4 * np.abs(self._noise(x)))
        yield from self._of_floats("large negative values", lambda x: -1e4 * np.abs(self._noise(x)))
        yield from self._of_floats("values near zero", lambda x: 1e-3 * self._random.standard_normal(x.shape))
        if self._numbers:
            near = np.outer(self._numbers, [1, 0.99, 1.01, 2, -2]).ravel()
            yield from self._of_floats("values near the constants", lambda x: self._random.choice(near, x.shape))

    def more(self) -> Iterator[Variation]:
        """For what lies behind other nodes, or behind a condition on a whole tensor."""
        for factor in (10, -1, 1e3, 1e6, -1e6, 1e9, 1e-6, 0):
            yield from self._of_floats(f"the values times {factor:g}", _affine(factor, 0))
        for shift in (10, -10):
            yield from self._of_floats(f"the values shifted by {shift}", _affine(1, shift))
        for sign in (1, -1):
            yield from self._of_floats("one outlier", self._with_one(sign * 1e4))
        for number in self._numbers:
            for value in dict.fromkeys([number, number * 0.99, number * 1.01]):
                yield from self._of_floats(f"all values {value:g}", _affine(0, value))
        for _ in range(_RANDOM_ROUNDS):
            for variation in self._of_floats("random values of random scales", self._wild):
                flipped = {name: self._shuffled(array) for name, array in self._integers.items()}
                yield Variation(variation.title, variation.feeds | flipped)

    def not_finite(self) -> Iterator[Variation]:
        for value in (np.nan, np.inf, -np.inf):
            yield from self._of_floats(f"one element {value}", self._with_one(value))

    def _of_floats(self, title: str, change: Callable[[Array], Array]) -> Iterator[Variation]:
        def changed(value: Any) -> Any:
            if isinstance(value, list):
                return [changed(item) for item in value]
            with np.errstate(over="ignore", invalid="ignore"):
                return np.asarray(change(np.asarray(value, np.float64))).astype(value.dtype)

        if self._floats:
            yield Variation(title, self._feeds | {name: changed(self._feeds[name]) for name in self._floats})

    def _noise(self, x: Array) -> Array:
        """At a scale from 1 to 100, since the given values may be zeros, or a mask of huge ones."""
        return min(max(largest_magnitude(x) / 4, 1), 100) * self._random.standard_normal(x.shape)

    def _wild(self, x: Array) -> Array:
        shift = self._random.standard_normal()
        return np.asarray(10 ** self._random.uniform(-2, 4) * (self._random.standard_normal(x.shape) + shift))

    def _with_one(self, value: float) -> Callable[[Array], Array]:
        def change(x: Array) -> Array:
            changed = x.copy()
            changed.flat[: min(x.size, 1)] = value
            return changed

        return change

    def _shuffled(self, array: Array) -> Array:
        """A lone condition at random, so that several meet in every combination."""
        return np.asarray(array ^ (self._random.random() < 0.5)) if array.dtype == bool and array.size == 1 else array

    def _of_integers(self, masks_too: bool) -> Iterator[Variation]:
        """One tensor at a time, since an index that is out of range spoils the whole run."""
        for name, array in self._integers.items():
            if _is_mask(array):
                yield Variation(f"'{name}' flipped", self._feeds | {name: _flipped(array)})
            if array.dtype != bool and (masks_too or not _is_mask(array)):
                for words, values in self._other_integers(array):
                    limits = np.iinfo(array.dtype)
                    other = np.clip(np.broadcast_to(values, array.shape), limits.min, min(limits.max, 2**62))
                    feeds = self._feeds | {name: np.array(other, array.dtype)}
                    yield Variation(f"{words} in '{name}'", feeds, doubtful=bool(other.min() < 0 <= array.min()))

    def _other_integers(self, array: Array) -> Iterator[tuple[str, Array]]:
        top = min(max(abs(int(array.max())), abs(int(array.min()))), 2**40)
        yield "zeros", np.array(0)
        yield "other values", self._random.integers(0, top + 1, array.shape)
        yield "larger values", self._random.integers(top + 1, 2 * top + 4, array.shape)
        yield "negative values", -self._random.integers(1, top + 2, array.shape)
        if array.size > 1:
            yield "far larger values", self._random.integers(0, 1000 * (top + 1), array.shape)
        whole = [int(x) for x in self._numbers if x == int(x) and (array.size > 1 or abs(x) <= _LARGEST_COUNT)]
        for number in whole:
            yield f"the value {number}", np.array(number)
            yield f"the value {number + 1}", np.array(number + 1)


def _holds_floats(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(map(_holds_floats, value))
    return _is_tensor(value) and is_float(value.dtype)


def _affine(factor: float, shift: float) -> Callable[[Array], Array]:
    return lambda x: np.nan_to_num(x, posinf=0, neginf=0) * factor + shift


class Resizer:
    """`declared` gives the sizes of the inputs that have a shape. An open one is its name."""

    def __init__(self, feeds: Feeds, declared: Mapping[str, Sequence[int | str]], seed: int) -> None:
        self._feeds, self._random = feeds, np.random.default_rng(seed)
        self._axes: dict[Size, list[tuple[str, int]]] = {}
        for name, value in feeds.items():
            shape = value.shape if isinstance(value, np.ndarray) else ()
            for axis, (size, length) in enumerate(zip(declared.get(name, [""] * len(shape)), shape, strict=False)):
                if isinstance(size, str):
                    self._axes.setdefault(size or length, []).append((name, axis))
        self.sizes = list(self._axes)

    def length(self, size: Size) -> int:
        name, axis = self._axes[size][0]
        return int(self._feeds[name].shape[axis])

    def describe(self, size: Size) -> str:
        name, axis = self._axes[size][0]
        return f"the size '{size}'" if isinstance(size, str) else f"axis {axis} of '{name}'"

    def candidates(self) -> Iterator[dict[Size, int]]:
        """All at once, each by its own step or so that sums of them still hold; and then each alone."""
        yield {size: self.length(size) + step for step, size in enumerate(self.sizes, 1)}
        for size in self.sizes:
            yield {size: self.length(size) + 1}
        yield {size: 2 * self.length(size) for size in self.sizes if self.length(size)}
        for size in self.sizes:
            if self.length(size) > 1:
                yield from ({size: length} for length in (self.length(size) // 2, 2 * self.length(size)))

    def resized(self, lengths: Mapping[Size, int]) -> Variation:
        """New elements are drawn from the tensor's own, which keeps them in the model's domain."""
        feeds = dict(self._feeds)
        for size, length in lengths.items():
            for name, axis in self._axes[size]:
                feeds[name] = self._with_length(feeds[name], axis, length)
        return Variation(" and ".join(f"{self.describe(size)} at {n}" for size, n in lengths.items()), feeds)

    def _with_length(self, array: Array, axis: int, length: int) -> Array:
        shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
        if not array.size:
            return np.full(shape, "" if array.dtype == object else 0, array.dtype)
        if not is_float(array.dtype):
            return np.asarray(array.take(np.minimum(np.arange(length), array.shape[axis] - 1), axis))
        resized: Array = self._random.choice(array.ravel(), shape)
        kept = (slice(None),) * axis + (slice(min(length, array.shape[axis])),)
        resized[kept] = array[kept]
        return resized
