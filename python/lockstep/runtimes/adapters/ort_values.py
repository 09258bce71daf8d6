"""Tensors of the types that numpy lacks, into and out of ONNX Runtime, whose Python API does not convert them."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np
import onnxruntime

from lockstep._process.values import NARROW_BITS, dtype_named, name_of, pack, unpack
from lockstep.runtimes.base import AdapterError

# From the name in ml_dtypes to the name and the number in ONNX.
_ONNX_TYPES = {
    "bfloat16": ("bfloat16", 16),
    "float8_e4m3fn": ("float8e4m3fn", 17),
    "float8_e4m3fnuz": ("float8e4m3fnuz", 18),
    "float8_e5m2": ("float8e5m2", 19),
    "float8_e5m2fnuz": ("float8e5m2fnuz", 20),
    "uint4": ("uint4", 21),
    "int4": ("int4", 22),
    "float4_e2m1fn": ("float4e2m1", 23),
    "float8_e8m0fnu": ("float8e8m0", 24),
    "uint2": ("uint2", 25),
    "int2": ("int2", 26),
}
_BY_SIGNATURE = {f"tensor({onnx_name})": name for name, (onnx_name, _) in _ONNX_TYPES.items()}


def narrow_type(signature: str) -> str | None:
    """The name in ml_dtypes of a type as a session spells it, such as `tensor(int4)`. None if numpy has the type."""
    return _BY_SIGNATURE.get(signature)


def to_feed(value: Any) -> Any:
    """Wraps a narrow tensor, and leaves anything else as it is."""
    if not isinstance(value, np.ndarray) or name_of(value.dtype) not in _ONNX_TYPES:
        return value
    _, number = _ONNX_TYPES[name_of(value.dtype)]
    try:
        wrapped = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(value.shape), number)
    except RuntimeError as error:  # Before 1.20 it takes only numpy's types.
        raise AdapterError(f"this ONNX Runtime's Python API takes no {value.dtype} input: {error}") from error
    data = pack(value)
    if data.size:
        ctypes.memmove(wrapped.data_ptr(), data.ctypes.data, data.size)
    return wrapped


def from_output(value: Any, narrow: str) -> np.ndarray[Any, Any]:
    """Copies a narrow tensor out of an `OrtValue`."""
    shape = tuple(value.shape())
    data = np.empty((math.prod(shape) * NARROW_BITS[narrow] + 7) // 8, np.uint8)
    if data.size:
        ctypes.memmove(data.ctypes.data, value.data_ptr(), data.size)
    return unpack(data, dtype_named(narrow), shape)
