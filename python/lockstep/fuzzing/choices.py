"""Seeded choices of numbers, shapes, axes and values."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, TypeVar

import numpy as np

from lockstep._util.arrays import Array
from lockstep.fuzzing import elements

Shape: TypeAlias = tuple[int, ...]
_T = TypeVar("_T")

# On and beside the widths of vectors and of the blocks that kernels work in.
_LONG_SIZES = (7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 127, 128, 129, 255, 257, 513)
_WORDS = ("a", "b", "cat", "Dog", "the", "THE", "two words", "", " pad ", "x1", "42", "naïve", "日本", "a,b")


class Discard(Exception):
    """Raised by a recipe, or for it, when its choices give no valid model. Another attempt follows."""


class Domain(TypedDict, total=False):
    """What `Choices.values` may be told about the values."""

    low: float
    high: float
    positive: bool
    nonzero: bool
    distinct: bool
    whole: bool
    off_grid: float
    full_range: bool


class Choices:
    """A stream of choices, which depends on its seed alone."""

    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        self.rng = np.random.Generator(np.random.PCG64(self.random.getrandbits(64)))

    def chance(self, probability: float = 0.5) -> bool:
        return self.random.random() < probability

    def pick(self, options: Iterable[_T]) -> _T:
        """One of the options, which must come in a fixed order: no sets."""
        listed = options if isinstance(options, Sequence) else list(options)
        if not listed:
            raise Discard("there is nothing to pick from")
        return self.random.choice(listed)

    def weighted(self, weights: Mapping[_T, float]) -> _T:
        if not weights:
            raise Discard("there is nothing to pick from")
        return self.random.choices(list(weights), list(weights.values()))[0]

    def mostly(self, usual: _T, *others: _T, rate: float = 0.2) -> _T:
        """The usual value, or one of the others at this rate."""
        return self.pick(others) if self.chance(rate) else usual

    def maybe(self, value: _T, probability: float = 0.5) -> _T | None:
        """The value or None, which leaves an attribute out."""
        return value if self.chance(probability) else None

    def flag(self) -> int | None:
        """For an attribute that is 0 or 1, or left out."""
        return self.pick((None, 0, 1, 1))

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        if low > high:
            raise Discard("the range is empty")
        return self.random.randint(low, high)

    def integers(self, count: int, low: int, high: int) -> list[int]:
        return [self.integer(low, high) for _ in range(count)]

    def real(self, low: float, high: float) -> float:
        """A number that float32 holds exactly, as an attribute's is."""
        return float(np.float32(self.random.uniform(low, high)))

    def sample(self, options: Iterable[_T], count: int) -> list[_T]:
        return self.random.sample(list(options), count)

    def shuffled(self, options: Iterable[_T]) -> list[_T]:
        listed = list(options)
        self.random.shuffle(listed)
        return listed

    def element(self, among: Iterable[int]) -> int:
        """An element type, the common ones more often."""
        return self.weighted({element: elements.weight(element) for element in among})

    def size(self, low: int = 1, high: int = 6, *, long: float = 0.1, longest: int = 513) -> int:
        """A small size, or at the rate `long` one that crosses the width of a vector or a block."""
        if self.chance(long):
            return self.pick([size for size in _LONG_SIZES if low <= size <= longest] or [high])
        return self.integer(low, high)

    def shape(
        self, rank: int | tuple[int, int] = (0, 4), *, low: int = 1, empty: float = 0.04, most: int = 2048
    ) -> Shape:
        """A shape of a rank or of a range of ranks, with about `most` elements at most, and empty at that rate."""
        if not isinstance(rank, int):
            rank = self.weighted({r: 1 if r == 0 or r > 4 else 3 for r in range(rank[0], rank[1] + 1)})
        sizes: list[int] = []
        for _ in range(rank):
            room = max(low, most // max(1, math.prod(sizes)))
            sizes.append(self.size(low, max(low, min(5, room)), long=0.12, longest=room))
        self.random.shuffle(sizes)
        if sizes and self.chance(empty):
            sizes[self.random.randrange(rank)] = 0
        return tuple(sizes)

    def spelled(self, axis: int, rank: int) -> int:
        """The axis, now and then counted from the back."""
        return axis - rank if self.chance(0.35) else axis

    def axis(self, rank: int) -> int:
        """An axis, perhaps negative. `axis % rank` is its position."""
        return self.spelled(self.integer(0, rank - 1), rank)

    def axes(self, rank: int, least: int = 1) -> list[int]:
        """Distinct axes in any order, some perhaps negative."""
        return [self.spelled(axis, rank) for axis in self.sample(range(rank), self.integer(least, rank))]

    def permutation(self, rank: int) -> list[int]:
        return self.shuffled(range(rank))

    def narrower(self, shape: Sequence[int]) -> Shape:
        """A shape that broadcasts to this one: the same, or with ones, or with fewer axes."""
        if self.chance(0.3):
            return tuple(shape)
        kept = shape[self.integer(0, len(shape)) if self.chance() else 0 :]
        return tuple(1 if self.chance(0.35) else size for size in kept)

    def partners(self, count: int = 2, shape: Sequence[int] | None = None) -> list[Shape]:
        """Shapes that broadcast with each other, to `shape` at most."""
        whole = self.shape() if shape is None else tuple(shape)
        return self.shuffled([whole if i == 0 and self.chance(0.7) else self.narrower(whole) for i in range(count)])

    def indices(self, shape: Sequence[int], size: int, *, negative: bool = True, element: int = 7) -> Array:
        """Indices into an axis of `size`, int64 unless told otherwise."""
        if size == 0 and all(shape):
            raise Discard("an empty axis has no indices")
        low = -size if negative and self.chance(0.4) else 0
        return elements.array(self.rng.integers(low, max(size, 1), tuple(shape)), element)

    def values(
        self,
        element: int,
        shape: Sequence[int],
        *,
        low: float | None = None,
        high: float | None = None,
        positive: bool = False,
        nonzero: bool = False,
        distinct: bool = False,
        whole: bool = False,
        off_grid: float = 0.0,
        full_range: bool = False,
    ) -> Array:
        """Finite values of any element type: by default within ±3 for floats and ±9 for integers.

        Args:
            low: The least value. Like `high`, it is included, and held to the type's own range.
            positive: At least 0.1, or 1 for integers.
            nonzero: At least 0.1 from zero, or 1 for integers.
            distinct: No two are equal or nearly so, as far as the type allows. A default range grows to hold them.
            whole: Floats too are whole numbers.
            off_grid: Floats stay clear of the multiples of this step: 1 for Floor, 0.5 for Round.
            full_range: Integers come from the type's whole range, with its ends.
        """
        shape, count = tuple(shape), math.prod(shape)
        if element == elements.BOOL:
            return np.asarray(self.rng.random(shape) < (1.0 if positive or nonzero else 0.5))
        if element == elements.STRING:
            words = [f"w{i}" for i in self.rng.permutation(count)] if distinct else self.random.choices(_WORDS, k=count)
            return elements.array(words, element).reshape(shape)
        if element in (elements.COMPLEX64, elements.COMPLEX128):
            return elements.array(self.rng.uniform(-3, 3, shape) + 1j * self.rng.uniform(-3, 3, shape), element)
        least, greatest = elements.limits(element)
        if full_range and elements.is_integer(element):
            return self._full_range(element, count, nonzero).reshape(shape)
        integral = whole or elements.is_integer(element)
        reach = max(9, count if distinct else 0) if integral else 3
        if low is None:
            low = (1 if integral else 0.1) if positive else min(-reach, (high or 0) - reach)
        low, high = max(low, least), min(max(reach, low + reach) if high is None else high, greatest)
        if integral:
            drawn = self._whole(count, math.ceil(low), math.floor(high), nonzero, distinct)
        else:
            drawn = self._real(count, low, high, nonzero, distinct, off_grid)
        made = elements.array(drawn, element)
        if (nonzero or positive) and not integral:  # The narrowest floats round small numbers to zero.
            made[made.astype(np.float64) == 0] = 1 if high > 0 else -1
        return made.reshape(shape)

    def _full_range(self, element: int, count: int, nonzero: bool) -> Array:
        least, greatest = elements.limits(element)
        wide: Any = np.uint64 if least == 0 else np.int64
        drawn: Array = self.rng.integers(least, greatest, count, dtype=wide, endpoint=True)
        ends = self.rng.random(count)
        drawn[ends < 0.05], drawn[ends > 0.95] = least, greatest
        if nonzero:
            drawn[drawn == 0] = 1
        return drawn.astype(elements.dtype_of(element))

    def _whole(self, count: int, low: int, high: int, nonzero: bool, distinct: bool) -> Array:
        skips_zero = nonzero and low <= 0 <= high
        span = high - low + 1 - skips_zero
        if span < 1:
            raise Discard("the range is empty")
        drawn = low + self.rng.choice(span, count, replace=not distinct or count > span)
        return np.asarray(drawn + (drawn >= 0) if skips_zero else drawn)

    def _real(self, count: int, low: float, high: float, nonzero: bool, distinct: bool, step: float) -> Array:
        if distinct:
            drawn = low + (high - low) * (self.rng.permutation(count) + self.rng.uniform(0.3, 0.7, count)) / (
                count or 1
            )
        else:
            drawn = self.rng.uniform(low, high, count)
        if step:
            cells = np.floor(drawn / step)
            drawn = (cells + 0.15 + 0.7 * (drawn / step - cells)) * step
        if nonzero:
            drawn = np.where(np.abs(drawn) < 0.1, drawn + np.copysign(0.1, drawn), drawn)
        return np.asarray(np.clip(drawn, low, high))
