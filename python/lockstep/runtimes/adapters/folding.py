"""Feeds an input that has a default value, on a runtime that takes every default for a constant."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from lockstep.runtimes.adapters.defaults import load_proto, marks_of, with_defaults
from lockstep.runtimes.base import AdapterError

_Loaded = TypeVar("_Loaded")


def source() -> str:
    """That of `with_defaults` and of what it calls, for a reproducer that has imported `Any`."""
    return "\n\n".join([inspect.getsource(load_proto), inspect.getsource(with_defaults)])


class Folding(Generic[_Loaded]):
    """Holds a loaded model, and loads it anew whenever other values are fed for its defaults."""

    def __init__(self, model: bytes | str, load: Callable[[bytes | str], _Loaded]) -> None:
        self._model = model
        self._load = load
        self._folded = marks_of({})
        self.loaded = load(model)

    def loaded_with(self, values: Mapping[str, Any]) -> _Loaded:
        marks = marks_of(values)
        if marks != self._folded:
            try:
                model = with_defaults(self._model, values) if values else self._model
            except Exception as error:
                raise AdapterError(f"it cannot fold in {', '.join(map(repr, values))}: {error}") from error
            self.loaded, self._folded = self._load(model), marks
        return self.loaded
