"""Files of bare values, as trtexec and Qualcomm's tools keep them. The type and the shape are the model's."""

from __future__ import annotations

import math
import os
import re

import numpy as np

from lockstep._inputs.feeds import Feeds
from lockstep._inputs.fitting import fit_array, numpy_type
from lockstep._inputs.wanted import Wanted
from lockstep._util.arrays import Array
from lockstep._util.text import counted
from lockstep.errors import LockstepError

SUFFIXES = (".raw", ".bin")
_ENTRY = re.compile(r"\s*(?:(\S+?):=)?(\S.*?\.(?:raw|bin))(?:\s+|$)", re.IGNORECASE)


def read_raw(data: bytes, wanted: Wanted, *, maybe_float32: bool = False) -> Feeds:
    """Little-endian values in row-major order. One open size follows from the length."""
    name = wanted.lone("raw values with no name")
    declared, shape = wanted.type_of(name), wanted.shape_of(name)
    subject = f"the {wanted.role} '{name}' is {declared}"
    if (
        declared.kind != "tensor"
        or declared.dtype in ("", "string")
        or re.search(r"(int|float)[246]($|e)", declared.dtype)
    ):
        raise LockstepError(f"a raw file holds numbers of whole bytes, but {subject}")
    if shape is None or shape.count(None) > 1:
        advice = f"pass --shape {name}=DIMS" if wanted.role == "input" else "save it as .npy"
        raise LockstepError(f"a raw file does not state its shape, and {subject}: {advice}")
    wanted.used.add("shapes")
    dtype, count = numpy_type(declared.dtype), math.prod(1 if size is None else size for size in shape)
    step, sizes = count * dtype.itemsize, [-1 if size is None else size for size in shape]

    def fills(size: int) -> bool:
        return bool(data and size) and len(data) % size == 0 if None in shape else len(data) == size

    if maybe_float32 and dtype != np.float32 and fills(count * 4):
        floats = np.frombuffer(data, "<f4")
        if not fills(step) or (dtype.kind in "iub" and _are_whole(floats)):
            wanted.notes.append(f"Raw values for '{name}' were read as float32, and converted to {declared.dtype}.")
            return {name: fit_array(floats.reshape(sizes), declared.dtype)}
    if not fills(step):
        pinned = f", given as {'x'.join(map(str, sizes))}" * (name in wanted.shapes)
        others = {1: "8-bit", 2: "16-bit", 4: "32-bit", 8: "64-bit"}.get(len(data) / count if count else 0)  # type: ignore[arg-type]
        hint = f"; it is as long as {others} values would be" if others and None not in shape else ""
        raise LockstepError(
            f"it has {counted(len(data), 'byte')}, but {subject}{pinned}, "
            f"which takes {'a multiple of ' * (None in shape)}{step:,}{hint}"
        )
    stored = np.frombuffer(data, np.uint8 if dtype.kind == "b" else dtype).reshape(sizes)
    values = fit_array(stored, declared.dtype).copy()
    wanted.notes.append(f"Raw values for '{name}' were read as {declared.dtype}[{','.join(map(str, values.shape))}].")
    return {name: values}


def _are_whole(floats: Array) -> bool:
    """The bits of ordinary integers read as tiny fractions or as NaN, and never as whole numbers other than 0."""
    with np.errstate(invalid="ignore"):
        return bool(floats.any() and (np.abs(floats) <= 2**24).all() and (floats == np.rint(floats)).all())


def input_list(text: str, folder: str) -> list[list[tuple[str | None, str]]]:
    """For each line of Qualcomm's list of inputs, its names and paths. Empty if the text is no such list."""
    sets = []
    for line in text.splitlines():
        if line.strip()[:1] in ("", "#", "%"):  # These name the outputs.
            continue
        if not line.rstrip().lower().endswith(SUFFIXES):
            return []
        entries = [(name or None, path, os.path.join(folder, path)) for name, path in _ENTRY.findall(line)]
        # The tools read from the current folder, but a list travels with its files.
        sets.append([(name, path if os.path.exists(path) else beside) for name, path, beside in entries])
    return sets
