"""Cast, CastLike and BitCast."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from lockstep._util.arrays import Array
from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape
from lockstep.fuzzing.elements import BOOL, DOUBLE, FLOAT8E8M0, STRING
from lockstep.fuzzing.operators._data import bounded, scattered
from lockstep.fuzzing.registry import recipe

_EIGHT_BIT_FLOATS = range(elements.FLOAT8E4M3FN, elements.FLOAT8E5M2FNUZ + 1)


def _type(b: Builder, parameter: str) -> int:
    """Casts are how the rare types come about, so they are drawn more often than elsewhere."""
    return b.pick(b.types(parameter)) if b.chance(0.6) else b.type(parameter)


def _source(b: Builder, source: int, target: int, shape: Shape, saturates: bool) -> Array:
    """Values of one type whose cast to another is defined and finite."""
    if source in (BOOL, target):
        return b.values(source, shape)
    if source == STRING:
        whole = elements.is_integer(target) or target == BOOL
        numbers = _source(b, target if whole else DOUBLE, target, shape, saturates)
        spelling = "{:d}" if whole else b.pick(("{!r}", "{:.3f}", "{:e}", "{:+.2E}"))
        return elements.array([spelling.format(number + 0) for number in numbers.ravel().tolist()], STRING).reshape(
            shape
        )
    if target in (BOOL, STRING):
        return b.values(source, shape, full_range=b.chance(), whole=b.chance())
    low, high = elements.limits(target)
    if elements.is_integer(source):
        if elements.is_integer(target):  # The specification has these wrap.
            return b.values(source, shape, full_range=b.chance())
        if target == FLOAT8E8M0:
            return b.values(source, shape, positive=True)
        return bounded(b, source, shape, int(min(b.pick((9, high)), 2**64)))
    # Half of the range leaves room for rounding to the source's type.
    reach = min(high * (4 if saturates else 0.5), elements.limits(source)[1] / 2, b.pick((3, 1000, 1e30)))
    return scattered(b, source, shape, reach, signed=low < 0 and source != FLOAT8E8M0)


@recipe("Cast", weight=4)
@recipe("CastLike")
def cast(b: Builder) -> None:
    source, target = _type(b, "T1"), _type(b, "T2")
    saturate = (
        b.flag() if b.has("saturate") and (target in (*_EIGHT_BIT_FLOATS, FLOAT8E8M0) or b.chance(0.05)) else None
    )
    mode = b.pick((None, "up", "down", "nearest")) if target == FLOAT8E8M0 else None
    values = _source(b, source, target, b.shape(), saturate != 0 and target in _EIGHT_BIT_FLOATS)
    # ONNX Runtime's Python interface cannot take strings and return a type that numpy lacks in one call.
    x = b.constant(values) if source == STRING and target >= elements.BFLOAT16 else b.given(values)
    if b.op == "CastLike":
        b.node(x, b.tensor(target, b.shape((0, 2))), saturate=saturate, round_mode=mode)
    else:
        b.node(x, to=target if b.version >= 6 else elements.name_of(target).upper(), saturate=saturate, round_mode=mode)


def _bits(element: int) -> int:
    dtype = elements.dtype_of(element)
    if elements.is_integer(element):
        return int(ml_dtypes.iinfo(dtype).bits)
    return int(ml_dtypes.finfo(dtype).bits) if elements.is_float(element) else 8 * dtype.itemsize


@recipe("BitCast")
def bit_cast(b: Builder) -> None:
    source, shape = _type(b, "T1"), b.shape()
    target = b.element(t for t in b.types("T2") if _bits(t) == _bits(source) and (t != BOOL or source == BOOL))
    x = b.values(source, shape)
    if elements.is_float(target) and _bits(source) >= 8 and source != BOOL:  # Such bits are finite as the target.
        x = np.asarray(b.values(target, shape)).view(x.dtype)
    b.node(b.given(x), to=target)
