"""Files that state their own types: numpy's, safetensors, and ONNX's messages."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from typing import IO

import numpy as np

from lockstep import _core, limits
from lockstep._inputs.extras import optional_module
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.fitting import numpy_type
from lockstep._inputs.wanted import Wanted
from lockstep._util.arrays import Array
from lockstep._util.text import counted
from lockstep.errors import LockstepError

_IN_DATA_SET = re.compile(r"test_data_set_([0-9]{1,9})/(.+)", re.DOTALL)
PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib", ".pdtensor")
PICKLE_ADVICE = (
    "it is a pickle, which is never loaded, since that can run any code. Pass the tensors in Python, or save them with "
    "numpy.savez('inputs.npz', NAME=tensor.numpy()) or "
    "safetensors.torch.save_file({'NAME': tensor}, 'inputs.safetensors')"
)
_SAFETENSORS_TYPES = {
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}


def load_numpy(file: IO[bytes]) -> dict[str, Array]:
    """The arrays in an .npz file by name, or the one in an .npy file as "arr_0"."""
    try:
        loaded = np.load(file, allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            if any(entry.endswith("/data.pkl") for entry in loaded.zip.namelist()):  # As torch.save writes it.
                raise LockstepError(PICKLE_ADVICE)
            limits.check_expansion(loaded.zip, file.seek(0, os.SEEK_END), "the zip")
        arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded.items())
    except LockstepError:
        raise
    except Exception as error:  # numpy passes on whatever its parsers raise for a damaged file.
        damaged = isinstance(error, (zipfile.BadZipFile, zlib.error, EOFError))
        raise LockstepError("it is truncated or damaged" if damaged else str(error)) from None
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise LockstepError(f"it is a zip file, but its entry '{name}' is not an array that numpy saved")
    return arrays


def read_numpy(file: IO[bytes], wanted: Wanted) -> list[Feeds]:
    """One set, and any more that are under test_data_set_N/, as `lockstep run --output` writes them."""
    sets: dict[int, dict[str, Array]] = {}
    for name, array in load_numpy(file).items():
        later = None if name in wanted.whole.types else _IN_DATA_SET.fullmatch(name)
        sets.setdefault(int(later[1]) if later else 0, {})[later[2] if later else name] = array
    if missing := set(range(len(sets))) - sets.keys():  # The later sets would be paired with other inputs.
        raise LockstepError(f"it has test_data_set_{max(sets)}/, but nothing of set {min(missing)}")
    return [_fitted(sets[number], wanted) for number in sorted(sets)] or [{}]


def _fitted(arrays: dict[str, Array], wanted: Wanted) -> Feeds:
    """Arrays that have no names go by their order."""
    if arrays and list(arrays) == [f"arr_{i}" for i in range(len(arrays))] and not arrays.keys() & wanted.types.keys():
        if len(arrays) != len(wanted.required):
            raise wanted.needs_names(counted(len(arrays), "unnamed array"))
        arrays = dict(zip(wanted.required, arrays.values(), strict=True))
    return {name: wanted.fitted(name, array) for name, array in arrays.items()}


def read_safetensors(data: bytes, wanted: Wanted) -> Feeds:
    """The format has no unnamed tensors, so a lone one is a lone input under any name."""
    library = optional_module("safetensors", "safetensors")
    try:
        tensors = dict(sorted(library.deserialize(data)))  # Its loader for numpy lacks the narrow floats.
    except library.SafetensorError as error:
        raise LockstepError(f"it is truncated, damaged or not safetensors: {error}") from None
    if (
        len(tensors) == len(wanted.required) == 1
        and wanted.role == "input"
        and not tensors.keys() & wanted.types.keys()
    ):
        wanted.notes.append(f"The tensor '{min(tensors)}' was taken as '{wanted.required[0]}'.")
        tensors = {wanted.required[0]: tensors.popitem()[1]}
    values = {}
    for name, tensor in tensors.items():
        if tensor["dtype"] not in _SAFETENSORS_TYPES:
            raise LockstepError(f"its tensor '{name}' has the type {tensor['dtype']}, which is not read")
        array = np.frombuffer(tensor["data"], numpy_type(_SAFETENSORS_TYPES[tensor["dtype"]]))
        values[name] = wanted.fitted(name, array.reshape(tensor["shape"]))
    return values


def read_message(data: bytes, wanted: Wanted) -> Feeds:
    """The value in a TensorProto, or in the message for a sequence, a map or an optional."""
    name = _core.name_in_message(data)
    if name not in wanted.types and (wanted.types or not name):
        name = wanted.lone(f"a value named '{name}'" if name else "a value with no name")
    return {name: wanted.fitted(name, _core.parse_value(data, wanted.types.get(name, _core.ValueType())))}
