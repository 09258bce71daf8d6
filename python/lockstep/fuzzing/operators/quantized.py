"""Quantisation, and the products and convolutions of quantised tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape
from lockstep.fuzzing.elements import FLOAT, INT8, INT32, UINT8
from lockstep.fuzzing.operators._grids import operand, optional_zero, result_grid, scales, with_grid, zero_points
from lockstep.fuzzing.operators._matrices import matmul_shapes
from lockstep.fuzzing.operators._windows import layer
from lockstep.fuzzing.registry import recipe

# The elements and bytes in a block of DequantizePacked's formats.
_BLOCKS = {
    (32, 17): "mxfp4", (32, 18): "q4_0 iq4_nl", (32, 20): "q4_1", (32, 22): "q5_0", (32, 24): "q5_1",
    (32, 34): "q8_0", (32, 36): "q8_1", (64, 18): "q2_0", (64, 36): "nvfp4", (128, 18): "q1_0", (256, 50): "iq1_s",
    (256, 54): "tq1_0", (256, 56): "iq1_m", (256, 66): "iq2_xxs tq2_0", (256, 74): "iq2_xs", (256, 82): "iq2_s",
    (256, 84): "q2_k", (256, 98): "iq3_xxs", (256, 110): "q3_k iq3_s", (256, 136): "iq4_xs", (256, 144): "q4_k",
    (256, 176): "q5_k", (256, 210): "q6_k", (256, 292): "q8_k",
}  # fmt: skip


def _granularity(b: Builder, shape: Shape) -> tuple[Shape, dict[str, Any]]:
    """The shape of the scale, and the attributes that go with it."""
    # The text has a vector quantised as a whole.
    kind = b.weighted({"tensor": 1, "axis": b.has("axis") and len(shape) > 1, "blocks": b.has("block_size")})
    if kind == "tensor" or not shape:
        return (), {}
    axis = b.axis(len(shape))
    attributes = {"axis": None if axis == 1 and b.chance() else axis}
    if kind == "axis":
        return (shape[axis],), attributes
    block, blocked = b.mostly(b.integer(1, 4), 16, 32), list(shape)
    blocked[axis] = -(-shape[axis] // block)
    return tuple(blocked), {**attributes, "block_size": block}


def _levels(b: Builder, among: tuple[int, ...]) -> int:
    """Unlike other operators, these are as much at home in their narrow types."""
    return b.pick((INT8, UINT8)) if b.chance(0.4) else b.pick(among)


@recipe("QuantizeLinear", weight=3)
def quantize_linear(b: Builder) -> None:
    shape, element = b.shape(), b.type("T1")
    levels = _levels(b, b.types("T3" if b.version >= 23 else "T2"))
    scale_type = FLOAT if b.version < 19 else b.mostly(element, b.type("T2")) if b.version >= 23 else element
    parameters, attributes = _granularity(b, shape)
    highest = min(elements.limits(levels)[1], 20_000)
    saturate = b.flag() if b.has("saturate") and elements.is_float(levels) else None
    b.finite = saturate != 0
    # About a step in a float8's lowest binade or in an integer, with some values beyond the range.
    reach = 3 if element != INT32 else 300
    x = b.values(element, shape, low=-reach, high=reach)
    if element != INT32 and b.chance(0.3):
        x = elements.array(np.round(x.astype(np.float64) * 64) / 64, element)
    by_attribute = b.has("output_dtype") and b.chance(0.3)
    has_zero = b.chance() if by_attribute or levels == UINT8 else True
    b.node(
        b.given(x),
        b.given(scales(b, scale_type, parameters, max(reach / highest, 1e-3)), 0.8),
        b.given(zero_points(b, levels, parameters), 0.8) if has_zero else None,
        output_dtype=levels if by_attribute else None,
        saturate=saturate,
        precision=b.maybe(b.pick((FLOAT, elements.FLOAT16)), 0.1 * b.has("precision")),
        **attributes,
    )


@recipe("DequantizeLinear", weight=2)
def dequantize_linear(b: Builder) -> None:
    shape, levels = b.shape(), _levels(b, b.types())
    parameters, attributes = _granularity(b, shape)
    scale_type = b.type("T2") if b.version >= 19 else FLOAT
    reach = 30_000 if levels == INT32 else 8
    named = scale_type == elements.FLOAT8E8M0 or (b.has("output_dtype") and b.chance(0.2))
    b.node(
        b.tensor(levels, shape, 0.3, full_range=levels != INT32, low=-reach, high=reach),
        b.given(scales(b, scale_type, parameters, 0.05), 0.8),
        b.given(zero_points(b, levels, parameters), 0.8) if b.chance(0.7) else None,
        output_dtype=b.type("T3") if named else None,
        **attributes,
    )


@recipe("DynamicQuantizeLinear")
def dynamic_quantize_linear(b: Builder) -> None:
    low, high = b.pick(((-3, 3), (1, 5), (-5, -1), (-0.01, 200)))
    b.node(b.tensor(FLOAT, b.shape(empty=0), low=low, high=high), outputs=3)


@recipe("DequantizePacked")
def dequantize_packed(b: Builder) -> None:
    count, size = b.pick(_BLOCKS)
    rows, blocks = b.shape((0, 2), most=4), b.integer(1, 2)
    b.finite = False  # Random bytes make scales of any size.
    b.node(
        b.tensor(UINT8, (math.prod(rows) * blocks * size,), 0.5, full_range=True),
        format="gguf:" + b.pick(_BLOCKS[count, size].split()),
        shape=[*rows, blocks * count],
        output_dtype=b.maybe(b.type("T")),
    )


def _per_line(b: Builder, shape: Shape, summed: int, rate: float) -> Shape:
    """The shape of a scale or zero point: one value, or one for each row or column of a matrix."""
    if len(shape) < 2 or not b.chance(rate):
        return ()
    if len(shape) == 2:
        return (shape[-3 - summed],)
    return tuple(1 if axis == len(shape) + summed else size for axis, size in enumerate(shape))


@recipe("MatMulInteger", "QLinearMatMul", weight=2)
def quantized_matmul(b: Builder) -> None:
    left, right = matmul_shapes(b, empty=0.02)
    x, w = operand(b, b.type("T1"), left, 0.05), operand(b, b.type("T2"), right, 0.6)
    rows, columns = _per_line(b, left, -1, 0.1), _per_line(b, right, -2, 0.4)
    if b.op == "MatMulInteger":
        b.node(x, w, optional_zero(b, x, rows), optional_zero(b, w, columns))
        return
    scale_type = b.mostly(FLOAT, b.type("TS")) if b.version >= 21 else FLOAT
    result = result_grid(b, b.mostly(x.element, b.type("T3")), scale_type, left[-1])
    b.node(*with_grid(b, x, rows, scale_type), *with_grid(b, w, columns, scale_type), *result)


@recipe("ConvInteger", "QLinearConv", weight=2)
def quantized_conv(b: Builder) -> None:
    sizes = layer(b)
    x, w = operand(b, b.type("T1"), sizes.input, 0.05), operand(b, b.type("T2"), sizes.weights, 0.85)
    filters = sizes.weights[:1] if b.chance(0.3) else ()
    if b.op == "ConvInteger":
        b.node(x, w, optional_zero(b, x, ()), optional_zero(b, w, filters), **sizes.attributes(b))
        return
    b.node(
        *with_grid(b, x, (), FLOAT),
        *with_grid(b, w, filters, FLOAT),
        *result_grid(b, b.mostly(x.element, b.type("T3")), FLOAT, math.prod(sizes.weights[1:])),
        b.weights(INT32, sizes.weights[:1], low=-5000, high=5000) if b.chance() else None,
        **sizes.attributes(b),
    )
