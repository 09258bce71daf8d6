"""Tensors of the types that numpy lacks, into and out of ONNX Runtime, whose Python API does not convert them."""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from lockstep.runtimes.values import dtype_named, name_of


class NarrowType(NamedTuple):
    name: str  # In ml_dtypes.
    onnx_name: str
    number: int  # In TensorProto.DataType.
    bits: int


_NARROW_TYPES = (
    NarrowType("bfloat16", "bfloat16", 16, 16),
    NarrowType("float8_e4m3fn", "float8e4m3fn", 17, 8),
    NarrowType("float8_e4m3fnuz", "float8e4m3fnuz", 18, 8),
    NarrowType("float8_e5m2", "float8e5m2", 19, 8),
    NarrowType("float8_e5m2fnuz", "float8e5m2fnuz", 20, 8),
    NarrowType("uint4", "uint4", 21, 4),
    NarrowType("int4", "int4", 22, 4),
    NarrowType("float4_e2m1fn", "float4e2m1", 23, 4),
    NarrowType("float8_e8m0fnu", "float8e8m0", 24, 8),
    NarrowType("uint2", "uint2", 25, 2),
    NarrowType("int2", "int2", 26, 2),
)
_BY_NAME = {narrow.name: narrow for narrow in _NARROW_TYPES}
_BY_SIGNATURE = {f"tensor({narrow.onnx_name})": narrow for narrow in _NARROW_TYPES}


def narrow_type(signature: str) -> NarrowType | None:
    """Looks up a type as a session spells it, such as `tensor(int4)`."""
    return _BY_SIGNATURE.get(signature)


def to_feed(value: Any) -> Any:
    """Wraps a narrow tensor, and leaves anything else as it is."""
    narrow = _BY_NAME.get(name_of(value.dtype)) if isinstance(value, np.ndarray) else None
    if narrow is None:
        return value
    data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    if narrow.bits < 8:
        # ONNX packs elements from the low bits up. ml_dtypes keeps one in each byte.
        bits = np.unpackbits(data[:, None], axis=1, count=narrow.bits, bitorder="little")
        data = np.packbits(bits, bitorder="little")
    wrapped = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(value.shape), narrow.number)
    if data.size:
        ctypes.memmove(wrapped.data_ptr(), data.ctypes.data, data.size)
    return wrapped


def from_output(value: Any, narrow: NarrowType) -> np.ndarray[Any, Any]:
    """Copies a narrow tensor out of an `OrtValue`."""
    shape = value.shape()
    count = math.prod(shape)
    data = np.empty((count * narrow.bits + 7) // 8, np.uint8)
    if count:
        ctypes.memmove(data.ctypes.data, value.data_ptr(), data.size)
    if narrow.bits < 8:
        bits = np.unpackbits(data, count=count * narrow.bits, bitorder="little")
        data = np.packbits(bits.reshape(count, narrow.bits), axis=1, bitorder="little")
    return data.view(dtype_named(narrow.name)).reshape(shape)
