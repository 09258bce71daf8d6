"""Pairs of nodes that an offline optimiser merges into one, or of which it drops one."""

from __future__ import annotations

import math

import numpy as np

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Value
from lockstep.fuzzing.patterns import _parts as parts
from lockstep.fuzzing.registry import pattern

_REDUCTIONS = tuple(
    f"Reduce{kind}" for kind in ("Sum", "Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
)


@pattern()
def reduce_again(b: Builder) -> None:
    """A reduction, often over sizes of 1, and then another or the Unsqueeze that may put its axes back."""
    shape = [b.mostly(size, 1, rate=0.3) for size in parts.square_ish(b, (2, 4))]
    x = parts.source(b, parts.float_type(b), shape)
    op, axes = b.pick(_REDUCTIONS), b.axes(x.rank)[:2]
    y = parts.reduced(b, op, x, axes, b.pick((0, 0, 1, None)))
    if y.rank and b.chance():
        parts.reduced(b, b.mostly(op, *_REDUCTIONS), y, b.mostly(b.axes(y.rank), None), b.flag())
    else:
        others = b.axes(y.rank + len(axes), len(axes))[: len(axes)]
        parts.unsqueezed(b, y, b.mostly(axes, others, rate=0.4))


@pattern()
def monotone_choice(b: Builder) -> None:
    """ArgMax after a function that may keep the order, and Log after Softmax."""
    x = parts.source(b, elements.FLOAT, parts.square_ish(b, (1, 3)), positive=True, distinct=True)
    op, axis = b.pick(("Exp", "Log", "Sqrt", "Softmax", "Softmax", "LogSoftmax", "Neg")), b.axis(x.rank)
    y = b.add(op, x, axis=b.maybe(axis, 0.8) if op.endswith("Softmax") and x.rank > 1 else None)
    if op == "Softmax" and b.chance():
        b.add("Log", y)
    else:
        last = b.flag() if b.has("select_last_index", "ArgMax") else None
        along = b.mostly(axis, b.axis(x.rank), None, rate=0.4)
        b.add(b.mostly("ArgMax", "ArgMin"), y, axis=along, keepdims=b.flag(), select_last_index=last)


def _slice(b: Builder, x: Value) -> Value:
    axis = b.axis(x.rank)
    size, step = x.shape[axis], b.mostly(1, 2, -1, rate=0.3)
    start, end = b.pick((0, 0, 1, -size, -2)), b.pick((size, 2**63 - 1, -1, size - 1))
    return parts.sliced(b, x, *([[-1], [-size - 1]] if step < 0 else [[start], [end]]), [axis], [step])


def _reshape(b: Builder, x: Value) -> Value:
    shape = b.pick((b.shuffled(x.shape), [1, *x.shape], [*x.shape[:-2], math.prod(x.shape[-2:])]))
    spelled = [0 if shape[i] == size and b.chance() else shape[i] for i, size in enumerate(x.shape[: len(shape)])]
    spelled += shape[len(spelled) :]
    if b.chance(0.4):
        spelled[b.axis(len(spelled))] = -1
    return parts.reshaped(b, x, spelled)


def _squeeze(b: Builder, x: Value) -> Value:
    ones = [b.spelled(axis, x.rank) for axis, size in enumerate(x.shape) if size == 1]
    parts.need(bool(ones))
    return parts.reduced(b, "Squeeze", x, b.mostly([b.pick(ones)], b.shuffled(ones), None))


def _unsqueeze(b: Builder, x: Value) -> Value:
    count = b.mostly(1, 2)
    return parts.unsqueezed(b, x, b.axes(x.rank + count, count)[:count])


def _concat(b: Builder, x: Value) -> Value:
    other = b.mostly(b.tensor(x.element, x.shape, 0.3), x)
    return b.add("Concat", *b.shuffled([x, other]), axis=b.mostly(0, b.axis(x.rank), rate=0.5))


def _transpose(b: Builder, x: Value) -> Value:
    return b.add("Transpose", x, perm=b.maybe(b.permutation(x.rank), 0.75))


_MOVES = (_slice, _slice, _reshape, _reshape, _squeeze, _unsqueeze, _concat, _transpose)


@pattern(weight=2)
def move_again(b: Builder) -> None:
    """One way of moving data, mostly twice in a row."""
    move = b.pick(_MOVES)
    shape = [b.mostly(size, 1, rate=0.6 if move is _squeeze else 0.15) for size in parts.square_ish(b, (2, 4))]
    y = move(b, parts.source(b, parts.number_type(b), shape))
    parts.need(y.rank > 0 and y.array.size > 0)
    b.mostly(move, *_MOVES, rate=0.3)(b, y)


@pattern()
def constant_steps(b: Builder) -> None:
    """Arithmetic with one constant after another, which may be all but neutral."""
    y = parts.source(b, parts.number_type(b), parts.square_ish(b, (0, 3)))
    op = b.pick(("Mul", "Mul", "Add", "Sub", "Div", "Max", "Min"))
    for _ in range(2):
        op = b.mostly(op, "Mul", "Add", "Max", "Min", rate=0.3)
        constant = b.tensor(y.element, parts.against(b, y.shape), 0.95, nonzero=True)
        if elements.is_float(y.element) and b.chance(0.2):
            near = 1 + 2**-17 if op in ("Mul", "Div") else 2**-28
            constant = b.mostly(parts.number(b, near, y.element, miss=0), constant)
        y = parts.either_way(b, op, y, constant, 0 if op == "Div" else 0.3)


@pattern(since=16, weight=0.5)
def whole_scatter(b: Builder) -> None:
    """A ScatterND that reaches every row, as the export of `x[:] = y` does."""
    x = parts.source(b, parts.number_type(b), parts.square_ish(b, (1, 3)))
    rows = b.mostly(list(range(x.shape[0])), b.permutation(x.shape[0]))
    indices = b.ints(np.reshape(rows, (-1, 1)), 0.95)
    b.add("ScatterND", x, indices, b.tensor(x.element, x.shape), reduction=b.mostly(None, "add", "mul", rate=0.4))


@pattern()
def reshaped_product(b: Builder) -> None:
    """A MatMul between Reshapes, which may do no more than broadcasting would."""
    element, size = parts.float_type(b), b.integer(2, 3)
    rows, inner, columns, batch = (b.mostly(size, 1, 4, rate=0.3) for _ in range(4))
    x = parts.source(b, element, (batch, rows, inner))
    w = b.weights(element, b.mostly((inner, columns), (batch, inner, columns), rate=0.4))
    x = parts.reshaped(b, x, b.pick(([batch * rows, inner], [1, batch, rows, inner], [batch, 1, rows, inner])))
    if b.chance():
        w = parts.reshaped(b, w, b.pick(([1, *w.shape], w.shape, [*w.shape[:-2], 1, inner, columns])))
    y = b.add("MatMul", x, w)
    parts.reshaped(b, y, [-1, rows, columns] if y.array.size != batch * rows * columns else [batch, rows, columns])
