"""Puts values into an element type. They may be rounded, but never cut, wrapped or turned into infinity."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lockstep._util.arrays import Array
from lockstep.errors import LockstepError

# As pandas, R, Excel and databases write a missing value.
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n"}
_WORDS = {"true": True, "false": False}
_WHOLE = re.compile(r"[+-]?[0-9]{1,400}")
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)")


class Misfit(LockstepError):
    """A value that its type cannot hold. `index` counts through all the values."""

    def __init__(self, index: int, value: object, reason: str) -> None:
        text = "null" if value is None else repr(value) if isinstance(value, str) else str(value)
        super().__init__(f"{text if len(text) <= 60 else text[:57] + '...'} {reason}")
        self.index = index

    def located(self, shape: Sequence[int]) -> LockstepError:
        """The error, with the value's place in an array of that shape."""
        place = ",".join(map(str, np.unravel_index(self.index, tuple(shape)))) if shape else ""
        return LockstepError(f"at [{place}], {self}" if place else str(self))


def numpy_type(name: str) -> np.dtype[Any]:
    if name == "string":
        return np.dtype(object)
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  It tells numpy of the narrow types.
    return np.dtype(name)


def is_missing(text: str) -> bool:
    return text.strip().lower() in _MISSING


def parse_number(text: str) -> int | float | None:
    """What the text spells, if it is a number or a truth value. A whole number never passes through a float."""
    word = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    if _WHOLE.fullmatch(word):
        return int(word) or (-0.0 if word.startswith("-") else 0)
    if _DECIMAL.fullmatch(word) or _NOT_FINITE.fullmatch(word):
        return float(word)
    return _WORDS.get(word)


def _whole_range(name: str) -> tuple[int, int] | None:
    """The least and the greatest value, for bool and the integer types."""
    if name == "bool":
        return 0, 1
    if "int" not in name:
        return None
    bits = int(name.rpartition("int")[2])
    return (0, 2**bits - 1) if name.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _beyond(name: str) -> str:
    if limits := _whole_range(name):
        return f"does not fit {name}, which holds {limits[0]} to {limits[1]}"
    return f"does not fit {name}"


def _refuse_first(bad: Array, shown: Any, reason: str) -> None:
    if bad.any():
        index = int(np.argmax(bad))
        raise Misfit(index, shown[index], reason)


def _to_floats(values: Array, name: str, shown: Any) -> Array:
    dtype = numpy_type(name)
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
        back = result if dtype.kind == "c" else result.astype(values.dtype)
        bad = (np.isfinite(values) != np.isfinite(back)) | (np.isnan(values) != np.isnan(back))
        if dtype.itemsize == 1:  # Some of these saturate, having no infinity.
            import ml_dtypes

            info = ml_dtypes.finfo(dtype)
            bad |= np.isfinite(values) & (np.abs(values) > float(info.max) * (1 + float(info.eps) / 2))
    _refuse_first(bad, shown, _beyond(name))
    return result


def _number(item: object, name: str) -> int | float | complex:
    """Raises ValueError with the reason."""
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, (int, float)) or (isinstance(item, complex) and "complex" in name):
        return item
    number = parse_number(item) if isinstance(item, str) else None
    if number is not None:
        if isinstance(number, float) and math.isinf(number) and "inf" not in str(item).lower():
            raise ValueError(_beyond(name))
        return number
    if item is None or (isinstance(item, str) and is_missing(item)):
        if _whole_range(name):
            raise ValueError(f"is a missing value, which {name} cannot hold")
        return math.nan
    if isinstance(item, (list, tuple, np.ndarray)):
        raise ValueError("is a list where a number should be: the lists differ in length or depth")
    if not isinstance(item, (str, complex)) and hasattr(item, "__float__"):
        return float(item)
    raise ValueError(f"is not a number, as {name} needs")


def _whole(number: Any, name: str, limits: tuple[int, int]) -> int:
    if isinstance(number, float) and not number.is_integer():
        raise ValueError(f"is not a whole number, as {name} needs")
    if not limits[0] <= number <= limits[1]:
        raise ValueError(_beyond(name))
    if isinstance(number, float) and abs(number) >= 2**53:
        raise ValueError("is a float, too large to have kept every digit: give it as a whole number")
    return int(number)


