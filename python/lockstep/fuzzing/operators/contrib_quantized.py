"""The operators on bytes that ONNX Runtime's quantisers write."""

from __future__ import annotations

import math
from typing import Any

from lockstep.fuzzing.builder import Builder, Shape, Value
from lockstep.fuzzing.elements import BOOL, FLOAT, INT8, INT16, INT32, UINT8, UINT16
from lockstep.fuzzing.operators._grids import operand, optional_zero, result_grid, scales, with_grid, zero_points
from lockstep.fuzzing.operators._windows import layer, window
from lockstep.fuzzing.registry import contrib


def _byte(b: Builder) -> int:
    return b.pick((INT8, UINT8))


def _quantized(b: Builder, element: int, shape: Shape) -> list[Value]:
    return with_grid(b, b.tensor(element, shape, full_range=True), (), FLOAT)


def _in_order(shape: Shape, channels_last: int | None) -> Shape:
    return (shape[0], *shape[2:], shape[1]) if channels_last else shape


@contrib("QuantizeLinear", "DequantizeLinear")
def quantize(b: Builder) -> None:
    levels, shape = b.pick((INT8, UINT8, INT16, UINT16)), b.shape((1, 4))
    axis = b.maybe(b.axis(len(shape)))
    grid = () if axis is None else (shape[axis],)
    x = b.tensor(FLOAT if b.op == "QuantizeLinear" else levels, shape, full_range=True)
    b.node(x, b.given(scales(b, FLOAT, grid, 0.02), 0.8), b.given(zero_points(b, levels, grid), 0.8), axis=axis)


@contrib("QLinearAdd", "QLinearMul")
def arithmetic(b: Builder) -> None:
    element = _byte(b)
    operands = [value for shape in b.partners(2) for value in _quantized(b, element, shape)]
    b.node(*operands, *result_grid(b, element, FLOAT, 2))


@contrib("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax")
def activation(b: Builder) -> None:
    element, shape = _byte(b), b.shape((1, 4), empty=0)
    x = _quantized(b, element, shape)
    if b.op == "QLinearLeakyRelu":
        b.node(*x, *result_grid(b, element, FLOAT, 1), alpha=b.maybe(b.real(0, 1)))
        return
    options = {"axis": b.axis(len(shape)), "opset": b.pick((11, 13))} if b.op == "QLinearSoftmax" else {}
    b.node(*x, b.scalar(1 / 256, FLOAT, 1), b.scalar(-128 if element == INT8 else 0, element, 1), **options)


@contrib("QLinearWhere")
def where(b: Builder) -> None:
    element, (condition, *shapes) = _byte(b), b.partners(3)
    choices = [value for shape in shapes for value in _quantized(b, element, shape)]
    b.node(b.tensor(BOOL, condition), *choices, *result_grid(b, element, FLOAT, 1))


@contrib("QLinearConcat")
def concat(b: Builder) -> None:
    element, shape = _byte(b), b.shape((1, 4), empty=0, most=200)
    axis = b.integer(0, len(shape) - 1)
    shapes = [(*shape[:axis], b.integer(1, 4), *shape[axis + 1 :]) for _ in range(b.integer(2, 4))]
    parts = [value for part in shapes for value in _quantized(b, element, part)]
    b.node(*result_grid(b, element, FLOAT, 1), *parts, axis=b.spelled(axis, len(shape)))


@contrib("QLinearAveragePool", "QLinearGlobalAveragePool", like="AveragePool")
def pool(b: Builder) -> None:
    element, w, last = _byte(b), window(b, b.mostly(2, 1, 3)), b.flag()
    options: dict[str, Any] = {}
    if b.op == "QLinearAveragePool":
        options = {**w.attributes(b), "dilations": None, "ceil_mode": b.flag(), "count_include_pad": b.flag()}
    x = _quantized(b, element, _in_order((b.integer(1, 2), b.size(longest=33), *w.image), last))
    b.node(*x, *result_grid(b, element, FLOAT, 1), channels_last=last, **options)


@contrib("QLinearReduceMean", weight=0.1)
def reduce_mean(b: Builder) -> None:
    element, shape = _byte(b), b.shape((1, 4), empty=0)
    x = _quantized(b, element, shape)
    b.node(*x, *result_grid(b, element, FLOAT, 1), axes=b.axes(len(shape)), keepdims=b.integer(0, 1))


