"""The values that runtimes take and return."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

# The types that numpy lacks, by their names in ml_dtypes.
NARROW_BITS = {
    "bfloat16": 16,
    "float8_e4m3fn": 8,
    "float8_e4m3fnuz": 8,
    "float8_e5m2": 8,
    "float8_e5m2fnuz": 8,
    "float8_e8m0fnu": 8,
    "float4_e2m1fn": 4,
    "int4": 4,
    "uint4": 4,
    "int2": 2,
    "uint2": 2,
}


@functools.lru_cache(maxsize=None)
def dtype_named(name: str) -> np.dtype[Any]:
    """The type with a name from numpy or ml_dtypes. Where the latter is absent, its bits labelled with that name."""
    if hasattr(np, f"{name}_") or hasattr(np, name):
        return np.dtype(name)
    try:
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    except (ImportError, AttributeError):
        return np.dtype("uint16" if name == "bfloat16" else "uint8", metadata={"stands_for": name})


def name_of(dtype: np.dtype[Any]) -> str:
    """The inverse of `dtype_named`."""
    return str(dtype.metadata.get("stands_for", dtype.name) if dtype.metadata else dtype.name)


def bytes_of(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """The array's memory, which is copied only if it is not contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def pack(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A narrow tensor's bytes as ONNX lays them out, from the low bits up. ml_dtypes gives each element a byte."""
    data, width = bytes_of(array), NARROW_BITS[name_of(array.dtype)]
    if width >= 8:
        return data
    return np.packbits(np.unpackbits(data[:, None], axis=1, count=width, bitorder="little"), bitorder="little")


def unpack(data: np.ndarray[Any, Any], dtype: np.dtype[Any], shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    """The inverse of `pack`."""
    count, width = math.prod(shape), NARROW_BITS[name_of(dtype)]
    if width < 8:
        bits = np.unpackbits(data, count=count * width, bitorder="little")
        data = np.packbits(bits.reshape(count, width), axis=1, bitorder="little").reshape(-1)
    return data.view(dtype).reshape(shape)


def plain_value(value: Any) -> Any:
    """Turns whatever a runtime returned into arrays, lists, dicts and None, with strings as object arrays of str."""
    if value is None:
        return None
    if isinstance(value, (list, tuple)):
        return [plain_value(item) for item in value]
    if isinstance(value, Mapping):
        return {_plain_scalar(key): _plain_scalar(item) for key, item in value.items()}
    array = np.asarray(value)
    if array.dtype.kind in "OSUT":
        return strings([_plain_text(item) for item in array.ravel().tolist()], array.shape)
    if array.dtype.kind in "mM" or array.dtype.fields:
        raise TypeError(f"an output has the type {array.dtype}, which ONNX lacks")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def strings(items: list[str], shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    """A tensor of strings."""
    return np.array(items, dtype=object).reshape(shape)


def _plain_text(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode("utf-8", "surrogateescape")
    if not isinstance(item, str):
        raise TypeError(f"an output holds a {type(item).__name__}, which is neither a number nor a string")
    return str(item)


def _plain_scalar(item: Any) -> Any:
    if isinstance(item, (np.generic, np.ndarray)):
        item = item.item()
    return item if isinstance(item, (int, float)) else _plain_text(item)
