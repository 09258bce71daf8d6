"""Operators that read or change a shape, or move elements by a fixed pattern."""

from __future__ import annotations

import math

import numpy as np

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder
from lockstep.fuzzing.operators._data import any_shape, moved_type, node_with_list, parts, payload, resized
from lockstep.fuzzing.registry import recipe


@recipe("Identity", "Size", "Shape")
def whole_tensor(b: Builder) -> None:
    shape = b.shape((0, 5))
    ends = {name: b.maybe(b.integer(-len(shape) - 2, len(shape) + 2)) for name in ("start", "end") if b.has(name)}
    b.node(payload(b, shape), outputs=1, **ends)


@recipe("Reshape")
def reshape(b: Builder) -> None:
    shape = b.shape((0, 5), empty=0.15)
    sizes = [1] * b.integer(int(math.prod(shape) != 1), 5)
    for size in shape if sizes else ():
        sizes[b.integer(0, len(sizes) - 1)] *= size
    allow_zero = b.flag() if b.has("allowzero") else None
    known = list(sizes)
    for axis, size in enumerate(sizes):
        copies = not allow_zero and shape[axis : axis + 1] == (size,)
        if copies and b.chance():
            sizes[axis] = 0
        elif size == 0 and not (copies or allow_zero):  # A 0 would copy another size.
            sizes[axis] = -1
    inferable = [axis for axis in range(len(sizes)) if math.prod(resized(known, axis, 1))]
    if inferable and -1 not in sizes and b.chance(0.4):
        sizes[b.pick(inferable)] = -1
    node_with_list(b, payload(b, shape), "shape", sizes, allowzero=allow_zero)


@recipe("Flatten")
def flatten(b: Builder) -> None:
    shape = b.shape((0, 5))
    axis = b.integer(-len(shape) if b.version >= 11 else 0, len(shape))
    b.node(payload(b, shape), axis=b.maybe(axis, 0.8) if shape else axis)


@recipe("Squeeze")
def squeeze(b: Builder) -> None:
    shape = tuple(1 if b.chance(0.4) else size for size in b.shape((0, 5)))
    ones = [b.spelled(axis, len(shape)) for axis, size in enumerate(shape) if size == 1]
    axes = b.sample(ones, b.integer(1, len(ones))) if ones and b.chance(0.8) else None
    b.symbolic &= axes is not None  # Shape inference takes a named size to be other than 1.
    node_with_list(b, payload(b, shape), "axes", axes)


@recipe("Unsqueeze")
def unsqueeze(b: Builder) -> None:
    shape, added = b.shape(), b.integer(1, 3)
    rank = len(shape) + added
    node_with_list(b, payload(b, shape), "axes", [b.spelled(axis, rank) for axis in b.sample(range(rank), added)])


@recipe("Transpose")
def transpose(b: Builder) -> None:
    shape = any_shape(b, (0, 6))
    b.node(payload(b, shape), perm=b.maybe(b.permutation(len(shape)), 0.85) or None)


@recipe("Expand")
def expand(b: Builder) -> None:
    shape, wanted = b.partners(2, any_shape(b))
    b.node(payload(b, shape), b.ints(wanted))


@recipe("Tile", since=6)
def tile(b: Builder) -> None:
    shape = b.shape(most=128)
    b.node(payload(b, shape), b.ints([b.weighted({0: 0.2, 1: 4, 2: 2, 3: 1, 5: 0.5}) for _ in shape]))


@recipe("Concat")
def concat(b: Builder) -> None:
    element, shape = moved_type(b), b.shape((1, 5), most=512)
    axis = b.axis(len(shape))
    b.node(*(payload(b, resized(shape, axis, b.size(0)), element) for _ in range(b.integer(1, 5))), axis=axis)


@recipe("Split", since=2)
def split(b: Builder) -> None:
    shape, count = b.shape((1, 5), most=512), b.integer(1, 4)
    axis = b.maybe(b.axis(len(shape)), 0.8)
    if b.chance():
        sizes = parts(b, shape[axis or 0], count)
        given = [] if b.has("split") else [b.ints(sizes)]
        b.node(payload(b, shape), *given, outputs=count, axis=axis, split=None if given else sizes)
        return
    size = b.size()
    short = b.integer(0, min(size, count) - 1) if b.has("num_outputs") else 0
    x = payload(b, resized(shape, axis or 0, size * count - short))
    b.node(x, outputs=count, axis=axis, num_outputs=count if b.has("num_outputs") else None)


