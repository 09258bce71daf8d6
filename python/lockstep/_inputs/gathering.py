"""A model's inputs: read from files, or generated."""

from __future__ import annotations

import contextlib
import difflib
import operator
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from lockstep import _core
from lockstep._inputs.feeds import Feeds, InputInfo
from lockstep._inputs.files import files_in, read_files
from lockstep._inputs.given import Given, given
from lockstep._inputs.objects import is_data_frame, read_data_frame, typed
from lockstep._inputs.reading import read_given
from lockstep._inputs.wanted import Wanted, within
from lockstep._util.files import to_path
from lockstep.errors import LockstepError

# Values or files by name, several sets of them, or the paths of files, data sets or a test case.
InputSource: TypeAlias = "Mapping[str, Any] | Iterable[Any] | str | os.PathLike[str] | Given | None"

LONE_INPUT = ""
"""Among shapes, stands for the name of a model's only input."""


@dataclass
class DataSets:
    """The inputs to run a model on, and what to tell the user of them."""

    feeds: list[Feeds]
    infos: list[InputInfo]
    notes: list[str] = field(default_factory=list)
    by_row: bool = False
    """Whether the sets are the rows of one table, which the model takes one at a time."""
    completed: bool = False
    """Whether they are images, text or sound, with masks and an empty state filled in."""


def parse_shapes(flags: Iterable[str]) -> dict[str, list[int]]:
    """Reads `--shape` flags: NAME=1x3x8, NAME=1,3,8 or NAME=[1, 3, 8]. The only input needs no name."""
    shapes: dict[str, list[int]] = {}
    for flag in flags:
        name, equals, text = flag.rpartition("=")
        bare = text.strip().strip("[]()").strip().rstrip(",")
        words = re.split(r"\s*[xX*\N{MULTIPLICATION SIGN},]\s*|\s+", bare) if bare else []
        if not (name if equals else words) or not all(re.fullmatch(r"[0-9]{1,15}", word) for word in words):
            raise LockstepError(f"--shape '{flag}' must be a name and whole sizes, such as input=1x3x224x224")
        sizes = [int(word) for word in words]
        if shapes.setdefault(name, sizes) != sizes:
            raise LockstepError(f"--shape '{flag}' is the second shape for that input")
    return shapes


def read_values(source: InputSource, model: _core.Model, *, outputs: bool = False) -> list[Feeds]:
    """The inputs, or the outputs, in files, a data set's folder, or each data set of a test case."""
    wanted = Wanted.outputs_of(model) if outputs else Wanted.inputs_of(model)
    files = files_in(source, wanted)
    if files is None:
        raise LockstepError(f"there is no file {source}")
    return read_files(files, wanted).sets


def gather_recordings(model: _core.Model, outputs: Any) -> tuple[list[Feeds], list[str]]:
    """The sets of recorded values, each of which holds any of the outputs and intermediates, and notes on them."""
    wanted = Wanted.outputs_of(model)
    files = files_in(outputs, wanted)
    if files:
        sets = read_files(files, wanted).sets
    elif is_data_frame(outputs):
        sets = read_data_frame(outputs, wanted).sets
    else:
        sets = [{k: typed(k, v, wanted) for k, v in one.items()} for one in _recorded_sets(outputs, wanted)]
    with within(", ".join(file.path for file in files)) if files else contextlib.nullcontext():
        for number, values in enumerate(sets):
            _check_recorded_names(values, wanted, f"set {number} of the recording" if sets[1:] else "the recording")
    return sets, list(dict.fromkeys(wanted.notes))


def _recorded_sets(outputs: Any, wanted: Wanted) -> list[Feeds]:
    if isinstance(outputs, Mapping):
        return [dict(outputs)]
    if not isinstance(outputs, Collection) or getattr(outputs, "ndim", 1) == 0:
        raise LockstepError(f"outputs must be values by name, a list or files, not {type(outputs).__name__}")
    if all(isinstance(item, Mapping) for item in outputs):
        return [dict(item) for item in outputs] or [{}]
    names = wanted.required if len(outputs) == len(wanted.required) else list(wanted.types)
    if len(outputs) != len(names):
        raise LockstepError(
            f"the model has {len(wanted.required)} outputs, but {len(outputs)} are given; give them by name"
        )
    return [dict(zip(names, outputs, strict=True))]


