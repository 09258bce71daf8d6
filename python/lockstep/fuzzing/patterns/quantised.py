"""Pairs of QuantizeLinear and DequantizeLinear around other nodes, and dynamic quantisation."""

from __future__ import annotations

from collections.abc import Sequence

from lockstep._util.arrays import Array
from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Value
from lockstep.fuzzing.elements import FLOAT, INT4, INT8, INT16, INT32, UINT4, UINT8, UINT16
from lockstep.fuzzing.patterns import _layers as layers
from lockstep.fuzzing.patterns import _parts as parts
from lockstep.fuzzing.registry import pattern


def _stored(b: Builder) -> int:
    return b.pick((INT16, UINT16)) if parts.opset(b) >= 21 and b.chance(0.1) else b.pick((UINT8, UINT8, INT8))


def _dequantised(b: Builder, shape: Sequence[int], grid: Sequence[Value | None], constant: float = 0) -> Value:
    stored = grid[1].element if grid[1] else UINT8
    if not constant and b.chance(0.3):
        return parts.requantised(b, parts.source(b, FLOAT, shape), grid)
    return b.add("DequantizeLinear", b.tensor(stored, shape, constant, full_range=True), *grid)


def _finish(b: Builder, y: Value, grid: Sequence[Value | None]) -> None:
    if y.element == FLOAT and b.chance(0.9):
        parts.requantised(b, y, grid) if b.chance(0.4) else b.add("QuantizeLinear", y, *grid)


@pattern(since=13, weight=3)
def quantised_layer(b: Builder) -> None:
    stored = _stored(b)
    grid = parts.grid(b, stored=stored)
    y = _dequantised(b, parts.square_ish(b, b.pick((2, 3, 4, 4))), grid)
    favourites = (*layers.MOVES, parts.pool, parts.pool, parts.activation, parts.any_clip, layers.softmax)
    for _ in range(b.mostly(1, 2)):
        y = layers.apply(b, y, b.mostly((*favourites, layers.resize, layers.reduce), layers.ALL, rate=0.3))
    _finish(b, y, grid if b.chance() else parts.grid(b, stored=b.mostly(stored, _stored(b))))


@pattern(since=13, weight=1.5)
def quantised_pair(b: Builder) -> None:
    stored, shape = _stored(b), parts.square_ish(b, (1, 4))
    op = b.pick(("Add", "Add", "Mul", "Mul", "Sub", "Concat", "Where", "Max"))
    shapes = [shape, shape if op == "Concat" else parts.against(b, shape)]
    shared = parts.grid(b, stored=stored) if b.chance(0.3) else None
    pair = b.shuffled(_dequantised(b, s, shared or parts.grid(b, stored=stored), b.pick((0, 0, 0.9))) for s in shapes)
    if op == "Where":
        pair[1] = b.mostly(pair[1], b.tensor(FLOAT, (), 1), rate=0.3)
        pair.insert(0, b.tensor(elements.BOOL, b.narrower(shape)))
    y = b.add(op, *pair, axis=b.axis(len(shape)) if op == "Concat" else None)
    _finish(b, y, shared if shared and b.chance(0.8) else parts.grid(b, stored=stored))


def _weights(b: Builder, shape: Sequence[int], axis: int) -> tuple[Value, Array]:
    """Dequantised weights with their scale, which is per tensor, per channel, or along another axis."""
    if b.chance(0.1):
        return b.tensor(FLOAT, shape, 1, low=-1, high=1), elements.array(0.01, FLOAT)
    stored = b.mostly(INT8, UINT8, rate=0.3)
    axis = b.mostly(axis, b.integer(0, len(shape) - 1), rate=0.15)
    per = (shape[axis],) if b.chance() else ()
    scale = b.values(FLOAT, per, low=0.002, high=0.01)
    middle, spread = 128 * (stored == UINT8), b.mostly(0, 5)
    zero = b.tensor(stored, per, 1, low=middle - spread, high=middle + spread)
    # Seven bits, as tools choose for processors whose 8-bit products saturate, or all eight.
    reach = b.mostly(63, 127)
    w = b.tensor(stored, shape, 0.95, low=middle - reach, high=middle + reach)
    return b.add("DequantizeLinear", w, b.constant(scale), zero, axis=axis if per else None), scale