@recipe("Slice", weight=2)
def slice_(b: Builder) -> None:
    shape = any_shape(b, (1, 5))
    element = elements.INT64 if b.has("starts") else b.type("Tind")
    named = b.maybe(b.axes(len(shape)), 0.8)
    axes = named or range(len(shape))
    least, greatest = elements.limits(element)

    def position(size: int) -> int:
        return int(b.mostly(b.integer(-size - 2, size + 2), least, greatest, 2**31 - 1, -(2**31), rate=0.15))

    steps = [b.mostly(b.pick((1, 1, 2, 3, -1, -1, -2)), 100, -100, greatest, -greatest, rate=0.05) for _ in axes]
    steps = steps if b.version >= 10 and b.chance(0.7) else []
    starts, ends = [], []
    for axis, step in zip(axes, steps or [1] * len(axes), strict=True):
        size = shape[axis]
        pair = [position(size), position(size)]
        if b.chance(0.85):  # Most slices should hold something.
            pair.sort(key=lambda at: at + size if at < 0 else at, reverse=step < 0)
        starts.append(pair[0])
        ends.append(pair[1])
    if b.has("starts"):
        b.node(payload(b, shape), starts=starts, ends=ends, axes=named)
    else:
        lists = (starts, ends, named, steps)
        b.node(payload(b, shape), *(b.ints(values, 0.85, element) if values else None for values in lists))


@recipe("Pad", since=2, weight=2)
def pad(b: Builder) -> None:
    mode = b.pick((None, "constant", "reflect", "edge", *["wrap"] * (b.version >= 19)))
    is_constant = mode in (None, "constant")
    element, shape = moved_type(b), b.shape((1, 5), most=256, empty=0.1 * is_constant)
    named = b.maybe(b.axes(len(shape))) if b.version >= 18 else None

    def margins(size: int) -> list[int]:
        most = size - 1 if mode == "reflect" and b.chance(0.9) else b.mostly(3, 2 * size + 1 if size < 5 else 9)
        if b.chance(0.8):
            return [b.pick((0, b.integer(0, min(most, 9)))) for _ in range(2)]
        # An axis that is cropped at one end and mirrored or wrapped at the other has two readings.
        cropped = b.integer(0, max(size - 1, 0))
        other = b.integer(0, 3) if mode not in ("reflect", "wrap") else 0
        return b.shuffled([-cropped, b.pick((other, -b.integer(0, max(size - 1, 0) - cropped)))])

    before, after = zip(*(margins(shape[axis]) for axis in named or range(len(shape))), strict=True)
    x = payload(b, shape, element)
    if b.has("pads"):
        b.node(x, pads=[*before, *after], mode=mode, value=b.maybe(b.integer(-20, 20) / 4))
    else:
        # The type float8e8m0 has no zero to pad with.
        value = b.weights(element, (), full_range=True) if b.chance(0.6) or element == elements.FLOAT8E8M0 else None
        # Shape inference cannot read int32 axes from a constant.
        axes = None if not named else b.ints(named) if b.chance(0.8) else b.ints(named, 0, elements.INT32)
        b.node(x, b.ints([*before, *after]), value, axes, mode=mode)


@recipe("CenterCropPad")
def center_crop_pad(b: Builder) -> None:
    shape = b.shape((1, 4), most=256)
    axes = b.maybe(b.axes(len(shape)))
    sizes = [max(1, shape[axis] + b.integer(-4, 4)) for axis in axes or range(len(shape))]
    x = payload(b, shape, b.element(t for t in b.types("T") if t != elements.STRING))
    b.node(x, b.ints(sizes, element=b.mostly(elements.INT64, elements.INT32, rate=0.1)), axes=axes)


@recipe("DepthToSpace", "SpaceToDepth")
def block_shuffle(b: Builder) -> None:
    block = b.integer(1, 4)
    spread = (1, block**2, 1, 1) if b.op == "DepthToSpace" else (1, 1, block, block)
    shape = np.multiply(b.shape(4, most=128), spread).tolist()
    b.node(payload(b, shape), blocksize=block, mode=b.pick((None, "DCR", "CRD")) if b.has("mode") else None)


@recipe("ReverseSequence")
def reverse_sequence(b: Builder) -> None:
    shape = b.shape((2, 5))
    time_axis = b.pick((None, 0, 1, 1))
    time = time_axis or 0
    lengths = b.ints(b.integers(shape[1 - time], min(b.mostly(1, 0), shape[time]), shape[time]), 0.3)
    b.node(payload(b, shape), lengths, time_axis=time_axis, batch_axis=None if time_axis is None else 1 - time)


@recipe("Trilu")
def trilu(b: Builder) -> None:
    shape = b.shape((2, 5))
    k = b.mostly(b.integer(-shape[-2] - 1, shape[-1] + 1), 2**40, -(2**40), rate=0.1)
    x = payload(b, shape, b.element(t for t in b.types("T") if t != elements.STRING))
    b.node(x, b.ints(k) if b.chance(0.8) else None, upper=b.pick((None, 0, 0, 1)))
