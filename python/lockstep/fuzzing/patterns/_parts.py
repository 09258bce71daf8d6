"""Pieces that patterns share, each with its near misses, and each spelled as the opset asks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Discard, Shape, Value
from lockstep.fuzzing.elements import DOUBLE, FLOAT, FLOAT16, INT8, INT32, INT64, UINT8


def float_type(b: Builder) -> int:
    return b.weighted({FLOAT: 7, FLOAT16: 2, DOUBLE: 1})


def number_type(b: Builder) -> int:
    return b.pick((INT32, INT64)) if b.chance(0.25) else float_type(b)


def opset(b: Builder) -> int:
    return b.opsets[""]


def source(b: Builder, element: int, shape: Sequence[int], **domain: Any) -> Value:
    """An input, at times behind a node: some rewrites leave the model's own inputs alone."""
    x = b.input(b.values(element, shape, **domain))
    if domain or not b.chance(0.2):
        return x
    return Value(b, b.add("Neg", x).name, -x.array) if element in (FLOAT, FLOAT16, DOUBLE, INT32, INT64) else x


def square_ish(b: Builder, rank: int | tuple[int, int]) -> Shape:
    """A shape whose sizes are often all equal, so that a rewrite which mixes axes up still gives a valid graph."""
    shape = b.shape(rank, empty=0.01, most=512)
    return (b.integer(2, 4),) * len(shape) if b.chance(0.4) else shape


def number(b: Builder, value: float, element: int, *, miss: float = 0.06) -> Value:
    """The constant that a pattern calls for, or one near it: of another value or rank, or an input."""
    if b.chance(miss):
        value = b.pick((value * 1.02, value * 2, -value, value + 1))
    shape = b.mostly((), (1,), (1,), (1, 1), (1, 1, 1), (1,) * 5, rate=0.15)
    return b.scalar(np.full(shape, value), element, constant=0.97)


def either_way(b: Builder, op: str, x: Value, y: Value, swap: float = 0.4) -> Value:
    return b.add(op, y, x) if b.chance(swap) else b.add(op, x, y)


def against(b: Builder, shape: Sequence[int]) -> Shape:
    """A shape that broadcasts with this one, and now and then makes it larger."""
    other = b.narrower(shape)
    if b.chance(0.12):
        other = (b.integer(1, 2), *(b.integer(1, 3) if size == 1 else b.pick((size, 1)) for size in shape))
        other = other[b.integer(0, 1) :]
    return other


def along(b: Builder, shape: Sequence[int], axis: int, miss: float = 0.25) -> Shape:
    """The shape of a bias along one axis, or a near miss of it."""
    if not shape or b.chance(miss):
        return against(b, shape)
    axis %= len(shape)
    return (1,) * b.mostly(0, axis) + (shape[axis],) + (1,) * (len(shape) - axis - 1)


def reduced(b: Builder, op: str, x: Value, axes: Sequence[int] | None, keepdims: int | None = None) -> Value:
    if b.has("axes", op):
        return b.add(op, x, axes=axes, keepdims=keepdims)
    return b.add(op, x, None if axes is None else b.ints(axes, 0.97), keepdims=keepdims)


