"""Transposes that are pushed through other nodes, arithmetic on shapes, and slices that add up to another operator."""

from __future__ import annotations

import itertools
import math

import numpy as np

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Value
from lockstep.fuzzing.patterns import _layers as layers
from lockstep.fuzzing.patterns import _parts as parts
from lockstep.fuzzing.registry import pattern


@pattern(weight=5)
def between_transposes(b: Builder) -> None:
    x = parts.source(b, parts.number_type(b), parts.square_ish(b, b.pick((2, 3, 3, 4, 4, 4, 5))))
    perm = b.pick(([0, 3, 1, 2], [0, 2, 3, 1])) if x.rank == 4 and b.chance() else b.permutation(x.rank)
    y = b.add("Transpose", x, perm=perm)
    if b.chance(0.2):
        other = b.add("Transpose", b.tensor(x.element, x.shape), perm=perm)
        y = b.add("Concat", y, other, axis=b.axis(x.rank)) if b.chance() else b.add("Add", y, other)
    for _ in range(b.mostly(1, 2, 3, rate=0.4)):
        y = layers.apply(b, y, layers.ALL)
    if b.chance(0.08):
        _shape_of(b, y)
    elif y.rank == x.rank and b.chance(0.75):
        b.add("Transpose", y, perm=np.argsort(perm).tolist())
    elif y.rank and b.chance(0.7):
        layers.transpose(b, y)


def _shape_of(b: Builder, x: Value) -> Value:
    if not b.has("start", "Shape") or b.chance():
        return b.add("Shape", x)
    start, end = (b.maybe(b.integer(-x.rank - 1, x.rank + 1), 0.7) for _ in range(2))
    return b.add("Shape", x, start=start, end=end)


def _size_along(b: Builder, x: Value, axis: int) -> Value:
    """One size of x as a vector, in any of the ways that exporters write."""
    form = b.pick(("gather", "gather", "vector", "slice", "start" if b.has("start", "Shape") else "gather"))
    if form == "start":
        return b.add("Shape", x, start=b.spelled(axis, x.rank), end=axis + 1)
    skipped = b.integer(0, axis) if b.has("start", "Shape") and b.chance(0.2) else 0
    shape, axis = b.add("Shape", x, start=skipped or None), axis - skipped
    if form == "slice":
        return parts.sliced(b, shape, [axis], [axis + 1])
    index = b.spelled(axis, x.rank - skipped)
    if form == "vector":
        return b.add("Gather", shape, b.ints([index], 1))
    return parts.unsqueezed(b, b.add("Gather", shape, b.ints(index, 1)), [0])


@pattern(weight=2)
def computed_shape(b: Builder) -> None:
    """A Reshape or an Expand to a shape that is put together from sizes of this tensor or of another."""
    b.symbolic = b.chance(0.7)
    x = parts.source(b, parts.number_type(b), parts.square_ish(b, (2, 4)))
    order = b.mostly(list(range(x.rank)), b.permutation(x.rank), rate=0.4)
    measured = b.mostly(x, b.tensor(x.element, x.shape, 0))
    kept = b.integer(1, x.rank)
    pieces = [b.ints([x.shape[axis]], 1) if b.chance(0.25) else _size_along(b, measured, axis) for axis in order[:kept]]
    rest = [x.shape[axis] for axis in order[kept:]]
    if len(rest) == 2 and b.chance():
        pieces.append(b.add("Mul", *(_size_along(b, measured, axis) for axis in order[kept:])))
    elif rest or b.chance(0.3):
        pieces.append(b.ints(b.pick(([-1], [math.prod(rest)], [1, -1])), 1))
    shape = b.add("Concat", *pieces, axis=0)
    if b.chance(0.8):
        b.add("Reshape", x, shape, allowzero=b.maybe(1, 0.15) if b.has("allowzero", "Reshape") else None)
    else:
        b.add("Expand", b.tensor(x.element, (), 0.5), b.add("Abs", shape))


