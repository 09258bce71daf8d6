"""Pools, and MaxUnpool."""

from __future__ import annotations

import math

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder
from lockstep.fuzzing.operators._windows import spatial_rank, window
from lockstep.fuzzing.registry import recipe


def _planes(b: Builder) -> tuple[int, int]:
    """A batch and channels. Multiples of 8 and 16 are what blocked layouts take."""
    return b.mostly(1, 2, 3, rate=0.4), b.mostly(b.integer(1, 3), 8, 16, 17, 32, rate=0.15)


def _power(b: Builder) -> int | None:
    return b.pick((None, 1, 2, 3, 4)) if b.has("p") else None


@recipe("MaxPool", "AveragePool", "LpPool", weight=2)
def pool(b: Builder) -> None:
    w = window(b, spatial_rank(b))
    flags = {name: b.flag() for name in ("ceil_mode", "count_include_pad", "storage_order") if b.has(name)}
    indices = b.has("storage_order") and b.chance(0.4)
    element = b.type("T")
    # Where all values are negative, a pad that counts as zero shows.
    reach = 100 if elements.is_integer(element) else 3
    high = -1 if element != elements.UINT8 and b.chance(0.2) else reach
    x = b.tensor(element, (*_planes(b), *w.image), 0.05, distinct=indices, low=-reach, high=high)
    b.node(x, outputs=1 + indices, p=_power(b), **flags, **w.attributes(b))


@recipe("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
def global_pool(b: Builder) -> None:
    b.node(b.tensor(b.type("T"), (*_planes(b), *b.shape(spatial_rank(b), empty=0, most=600))), p=_power(b))


@recipe("MaxUnpool")
def max_unpool(b: Builder) -> None:
    w, planes = window(b, spatial_rank(b)), _planes(b)
    axes = zip(w.positions, w.strides, w.kernel, w.paddings, strict=True)
    inferred = [(count - 1) * stride + size - padding for count, stride, size, padding in axes]
    stated = b.chance(0.4) or min(inferred) < 1
    shape, result = (*planes, *w.positions), (*planes, *(w.image if stated else inferred))
    count, size = math.prod(shape), math.prod(result)
    places = b.rng.choice(size, count, replace=count > size).reshape(shape)
    x = b.tensor(b.type("T1"), shape)
    b.node(x, b.given(elements.array(places, elements.INT64)), b.ints(result) if stated else None, **w.attributes(b))
