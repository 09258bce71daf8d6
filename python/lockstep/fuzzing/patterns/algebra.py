"""Nodes that seem to do nothing, to undo each other, or to do the same."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Value
from lockstep.fuzzing.patterns import _layers as layers
from lockstep.fuzzing.patterns import _parts as parts
from lockstep.fuzzing.registry import pattern


def _start(b: Builder, element: int | None = None, **domain: Any) -> Value:
    return parts.source(b, element or parts.number_type(b), parts.square_ish(b, (0, 4)), **domain)


@pattern(since=14)
def clip_chain(b: Builder) -> None:
    y = _start(b)
    for _ in range(b.integer(2, 3)):
        step = b.pick(("Relu", "Relu", "Clip", "Clip", "Clip", "Max", "Min"))
        if step in ("Max", "Min"):
            y = parts.either_way(b, step, y, parts.number(b, b.pick((0, 1, -1, 6)), y.element))
        else:
            y = b.add(step, y) if step == "Relu" else parts.any_clip(b, y)


@pattern()
def not_where(b: Builder) -> None:
    x = _start(b)
    if b.chance():
        mask = b.tensor(elements.BOOL, parts.against(b, x.shape))
    else:
        mask = b.add(b.pick(("Less", "Greater", "Equal")), x, b.tensor(x.element, b.narrower(x.shape), 0.5))
    for _ in range(b.mostly(1, 2)):
        mask = b.add("Not", mask)
    for _ in range(b.mostly(1, 2, 3, rate=0.4)):
        if b.chance(0.15):
            b.add(
                "Where", *b.shuffled([mask, b.mostly(mask, b.tensor(elements.BOOL, ())), b.tensor(elements.BOOL, ())])
            )
        else:
            b.add("Where", mask, *b.shuffled([x, b.tensor(x.element, b.narrower(x.shape), 0.5)]))


@pattern()
def div_mul(b: Builder) -> None:
    x = _start(b, nonzero=True)
    if elements.is_float(x.element) and b.chance(0.15):
        inverse = b.add("Reciprocal", x)
    else:
        inverse = b.add("Div", parts.number(b, 1, x.element), x)
    other = b.mostly(b.tensor(x.element, parts.against(b, x.shape), 0.3), x, inverse, rate=0.15)
    parts.either_way(b, "Mul", inverse, other)


_CASTS = (*elements.FLOATS, *elements.INTEGERS, elements.BOOL)


@pattern(since=13, weight=1.5)
def cast_chain(b: Builder) -> None:
    first = b.element(_CASTS)
    # Every type holds these, though not exactly.
    y = _start(b, first, low=0, high=100, off_grid=1)
    for last in [False] * b.integer(1, 3) + [True]:
        y = b.add("Cast", y, to=first if last and b.chance(0.6) else b.pick((*_CASTS, *elements.FLOATS[:3] * 2)))
        if b.chance(0.1):
            y = layers.apply(b, y, (layers.transpose, layers.reshape, layers.unsqueeze))
    if b.chance(0.15):
        b.add("Shape", y)


def neutral(b: Builder, x: Value, miss: float = 0.0) -> Value:
    """A node or two that leave the value as it is, unless they are a near miss."""
    element, rank, wrong = x.element, x.rank, b.chance(miss)
    kinds = ["Identity", "Cast", "Expand", "Unsqueeze"]
    kinds += ["Transpose", "Slice", "Pad", "Tile", "Concat", "Reshape"] * (rank > 0 and x.array.size > 0)
    kinds += ["Add", "Sub", "Mul", "Div"] * (element in (*elements.FLOATS[:3], elements.INT32, elements.INT64))
    kinds += ["Dropout", "Pow", "Sum"] * (element in elements.FLOATS[:3])
    op = b.pick(kinds)
    if op in ("Add", "Sub", "Mul", "Div", "Pow"):
        shape = parts.against(b, x.shape) if wrong else b.pick(((), (1,) * rank, b.narrower(x.shape)))
        operand = b.scalar(np.full(shape, int(op not in ("Add", "Sub"))), element, 0.95)
        return parts.either_way(b, op, x, operand, 0.4 if op in ("Add", "Mul") or (wrong and op != "Div") else 0)
    if op == "Expand":
        return b.add(op, x, b.ints(parts.against(b, x.shape) if wrong else b.narrower(x.shape), 0.95))
    if op == "Unsqueeze":
        axes = [b.integer(0, rank)]
        return parts.reduced(b, "Squeeze", parts.unsqueezed(b, x, axes), None if wrong else axes)
    if op == "Transpose":
        perm = b.permutation(rank)
        return b.add(op, b.add(op, x, perm=perm), perm=perm if wrong else np.argsort(perm).tolist())
    if op == "Slice":
        axis = b.axis(rank)
        end = b.pick((x.shape[axis], 2**63 - 1, 2**31 - 1))
        start, end, step = b.pick(((0, end, 2), (1, end, 1), (0, -1, 1), (-1, -(2**63), -1))) if wrong else (0, end, 1)
        return parts.sliced(b, x, [start], [end], [axis], None if step == 1 and b.chance() else [step])
    if op == "Pad":
        return b.add(op, x, b.ints([int(wrong), *[0] * (rank - 1), -wrong, *[0] * (rank - 1)], 0.95))
    if op in ("Tile", "Reshape"):
        return b.add(op, x, b.ints([1] * rank if op == "Tile" else x.shape[:: -1 if wrong else 1], 0.95))
    if op == "Dropout":
        return b.add_node(op, [x], 1 + (wrong and parts.opset(b) >= 12))[0]
    return b.add(op, x, to=element if op == "Cast" else None, axis=b.axis(rank) if op == "Concat" else None)


@pattern(weight=2)
def no_ops(b: Builder) -> None:
    y = _start(b)
    for _ in range(b.integer(1, 3)):
        y = neutral(b, y, 0.4) if b.chance(0.8) else layers.apply(b, y, layers.ALL)


@pattern(weight=2)
def twins(b: Builder) -> None:
    """One layer twice on one value: with the same choices, or with those that follow a few shared ones."""
    x = parts.source(b, parts.number_type(b), parts.square_ish(b, (1, 4)))
    layer, state = b.pick(layers.ALL), (b.random.getstate(), copy.deepcopy(b.rng.bit_generator.state))
    same_choices, same_values, salt = b.chance(0.4), b.chance(0.7), b.integer(1, 3)
    first = layers.apply(b, x, [layer])
    b.random.setstate(state[0])
    if same_values:
        b.rng.bit_generator.state = state[1]
    for _ in range(3 if same_choices else 3 + salt):
        b.chance()
    second = layers.apply(b, x, [layer])
    if first.shape == second.shape and first.element == second.element and b.chance():
        b.add(b.pick(("Add", "Sub", "Mul")), first, second)


@pattern()
def shared_constants(b: Builder) -> None:
    """Constants that are equal but for their type, their shape or their last bits."""
    shape = parts.square_ish(b, (1, 3))
    value = b.pick((0, 1, 2, 0.1, 2**24, 1e-8))
    for _ in range(b.integer(2, 4)):
        element = parts.number_type(b)
        parts.need(element != elements.FLOAT16 or value < 2**15)
        constant = np.full(b.pick(((), (1,), (1, 1), shape[-1:])), b.mostly(value, value + 1, value * 1.001, rate=0.3))
        if b.chance(0.25):
            filling = elements.array(constant.flat[:1], element)
            operand = b.add("ConstantOfShape", b.ints(constant.shape, 0.5), value=filling)
        else:
            operand = b.scalar(constant, element, 1)
        parts.either_way(b, b.pick(("Add", "Sub", "Mul")), b.tensor(element, shape, 0), operand)


@pattern(weight=5)
def chain(b: Builder) -> None:
    made = [parts.source(b, parts.number_type(b), parts.square_ish(b, (1, 4)))]
    for _ in range(b.integer(2, 6)):
        x = b.mostly(made[-1], *made)
        peers = [y for y in made if y is not x and y.shape == x.shape and y.element == x.element]
        if peers and b.chance(0.3):
            made.append(parts.either_way(b, b.pick(("Add", "Sub", "Mul")), x, b.pick(peers)))
        else:
            made.append(layers.apply(b, x, layers.ALL))


@pattern()
def label_encoders(b: Builder) -> None:
    b.opsets["ai.onnx.ml"] = b.pick((2, 3, 4))
    kinds = {elements.INT64: "int64", elements.STRING: "string", elements.FLOAT: "float"}

    def drawn(element: int, count: int, distinct: bool) -> list[Any]:
        numbers = b.sample(range(6), count) if distinct else b.integers(count, 0, 5)
        return [f"w{number}" for number in numbers] if element == elements.STRING else numbers

    element = b.pick(kinds)
    y = b.input(elements.array(drawn(element, 8, False), element))
    for _ in range(b.integer(2, 3)):
        result, count = b.pick(kinds), b.integer(1, 5)
        attributes = {
            f"keys_{kinds[element]}s": drawn(element, count, True),
            f"values_{kinds[result]}s": drawn(result, count, False),
            f"default_{kinds[result]}": b.maybe(drawn(result, 1, False)[0], 0.7),
        }
        (y,), element = b.add_node("LabelEncoder", [y], 1, attributes, "ai.onnx.ml"), result
