"""What is folded into a convolution or a pool, and chains that a runtime keeps in a blocked layout."""

from __future__ import annotations

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Value
from lockstep.fuzzing.patterns import _layers as layers
from lockstep.fuzzing.patterns import _parts as parts
from lockstep.fuzzing.registry import pattern


def _per_channel(b: Builder, x: Value) -> Value:
    op = b.pick(("Add", "Add", "Mul", "Mul", "Sub", "Div"))
    other = b.tensor(x.element, parts.along(b, x.shape, 1, 0.35), 0.9, nonzero=True)
    return parts.either_way(b, op, x, other, 0 if op == "Div" else 0.25)


def _residual(b: Builder, x: Value) -> Value:
    other = b.mostly(None, x) or b.tensor(x.element, b.mostly(x.shape, parts.against(b, x.shape), rate=0.3))
    return parts.either_way(b, b.mostly("Add", "Sum", "Mul"), x, other)


_AFTER_CONV = (_per_channel, _per_channel, _residual, parts.batch_norm, parts.activation, parts.activation)


def _element(b: Builder) -> int:
    return b.mostly(elements.FLOAT, elements.FLOAT16)


@pattern(weight=2)
def conv_epilogue(b: Builder) -> None:
    x = parts.image(b, _element(b))
    if b.chance(0.12):
        group = b.pick((1, x.shape[1]))
        w = b.weights(x.element, (x.shape[1], b.integer(1, 3), *b.integers(x.rank - 2, 1, 3)))
        y = b.add("ConvTranspose", x, w, group=group, strides=b.maybe(b.integers(x.rank - 2, 1, 2)))
    else:
        y = parts.conv(b, layers.apply(b, x, _AFTER_CONV) if b.chance(0.15) else x)
    for _ in range(b.integer(1, 3)):
        y = layers.apply(b, y, _AFTER_CONV)


@pattern(weight=1.5)
def pad_window(b: Builder) -> None:
    x = parts.image(b, _element(b))
    spatial = x.rank - 2
    halves = [[b.mostly(0, 1, rate=0.04) for _ in range(2)] + b.integers(spatial, 0, 2) for _ in range(2)]
    if b.chance(0.08):
        halves[b.integer(0, 1)][-1] = -1
    axes = None
    if parts.opset(b) >= 18 and b.chance(0.25):
        axes = b.shuffled(range(b.pick((0, 2)), x.rank))
        halves = [[half[axis] for axis in axes] for half in halves]
    value = b.pick((None, None, 0, 0, 1.5))
    y = b.add(
        "Pad",
        x,
        b.ints(halves[0] + halves[1], 0.95),
        None if value is None else b.scalar(value, x.element, 0.9),
        b.ints(axes, 0.95) if axes else None,
        mode=b.mostly(None, "constant", "edge"),
    )
    if b.chance(0.15):
        y = b.add("Cast", y, to=_element(b))
    layers.apply(b, y, (parts.conv, parts.pool, parts.pool))


def _blocked_conv(b: Builder, x: Value) -> Value:
    return parts.conv(b, x, b.pick((8, 16, 16, 32, 12, 20)))


def _branches(b: Builder, x: Value) -> Value:
    """Two branches that meet again: a residual block, an inception block, or squeeze and excitation."""
    parts.need(x.rank == 4 and x.array.size > 0)

    def pointwise(value: Value, filters: int) -> Value:
        w = b.tensor(x.element, (filters, x.shape[1], 1, 1), 1, low=-0.4, high=0.4)
        return b.add("Conv", value, w, b.tensor(x.element, (filters,), 1) if b.chance() else None)

    kind = b.pick(("residual", "concat", "excite"))
    if kind == "concat":
        axis = b.mostly(1, -3, 0, 2, 3)
        return b.add("Concat", x, pointwise(x, b.pick((4, 8, 16)) if axis in (1, -3) else x.shape[1]), axis=axis)
    seen = b.add("GlobalAveragePool", x) if kind == "excite" else x
    other = pointwise(seen, b.mostly(x.shape[1], 1, rate=0.15))
    other = parts.activation(b, other) if b.chance() else other
    return parts.either_way(b, b.pick(("Add", "Add", "Mul", "Sum")), x, other)


@pattern(weight=3)
def blocked_layout(b: Builder) -> None:
    shape = (b.mostly(1, 2), b.pick((1, 3, 4, 8, 8, 16, 16, 20, 32)), b.integer(1, 6), b.integer(1, 6))
    if b.chance(0.2):
        x = parts.source(b, elements.FLOAT, (shape[0], *shape[2:], shape[1]))
        y = b.add("Transpose", x, perm=b.mostly([0, 3, 1, 2], [0, 3, 2, 1]))
    else:
        y = parts.source(b, elements.FLOAT, shape)
    y = layers.apply(b, y, (_blocked_conv, _blocked_conv, _blocked_conv, parts.pool))
    steps = (*_AFTER_CONV, _blocked_conv, _branches, _branches, parts.pool, parts.pool, layers.resize, layers.gate)
    for _ in range(b.integer(1, 3)):
        y = layers.apply(b, y, b.mostly(steps, layers.ALL, rate=0.15))
    if y.rank == 4 and b.chance(0.2):
        b.add("Transpose", y, perm=b.mostly([0, 2, 3, 1], b.permutation(4)))
