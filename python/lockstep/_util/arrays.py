"""The element types of arrays."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def converted(value: Any, dtype: np.dtype[Any] | None) -> Any:
    """The value in another type of its own kind. Anything else stays as it is."""
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        return [converted(item, dtype) for item in value]
    if dtype is None or not isinstance(value, (np.ndarray, np.generic)) or value.dtype == dtype:
        return value
    alike = (is_float(value.dtype) and is_float(dtype)) or (value.dtype.kind in "iu" and dtype.kind in "iu")
    with np.errstate(over="ignore"):
        return np.asarray(value).astype(dtype) if alike else value
