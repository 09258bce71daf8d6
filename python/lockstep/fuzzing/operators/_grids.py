"""Quantised tensors, with their scales and zero points."""

from __future__ import annotations

import math

import numpy as np

from lockstep._util.arrays import Array
from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value
from lockstep.fuzzing.elements import INT8, INT32, UINT8


def scales(b: Builder, element: int, shape: Shape, typical: float) -> Array:
    """Powers of two make exact ties, which must go to the even side."""
    if element == INT32:
        return b.values(element, shape, low=1, high=4)
    drawn = typical * b.rng.uniform(0.5, 2, shape)
    return elements.array(2 ** np.round(np.log2(drawn)) if b.chance(0.25) else drawn, element)


def zero_points(b: Builder, element: int, shape: Shape) -> Array:
    if element == INT32 or not elements.is_integer(element) or b.chance(0.2):
        return elements.array(np.zeros(shape), element)
    return b.values(element, shape, full_range=True)


def operand(b: Builder, element: int, shape: Shape, constant: float) -> Value:
    """Over the whole range, or over 7 bits, whose products no 16-bit sum of two saturates."""
    if not elements.is_integer(element):
        return b.tensor(element, shape, constant)
    if b.chance():
        return b.tensor(element, shape, constant, full_range=True)
    return b.tensor(element, shape, constant, low=-64, high=63 if element == INT8 else 127)


def with_grid(b: Builder, x: Value, parameters: Shape, scale_type: int) -> list[Value]:
    steps, zeros = scales(b, scale_type, parameters, 1 / 64), zero_points(b, x.element, parameters)
    return [x, b.given(steps, 0.9), b.given(zeros, 0.9)]


def result_grid(b: Builder, element: int, scale_type: int, terms: int) -> list[Value]:
    """A scale and a zero point under which few sums of this many terms saturate."""
    scale = scales(b, scale_type, (), (math.sqrt(terms) + terms / 8) / 32 + 0.01)
    middle = 128 if element == UINT8 else 0
    return [b.given(scale, 0.9), b.scalar(middle + b.integer(-20, 20) * elements.is_integer(element), element, 0.9)]


def optional_zero(b: Builder, x: Value, shape: Shape) -> Value | None:
    return b.given(zero_points(b, x.element, shape), 0.8) if b.chance(0.7) else None