@pattern()
def shape_of_result(b: Builder) -> None:
    """What an optimiser folds by its own idea of a result's shape."""
    y = parts.source(b, parts.number_type(b), parts.square_ish(b, (1, 4)))
    for _ in range(b.integer(1, 2)):
        y = layers.apply(b, y, (*layers.ALL, parts.pool, parts.conv, layers.slice_))
    b.add("Size", y) if b.chance(0.2) else _shape_of(b, y)


@pattern(weight=2)
def moves(b: Builder) -> None:
    """Data movement in a row, often of one kind."""
    y = b.tensor(parts.number_type(b), b.shape((1, 4), most=256), 0.15)
    kinds = b.sample((*layers.MOVES, layers.reshape, layers.reshape), b.integer(1, 3))
    for _ in range(b.integer(2, 4)):
        y = layers.apply(b, y, kinds)


@pattern(weight=1.5)
def pieces(b: Builder) -> None:
    """Gathers and Slices that cover an axis as a Split would, or nearly."""
    x = parts.source(b, parts.number_type(b), b.shape((1, 4), low=2, empty=0, most=64))
    axis = b.axis(x.rank)
    size = x.shape[axis]
    parts.need(size <= 6)
    cuts = [0, *sorted(b.sample(range(1, size), b.mostly(size - 1, b.integer(1, size - 1), rate=0.5))), size]
    spans = list(itertools.pairwise(cuts))
    if b.chance(0.15):
        spans[b.integer(0, len(spans) - 1)] = b.pick(spans)
    made = []
    for start, end in b.mostly(spans, b.shuffled(spans), rate=0.4):
        if end == start + 1 and b.chance(0.7):
            index = b.mostly(start, start - size)
            made.append(b.add("Gather", x, b.ints(b.mostly(index, [index], [[index]], rate=0.3), 0.98), axis=axis))
        else:
            end = b.pick((end, 2**63 - 1)) if end == size else b.mostly(end, end - size)
            made.append(parts.sliced(b, x, [start], [end], [axis], b.mostly(None, [1], [2])))
    if all(value.rank == x.rank for value in made) and b.chance(0.3):
        b.add("Concat", *made, axis=axis)


@pattern()
def gather_range(b: Builder) -> None:
    x = parts.source(b, parts.number_type(b), b.shape((1, 3), empty=0, most=128))
    axis = b.axis(x.rank)
    size, element = x.shape[axis], b.mostly(elements.INT64, elements.INT32)
    low = b.mostly(0, -size, rate=0.3)
    start = b.integer(low, size - 1)
    step = b.mostly(1, 2, -1, rate=0.3)
    limit = b.integer(start, size) if step > 0 else b.integer(low - 1, start)
    indices = b.add("Range", *(b.scalar(bound, element, 0.5) for bound in (start, limit, step)))
    b.add("Gather", x, indices, axis=axis)


@pattern()
def slices_to_depth(b: Builder) -> None:
    """The focus layer of YOLO."""
    shape = (b.mostly(1, 2), b.integer(1, 3), 2 * b.integer(1, 3), 2 * b.integer(1, 3))
    x = parts.source(b, parts.number_type(b), shape)
    phases = b.pick(([(0, 0), (1, 0), (0, 1), (1, 1)], [(0, 0), (0, 1), (1, 0), (1, 1)]))
    phases = b.mostly(phases, b.shuffled(phases), [*phases[:3], phases[0]])
    ends = b.mostly([2**63 - 1] * 2, list(shape[2:]), [2, 2], rate=0.4)
    in_turn = b.chance(0.4)

    def phase(row: int, column: int) -> Value:
        if not in_turn:
            return parts.sliced(b, x, [row, column], ends, b.mostly([2, 3], [-2, -1]), [2, 2])
        return parts.sliced(b, parts.sliced(b, x, [row], ends[:1], [2], [2]), [column], ends[1:], [3], [2])

    b.add("Concat", *(phase(*offsets) for offsets in phases), axis=b.mostly(1, -3, 0, 2))
