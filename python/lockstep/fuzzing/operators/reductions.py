"""Reductions, running sums and products, and the operators that rank."""

from __future__ import annotations

import math

import numpy as np

from lockstep._util.arrays import Array
from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value
from lockstep.fuzzing.operators._data import any_shape, bounded, ceiling, node_with_list, tied
from lockstep.fuzzing.registry import recipe

# Their reduction of no values is defined and finite.
_HAVE_IDENTITY = ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare")


def _factors(b: Builder, element: int, shape: Shape, count: int) -> Array:
    """Values of which any `count` have a product that is well within the type's range."""
    if elements.is_integer(element):
        reach = max(1, int(ceiling(element) ** (1 / count)) - 1)
        return bounded(b, element, shape, b.pick((min(3, reach), reach)), nonzero=b.chance(0.8))
    sizes = np.exp(b.rng.uniform(-1, 1, shape) * min(1, 8 / count))
    return elements.array(sizes * b.rng.choice([-1, 1], shape), element)


def _terms(b: Builder, element: int, shape: Shape, count: int) -> Array:
    """Values of which any `count` have a sum, or what else the operator makes of them, within the type's range."""
    count = max(count, 1)
    if b.op in ("ReduceProd", "CumProd"):
        return _factors(b, element, shape, count)
    if b.op == "ReduceLogSum":
        return b.values(element, shape, positive=True)
    if b.op in ("ReduceLogSumExp", "LogCumSumExp"):
        middle = b.mostly(0, -100, 100) if element in elements.FLOATS else 5
        return b.values(element, shape, low=middle - 5, high=middle + 5)
    if not elements.is_integer(element):
        return b.values(element, shape, positive=b.chance(0.2))
    reach = ceiling(element) // count
    reach = math.isqrt(reach) if b.op in ("ReduceL2", "ReduceSumSquare") else reach
    return bounded(b, element, shape, b.pick((min(9, reach), reach)))


def _ranked(b: Builder, shape: Shape) -> Value:
    """Values that are well apart or exactly equal."""
    element = b.type("T")
    return b.given(
        tied(b, element, shape) if b.chance(0.4) else b.values(element, shape, distinct=True, full_range=b.chance())
    )


@recipe(*_HAVE_IDENTITY, "ReduceMean", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMin")
def reduction(b: Builder) -> None:
    shape = any_shape(b, empty=0.1)
    axes = b.maybe(b.axes(len(shape), least=0), 0.8)
    noop = b.mostly(None, 0, 1, 1, rate=0.4) if b.has("noop_with_empty_axes") else None
    reduced = axes or (() if noop else range(len(shape)))
    element = b.type("T")
    is_extreme = b.op in ("ReduceMax", "ReduceMin")
    if b.op not in _HAVE_IDENTITY and not (is_extreme and element not in elements.FLOATS):
        positions = [axis % len(shape) for axis in reduced]
        shape = tuple(max(size, 1) if axis in positions else size for axis, size in enumerate(shape))
    count = math.prod(shape[axis] for axis in reduced)
    x = b.values(element, shape, full_range=b.chance()) if is_extreme else _terms(b, element, shape, count)
    node_with_list(b, b.given(x), "axes", axes, keepdims=b.pick((None, 0, 0, 1)), noop_with_empty_axes=noop)


@recipe("CumSum", "CumProd", "LogCumSumExp")
def cumulative(b: Builder) -> None:
    shape = any_shape(b, (1, 5))
    axis = b.axis(len(shape))
    x = b.given(_terms(b, b.type("T"), shape, shape[axis]))
    if b.has("axis"):
        b.node(x, axis=axis)
    else:
        b.node(x, b.scalar(axis, b.type("T2")), exclusive=b.flag(), reverse=b.flag())


def _along_an_axis(b: Builder, default: int) -> tuple[Shape, int | None, int]:
    """A shape, an attribute that names an axis that is not empty, and that axis's size."""
    shape = any_shape(b, (1, 5))
    axis = b.maybe(b.axis(len(shape)), 0.8)
    position = (default if axis is None else axis) % len(shape)
    shape = tuple(size or int(i == position) for i, size in enumerate(shape))
    return shape, axis, shape[position]


@recipe("ArgMax", "ArgMin")
def arg_extreme(b: Builder) -> None:
    shape, axis, _ = _along_an_axis(b, 0)
    last = b.flag() if b.has("select_last_index") else None
    b.node(_ranked(b, shape), axis=axis, keepdims=b.pick((None, 0, 1)), select_last_index=last)


@recipe("TopK", weight=2)
def top_k(b: Builder) -> None:
    shape, axis, size = _along_an_axis(b, -1)
    k = b.pick((1, size, b.integer(1, size), b.integer(1, min(size, 5))))
    order = {name: b.flag() for name in ("largest", "sorted") if b.has(name)}
    if b.has("k"):
        b.node(_ranked(b, shape), outputs=2, axis=axis, k=k)
    else:
        b.node(_ranked(b, shape), b.ints([k]), outputs=2, axis=axis, **order)


@recipe("Unique")
def unique(b: Builder) -> None:
    shape = b.shape((1, 4), most=256)
    x = tied(b, b.type("T", (*elements.NUMBERS, elements.BOOL, elements.STRING)), shape)
    axis = b.maybe(b.axis(len(shape)))
    if axis is not None and b.chance():
        x = x.take(b.indices([shape[axis]], shape[axis]), axis)
    b.node(b.given(x), outputs=[True, *(b.chance(0.8) for _ in range(3))], axis=axis, sorted=b.pick((None, 0, 1)))
