"""Functions of one element at a time: math, activations, comparisons and logic."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value
from lockstep.fuzzing.operators._data import any_shape, bounded, ceiling, payload, scattered, tied
from lockstep.fuzzing.registry import recipe

# The range of each function's argument. An infinite end is drawn by magnitude, up to what float16 holds.
_DOMAINS = {
    **dict.fromkeys(("Acos", "Asin"), (-1.0, 1.0)),
    **dict.fromkeys(("Log", "Sqrt"), (0.001, math.inf)),
    **dict.fromkeys(("Exp", "Expm1", "Sinh", "Cosh"), (-10.0, 10.0)),
    **dict.fromkeys(("Sin", "Cos"), (-100.0, 100.0)),
    **dict.fromkeys(("Atan", "Asinh", "Erf", "Reciprocal"), (-math.inf, math.inf)),
    "Acosh": (1.0, 100.0),
    "Atanh": (-0.99, 0.99),
    "Log1p": (-0.99, 10.0),
    "Tan": (-1.5, 1.5),
}

# The ranges of each activation's attributes.
_ACTIVATIONS: dict[str, dict[str, tuple[float, float]]] = {
    **{op: {} for op in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Mish", "HardSwish", "Gelu", "GeGLU")},
    **{op: {"alpha": (-2, 3)} for op in ("LeakyRelu", "Elu", "ThresholdedRelu", "Swish", "SwiGLU")},
    "Celu": {"alpha": (0.2, 3)},
    "Selu": {"alpha": (-1, 3), "gamma": (0.2, 3)},
    "HardSigmoid": {"alpha": (-1, 2), "beta": (-1, 2)},
    "Shrink": {"lambd": (0, 3), "bias": (-2, 3)},
}


def _numbers(b: Builder, element: int, shape: Shape, largest: float = 100) -> Value:
    """Floats near 1 or of many sizes, or small integers."""
    if element in elements.FLOATS and b.chance(0.3):
        return b.given(scattered(b, element, shape, largest))
    return b.tensor(element, shape)


def _pair(b: Builder) -> tuple[Shape, Shape, dict[str, Any]]:
    """The shapes of two operands, and the attributes by which opsets before 7 broadcast."""
    shape = any_shape(b)
    if not b.has("broadcast"):
        first, second = b.partners(2, shape)
        return first, second, {}
    start, end = sorted(b.integers(2, 0, len(shape)))
    if start == end:
        return shape, shape, {}
    return shape, shape[start:end], {"broadcast": 1, "axis": start if end < len(shape) else b.maybe(start)}


def _operands(b: Builder, count: int) -> list[Shape]:
    shape = any_shape(b)
    return b.partners(count, shape) if b.version >= 8 else [shape] * count


@recipe(*_DOMAINS)
def function(b: Builder) -> None:
    element, shape = b.type("T", elements.FLOATS), any_shape(b)
    low, high = _DOMAINS[b.op]
    if math.isinf(high):
        b.node(b.given(scattered(b, element, shape, b.pick((3, 100, 60000)), signed=low < 0)))
    else:
        scale = b.mostly(1, 0.1, 0.001) if low < 0 else 1
        b.node(b.tensor(element, shape, low=low * scale, high=high * scale))


@recipe("Abs", "Neg", "Sign")
def sign(b: Builder) -> None:
    element, shape = b.type("T"), any_shape(b)
    wide = elements.is_integer(element) and b.chance()
    b.node(b.given(bounded(b, element, shape, ceiling(element))) if wide else _numbers(b, element, shape))


@recipe("Floor", "Ceil", "Round")
def rounding(b: Builder) -> None:
    element, shape = b.type("T"), any_shape(b)
    if b.chance():
        b.node(b.tensor(element, shape, off_grid=0.5))
    else:  # Whole numbers and halves that the type holds exactly, so that no rounding decides the side.
        reach = b.pick((9, ceiling(element)))
        b.node(b.given(elements.array(bounded(b, elements.INT64, shape, reach) / b.pick((1, 2)), element)))


@recipe("IsNaN", "IsInf")
def classify(b: Builder) -> None:
    x = elements.array(b.rng.choice([0, 1, -2.5, np.nan, np.inf, -np.inf], any_shape(b)), b.type("T1"))
    b.node(b.given(x), outputs=1, **{name: b.flag() for name in ("detect_negative", "detect_positive") if b.has(name)})


@recipe(*_ACTIVATIONS)
def activation(b: Builder) -> None:
    element, shape = b.type("T"), any_shape(b)
    attributes: dict[str, Any] = {}
    for name, (low, high) in _ACTIVATIONS[b.op].items():
        whole = elements.is_integer(element) or b.chance(0.2)
        attributes[name] = b.maybe(b.integer(math.ceil(low), math.floor(high)) if whole else b.real(low, high), 0.7)
    if b.has("approximate"):
        attributes["approximate"] = b.pick((None, "none", "tanh"))
    if b.op == "Shrink" and elements.is_integer(element):
        if element in elements.UNSIGNED:
            attributes["bias"] = min(attributes["bias"] or 0, 1)
        b.node(b.given(bounded(b, element, shape, b.pick((9, ceiling(element) - 9)))), **attributes)
    else:
        b.node(*(_numbers(b, element, shape) for _ in b.schema.inputs), **attributes)


@recipe("PRelu")
def prelu(b: Builder) -> None:
    element, shape = b.type("T"), any_shape(b)
    b.node(
        _numbers(b, element, shape), b.weights(element, b.narrower(shape) if b.version >= 7 else (1,) if shape else ())
    )


@recipe("Clip")
def clip(b: Builder) -> None:
    element = b.type("T")
    full = b.chance(0.3)
    x = b.tensor(element, any_shape(b), full_range=full)
    limits = np.sort(b.values(element, (2,), full_range=full))
    if b.version >= 13 and b.chance(0.15):  # This version says what a minimum above the maximum gives.
        limits = limits[::-1]
    if b.has("min"):
        b.node(x, min=b.maybe(float(limits[0]), 0.8), max=b.maybe(float(limits[1]), 0.8))
    else:
        b.node(x, *(b.scalar(limit, element) if b.chance(0.8) else None for limit in limits))


@recipe("Add", "Sub", "Mul", "Div")
def arithmetic(b: Builder) -> None:
    element = b.type("T")
    first, second, attributes = _pair(b)
    if not elements.is_integer(element):
        b.node(
            _numbers(b, element, first, 50),
            _numbers(b, element, second, 50) if b.op != "Div" else b.tensor(element, second, nonzero=True),
            **attributes,
        )
        return
    top = ceiling(element)
    reach = b.pick((9, {"Mul": math.isqrt(top), "Div": top}.get(b.op, top // 2)))
    x = bounded(b, element, first, reach)
    y = bounded(b, element, second, b.pick((9, reach)), nonzero=b.op == "Div")
    if b.op == "Sub" and element in elements.UNSIGNED:
        x += x.dtype.type(reach)
    b.node(b.given(x), b.given(y), **attributes)


@recipe("Mod")
def remainder(b: Builder) -> None:
    element = b.type("T")
    first, second, _ = _pair(b)
    # Before version 28, one of the two readings of `fmod` is for floats alone.
    fmod = b.flag() if b.version >= 28 or elements.is_integer(element) else 1
    if elements.is_integer(element):
        reach = b.pick((50, ceiling(element)))
        x, y = bounded(b, element, first, reach), bounded(b, element, second, b.pick((9, reach)), nonzero=True)
        fmod = None if fmod and b.version == 13 else fmod
    else:
        x, y = b.values(element, first, low=-20, high=20), b.values(element, second, nonzero=True)
    b.node(b.given(x), b.given(y), fmod=fmod)


@recipe("Pow")
def power(b: Builder) -> None:
    base = b.type("T")
    exponent = b.type("T1") if b.version >= 12 and b.chance(0.6) else base
    first, second, attributes = _pair(b)
    if elements.is_integer(base):
        most = b.pick((2, 3, 5, 13))
        x = bounded(b, base, first, b.pick((3, int(ceiling(base) ** (1 / most)) - 1)))
        y = b.values(exponent, second, low=0, high=most, whole=True)
    elif elements.is_integer(exponent) or b.chance(0.3):
        x, y = b.values(base, first, nonzero=True), b.values(exponent, second, low=-3, high=5, whole=True)
    else:
        x = b.values(base, first, positive=True)
        y = (
            b.values(exponent, second)
            if b.chance(0.7)
            else elements.array(np.full(second, b.pick((0.5, -0.5))), exponent)
        )
    b.node(b.given(x), b.given(y, 0.5), **attributes)


@recipe("Min", "Max", "Sum", "Mean")
def variadic(b: Builder) -> None:
    element = b.type("T")
    b.node(*(payload(b, shape, element) for shape in _operands(b, b.pick((1, 2, 2, 3, 4, 9)))))


@recipe("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
def comparison(b: Builder) -> None:
    element = b.type("T")
    first, second, attributes = _pair(b)
    pool = tied(b, element, (8,))
    if elements.is_integer(element):  # Neighbours, which a comparison of floats would not tell apart.
        pool = np.concatenate([pool, pool ^ 1])
    b.node(*(b.given(pool[b.rng.integers(0, len(pool), shape), ...]) for shape in (first, second)), **attributes)


@recipe("And", "Or", "Xor", "Not", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot")
def logic(b: Builder) -> None:
    element = b.type("T")
    *shapes, attributes = _pair(b)
    b.node(*(payload(b, shape, element) for shape in shapes[: len(b.schema.inputs)]), **attributes)


@recipe("BitShift")
def shift(b: Builder) -> None:
    element = b.type("T")
    first, second, _ = _pair(b)
    bits = 8 * elements.dtype_of(element).itemsize
    counts = b.tensor(element, second, low=0, high=bits + 2 if b.version >= 28 else bits - 1)
    b.node(payload(b, first, element), counts, direction=b.pick(("LEFT", "RIGHT")))


@recipe("Where")
def where(b: Builder) -> None:
    element = b.mostly(b.type("T"), elements.STRING, elements.UINT8)
    condition, first, second = _operands(b, 3)
    b.node(b.tensor(elements.BOOL, condition), payload(b, first, element), payload(b, second, element))