@pattern(since=13, weight=2)
def quantised_product(b: Builder) -> None:
    stored = _stored(b)
    grid = parts.grid(b, stored=stored)
    op = b.pick(("Conv", "MatMul", "Gemm"))
    m, k, n = [b.integer(2, 4)] * 3 if b.chance(0.3) else [b.size(1, 5, longest=33) for _ in range(3)]
    if op == "Conv":
        shape = (b.mostly(1, 2), b.pick((1, 2, 3, 8)), *b.integers(b.mostly(2, 1), 2, 5))
        sizes, attributes = parts.conv_layout(b, shape)
        axis = 0
    else:
        shape = (m, k) if op == "Gemm" else b.pick(((m, k), (2, m, k), (k,)))
        axis = 0 if op == "Gemm" and b.chance() else 1
        sizes = (k, n) if axis else (n, k)
        scalings = {"alpha": b.maybe(0.5, 0.15), "beta": b.maybe(2.0, 0.15)}
        attributes = {"transB": 1 - axis, **scalings} if op == "Gemm" else {}
    w, scale = _weights(b, sizes, axis)
    bias = None
    if op != "MatMul" and b.chance(0.7):
        if b.chance(0.25) or scale.size not in (1, sizes[axis]):
            bias = b.tensor(FLOAT, (sizes[axis],), 1)
        else:
            step = b.scalar(scale * (grid[0].array if grid[0] else 1) * b.mostly(1, 2, rate=0.12), FLOAT, 1)
            bias = b.add("DequantizeLinear", b.tensor(INT32, (sizes[axis],), 1, low=-5000, high=5000), step, axis=0)
    y = b.add(op, _dequantised(b, shape, grid), w, bias, **attributes)
    if b.chance(0.3):
        y = b.add("Relu", y) if b.chance() else parts.any_clip(b, y)
    _finish(b, y, parts.grid(b, stored=stored))


@pattern(since=13)
def requantised_twice(b: Builder) -> None:
    stored = _stored(b)
    y = parts.source(b, FLOAT, parts.square_ish(b, (1, 3)))
    if b.chance(0.4):
        y = b.add("Relu", y) if b.chance() else parts.any_clip(b, y)
    grid = parts.grid(b, stored=stored)
    for _ in range(b.integer(1, 3)):
        y = parts.requantised(b, y, grid)
        grid = grid if b.chance(0.3) else parts.grid(b, stored=b.mostly(stored, _stored(b)))


@pattern(weight=1.5)
def dynamic_quantisation(b: Builder) -> None:
    m, k, n = [b.integer(2, 4)] * 3 if b.chance(0.4) else [b.size(1, 5, longest=33) for _ in range(3)]
    shape = b.pick(((m, k), (2, m, k), (k,)))
    if b.chance(0.6):
        a, a_scale, a_zero = b.add_node("DynamicQuantizeLinear", [parts.source(b, FLOAT, shape)], 3)
    else:
        a, a_zero = b.tensor(UINT8, shape, 0, full_range=True), b.tensor(UINT8, (), 0.5, full_range=True)
        a_scale = b.tensor(FLOAT, b.mostly((), (1,), (*shape[:-1], 1)), 0.5, low=0.01, high=0.05)
    stored = b.pick((INT8, UINT8))
    w = b.tensor(stored, (k, n), 0.9, low=-63, high=63)
    w_zero = b.tensor(stored, b.pick(((), (n,))), 0.95) if b.chance(0.7) else None
    product = b.add("MatMulInteger", a, w, b.mostly(a_zero, None, rate=0.1), w_zero)
    w_scale = b.tensor(FLOAT, b.pick(((), (n,), parts.against(b, product.shape))), 0.95, low=0.002, high=0.02)
    y = parts.either_way(b, "Mul", b.add("Cast", product, to=FLOAT), parts.either_way(b, "Mul", a_scale, w_scale), 0.2)
    if b.chance():
        parts.either_way(b, "Add", y, b.weights(FLOAT, parts.along(b, y.shape, -1, 0.4)))


@pattern(since=21)
def blocked_weights(b: Builder) -> None:
    """Weights of 4 or 8 bits with a scale for each block, as language models have."""
    element, stored = b.mostly(FLOAT, elements.FLOAT16), b.pick((INT4, UINT4, INT4, UINT4, INT8, UINT8))
    block, axis = b.pick((16, 16, 32, 8)), b.mostly(0, 1, rate=0.1)
    shape = (b.pick((16, 32, 40, 64)), b.size(1, 5, longest=33))
    blocks = [-(-size // block) if i == axis else size for i, size in enumerate(shape)]
    scale = b.tensor(element, blocks, 1, low=0.005, high=0.05)
    zero = b.tensor(stored, blocks, 1, full_range=True) if b.chance() else None
    w = b.add("DequantizeLinear", b.tensor(stored, shape, 1, full_range=True), scale, zero, axis=axis, block_size=block)
    y = b.add("MatMul", parts.source(b, element, (*b.shape((0, 2), empty=0, most=8), shape[0])), w)
    if b.chance():
        parts.either_way(b, "Add", y, b.weights(element, parts.along(b, y.shape, -1, 0.4)))
