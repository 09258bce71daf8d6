"""Other sizes of the dynamic dimensions, and the ways in which one may be tied to others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from lockstep import _core
from lockstep._inputs.nesting import Inputs
from lockstep._util.arrays import Array
from lockstep.export import variations
from lockstep.export.framework import DynamicAxes

Tie: TypeAlias = Mapping[str, int]
"""Dimensions that change together, each with how far it moves in one step."""

# A bound on a size is tried only if the tensors stay about as large as the user's.
_MOST_GROWTH = 8
_MOST_TIES = 12


def _evaluate(formula: str, sizes: Mapping[str, int]) -> int | None:
    """The value of a name such as `past + seq` or `2*n`, if it is arithmetic on the other sizes."""
    return _core.size_named(formula, {name: size for name, size in sizes.items() if name != formula})


class Sizes:
    """The dynamic dimensions of one call. With `fresh`, a resized call also has other floats."""

    def __init__(self, inputs: Inputs, dynamic: DynamicAxes, seed: int, *, fresh: bool) -> None:
        self._inputs, self._tensors, self._dynamic, self._seed, self._fresh = (
            inputs,
            inputs.tensors,
            dynamic,
            seed,
            fresh,
        )
        self._dims = {dim.name: dim for axes in dynamic for dim in axes.values()}
        self._places: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._given: dict[str, int] = {}
        for index, axes in enumerate(dynamic):
            for axis, dim in axes.items():
                self._places[dim.name].append((index, axis))
                self._given[dim.name] = self._tensors[index].shape[axis]
        self._derived = [name for name, size in self._given.items() if _evaluate(name, self._given) == size]
        self.free = [name for name in self._given if name not in self._derived]

    def to_try(self, name: str) -> Iterator[list[int]]:
        """The smallest size, which broadcasts, one of the other parity, and a multiple; each with its stand-ins."""
        dim, size = self._dims[name], self._given[name]
        wanted = [[dim.min, size // 2, size - 1], [size + 1], [max(2 * size, 3)]]
        if dim.max is not None and dim.max <= _MOST_GROWTH * size:
            wanted.append([dim.max])
        tried = {size}
        for options in wanted:
            if allowed := [n for n in dict.fromkeys(options) if n not in tried and self._allows(name, n)]:
                tried.add(allowed[0])
                yield allowed

    def moved(self, name: str, size: int, tie: Tie) -> dict[str, int] | None:
        """The dimensions that change if this one gets that size, or None if one would leave its range."""
        steps, rest = divmod(size - self._given[name], tie[name])
        changes = {other: self._given[other] + steps * step for other, step in tie.items()}
        for other in self._derived:
            if (new := _evaluate(other, self._given | changes)) != self._given[other]:
                changes[other] = new or 0
        return changes if not rest and all(self._allows(*change) for change in changes.items()) else None

    def call(self, changes: Mapping[str, int]) -> Inputs:
        tensors = []
        for x, axes in zip(self._tensors, self._dynamic, strict=True):
            for axis, dim in axes.items():
                x = _resized(x, axis, changes[dim.name]) if dim.name in changes else x
            tensors.append(x)
        # Repeated values would tie in a sort or an argmax.
        return self._inputs.filled(variations.redrawn(tensors, self._seed) if self._fresh else tensors)

    def equal_ties(self, name: str) -> list[Tie]:
        """The dimension alone, with those that may be the same one, and with all of its size."""
        alike = [other for other in self.free if self._given[other] == self._given[name]]
        return _distinct([{name: 1}, *self._same(name), dict.fromkeys([name, *alike], 1)])

    def ties(self, name: str) -> list[Tie]:
        """What a graph may rightly take for granted, since nobody said otherwise.

        An unnamed dimension may be that of another tensor. And one may be the sum of two, as a mask's length is.
        """
        size, groups = self._given[name], self._same(name)
        lengths = {length for x in self._tensors for length in x.shape}
        ties = [group for group in groups if len(group) > 1]
        for group in groups:
            for other in (other for other in self.free if other not in group):
                theirs = self._given[other]
                for their_group in self._same(other) if abs(theirs - size) in lengths else ():
                    ties.append({**group, **their_group})
                    # Both parts of a sum may be in one group.
                    ties += [{**group, **dict.fromkeys(their_group, 2)}] * (theirs == 2 * size and len(group) > 1)
                    ties += [{**dict.fromkeys(group, 2), **their_group}] * (size == 2 * theirs and len(their_group) > 1)
        return _distinct(ties)[:_MOST_TIES]

    def _same(self, name: str) -> list[Tie]:
        """With those of its size in other tensors that it may be: on the same axis, and on any."""
        tensors, axes = map(set, zip(*self._places[name], strict=True))
        mates = [
            other
            for other in self.free
            if self._given[other] == self._given[name]
            and not (self._dims[name].named and self._dims[other].named)
            and tensors.isdisjoint(index for index, _ in self._places[other])
        ]
        aligned = [other for other in mates if not axes.isdisjoint(axis for _, axis in self._places[other])]
        return _distinct([dict.fromkeys([name, *others], 1) for others in (aligned, mates)])

    def _allows(self, name: str, size: int) -> bool:
        return self._dims[name].min <= size <= (self._dims[name].max or size)


def _distinct(ties: Sequence[Tie]) -> list[Tie]:
    return list({frozenset(tie.items()): tie for tie in reversed(ties)}.values())[::-1]


def _resized(x: Array, axis: int, size: int) -> Array:
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return x.take(np.arange(size), axis, mode="wrap") if x.shape[axis] else np.zeros(shape, x.dtype)
