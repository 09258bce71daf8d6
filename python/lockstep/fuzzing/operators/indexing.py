"""Operators that pick or place elements by index or by condition."""

from __future__ import annotations

import math

import numpy as np

from lockstep._util.arrays import Array
from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value
from lockstep.fuzzing.operators._data import any_shape, moved_type, payload, resized
from lockstep.fuzzing.registry import recipe

_REDUCTIONS = {"none": 16, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}


def _indices(b: Builder, positions: Array, sizes: int | Shape) -> Value:
    """Positions along axes of these sizes, of which some may be counted from the back."""
    if b.opset >= 11 and b.chance(0.4):
        positions = positions - (b.rng.random(positions.shape) < 0.5) * np.array(sizes, np.int64)
    return b.ints(positions, 0.4, b.type("Tind") if b.schema.inputs[1].type_str == "Tind" else elements.INT64)


def _within(b: Builder, shape: Shape, axis: int, most: int) -> Shape:
    """The shape of an index for each element: at most the data's, but along one axis."""
    sizes = [b.mostly(size, b.integer(1, size)) for size in shape]
    return resized(sizes, axis, b.mostly(b.integer(1, most), 0, rate=0.04))


def _scatter(
    b: Builder, reduction: str | None, shape: Shape, indices: Value, updates: Shape, **attributes: int | None
) -> None:
    element = moved_type(b, None if reduction in (None, "none") else elements.NUMBERS)
    if reduction in ("add", "mul"):  # Few updates share an element, so these stay within every type's range.
        x, y = (b.tensor(element, sizes, low=-2, high=2) for sizes in (shape, updates))
    else:
        x, y = (payload(b, sizes, element) for sizes in (shape, updates))
    b.node(x, indices, y, outputs=1, reduction=reduction, **attributes)


def _reduction(b: Builder) -> str | None:
    return b.pick([None, *(name for name, since in _REDUCTIONS.items() if b.version >= since)])


@recipe("Gather")
def gather(b: Builder) -> None:
    shape = b.shape((1, 4), most=512, empty=0)
    axis = b.maybe(b.axis(len(shape)), 0.8)
    size = shape[axis or 0]
    indices = _indices(b, b.indices(b.shape((0, 3), most=32), size, negative=False), size)
    b.node(payload(b, shape), indices, axis=axis)


@recipe("GatherElements")
def gather_elements(b: Builder) -> None:
    shape = b.shape((1, 5), empty=0)
    axis = b.maybe(b.axis(len(shape)), 0.8)
    size = shape[axis or 0]
    indices = _indices(b, b.indices(_within(b, shape, axis or 0, size + 3), size, negative=False), size)
    b.node(payload(b, shape), indices, axis=axis)


@recipe("GatherND")
def gather_nd(b: Builder) -> None:
    shape = b.shape((1, 5), most=512, empty=0)
    batch = b.maybe(b.integer(0, len(shape) - 1), 0.7) if b.has("batch_dims") else None
    first = batch or 0
    sizes = shape[first : b.integer(first + 1, len(shape))]
    positions = b.rng.integers(0, sizes, (*shape[:first], *b.shape((0, 2), most=16), len(sizes)))
    b.node(payload(b, shape), _indices(b, positions, sizes), batch_dims=batch)


@recipe("ScatterElements", weight=2)
@recipe("Scatter")
def scatter_elements(b: Builder) -> None:
    shape, reduction = b.shape((1, 4), empty=0), _reduction(b)
    axis = b.maybe(b.axis(len(shape)), 0.8)
    along = axis or 0
    size = shape[along]
    if reduction in (None, "none"):
        updates = _within(b, shape, along, size)
        orders = b.rng.random(resized(updates, along, size)).argsort(along)
        positions = orders.take(np.arange(updates[along]), along)
    else:
        updates = _within(b, shape, along, 5)
        positions = b.indices(updates, size, negative=False)
    _scatter(b, reduction, shape, _indices(b, positions, size), updates, axis=axis)


@recipe("ScatterND", weight=2)
def scatter_nd(b: Builder) -> None:
    shape, reduction = b.shape((1, 4), empty=0), _reduction(b)
    sizes = shape[: b.integer(1, len(shape))]
    outer = b.pick(((), (b.integer(0, 5),), (b.integer(1, 2), b.integer(1, 2))))
    repeats = reduction not in (None, "none")
    if not repeats and math.prod(outer) > math.prod(sizes):
        outer = (math.prod(sizes),)
    flat = b.rng.choice(math.prod(sizes), math.prod(outer), replace=repeats)
    positions = np.stack(np.unravel_index(flat, sizes), -1).reshape(*outer, len(sizes))
    _scatter(b, reduction, shape, _indices(b, positions, sizes), (*outer, *shape[len(sizes) :]))


@recipe("TensorScatter")
def tensor_scatter(b: Builder) -> None:
    element, shape = moved_type(b), b.shape((2, 5), empty=0)
    axis = None if len(shape) > 2 and b.chance(0.3) else b.spelled(b.integer(1, len(shape) - 1), len(shape))
    along, mode = axis or -2, b.pick((None, "linear", "circular"))
    length = b.integer(1, shape[along])
    latest = 3 * shape[along] if mode == "circular" else shape[along] - length
    starts = b.ints(b.integers(shape[0], 0, latest), 0.3) if b.chance(0.8) else None
    b.node(payload(b, shape, element), payload(b, resized(shape, along, length), element), starts, axis=axis, mode=mode)


@recipe("Compress")
def compress(b: Builder) -> None:
    shape = b.shape((1, 4))
    axis = b.maybe(b.axis(len(shape)), 0.7)
    size = math.prod(shape) if axis is None else shape[axis]
    b.node(payload(b, shape), b.tensor(elements.BOOL, [b.mostly(size, b.integer(0, size), rate=0.4)]), axis=axis)


@recipe("NonZero")
def nonzero(b: Builder) -> None:
    x = b.values(b.type("T", (*elements.NUMBERS, elements.BOOL)), any_shape(b), full_range=b.chance())
    x[b.rng.random(x.shape) < b.pick((0, 0.5, 0.9, 1))] = 0
    b.node(b.given(x))


@recipe("OneHot")
def one_hot(b: Builder) -> None:
    shape, depth = b.shape((1, 3), most=128), b.size(longest=65)
    # Runtimes have kernels for few of the combinations of three types.
    kinds = [b.type(name) if b.chance(0.3) else b.pick((elements.INT64, elements.FLOAT)) for name in ("T1", "T2", "T3")]
    indices = b.tensor(
        kinds[0], shape, low=-depth - 2 if b.version >= 11 else 0, high=depth + 1, whole=b.chance(0.7), off_grid=1
    )
    axis = b.maybe(b.axis(len(shape) + 1), 0.8)
    b.node(indices, b.scalar(b.mostly(depth, [depth]), kinds[1]), b.weights(kinds[2], [2], distinct=True), axis=axis)
