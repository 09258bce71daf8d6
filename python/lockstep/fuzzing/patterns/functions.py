"""Activations and norms that exporters spell out, and optimisers put together again."""

from __future__ import annotations

import math

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Value
from lockstep.fuzzing.patterns import _layers as layers
from lockstep.fuzzing.patterns import _parts as parts
from lockstep.fuzzing.patterns._parts import either_way, number
from lockstep.fuzzing.registry import pattern


def _start(b: Builder) -> Value:
    x = parts.source(b, parts.float_type(b), parts.square_ish(b, (1, 4)))
    if b.chance(0.15):
        x = layers.matmul(b, x)
    if b.chance(0.4):
        x = either_way(b, "Add", x, b.weights(x.element, parts.along(b, x.shape, -1)))
    return x


def _same(b: Builder, x: Value) -> Value:
    """The value that a pattern reads twice, or another like it."""
    return b.tensor(x.element, x.shape) if b.chance(0.05) else x


def _product(b: Builder, *factors: Value) -> Value:
    first, second, third = b.shuffled(factors)
    return either_way(b, "Mul", b.add("Mul", first, second), third)


@pattern(weight=2)
def gelu(b: Builder) -> None:
    x = _start(b)
    element = x.element
    form = b.pick(("erf", "erf", "cube", "factored", "operator" if b.knows("Gelu") else "erf"))
    if form == "operator":
        b.add("Gelu", x, approximate=b.pick((None, "none", "tanh")))
        return
    if form == "erf":
        divides = b.chance(0.8)
        gate = b.add("Erf", b.add("Div" if divides else "Mul", x, number(b, 2 ** (0.5 if divides else -0.5), element)))
    elif form == "cube":
        cube = b.add("Pow", x, b.scalar(b.mostly(3, 2, rate=0.06), element, 1))
        inner = either_way(b, "Add", _same(b, x), either_way(b, "Mul", cube, number(b, 0.044715, element)))
        gate = b.add("Tanh", either_way(b, "Mul", inner, number(b, math.sqrt(2 / math.pi), element)))
    else:
        square = either_way(b, "Mul", either_way(b, "Mul", x, number(b, 0.044715, element)), _same(b, x))
        linear = either_way(b, "Mul", _same(b, x), number(b, math.sqrt(2 / math.pi), element))
        gate = b.add("Tanh", either_way(b, "Mul", linear, either_way(b, "Add", square, number(b, 1, element))))
    _product(b, _same(b, x), number(b, 0.5, element), either_way(b, "Add", gate, number(b, 1, element)))


@pattern()
def gated(b: Builder) -> None:
    """Swish, quick GELU, hard swish, Mish and SwiGLU."""
    x = _start(b)
    form = b.pick(("swish", "quick", "quick", "hard", "mish"))
    if form == "hard":
        gate = parts.clipped(b, either_way(b, "Add", x, number(b, 3, x.element)), b.mostly(0, 1), b.mostly(6, 4))
        y = b.add("Div", either_way(b, "Mul", _same(b, x), gate), number(b, 6, x.element))
    elif form == "mish":
        y = either_way(b, "Mul", _same(b, x), b.add("Tanh", b.add("Softplus", x)))
    else:
        inner = either_way(b, "Mul", x, number(b, 1.702, x.element, miss=0.3)) if form == "quick" else x
        y = either_way(b, "Mul", _same(b, x), b.add("Sigmoid", inner))
    if b.chance(0.3):
        either_way(b, "Mul", y, b.tensor(x.element, b.mostly(x.shape, parts.against(b, x.shape))))


@pattern(weight=4)
def spelled_norm(b: Builder) -> None:
    """Layer and RMS normalisation, at times computed in a wider type."""
    x = _start(b)
    parts.need(x.rank > 0 and x.array.size > 0)
    outer, shape = x.element, x.shape
    if b.chance(0.2):
        x = b.add("Cast", x, to=b.mostly(elements.FLOAT, elements.DOUBLE))
    element = x.element
    first = b.mostly(len(shape) - 1, b.integer(0, len(shape) - 1), rate=0.3)
    axes = b.mostly([axis - b.pick((0, len(shape))) for axis in range(first, len(shape))], b.axes(len(shape)))

    def mean(value: Value) -> Value:
        own = b.mostly(axes, b.axes(len(shape)), None, rate=0.06)
        return parts.reduced(b, "ReduceMean", value, own, b.mostly(b.pick((None, 1)), 0, rate=0.06))

    centred = numerator = x
    if b.chance(0.6):
        centre = mean(x)
        centred = either_way(b, "Sub", _same(b, x), centre, 0.05)
        numerator = b.add("Sub", x, centre) if b.chance(0.15) else centred
    if b.chance(0.85):
        squares = b.add("Pow", centred, b.scalar(b.mostly(2, 4, rate=0.08), element, 0.97))
    else:
        squares = b.add("Mul", centred, centred)
    spread = b.add("Sqrt", either_way(b, "Add", mean(squares), number(b, b.pick((1e-5, 1e-2, 0.5)), element, miss=0)))
    if b.chance(0.85):
        y = b.add("Div", numerator, spread)
    else:
        inverse = b.add("Reciprocal", spread) if b.chance() else b.add("Div", number(b, 1, element), spread)
        y = either_way(b, "Mul", numerator, inverse)
    if element != outer and b.chance(0.8):
        y, element = b.add("Cast", y, to=outer), outer
    for op in b.mostly(("Mul", "Add"), ("Mul",), ("Mul",), ("Add", "Mul"), (), rate=0.4):
        sizes = b.mostly(shape[first:], shape[-1:], parts.against(b, shape), rate=0.3)
        y = either_way(b, op, y, b.tensor(element, sizes, 0.9))


@pattern(since=17, weight=2)
def skip_norm(b: Builder) -> None:
    element = parts.float_type(b)
    x = parts.source(b, element, parts.square_ish(b, b.mostly(3, 2, 4)))
    shape = x.shape
    if b.chance(0.4):
        x = either_way(b, "Add", x, b.weights(element, parts.along(b, shape, -1)))
    skip = b.tensor(element, b.mostly(shape, shape[1:], (1, *shape[1:]), parts.against(b, shape), rate=0.3))
    layers.layer_norm(b, either_way(b, "Add", x, skip))


@pattern(since=17)
def embedding_norm(b: Builder) -> None:
    """The embeddings of words, positions and segments, summed and normalised."""
    element = b.mostly(elements.FLOAT, elements.FLOAT16)
    batch, length, hidden = b.integer(1, 3), b.integer(1, 4), b.pick((2, 4, 8))

    def looked_up(ids: Value, rows: int) -> Value:
        return b.add("Gather", b.tensor(element, (rows, hidden), 1), ids)

    def tokens(rows: int) -> Value:
        index_type = b.mostly(elements.INT64, elements.INT32)
        return b.input(b.indices((batch, length), rows, negative=b.chance(0.2), element=index_type))

    words = looked_up(tokens(7), 7)
    if b.chance():
        order = b.mostly(list(range(length)), b.permutation(length))
        positions = looked_up(b.ints([order] * b.pick((1, batch)), 1), length + b.integer(0, 2))
    else:
        positions = b.tensor(element, (b.pick((1, batch)), length, hidden), 1)
    total = either_way(b, "Add", words, positions, 0.1)
    if b.chance(0.7):
        total = either_way(b, "Add", total, looked_up(tokens(2), 2), 0.1)
    layers.layer_norm(b, total)
