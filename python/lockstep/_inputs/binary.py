"""Files that state their own types: numpy's, and ONNX's messages."""

from __future__ import annotations

import os
import zipfile
import zlib
from typing import IO, Any

import numpy as np

from lockstep import _core, limits
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.fitting import fit_array
from lockstep._inputs.wanted import Wanted, within
from lockstep._util.text import counted
from lockstep.errors import LockstepError


def read_numpy(file: IO[bytes], wanted: Wanted) -> Feeds:
    """The arrays in an .npz file by name, or the one in an .npy file. Unnamed ones go by their order."""
    try:
        loaded = np.load(file, allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            limits.check_expansion(loaded.zip, os.fstat(file.fileno()).st_size, "the zip")
        arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded.items())
    except LockstepError:
        raise
    except Exception as error:  # numpy passes on whatever its parsers raise for a damaged file.
        damaged = isinstance(error, (zipfile.BadZipFile, zlib.error, EOFError))
        raise LockstepError("it is truncated or damaged" if damaged else str(error)) from None
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise LockstepError(f"it is a zip file, but its entry '{name}' is not an array that numpy saved")
    if arrays and list(arrays) == [f"arr_{i}" for i in range(len(arrays))] and not arrays.keys() & wanted.types.keys():
        if len(arrays) != len(wanted.required):
            raise wanted.needs_names(counted(len(arrays), "unnamed array"))
        arrays = dict(zip(wanted.required, arrays.values(), strict=True))
    return {name: _fitted(name, array, wanted) for name, array in arrays.items()}


def read_message(data: bytes, wanted: Wanted) -> Feeds:
    """The value in a TensorProto, or in the message for a sequence, a map or an optional."""
    name = _core.name_in_message(data)
    if name not in wanted.types and (wanted.types or not name):
        name = wanted.lone(f"a value named '{name}'" if name else "a value with no name")
    return {name: _fitted(name, _core.parse_value(data, wanted.types.get(name, _core.ValueType())), wanted)}


def _fitted(name: str, value: Any, wanted: Wanted) -> Any:
    # A recorded output of another type is for the judge to see.
    declared = wanted.type_of(name)
    if wanted.role != "input" or declared.kind != "tensor" or not isinstance(value, np.ndarray):
        return value
    with within(f"the input '{name}'"):
        result = fit_array(value, declared.dtype)
    if value.dtype.kind != "V" and result.dtype.name != value.dtype.name:
        wanted.notes.append(f"The input '{name}' was converted from {value.dtype.name} to {declared.dtype}.")
    return result
