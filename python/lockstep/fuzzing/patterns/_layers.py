"""Steps that follow any value, for chains and for what stands between a pair of nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Discard, Value
from lockstep.fuzzing.patterns import _parts as parts
from lockstep.fuzzing.patterns._parts import need

# One that does not fit its value raises Discard before it adds anything.
Layer: TypeAlias = Callable[[Builder, Value], Value]


def apply(b: Builder, x: Value, layers: Sequence[Layer]) -> Value:
    """One of the layers that fit."""
    need(x.array.size <= 20_000)
    for layer in b.shuffled(layers):
        if elements.is_float(x.element) or layer not in _FLOATS_ONLY:
            try:
                return layer(b, x)
            except Discard:
                continue
    raise Discard("no layer fits")


def sign(b: Builder, x: Value) -> Value:
    return b.add(b.pick(("Neg", "Abs", "Identity", "Sign")), x)


def function(b: Builder, x: Value) -> Value:
    op = b.pick(("Erf", "Sin", "Cos", "Floor", "Ceil", "Round", "Sqrt", "Log", "Reciprocal", "Exp", "Gelu", "Mish"))
    need(b.knows(op))
    if op in ("Sqrt", "Log", "Reciprocal"):
        x = b.add("Add", b.add("Abs", x), b.scalar(0.5, x.element, 1))
    return b.add(op, b.add("Tanh", x) if op == "Exp" else x)


def arithmetic(b: Builder, x: Value) -> Value:
    op = b.pick(("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min"))
    need(elements.is_float(x.element) or parts.opset(b) >= 12)
    other = b.tensor(x.element, parts.against(b, x.shape), 0.6, nonzero=True)
    return parts.either_way(b, op, x, other, 0 if op == "Div" else 0.4)


def scaled(b: Builder, x: Value) -> Value:
    return b.add(b.pick(("Mul", "Div")), x, parts.number(b, b.pick((2, 3, 8)), x.element))


def power(b: Builder, x: Value) -> Value:
    return b.add("Pow", x, parts.number(b, b.pick((1, 2, 3)), x.element, miss=0))


def prelu(b: Builder, x: Value) -> Value:
    return b.add("PRelu", x, b.weights(x.element, b.narrower(x.shape)))


def select(b: Builder, x: Value) -> Value:
    mask = b.tensor(elements.BOOL, parts.against(b, x.shape), 0.4)
    return b.add("Where", mask, *b.shuffled([x, b.tensor(x.element, b.narrower(x.shape), 0.6)]))


def cast(b: Builder, x: Value) -> Value:
    return b.add("Cast", x, to=parts.number_type(b) if elements.is_integer(x.element) else parts.float_type(b))


def transpose(b: Builder, x: Value) -> Value:
    need(x.rank > 0)
    return b.add("Transpose", x, perm=b.maybe(b.permutation(x.rank), 0.9))


def softmax(b: Builder, x: Value) -> Value:
    need(x.rank > 0)
    return b.add(b.mostly("Softmax", "LogSoftmax", "Hardmax", rate=0.4), x, axis=b.axis(x.rank))


def reduce(b: Builder, x: Value) -> Value:
    need(x.rank > 0 and x.array.size > 0)
    ops = ["Sum", "Max", "Min", "L1", "SumSquare"] + ["Mean", "Mean", "L2", "LogSumExp"] * elements.is_float(x.element)
    return parts.reduced(b, f"Reduce{b.pick(ops)}", x, b.maybe(b.axes(x.rank), 0.9), b.flag())


def arg_extreme(b: Builder, x: Value) -> Value:
    need(x.rank > 0 and x.array.size > 0)
    last = b.flag() if b.has("select_last_index", "ArgMax") else None
    axis = b.maybe(b.axis(x.rank), 0.8)
    return b.add(b.pick(("ArgMax", "ArgMin")), x, axis=axis, keepdims=b.flag(), select_last_index=last)


def cumulate(b: Builder, x: Value) -> Value:
    need(x.rank > 0 and x.element != elements.FLOAT16)
    return b.add("CumSum", x, b.ints(b.axis(x.rank), 0.95), exclusive=b.flag(), reverse=b.flag())


def matmul(b: Builder, x: Value) -> Value:
    need(x.rank > 0)
    columns = b.mostly((b.size(longest=33),), ())
    return b.add("MatMul", x, b.weights(x.element, (x.shape[-1], *columns), low=-1, high=1))


def layer_norm(b: Builder, x: Value) -> Value:
    need(x.rank > 0 and x.array.size > 0 and b.knows("LayerNormalization"))
    axis = b.mostly(-1, b.axis(x.rank), rate=0.4)
    op = "RMSNormalization" if b.knows("RMSNormalization") and b.chance(0.3) else "LayerNormalization"
    shape = b.mostly(x.shape[axis:], x.shape[-1:])
    bias = b.weights(x.element, shape) if op == "LayerNormalization" and b.chance(0.7) else None
    return b.add(op, x, b.weights(x.element, shape), bias, axis=axis, epsilon=b.maybe(0.01))


def instance_norm(b: Builder, x: Value) -> Value:
    need(x.rank > 2 and x.array.size > 0)
    return b.add("InstanceNormalization", x, b.weights(x.element, x.shape[1:2]), b.weights(x.element, x.shape[1:2]))


def concat(b: Builder, x: Value) -> Value:
    need(x.rank > 0)
    axis, shape = b.axis(x.rank), list(x.shape)
    shape[axis] = b.mostly(shape[axis], 0, 1, 2, rate=0.5)
    return b.add("Concat", *b.shuffled([x, b.mostly(b.tensor(x.element, shape, 0.5), x)]), axis=axis)


def split(b: Builder, x: Value) -> Value:
    need(x.rank > 0)
    axis = b.axis(x.rank)
    first = b.integer(1, x.shape[axis] - 1)
    return b.pick(parts.split(b, x, axis, [first, x.shape[axis] - first]))


def slice_(b: Builder, x: Value) -> Value:
    need(x.rank > 0 and x.array.size > 0)
    axes = b.axes(x.rank)
    bounds = []
    for axis in axes:
        size, step = x.shape[axis], b.mostly(1, 2, -1, -2, rate=0.3)
        start = b.integer(0, size - 1)
        end = b.pick((b.integer(start + 1, size), 2**63 - 1, 2**31 - 1)) if step > 0 else b.pick((-size - 1, -(2**63)))
        bounds.append((b.mostly(start, start - size), end, step))
    starts, ends, steps = zip(*bounds, strict=True)
    return parts.sliced(b, x, starts, ends, axes, None if set(steps) == {1} and b.chance() else steps)


def gather(b: Builder, x: Value) -> Value:
    need(x.rank > 0 and x.array.size > 0)
    axis = b.axis(x.rank)
    return b.add("Gather", x, b.given(b.indices(b.pick(((), (), (1,), (3,), (2, 2))), x.shape[axis]), 0.8), axis=axis)


def pad(b: Builder, x: Value) -> Value:
    need(x.rank > 0 and x.array.size > 0)
    mode = b.mostly("constant", "edge", "reflect", rate=0.35)
    axes = b.axes(x.rank) if parts.opset(b) >= 18 and b.chance(0.3) else None
    sizes = [x.shape[axis] for axis in axes or range(x.rank)]
    pads = [b.integer(0, min(2, size - 1) if mode == "reflect" else 2) * b.chance(0.6) for size in sizes * 2]
    value = b.tensor(x.element, (), 0.9) if mode == "constant" and b.chance(0.4) else None
    return b.add("Pad", x, b.ints(pads, 0.95), value, b.ints(axes, 0.95) if axes else None, mode=mode)


def tile(b: Builder, x: Value) -> Value:
    need(x.rank > 0)
    return b.add("Tile", x, b.ints(b.integers(x.rank, 1, 2), 0.9))


def expand(b: Builder, x: Value) -> Value:
    return b.add("Expand", x, b.ints(parts.against(b, x.shape), 0.9))


def unsqueeze(b: Builder, x: Value) -> Value:
    need(x.rank < 5)
    rank = x.rank + b.mostly(1, 2)
    return parts.unsqueezed(b, x, [b.spelled(axis, rank) for axis in b.sample(range(rank), rank - x.rank)])


def squeeze(b: Builder, x: Value) -> Value:
    ones = [b.spelled(axis, x.rank) for axis, size in enumerate(x.shape) if size == 1]
    return parts.reduced(b, "Squeeze", x, b.maybe(b.sample(ones, b.integer(1, len(ones))), 0.8))


def reshape(b: Builder, x: Value) -> Value:
    need(x.array.size > 0)
    cut = b.integer(0, x.rank)
    if x.rank and b.chance(0.2):
        return b.add("Flatten", x, axis=cut)
    shape = b.pick(
        (b.shuffled(x.shape), [*x.shape[:cut], math.prod(x.shape[cut:])], [*x.shape[:cut], 1, *x.shape[cut:]])
    )
    shape = [0 if (size,) == x.shape[axis : axis + 1] and b.chance(0.25) else size for axis, size in enumerate(shape)]
    if shape and b.chance(0.4):
        shape[b.integer(0, len(shape) - 1)] = -1
    return parts.reshaped(b, x, shape)


def resize(b: Builder, x: Value) -> Value:
    need(x.rank == 4 and x.array.size > 0 and parts.opset(b) >= 13 and x.element != elements.DOUBLE)
    mode = b.pick(("nearest", "linear"))
    scales = [1, 1, b.pick((1, 2, 2, 3)), b.pick((1, 2, 2, 4))]
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": b.pick((None, "asymmetric", "asymmetric", "align_corners")),
        "nearest_mode": b.pick((None, "floor", "floor", "ceil")) if mode == "nearest" else None,
    }
    if b.chance():
        return b.add("Resize", x, None, b.ints(scales, 0.95, elements.FLOAT), **attributes)
    sizes = [size * scale for size, scale in zip(x.shape, scales, strict=True)]
    return b.add("Resize", x, None, None, b.ints(sizes, 0.95), **attributes)


def depth_to_space(b: Builder, x: Value) -> Value:
    need(x.rank == 4 and x.shape[1] % 4 == 0)
    return b.add("DepthToSpace", x, blocksize=2, mode=b.pick(("DCR", "CRD")))


def requantise(b: Builder, x: Value) -> Value:
    need(x.element == elements.FLOAT)
    return parts.requantised(b, x, parts.grid(b))


def gate(b: Builder, x: Value) -> Value:
    return parts.either_way(b, "Mul", x, b.add(b.mostly("Sigmoid", "HardSigmoid", "Tanh"), x))


MOVES: tuple[Layer, ...] = (transpose, concat, split, slice_, gather, pad, tile, expand, unsqueeze, squeeze, reshape)
_ON_FLOATS: tuple[Layer, ...] = (function, parts.activation, power, prelu, gate, requantise)
_OVER_FLOATS: tuple[Layer, ...] = (softmax, layer_norm, instance_norm, resize, depth_to_space, parts.batch_norm)
_FLOATS_ONLY = frozenset((*_ON_FLOATS, *_OVER_FLOATS, parts.conv, parts.pool))
ELEMENTWISE: tuple[Layer, ...] = (sign, arithmetic, arithmetic, scaled, select, cast, parts.activation, *_ON_FLOATS)
ALL: tuple[Layer, ...] = (*MOVES, *ELEMENTWISE, *_OVER_FLOATS, reduce, reduce, arg_extreme, cumulate, matmul)
ALL += (parts.conv, parts.pool)
