"""The values that runtimes take and return."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np


@functools.lru_cache(maxsize=None)
def dtype_named(name: str) -> np.dtype[Any]:
    """The type with a name from numpy or ml_dtypes. Where the latter is absent, its bits labelled with that name."""
    if hasattr(np, f"{name}_") or hasattr(np, name):
        return np.dtype(name)
    try:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    except (ImportError, AttributeError):
        return np.dtype("uint16" if name == "bfloat16" else "uint8", metadata={"stands_for": name})


def name_of(dtype: np.dtype[Any]) -> str:
    """The inverse of `dtype_named`."""
    return str((dtype.metadata or {}).get("stands_for") or dtype.name)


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