def _real(number: Any, name: str) -> Any:
    if not isinstance(number, int):
        return number
    if abs(number).bit_length() > 1023:
        raise ValueError(_beyond(name))
    if abs(number) < 2**64 and float(number) != number:  # Such as an identifier or a hash.
        raise ValueError(f"is a whole number whose last digits {name} would lose")
    return float(number)


def _natural_type(items: Sequence[Any]) -> str:
    """For a value whose type the model leaves open."""
    if items and all(isinstance(item, bool) for item in items):
        return "bool"
    if items and all(isinstance(item, int) for item in items):
        return "int64"
    words = (item for item in items if isinstance(item, str))
    return "string" if any(parse_number(word) is None and not is_missing(word) for word in words) else "float32"


def fit_items(items: Sequence[Any], name: str) -> Array:
    """A vector of the named type, from Python's numbers or from text. None and empty text are missing values."""
    name = name or _natural_type(items)
    if name == "string":
        for index, item in enumerate(items):
            if not isinstance(item, (str, bytes)):
                raise Misfit(index, item, "is not text, as a string tensor needs")
        return np.array(items, object)
    limits = _whole_range(name)
    kinds = set(map(type, items))
    if kinds == {float} and not limits:
        return _to_floats(np.array(items), name, items)
    if kinds == {int} and max(items) < 2**63 and min(items) >= -(2**63) and limits:
        return _fit_vector(np.array(items, np.int64), name)
    numbers: list[Any] = []
    try:
        for item in items:
            number = _number(item, name)
            numbers.append(_whole(number, name, limits) if limits else _real(number, name))
    except ValueError as error:
        raise Misfit(len(numbers), items[len(numbers)], str(error)) from None
    if limits:
        return np.array(numbers, np.int64 if limits[0] else np.uint64).astype(numpy_type(name))
    return _to_floats(np.array(numbers, complex if "complex" in name else float), name, items)


def fit_nested(value: object, name: str) -> Array:
    """An array of the named type, from a number or from nested lists."""
    try:
        cells = np.array(value, object)
    except ValueError:
        raise LockstepError("the lists differ in length or depth") from None
    items = [item[()] if isinstance(item, np.ndarray) else item for item in cells.ravel().tolist()]  # Of no axes.
    try:
        return fit_items(items, name).reshape(cells.shape)
    except Misfit as misfit:
        raise misfit.located(cells.shape) from None


def fit_array(array: Array, name: str) -> Array:
    """An array of numbers in the named type. Any other array stays as it is."""
    if name in ("", "string"):
        return array
    dtype = numpy_type(name)
    narrow = dtype.type.__module__ != "numpy"
    if array.dtype == dtype:
        return array
    if narrow and array.dtype == np.dtype(f"V{dtype.itemsize}"):  # How numpy saves a type that is not its own.
        return array.view(dtype)
    if array.dtype.type.__module__ == "ml_dtypes":
        array = array.astype(np.float32 if "float" in array.dtype.name else np.int16)
    if array.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        return array
    if narrow and "float" in name and array.dtype == np.dtype(f"u{dtype.itemsize}"):
        raise LockstepError(f"{array.dtype} could be numbers or the bits of {name}: save the values as float32")
    flat = array.ravel()
    try:
        return _fit_vector(flat, name).reshape(array.shape)
    except Misfit as misfit:
        raise misfit.located(array.shape) from None


def _fit_vector(flat: Array, name: str) -> Array:
    limits = _whole_range(name)
    if limits is None:
        if flat.dtype.kind in "iu" and flat.size and max(int(flat.max()), -int(flat.min())) > 2**53:
            return fit_items(flat.tolist(), name)
        return _to_floats(flat.astype(np.result_type(flat.dtype, np.float64), copy=False), name, flat)
    if flat.dtype.kind == "f":
        _refuse_first(~np.isfinite(flat) | (flat != np.floor(flat)), flat, f"is not a whole number, as {name} needs")
    for index in (int(flat.argmin()), int(flat.argmax())) if flat.size else ():
        if not limits[0] <= int(flat[index]) <= limits[1]:
            raise Misfit(index, flat[index], _beyond(name))
    if flat.dtype.kind == "f":
        exact_below = 2.0 ** (np.finfo(flat.dtype).nmant + 1)
        reason = f"is a {flat.dtype.name}, too large to have kept every digit: save it as {name}"
        _refuse_first(np.abs(flat) >= exact_below, flat, reason)
    result: Array = flat.astype(np.int64 if limits[0] else np.uint64).astype(numpy_type(name))
    return result
