"""ONNX's element types, by their numbers in `TensorProto`."""

from __future__ import annotations

import functools
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from lockstep._model import tensors
from lockstep._util.arrays import Array

FLOAT, UINT8, INT8, UINT16, INT16, INT32, INT64, STRING, BOOL, FLOAT16, DOUBLE, UINT32, UINT64 = range(1, 14)
COMPLEX64, COMPLEX128, BFLOAT16, FLOAT8E4M3FN, FLOAT8E4M3FNUZ, FLOAT8E5M2, FLOAT8E5M2FNUZ = range(14, 21)
UINT4, INT4, FLOAT4E2M1, FLOAT8E8M0, UINT2, INT2, FLOAT6E2M3, FLOAT6E3M2 = range(21, 29)

FLOATS = (FLOAT, FLOAT16, DOUBLE, BFLOAT16)
"""The floating-point types that have arithmetic."""
SIGNED = (INT8, INT16, INT32, INT64)
UNSIGNED = (UINT8, UINT16, UINT32, UINT64)
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS

# As often as models use them, roughly, and as likely as a runtime is to have a kernel.
_WEIGHTS = {FLOAT: 40, FLOAT16: 10, DOUBLE: 8, INT64: 8, INT32: 8, UINT8: 4, INT8: 4, BOOL: 3, STRING: 2, BFLOAT16: 1.5}


def weight(element: int) -> float:
    """How often a type is drawn, against the others."""
    return _WEIGHTS.get(element, 1 if element in INTEGERS else 0.4)


def name_of(element: int) -> str:
    """As schemas spell it: `float`, `int64`."""
    return str(TensorProto.DataType.Name(element)).lower()


def named(name: str) -> int:
    return int(TensorProto.DataType.Value(name.upper()))


@functools.cache
def dtype_of(element: int) -> np.dtype[Any]:
    return tensors.dtype_of(element)


@functools.cache
def element_of(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "OUS":
        return STRING
    return next(element for element in range(FLOAT, FLOAT6E3M2 + 1) if dtype_of(element) == dtype)


def is_integer(element: int) -> bool:
    return element in INTEGERS or element in (UINT4, INT4, UINT2, INT2)


def is_float(element: int) -> bool:
    """Of any width."""
    return not is_integer(element) and element not in (BOOL, STRING, COMPLEX64, COMPLEX128)


@functools.cache
def limits(element: int) -> tuple[Any, Any]:
    """The least and the greatest finite value of a numeric type."""
    if is_integer(element):
        whole = ml_dtypes.iinfo(dtype_of(element))
        return int(whole.min), int(whole.max)
    real = ml_dtypes.finfo(dtype_of(element))
    return float(real.min), float(real.max)


def array(values: Any, element: int) -> Array:
    """Numbers or strings as an array of an element type."""
    plain = np.asarray(values, dtype=object if element == STRING else None)
    return plain.astype(dtype_of(element))
