"""A model's inputs: read from files, or generated."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from lockstep import _core
from lockstep._loading import to_path
from lockstep._text import counted
from lockstep.errors import LockstepError
from lockstep.report import InputInfo

Feeds: TypeAlias = dict[str, Any]
# Values by name, several sets of them, or the path of an .npz file, a data set or a test case.
InputSource: TypeAlias = "Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | os.PathLike[str] | None"


@dataclass
class DataSets:
    """The inputs to run a model on, and what to tell the user of them."""

    feeds: list[Feeds]
    infos: list[InputInfo]
    notes: list[str] = field(default_factory=list)


def parse_shapes(flags: Iterable[str]) -> dict[str, list[int]]:
    """Reads `--shape` flags: NAME=1x3x8, NAME=1,3,8 or NAME=[1, 3, 8]."""
    shapes = {}
    for flag in flags:
        name, equals, sizes = flag.rpartition("=")
        bare = sizes.strip().strip("[]()").strip().rstrip(",")
        words = re.split(r"\s*[xX\N{MULTIPLICATION SIGN},]\s*", bare) if bare else []
        if not (name and equals and all(re.fullmatch(r"[0-9]{1,15}", word) for word in words)):
            raise LockstepError(f"--shape '{flag}' must be a name and whole sizes, such as input=1x3x224x224")
        shapes[name] = [int(word) for word in words]
    return shapes


def read_arrays(path: str | os.PathLike[str], names: Sequence[str]) -> Feeds:
    """The arrays in an .npz file by name, or the one in an .npy file. Unnamed ones take `names` in order."""
    try:
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"PK", b"\x93NUMPY")):
                raise ValueError("it is not an .npz or .npy file")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded.items())
    except OSError as error:
        raise LockstepError(f"{os.fspath(path)}: {error.strerror or error}") from None
    except Exception as error:  # numpy passes on whatever its parsers raise for a damaged file.
        damaged = isinstance(error, (zipfile.BadZipFile, zlib.error, EOFError))
        raise LockstepError(f"{os.fspath(path)}: {'it is truncated or damaged' if damaged else error}") from None
    if list(arrays) != [f"arr_{i}" for i in range(len(arrays))] or arrays.keys() & set(names):
        return arrays
    if len(arrays) != len(names):
        expected = ", ".join(f"'{name}'" for name in names)
        raise LockstepError(f"{os.fspath(path)} holds {counted(len(arrays), 'unnamed array')}; expected {expected}")
    return dict(zip(names, arrays.values(), strict=True))


def read_values(path: str | os.PathLike[str], model: _core.Model, *, outputs: bool = False) -> list[Feeds]:
    """The inputs, or the outputs, in a file, a data set's folder, or each data set of a test case."""
    if not os.path.isdir(path):
        return [read_arrays(path, model.output_names if outputs else model.required_input_names)]
    folders = _core.data_set_folders(to_path(path)) or [to_path(path)]
    sets = [_core.load_data_set(folder, model)[outputs] for folder in folders]
    if not any(sets) and (outputs or model.required_input_names):
        raise LockstepError(f"{os.fspath(path)} holds no {'output' if outputs else 'input'}_N.pb files")
    return sets


def inputs_beside(source: object) -> str | None:
    """The file of inputs in a model's folder, if the source is one."""
    if not isinstance(source, (str, os.PathLike)):
        return None
    path = os.path.join(source, "inputs.npz")
    return path if os.path.isfile(path) else None


def gather(
    model: _core.Model,
    inputs: InputSource = None,
    *,
    source: object = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    samples: int = 1,
    seed: int = 0,
) -> DataSets:
    """The given inputs, or else those of the test case that `source` names, or else generated ones."""
    if samples < 1 or not 0 <= seed < 2**63:
        raise LockstepError("the number of samples must be at least 1, and the seed must not be negative")
    is_case = isinstance(source, (str, os.PathLike)) and _core.data_set_folders(to_path(source))
    if inputs is None and is_case and not shapes and samples == 1:
        inputs = source  # type: ignore[assignment]
    if inputs is None and not shapes and samples == 1:
        inputs = inputs_beside(source)
    if inputs is None:
        return _generate(model, {name: list(sizes) for name, sizes in (shapes or {}).items()}, samples, seed)
    if shapes or samples != 1:
        raise LockstepError("shapes and samples are for generated inputs, but inputs are given")

    origin = f"{os.fspath(inputs)}: " if isinstance(inputs, (str, os.PathLike)) else ""
    sets = read_values(inputs, model) if isinstance(inputs, (str, os.PathLike)) else _as_sets(model, inputs)
    for feeds in sets:
        try:
            model.check_feeds(feeds)
        except LockstepError as error:
            raise LockstepError(f"{origin}{error}") from None
    return DataSets(sets, [_info(name, value, None) for name, value in sets[0].items()])


def _as_sets(model: _core.Model, inputs: Any) -> list[Feeds]:
    if isinstance(inputs, Mapping):
        return [dict(inputs)]
    items = list(inputs) if isinstance(inputs, (list, tuple)) else [inputs]
    if items and all(isinstance(item, Mapping) for item in items):
        return [dict(item) for item in items]
    names = model.required_input_names
    if len(items) != len(names):
        raise LockstepError(f"the model takes {counted(len(names), 'input')}, but got {len(items)}; give them by name")
    return [dict(zip(names, items, strict=True))]


def _generate(model: _core.Model, shapes: dict[str, list[int]], samples: int, seed: int) -> DataSets:
    made = [_core.generate_inputs(model, {}, shapes, seed + i) for i in range(samples)]
    feeds, choices, notes = made[0]
    infos = [_info(name, feeds[name], choices[name]) for name in model.required_input_names]
    return DataSets([feeds for feeds, _, _ in made], infos, notes)


def _info(name: str, value: Any, generated: str | None) -> InputInfo:
    if not isinstance(value, (np.ndarray, np.generic)):
        return InputInfo(name, "nothing" if value is None else type(value).__name__, None, generated)
    dtype = "string" if value.dtype.kind in "OUS" else value.dtype.name
    return InputInfo(name, f"{dtype}[{','.join(map(str, value.shape))}]", list(value.shape), generated)
