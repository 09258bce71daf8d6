"""Shapes and values that the recipes for elements and for data movement share."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from lockstep._util.arrays import Array
from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value

_ONE_OF_EACH_SIZE = (elements.INT4, elements.BOOL, elements.UINT8, elements.INT16, elements.INT64, elements.STRING)


def any_shape(b: Builder, rank: int | tuple[int, int] = (0, 5), *, empty: float = 0.05) -> Shape:
    """A shape that now and then has one axis long enough for a runtime to split the work, or to change algorithm."""
    if b.chance(0.95):
        return b.shape(rank, empty=empty)
    sizes = list(b.shape(rank, empty=0, most=32))
    if sizes:
        sizes[b.integer(0, len(sizes) - 1)] = b.integer(300, 1500)
    return tuple(sizes)


def resized(shape: Sequence[int], axis: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def moved_type(b: Builder, among: Collection[int] | None = None) -> int:
    """The type of data that is only moved. Kernels have a path for each size of element, and another for strings."""
    allowed = [element for element in b.types() if among is None or element in among]
    sized = [element for element in _ONE_OF_EACH_SIZE if element in allowed]
    return b.pick(sized) if sized and b.chance(0.3) else b.element(allowed)


def payload(b: Builder, shape: Sequence[int], element: int | None = None) -> Value:
    """A tensor that is only moved or compared, so that integers may take all their bits."""
    return b.tensor(moved_type(b) if element is None else element, shape, full_range=b.chance())


def scattered(b: Builder, element: int, shape: Sequence[int], largest: float, *, signed: bool = True) -> Array:
    """Floats whose magnitudes are spread evenly over the decades from 0.001 to `largest`."""
    sizes = 10 ** b.rng.uniform(-3, math.log10(largest), tuple(shape))
    return elements.array(sizes * b.rng.choice([-1, 1], tuple(shape)) if signed else sizes, element)


def tied(b: Builder, element: int, shape: Sequence[int]) -> Array:
    """Few distinct values, so that many are equal."""
    return b.rng.choice(b.values(element, (b.integer(1, 4),), full_range=b.chance(0.3)), tuple(shape) or (1,)).reshape(
        shape
    )


def ceiling(element: int) -> int:
    """The largest whole number that a type holds, along with all those below it."""
    exact = {elements.FLOAT16: 2**11, elements.BFLOAT16: 2**8, elements.FLOAT: 2**24, elements.DOUBLE: 2**53}
    return int(exact.get(element) or elements.limits(element)[1])


def bounded(b: Builder, element: int, shape: Sequence[int], reach: int, *, nonzero: bool = False) -> Array:
    """Integers within ±`reach`, as far as their type goes, which may be beyond what a float64 holds."""
    least, greatest = elements.limits(element)
    wide = np.int64 if least else np.uint64
    drawn = b.rng.integers(max(least, -reach), min(greatest, reach), tuple(shape) or (1,), wide, endpoint=True)
    if nonzero:
        drawn[drawn == 0] = 1
    return elements.array(drawn, element).reshape(shape)


def parts(b: Builder, total: int, count: int, least: int = 0) -> list[int]:
    """Sizes that add up to `total`."""
    cuts = sorted(b.integers(count - 1, 0, total - least * count))
    return [least + end - start for start, end in zip([0, *cuts], [*cuts, total - least * count], strict=True)]


def node_with_list(b: Builder, x: Value, name: str, values: Sequence[int] | None, **attributes: object) -> None:
    """Adds the operator with a list that its early versions take as an attribute, and later ones as an input."""
    if b.has(name):
        b.add_node(b.op, [x], 1, {name: values or None, **attributes})
    else:
        b.add_node(b.op, [x, None if values is None else b.ints(values)], 1, attributes)
