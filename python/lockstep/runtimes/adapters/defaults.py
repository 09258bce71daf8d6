"""Feeds an input that has a default value, on a runtime that takes every default for a constant."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from lockstep.runtimes.base import AdapterError

_Loaded = TypeVar("_Loaded")


# This is also copied into reproducers.
def with_defaults(model: bytes | str, values: Mapping[str, Any]) -> bytes:
    """The model with these values in place of its defaults."""
    import onnx

    proto = onnx.load(model, format="protobuf") if isinstance(model, str) else onnx.load_from_string(model)
    weights = {weight.name: weight for weight in proto.graph.initializer}
    inputs = {info.name for info in proto.graph.input}
    for name, value in values.items():
        if name not in inputs or name not in weights:
            raise ValueError(f"the model has no input '{name}' with a tensor as its default")
        weights[name].CopyFrom(onnx.numpy_helper.from_array(value, name))
    return bytes(proto.SerializeToString())


def source() -> str:
    """That of `with_defaults`, without the annotations, which need imports."""
    return "def with_defaults(model, values):\n" + inspect.getsource(with_defaults).partition("\n")[2]


class Folding(Generic[_Loaded]):
    """Holds a loaded model, and loads it anew whenever other values are fed for its defaults."""

    def __init__(self, model: bytes | str, load: Callable[[bytes | str], _Loaded]) -> None:
        self._model = model
        self._load = load
        self._folded: dict[str, object] = {}
        self.loaded = load(model)

    def loaded_with(self, values: Mapping[str, Any]) -> _Loaded:
        marks: dict[str, object] = {name: _mark(np.asarray(value)) for name, value in values.items()}
        if marks != self._folded:
            try:
                model = with_defaults(self._model, values) if values else self._model
            except Exception as error:
                raise AdapterError(f"it cannot fold in {', '.join(map(repr, values))}: {error}") from error
            self.loaded, self._folded = self._load(model), marks
        return self.loaded


def _mark(array: np.ndarray[Any, Any]) -> object:
    return array.dtype, array.shape, array.tolist() if array.dtype.kind == "O" else array.tobytes()
