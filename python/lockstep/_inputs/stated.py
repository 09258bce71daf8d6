"""What the user states of the inputs of a model that is not ONNX, which itself says little or nothing of them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lockstep._inputs.files import TYPED_SUFFIXES, files_in, needs_model, read_files
from lockstep._inputs.gathering import LONE_INPUT, InputSource
from lockstep._inputs.given import Given
from lockstep._inputs.objects import plain
from lockstep._inputs.wanted import Wanted
from lockstep.errors import LockstepError

# A name, ONNX's number for the element type or 0, and the sizes if they are known, with -1 for any size.
Stated: TypeAlias = "tuple[str, int, list[int] | None]"

# In ONNX's order, from 1 on.
_TYPE_NAMES = "float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64".split()  # noqa: SIM905


def type_number(dtype: Any) -> int:
    """ONNX's number for a numpy type or its name."""
    name = dtype if isinstance(dtype, str) else "string" if np.dtype(dtype).kind in "OUS" else np.dtype(dtype).name
    if name not in _TYPE_NAMES:
        raise LockstepError(f"an input cannot have the type '{name}'; the types are {', '.join(_TYPE_NAMES)}")
    return _TYPE_NAMES.index(name) + 1


def stated_inputs(
    inputs: InputSource, shapes: Mapping[str, Sequence[int]] | None, types: Mapping[str, Any] | None = None
) -> list[Stated]:
    """What sample values, shapes and types tell of a model's inputs. The last two prevail."""
    if LONE_INPUT in (shapes or {}):
        raise LockstepError("a model that is not ONNX needs each shape with its input's name, as in --shape data=1x3x8")
    inputs = inputs.source if isinstance(inputs, Given) else inputs
    untyped: set[str] = set()
    if files := files_in(inputs, Wanted()):
        inputs = dict[str, Any]()
        for file in itertools.filterfalse(needs_model, files):
            values = read_files([file], Wanted()).sets[0]
            inputs |= values
            if file.suffix not in TYPED_SUFFIXES and not os.path.isdir(file.path):  # In text, 1 may well mean 1.0.
                untyped |= values.keys()
    elif isinstance(inputs, Sequence) and inputs:
        inputs = inputs[0]
    if inputs is not None and not isinstance(inputs, Mapping):
        raise LockstepError("the inputs of a model that is not ONNX must be given by name")
    arrays = {name: np.asarray(plain(value)) for name, value in (inputs or {}).items()}
    all_shapes = {**{name: array.shape for name, array in arrays.items()}, **(shapes or {})}
    all_types = {**{name: array.dtype for name, array in arrays.items() if name not in untyped}, **(types or {})}
    return [
        (
            name,
            type_number(all_types[name]) if name in all_types else 0,
            [int(size) for size in all_shapes[name]] if name in all_shapes else None,
        )
        for name in {**all_shapes, **all_types}
    ]
