"""What a reader is to find in a file, and how rows of values become data sets."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.fitting import fit_array
from lockstep._inputs.preprocessing import Preprocessing
from lockstep._util.text import counted
from lockstep.errors import LimitError, LockstepError


class Rows(list[Any]):
    """A value for each row of a table, where the model takes one row at a time."""


@dataclass
class Reading:
    """The data sets in a file."""

    sets: list[Feeds]
    by_row: bool = False
    """Whether they are the rows of one table."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Reading:
        """One data set or, if a value comes in `Rows`, one for each row."""
        counts = {len(value) for value in values.values() if isinstance(value, Rows)}
        if not counts:
            return cls([dict(values)])
        count = max(counts)
        for name, value in values.items():
            has_rows = isinstance(value, Rows) or (isinstance(value, np.ndarray) and value.ndim > 0)
            if not has_rows or len(value) != count:
                raise LockstepError(f"the model takes one row at a time, but '{name}' does not have {count:,} rows too")
        rows = [{k: v[i] if isinstance(v, Rows) else v[i : i + 1] for k, v in values.items()} for i in range(count)]
        return cls(rows, by_row=count > 1)


@dataclass
class Wanted:
    """A model's inputs or its outputs. That of a model which declares none is empty."""

    types: dict[str, _core.ValueType] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    role: str = "input"
    notes: list[str] = field(default_factory=list)
    """What the readers did that the user should know of."""
    model: _core.Model | None = None
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    shapes: dict[str, list[int | None]] = field(default_factory=dict)
    """Those that the user gave."""
    seed: int = 0
    used: set[str] = field(default_factory=set)
    """The options that a reader has heeded, among them "shapes"."""
    _whole: Wanted | None = None

    @classmethod
    def inputs_of(cls, model: _core.Model) -> Wanted:
        return cls(_core.declared_types(model), model.required_input_names, model=model)

    @classmethod
    def outputs_of(cls, model: _core.Model) -> Wanted:
        """The intermediates may be given too."""
        exposed = _core.expose_all(model)
        return cls(_core.declared_types(exposed, outputs=True), model.output_names, "output", model=exposed)

    def only(self, name: str) -> Wanted:
        types = {name: self.types.get(name, _core.ValueType())}
        return dataclasses.replace(self, types=types, required=[name], _whole=self.whole)

    @property
    def whole(self) -> Wanted:
        """With all the values, also after `only`."""
        return self._whole or self

    @property
    def known_model(self) -> _core.Model:
        if self.model is None:
            raise LockstepError("a model that is not ONNX needs the shape of this input, as in --shape data=1x3x8")
        return self.model

    def known(self, name: str) -> str:
        """The name, if the model has it."""
        if self.types and name not in self.types:
            raise LockstepError(f"the model has no {self.role} '{name}'; it has {self.listed()}")
        return name

    def pin(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Takes the user's shapes, in which a negative size stays open."""
        for name, sizes in shapes.items():
            declared = self.type_of(self.known(name))
            shape = [None] * len(sizes) if declared.shape is None else declared.shape
            pairs = list(zip(shape, sizes, strict=False))
            if len(shape) != len(sizes) or any(size >= 0 and want not in (None, size) for want, size in pairs):
                raise LockstepError(f"the input '{name}' cannot have the shape {list(sizes)}, since it is {declared}")
            self.shapes[name] = [want if size < 0 else size for want, size in pairs]

    def shape_of(self, name: str) -> list[int | None] | None:
        return self.shapes.get(name, self.type_of(name).shape)

    def choose(self, candidates: list[str], data: str, needs: str) -> str:
        """The one input that can take the data."""
        if not candidates:
            raise LockstepError(f"{data} needs an input of {needs}, but the model takes {self.listed()}")
        if len(candidates) > 1:
            raise LockstepError(f"{data} could be '{candidates[0]}' or '{candidates[1]}': give it as NAME=FILE")
        return candidates[0]

    def fitted(self, name: str, value: Any) -> Any:
        """An input's array in the declared type and rank. A recorded output stays as it is, for the judge to see."""
        declared = self.type_of(name)
        if self.role != "input" or declared.kind != "tensor" or not isinstance(value, np.ndarray):
            return value
        with within(f"the input '{name}'"):
            result = fit_array(value, declared.dtype)
        if value.dtype.kind != "V" and result.dtype.name != value.dtype.name:
            self.notes.append(f"The input '{name}' was converted from {value.dtype.name} to {declared.dtype}.")
        missing = len(declared.shape or []) - value.ndim
        for before in range(missing, -1, -1) if missing > 0 else ():
            sizes = (*[1] * before, *value.shape, *[1] * (missing - before))
            # Only the batch may be an open axis that is left out, or the array could lie in several ways.
            shape = declared.shape or []
            added = shape[1:before] + shape[before + value.ndim :]
            if None not in added and all(want in (None, size) for want, size in zip(shape, sizes, strict=True)):
                self.notes.append(f"The input '{name}' was given axes of size 1, to be {declared}.")
                return result.reshape(sizes)
        return result

    def note_missing_text(self, name: str, count: int) -> None:
        self.notes.append(f"The {self.role} '{name}' has {counted(count, 'missing value')}, read as empty text.")

    def type_of(self, name: str) -> _core.ValueType:
        """That of an optional is the type of what it holds."""
        declared = self.types.get(name, _core.ValueType())
        return declared.element if declared.kind == "optional" else declared

    def lone(self, what: str) -> str:
        """The name that a value without one must have."""
        if len(self.required) != 1:
            raise self.needs_names(what)
        return self.required[0]

    def needs_names(self, what: str) -> LockstepError:
        if not self.types:
            return LockstepError(f"the inputs of a model that is not ONNX must be given by name, not as {what}")
        return LockstepError(f"it holds {what}, but the model's {self.role}s are {self.listed()}: give them by name")

    def listed(self) -> str:
        shown = [f"'{name}' ({self.types[name]})" for name in self.required[:12]]
        return ", ".join(shown + ["..."] * (len(self.required) > 12)) or "none"


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Puts the place in front of an error's message, unless it is empty."""
    try:
        yield
    except LockstepError as error:
        if not place:
            raise
        raise (LimitError if isinstance(error, LimitError) else LockstepError)(f"{place}: {error}") from None
