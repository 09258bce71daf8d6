"""What is folded into MatMul and Gemm, and attention."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value
from lockstep.fuzzing.patterns import _layers as layers
from lockstep.fuzzing.patterns import _parts as parts
from lockstep.fuzzing.registry import pattern


def _sizes(b: Builder) -> list[int]:
    return [b.integer(2, 4)] * 4 if b.chance(0.35) else [b.size(1, 5, longest=33) for _ in range(3)] + [b.integer(1, 3)]


def _operand_shapes(b: Builder) -> tuple[Shape, Shape]:
    m, k, n, batch = _sizes(b)
    left = b.pick(((m, k), (m, k), (batch, m, k), (batch, m, k), (2, batch, m, k), (k,)))
    return left, b.pick(((k, n), (k, n), (k, n), (batch, k, n), (*left[:-2], k, n), (k,)))


def _transposed_into(b: Builder, element: int, shape: Sequence[int], constant: float) -> Value:
    rank = len(shape)
    batch = list(range(rank - 2))
    perms = [[*batch, rank - 1, rank - 2]] * 3 + [[*range(1, rank - 1), 0, rank - 1], [*range(1, rank), 0]]
    perm = b.pick([*perms, b.permutation(rank)]) if rank > 1 else [0]
    x = b.tensor(element, [shape[axis] for axis in np.argsort(perm)], constant)
    return b.add("Transpose", x, perm=None if perm == list(range(rank))[::-1] and b.chance() else perm)


def _scaled(b: Builder, x: Value) -> Value:
    if b.chance(0.1):
        return b.add("Div", parts.number(b, 2, x.element), b.add("Add", b.add("Abs", x), b.scalar(1, x.element, 1)))
    factor = parts.number(b, b.pick((2, 3, 7) if elements.is_integer(x.element) else (0.125, 0.3, 3)), x.element)
    return b.add("Div", x, factor) if b.chance() else parts.either_way(b, "Mul", x, factor)


def _bias(b: Builder, x: Value) -> Value:
    bias = b.tensor(x.element, parts.along(b, x.shape, -1, 0.5), 0.7)
    return parts.either_way(b, b.mostly("Add", "Sum") if elements.is_float(x.element) else "Add", x, bias)


def _operand(b: Builder, element: int, shape: Shape, constant: float) -> Value:
    if b.chance(0.6):
        x = b.tensor(element, shape, constant)
    elif element == elements.FLOAT and b.chance(0.2):
        x = b.add("Cast", _transposed_into(b, elements.FLOAT16, shape, constant), to=element)
    else:
        x = _transposed_into(b, element, shape, constant / 2)
    return _scaled(b, x) if b.chance(0.2) and x.rank else x


@pattern(weight=4)
def matmul_neighbours(b: Builder) -> None:
    element = parts.number_type(b)
    left, right = _operand_shapes(b)
    y = b.add("MatMul", _operand(b, element, left, 0.1), _operand(b, element, right, 0.6))
    for _ in range(b.integer(0, 3)):
        y = layers.apply(b, y, (_bias, _bias, _scaled, parts.activation, layers.transpose, layers.reshape))


@pattern()
def matmul_batch_norm(b: Builder) -> None:
    element = parts.float_type(b)
    left, right = _operand_shapes(b)
    y = b.add("MatMul", parts.source(b, element, b.mostly(left[-2:], left)), b.tensor(element, right[-2:], 0.95))
    for _ in range(b.pick((0, 0, 1, 2))):
        y = layers.apply(b, y, (layers.reshape, layers.transpose))
    parts.batch_norm(b, y)


@pattern(weight=2)
def gemm_neighbours(b: Builder) -> None:
    element = parts.float_type(b)
    m, k, n, _ = _sizes(b)
    trans_a, trans_b = b.flag(), b.flag()
    y = b.add(
        "Gemm",
        _operand(b, element, (k, m) if trans_a else (m, k), 0.1),
        _operand(b, element, (n, k) if trans_b else (k, n), 0.6),
        b.weights(element, b.narrower((m, n))) if b.chance(0.4) else None,
        transA=trans_a,
        transB=trans_b,
        alpha=b.maybe(b.real(-2, 2), 0.4),
        beta=b.maybe(b.pick((0.0, 0.5, 2.0)), 0.4),
    )
    for _ in range(b.integer(1, 2)):
        if b.chance(0.3):
            others = [b.tensor(element, parts.against(b, y.shape), 0.5) for _ in range(b.mostly(1, 2))]
            y = b.add("Sum", *b.shuffled([y, *others]))
        else:
            y = layers.apply(b, y, (_bias, _scaled, parts.activation, layers.transpose, parts.batch_norm))


@pattern()
def bias_softmax(b: Builder) -> None:
    x = parts.source(b, parts.float_type(b), parts.square_ish(b, (2, 4)))
    x = _scaled(b, x) if b.chance(0.3) else x
    if b.chance(0.3):
        x = b.add("Where", b.tensor(elements.BOOL, b.narrower(x.shape)), x, parts.number(b, -1e4, x.element))
    else:
        x = parts.either_way(b, "Add", x, b.tensor(x.element, parts.against(b, x.shape)))
    y = b.add("Softmax", x, axis=b.mostly(-1, None, b.axis(x.rank), rate=0.5))
    if b.chance(0.3):
        b.add("Log", y) if b.chance() and y.element != elements.FLOAT16 else layers.matmul(b, y)


@pattern(weight=1.5)
def attention(b: Builder) -> None:
    """Self-attention as BERT's exporters write it, behind its norm and before its residual."""
    element = b.mostly(elements.FLOAT, elements.FLOAT16)
    batch, length, heads, width = b.integer(1, 2), b.size(1, 4, longest=17), b.integer(1, 3), b.pick((2, 4, 8))
    hidden = heads * width
    x = parts.source(b, element, (batch, length, hidden))
    if b.knows("LayerNormalization"):
        x = b.add("LayerNormalization", x, *(b.tensor(element, (hidden,), 1, low=-1, high=1) for _ in range(2)))

    def dense(value: Value) -> Value:
        product = b.add("MatMul", value, b.tensor(element, (hidden, hidden), 0.99, low=-0.5, high=0.5))
        return parts.either_way(b, "Add", product, b.tensor(element, (hidden,), 0.99, low=-1, high=1), 0.1)

    def by_head(perm: list[int]) -> Value:
        shape = b.mostly([0, 0, heads, width], [batch, length, heads, width], [0, -1, heads, width])
        return b.add("Transpose", parts.reshaped(b, dense(x), shape), perm=perm)

    q, k, v = by_head([0, 2, 1, 3]), by_head([0, 2, 3, 1]), by_head([0, 2, 1, 3])
    scores = b.add("MatMul", q, k)
    if b.chance(0.8):
        scores = b.add("Div", scores, parts.number(b, width**0.5, element))
    else:
        scores = b.add("Mul", scores, parts.number(b, width**-0.5, element))
    if b.chance(0.85):
        scores = parts.either_way(b, "Add", scores, _mask(b, element, batch, length), 0.1)
    weights = b.add("Softmax", scores, axis=b.mostly(b.pick((3, -1)), 2, 1, rate=0.12))
    merged = b.add("Transpose", b.add("MatMul", weights, v), perm=b.mostly([0, 2, 1, 3], [0, 2, 3, 1], rate=0.08))
    y = b.add("Add", dense(parts.reshaped(b, merged, [0, 0, b.mostly(hidden, -1)])), x)
    if b.knows("LayerNormalization"):
        b.add("LayerNormalization", y, b.tensor(element, (hidden,), 1), b.tensor(element, (hidden,), 1))


def _mask(b: Builder, element: int, batch: int, length: int) -> Value:
    if b.chance(0.25):
        return b.tensor(element, b.narrower((batch, 1, length, length)))
    kept = b.values(b.pick((elements.INT64, elements.INT32)), (batch, length), low=0, high=1)
    kept[:, 0] = 1
    mask = parts.unsqueezed(b, parts.unsqueezed(b, b.input(kept), [1]), [b.mostly(2, 3, rate=0.1)])
    hidden = b.add("Sub", parts.number(b, 1, element, miss=0), b.add("Cast", mask, to=element))
    return b.add("Mul", hidden, b.scalar(b.mostly(-10000, -2, -100), element, 1))