def _check_recorded_names(values: Feeds, wanted: Wanted, subject: str) -> None:
    """An unknown name is an error even beside known ones: its tensor would go unjudged for a slip of the pen."""
    unknown = [str(name) for name in values if name not in wanted.types]
    close = difflib.get_close_matches(unknown[0], wanted.types.keys() - values.keys(), n=1) if unknown else []
    guess = f" Did you mean '{close[0]}'?" if close else ""
    if len(unknown) == len(values):
        held = f", only {', '.join(map(repr, unknown[:5]))}{', ...' * (len(unknown) > 5)}" if unknown else ""
        raise LockstepError(
            f"{subject} holds nothing that a node of the model computes{held}; "
            f"the outputs are {wanted.listed()}.{guess}"
        )
    if unknown:
        raise LockstepError(f"{subject} holds '{unknown[0]}', which no node of the model computes.{guess}")


def inputs_beside(source: object) -> str | None:
    """The file of inputs in a model's folder, if the source is one."""
    if not isinstance(source, (str, os.PathLike)):
        return None
    path = os.path.join(source, "inputs.npz")
    return path if os.path.isfile(path) else None


def stored_inputs(source: object) -> InputSource:
    """Those of the test case or the model's folder that the source names, if it has any."""
    if isinstance(source, (str, os.PathLike)) and _core.data_set_folders(to_path(source)):
        return source
    return inputs_beside(source)


def gather(
    model: _core.Model,
    inputs: InputSource = None,
    *,
    source: object = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    seed: int = 0,
) -> DataSets:
    """The given inputs, or else those of the test case that `source` names, or else one plain set that is generated."""
    if not 0 <= seed < 2**63:
        raise LockstepError("the seed must not be negative")
    if inputs is None and not shapes:
        inputs = stored_inputs(source)
    if inputs is None:
        feeds, choices, notes = _core.generate_inputs(model, {}, checked_shapes(model, shapes), seed)
        return DataSets([feeds], [describe(n, feeds[n], choices[n]) for n in model.required_input_names], notes)
    source_of_values = given(inputs, source)
    assert source_of_values is not None
    read = read_given(model, source_of_values, checked_shapes(model, shapes), seed)
    infos = [describe(name, value, read.generated.get(name)) for name, value in read.sets[0].items()]
    return DataSets(read.sets, infos, read.notes, read.by_row, read.completed)


def checked_shapes(model: _core.Model, stated: Any) -> dict[str, list[int]]:
    """Each by its input's name."""
    try:
        shapes = {name: [operator.index(size) for size in sizes] for name, sizes in (stated or {}).items()}
    except (TypeError, AttributeError):
        raise LockstepError(f"shapes must be whole sizes by name, as in {{'x': [1, 3, 8]}}, not {stated!r}") from None
    if LONE_INPUT in shapes:
        if len(model.required_input_names) != 1 or len(shapes) != 1:
            inputs = Wanted.inputs_of(model).listed()
            raise LockstepError(f"a shape needs its input's name, as in --shape NAME=1x3x8; the model takes {inputs}")
        return {model.required_input_names[0]: shapes[LONE_INPUT]}
    return shapes


def describe(name: str, value: Any, generated: str | None) -> InputInfo:
    if not isinstance(value, (np.ndarray, np.generic)):
        return InputInfo(name, "nothing" if value is None else type(value).__name__, None, generated)
    dtype = "string" if value.dtype.kind in "OUS" else value.dtype.name
    return InputInfo(name, f"{dtype}[{','.join(map(str, value.shape))}]", list(value.shape), generated)