def unsqueezed(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    return reduced(b, "Unsqueeze", x, axes)


def reshaped(b: Builder, x: Value, shape: Sequence[int]) -> Value:
    return b.add("Reshape", x, b.ints(shape, 0.97))


def sliced(b: Builder, x: Value, *bounds: Sequence[int] | None) -> Value:
    """Takes starts, ends, axes and steps."""
    return b.add("Slice", x, *(None if bound is None else b.ints(bound, 0.98) for bound in bounds))


def split(b: Builder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if b.has("split", "Split"):
        return b.add_node("Split", [x], len(sizes), {"axis": axis, "split": sizes})
    return b.add_node("Split", [x, b.ints(sizes, 0.97)], len(sizes), {"axis": axis})


def clipped(b: Builder, x: Value, low: float | None, high: float | None) -> Value:
    bounds = [None if bound is None else b.scalar(bound, x.element, 0.9) for bound in (low, high)]
    return b.add("Clip", x, *bounds)


def any_clip(b: Builder, x: Value) -> Value:
    return clipped(b, x, b.pick((None, 0, 0, -1, 1, -2.5, 0.5)), b.pick((None, 6, 6, 1, 2.5, 0, -0.5)))


def activation(b: Builder, x: Value) -> Value:
    """One that a runtime may fuse into the node before it."""
    op = b.pick(
        (
            "Relu",
            "Relu",
            "Clip",
            "Clip",
            "Sigmoid",
            "Tanh",
            "LeakyRelu",
            "HardSigmoid",
            "HardSwish",
            "Elu",
            "Selu",
            "Softplus",
            "Softsign",
            "ThresholdedRelu",
        )
    )
    if op == "Clip":
        return any_clip(b, x)
    if not b.knows(op):
        op = "Relu"
    names = [name for name in ("alpha", "beta", "gamma") if b.has(name, op)]
    return b.add(op, x, **{name: b.maybe(b.real(0.1, 1.5)) for name in names})


def batch_norm(b: Builder, x: Value) -> Value:
    need(x.rank >= 2)
    scale, bias, mean = (b.tensor(x.element, x.shape[1:2], 0.96) for _ in range(3))
    variance = b.tensor(x.element, x.shape[1:2], 0.96, positive=True)
    return b.add("BatchNormalization", x, scale, bias, mean, variance, epsilon=b.maybe(b.pick((1e-3, 0.1))))


def window(b: Builder, image: Sequence[int], *, dilates: bool = True) -> dict[str, Any]:
    """The attributes of a window that fits the image."""
    need(len(image) > 0 and all(image))
    kernel = [min(size, b.pick((1, 2, 3, 3))) for size in image]
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": b.maybe(b.integers(len(image), 1, 2), 0.35)}
    if b.chance(0.15):
        attributes["auto_pad"] = b.pick(("SAME_UPPER", "SAME_LOWER", "VALID"))
        return attributes
    if b.chance(0.6):
        attributes["pads"] = [b.integer(0, size - 1) for size in kernel * 2]
    if dilates and b.chance(0.12):
        attributes["dilations"] = [2 if 2 * k - 1 <= size else 1 for k, size in zip(kernel, image, strict=True)]
    return attributes


def conv_layout(b: Builder, shape: Sequence[int], filters: int | None = None) -> tuple[Shape, dict[str, Any]]:
    """The shape of a Conv's weights for an input of this shape, and its attributes."""
    need(len(shape) >= 3 and all(shape))
    channels = shape[1]
    group = b.mostly(1, channels, *(g for g in (2, 4) if channels % g == 0), rate=0.3)
    if filters is None or filters % group:
        filters = group * b.pick((1, 1, 2)) if group > 1 else b.pick((1, 2, 3, 4, 8, 16, channels))
    attributes = {**window(b, shape[2:]), "group": group if group > 1 else None}
    return (filters, channels // group, *attributes["kernel_shape"]), attributes


def conv(b: Builder, x: Value, filters: int | None = None) -> Value:
    shape, attributes = conv_layout(b, x.shape, filters)
    reach = min(1.0, 2 / np.sqrt(np.prod(shape[1:])))  # So that a chain of them stays within float16.
    w = b.tensor(x.element, shape, 0.95, low=-reach, high=reach)
    return b.add("Conv", x, w, b.tensor(x.element, shape[:1], 0.95) if b.chance(0.6) else None, **attributes)


def pool(b: Builder, x: Value) -> Value:
    op = b.pick(("MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"))
    attributes = window(b, x.shape[2:], dilates=b.has("dilations", op))
    if op.startswith("Global"):
        return b.add(op, x)
    if "auto_pad" not in attributes:
        attributes["ceil_mode"] = b.maybe(1, 0.2)
    return b.add(op, x, count_include_pad=b.flag() if op == "AveragePool" else None, **attributes)


def image(b: Builder, element: int, channels: Sequence[int] = (1, 2, 3, 4, 8)) -> Value:
    sizes = b.integers(b.mostly(2, 1, 3), 3, 6)
    if b.chance(0.3):
        sizes = sizes[:1] * len(sizes)
    return source(b, element, (b.mostly(1, 2), b.pick([*channels, sizes[0]]), *sizes))


def grid(b: Builder, element: int = FLOAT, stored: int | None = None) -> list[Value | None]:
    """A scale and a zero point that cover values of about ±3, or only a part of them."""
    stored = stored or b.pick((UINT8, UINT8, INT8))
    least, greatest = elements.limits(stored)
    scale = b.real(4, 12) / (greatest - least) * b.mostly(1, 0.25, 4)
    middle = (least + greatest + 1) // 2
    zero = b.pick((middle, middle, least, b.integer(least, greatest)))
    omitted = stored == UINT8 and b.chance(0.08)
    return [b.scalar(scale, element, 0.98), None if omitted else b.scalar(zero, stored, 0.98)]


def requantised(b: Builder, x: Value, parameters: Sequence[Value | None]) -> Value:
    return b.add("DequantizeLinear", b.add("QuantizeLinear", x, *parameters), *parameters)


def need(condition: bool) -> None:
    if not condition:
        raise Discard("a piece does not fit the value before it")
