"""What a reader is to find in a file, and how rows of values become data sets."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._inputs.feeds import Feeds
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

    @classmethod
    def inputs_of(cls, model: _core.Model) -> Wanted:
        return cls(_core.declared_types(model), model.required_input_names)

    @classmethod
    def outputs_of(cls, model: _core.Model) -> Wanted:
        """The intermediates may be given too."""
        return cls(_core.declared_types(_core.expose_all(model), outputs=True), model.output_names, "output")

    def only(self, name: str) -> Wanted:
        return dataclasses.replace(self, types={name: self.types.get(name, _core.ValueType())}, required=[name])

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
    """Puts the place in front of an error's message."""
    try:
        yield
    except LockstepError as error:
        raise (LimitError if isinstance(error, LimitError) else LockstepError)(f"{place}: {error}") from None