@contrib("QLinearConv", like="Conv")
def conv(b: Builder) -> None:
    sizes, element, last = layer(b), _byte(b), b.flag()
    x = operand(b, element, _in_order(sizes.input, last), 0.05)
    w = operand(b, b.pick((INT8, element)), sizes.weights, 0.85)
    b.node(
        *with_grid(b, x, (), FLOAT),
        *with_grid(b, w, (), FLOAT),
        *result_grid(b, element, FLOAT, math.prod(sizes.weights[1:])),
        b.weights(INT32, sizes.weights[:1], low=-5000, high=5000) if b.chance() else None,
        channels_last=last,
        **sizes.attributes(b),
    )


@contrib("QGemm")
def gemm(b: Builder) -> None:
    (m, k, n), left, right, element = (b.size(longest=65) for _ in range(3)), b.flag(), b.flag(), _byte(b)
    x = operand(b, element, (k, m) if left else (m, k), 0.05)
    w = operand(b, b.pick((INT8, element)), (n, k) if right else (k, n), 0.8)
    b.node(
        *with_grid(b, x, (), FLOAT),
        *with_grid(b, w, b.pick(((), (n,))), FLOAT),
        b.weights(INT32, b.narrower((m, n)), low=-5000, high=5000) if b.chance() else None,
        *(result_grid(b, element, FLOAT, k) if b.chance() else []),
        transA=left,
        transB=right,
        alpha=b.maybe(b.real(0.5, 2), 0.3),
    )


@contrib("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def matmul_to_float(b: Builder) -> None:
    k, n = b.size(longest=129), b.size(longest=65)
    shape, columns = (*b.shape((1, 2), empty=0, most=20), k), b.pick(((), (n,)))
    w, step = operand(b, _byte(b), (k, n), 0.8), b.given(scales(b, FLOAT, columns, 1 / 64), 0.9)
    zero, bias = optional_zero(b, w, columns), b.weights(FLOAT, (n,)) if b.chance() else None
    if b.op == "DynamicQuantizeMatMul":
        b.node(b.tensor(FLOAT, shape, 0.05), w, step, zero, bias)
        return
    x = operand(b, b.pick((UINT8, w.element)), shape, 0.05)
    b.node(x, w, b.given(scales(b, FLOAT, (), 1 / 64)), step, optional_zero(b, x, ()), zero, bias)


@contrib("DynamicQuantizeLSTM", weight=1)
def lstm(b: Builder) -> None:
    steps, batch = b.size(1, 6, longest=33), b.pick((1, b.size(1, 4, longest=9)))
    features, hidden, element = b.size(longest=33), b.size(longest=65), _byte(b)
    direction = b.pick((None, "reverse", "bidirectional"))
    directions = 2 if direction == "bidirectional" else 1
    grid = b.pick(((directions,), (directions, 4 * hidden)))

    def optional(*shape: int) -> Value | None:
        return b.tensor(FLOAT, (directions, *shape), low=-1, high=1) if b.chance() else None

    def parameters(inputs: int) -> list[Value]:
        """Small enough that the gates do not saturate. ONNX Runtime takes one zero point for all the columns."""
        zero = 0 if element == INT8 else b.integer(64, 128)
        steps = scales(b, FLOAT, grid, inputs**-0.5 / 128)
        return [b.given(steps, 0.9), b.given(b.values(element, grid, low=zero, high=zero), 0.9)]

    outputs = [b.chance(0.7) for _ in range(3)]
    outputs[b.integer(0, 2)] = True
    b.node(
        b.tensor(FLOAT, (steps, batch, features), 0.05, low=-2, high=2),
        *(operand(b, element, (directions, inputs, 4 * hidden), 0.8) for inputs in (features, hidden)),
        optional(8 * hidden),
        b.ints(b.integers(batch, 1, steps), 0.2, INT32) if b.chance(0.4) else None,
        optional(batch, hidden),
        optional(batch, hidden),
        optional(3 * hidden) if b.chance(0.4) else None,
        *parameters(features),
        *parameters(hidden),
        outputs=outputs,
        hidden_size=hidden,
        direction=direction,
        clip=b.maybe(b.real(0.3, 2), 0.15),
        input_forget=b.maybe(1, 0.15),
    )
