"""Sequences and optionals."""

from __future__ import annotations

from collections.abc import Sequence

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value, sequence_type, tensor_type, type_of
from lockstep.fuzzing.operators._data import parts, payload, resized
from lockstep.fuzzing.registry import recipe

# Those that numpy has itself. Runtimes' Python interfaces pass no others within a sequence or an optional.
_HELD = (elements.FLOAT, elements.FLOAT16, elements.DOUBLE, *elements.INTEGERS, elements.BOOL, elements.STRING)


def _sequence(b: Builder, element: int, shapes: Sequence[Shape]) -> Value:
    """An input, or the output of a node."""
    if b.chance():
        return b.sequence([b.values(element, shape) for shape in shapes], element)
    if not shapes:
        return b.add("SequenceEmpty", dtype=element)
    return b.add("SequenceConstruct", *(payload(b, shape, element) for shape in shapes))


def _shapes(b: Builder, least: int) -> list[Shape]:
    shape, alike = b.shape(most=64), b.chance()
    return [shape if alike else b.shape(most=64) for _ in range(b.integer(least, 4))]


def _position(b: Builder, low: int, high: int) -> Value:
    return b.scalar(b.integer(low, high), b.type("I"))


@recipe("SequenceEmpty", weight=0.2)
def empty(b: Builder) -> None:
    b.node(dtype=b.maybe(b.element(_HELD)))


@recipe("SequenceConstruct", weight=0.5)
def construct(b: Builder) -> None:
    element = b.element(_HELD)
    b.node(*(payload(b, shape, element) for shape in _shapes(b, 1)))


@recipe("SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength", weight=0.5)
def by_position(b: Builder) -> None:
    element, shapes = b.element(_HELD), _shapes(b, int(b.op in ("SequenceAt", "SequenceErase")))
    sequence, count = _sequence(b, element, shapes), len(shapes)
    if b.op == "SequenceLength":
        b.node(sequence)
    elif b.op == "SequenceInsert":
        b.node(sequence, payload(b, b.shape(most=64), element), _position(b, -count, count) if b.chance(0.8) else None)
    else:
        b.node(sequence, _position(b, -count, count - 1) if b.op == "SequenceAt" or b.chance(0.8) else None)


@recipe("SplitToSequence")
def split(b: Builder) -> None:
    shape = b.shape((1, 4), most=256, empty=0)
    axis = b.maybe(b.axis(len(shape)), 0.8)
    size = shape[axis or 0]
    sizes = b.pick((None, b.integer(1, size + 1), parts(b, size, b.integer(1, min(size, 4)), least=1)))
    lengths = None if sizes is None else b.ints(sizes, element=b.type("I"))
    b.node(payload(b, shape, b.element(_HELD)), lengths, axis=axis, keepdims=b.pick((None, 0, 1)))


@recipe("ConcatFromSequence")
def concat(b: Builder) -> None:
    new_axis = b.flag()
    shape = b.shape((0 if new_axis else 1, 4), most=128)
    axis = b.axis(len(shape) + (new_axis or 0))
    shapes = [shape if new_axis else resized(shape, axis, b.size(0)) for _ in range(b.integer(1, 4))]
    b.node(_sequence(b, b.element(_HELD), shapes), axis=axis, new_axis=new_axis)


@recipe("SequenceMap")
def sequence_map(b: Builder) -> None:
    element, shapes = b.pick((elements.FLOAT, elements.DOUBLE, elements.INT64)), _shapes(b, 0)
    inputs = [_sequence(b, element, shapes)]
    inputs += [_sequence(b, element, shapes) if b.chance() else b.tensor(element, ()) for _ in range(b.integer(0, 2))]
    body = b.body()
    total, *others = [body.parameter(tensor_type(element)) for _ in inputs]
    for other in others or [b.tensor(element, ())]:
        total = body.add(b.pick(("Add", "Sub", "Mul")), total, other)
    results = [(total, tensor_type(element))]
    if b.chance():
        results.append((body.add("Shape", total), tensor_type(elements.INT64)))
    b.node(*inputs, outputs=len(results), body=body.graph(*results))


@recipe("Optional", "OptionalHasElement", "OptionalGetElement", weight=0.5)
def optional(b: Builder) -> None:
    element, is_sequence = b.element(_HELD), b.chance(0.3)
    array = b.values(element, b.shape(most=64))
    content, held = ([array] * b.integer(1, 3), sequence_type(element)) if is_sequence else (array, type_of(array))
    is_empty = b.op != "OptionalGetElement" and b.chance(0.4)
    if b.op == "Optional" or b.chance():
        made = b.add("Optional", type=held) if is_empty else b.add("Optional", b.input(content, held))
    elif b.version >= 18 and b.chance(0.4):
        made = None if is_empty else b.input(content, held)  # type: ignore[assignment]
    else:
        made = b.optional(None if is_empty else content, held)
    if b.op != "Optional":
        b.node(made)
