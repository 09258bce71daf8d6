"""Branches and loops that an optimiser may fold, inline, or rewrite from within."""

from __future__ import annotations

import onnx

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Value, tensor_type, type_of
from lockstep.fuzzing.patterns import _parts as parts
from lockstep.fuzzing.registry import pattern


def _steps(b: Builder, x: Value, outer: Value, depth: int = 0) -> Value:
    """Nodes that keep the type and the shape of `outer`, which they may read."""
    element, shape = outer.element, outer.shape
    for _ in range(b.integer(1, 3)):
        op = b.pick(("Identity", "Neg", "Abs", "Add", "Sub", "Mul", "Transpose", "Cast", "If"))
        if op in ("Add", "Sub", "Mul"):
            unit = b.scalar(b.pick((0, 1)), element, 1)
            x = parts.either_way(b, op, x, b.pick((outer, x, unit, b.weights(element, b.narrower(shape)))))
        elif op == "Transpose" and shape:
            x = b.add(op, b.add(op, x)) if shape != shape[::-1] or b.chance() else b.add(op, x)
        elif op == "If" and depth < 2:
            x = _branch(b, x, outer, depth + 1)
        else:
            x = b.add("Cast", x, to=element) if op == "Cast" else b.add(op if op in ("Neg", "Abs") else "Identity", x)
    return x


def _branch(b: Builder, x: Value, outer: Value, depth: int) -> Value:
    def side() -> onnx.GraphProto:
        body = b.body()
        if b.chance(0.15):
            return body.graph(body.add("Constant", value=b.values(outer.element, outer.shape)))
        return body.graph(_steps(body, x, outer, depth))

    if outer.rank and b.chance(0.3):
        size = b.add("Gather", b.add("Shape", outer), b.ints(0, 1))
        condition = b.add("Equal", size, b.ints(outer.shape[0] + b.integer(0, 1), 1))
    else:
        condition = b.tensor(elements.BOOL, b.mostly((), (1,)), 0.7)
    return b.add("If", condition, then_branch=side(), else_branch=side())


@pattern(since=13)
def constant_branch(b: Builder) -> None:
    x = b.tensor(parts.number_type(b), parts.square_ish(b, (0, 3)), 0.2, low=-2, high=2)
    y = _branch(b, x, x, 0)
    if b.chance():
        _steps(b, y, x)


@pattern(since=13)
def constant_loop(b: Builder) -> None:
    x = b.tensor(parts.number_type(b), parts.square_ish(b, (0, 3)), 0.3, low=-1, high=1)
    body = b.body()
    trip = body.parameter(tensor_type(elements.INT64, ()))
    going = body.parameter(tensor_type(elements.BOOL, ()))
    state = _steps(body, body.parameter(type_of(x.array)), x, 1)
    if b.chance(0.3):
        state = body.add("Add", state, body.add("Cast", trip, to=x.element))
    again = body.add("Less", trip, body.ints(b.integer(0, 2))) if b.chance(0.3) else body.add("Identity", going)
    scanned = [_steps(body, b.pick((state, x)), x, 2)] if b.chance() else []
    inputs = [b.ints(b.integer(1, 3)), b.scalar(True, elements.BOOL), x]
    b.add_node("Loop", inputs, 1 + len(scanned), {"body": body.graph(again, state, *scanned)})
