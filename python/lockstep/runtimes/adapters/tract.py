"""Sonos's tract."""

from __future__ import annotations

import contextlib
import inspect
import tempfile
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import tract

from lockstep._process.values import NARROW_BITS, name_of
from lockstep.runtimes.adapters import folding
from lockstep.runtimes.base import AdapterError, Runtime, Session


# The next four functions are also copied into reproducers.
def load(model: Any) -> Any:
    if isinstance(model, str):
        return tract.onnx().load(model)
    # tract reads only files. This one has no name, so nothing is left behind if the process is killed.
    with tempfile.TemporaryFile() as file:
        file.write(model)
        file.seek(0)
        return tract.onnx().load(f"/dev/fd/{file.fileno()}")


def plan(model: Any, inputs: list[Any]) -> Any:
    """Compiles the model for the shapes of these inputs, or for those that it declares if there are none."""
    for index, x in enumerate(inputs):
        element = "bool" if x.dtype.kind == "b" else f"{x.dtype.kind}{x.dtype.itemsize * 8}"
        model.set_input_fact(index, ",".join([*map(str, x.shape), element]))
    for index in range(model.output_count() if inputs else 0):
        model.set_output_fact(index, None)
    return model.into_model().into_runnable()


def to_array(tensor: Any) -> Any:
    try:
        return tensor.to_numpy()
    except tract.TractError:  # Sizes have a type of their own.
        return tensor.convert_to(tract.DatumType.I64).to_numpy()


def execute(runnable: Any, inputs: list[Any]) -> list[Any]:
    return [to_array(output) for output in runnable.run(inputs)]


def _checked(name: str, value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or name_of(value.dtype) in NARROW_BITS:
        raise AdapterError(f"the input '{name}' is of a type that tract's Python API does not take")
    return value


class _Loaded:
    """Where tract cannot work with the declared shapes, it is given the real ones, as its own messages advise."""

    def __init__(self, model: bytes | str) -> None:
        self._model = model
        loaded = load(model)
        self.names = [loaded.input_name(index) for index in range(loaded.input_count())]
        self._shapes: list[tuple[int, ...]] | None = None
        try:
            self._runnable = plan(loaded, [])
        except tract.TractError:
            self._runnable = None

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        inputs = [_checked(name, feeds[name]) for name in self.names]
        shapes = [x.shape for x in inputs]
        if self._runnable is not None and self._shapes is None:
            with contextlib.suppress(tract.TractError):
                return execute(self._runnable, inputs)
        if self._shapes != shapes:
            self._runnable, self._shapes = plan(load(self._model), inputs), shapes
        return execute(self._runnable, inputs)


class _TractSession(Session):
    def __init__(self, model: bytes | str) -> None:
        self._folding = folding.Folding(model, _Loaded)

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        names = self._folding.loaded.names
        return self._folding.loaded_with({name: feeds[name] for name in feeds if name not in names}).run(feeds)


_RUN_SOURCE = """\
model = load(model_path)
names = [model.input_name(index) for index in range(model.input_count())]
fed = {name: value for name, value in feeds.items() if name not in names}
source = with_defaults(model_path, fed) if fed else model_path
inputs = [feeds[name] for name in names]
try:
    return execute(plan(load(source), []), inputs)
except tract.TractError:
    return execute(plan(load(source), inputs), inputs)
"""


class Tract(Runtime):
    """Its Python API always optimises."""

    can_disable_optimization = False

    def __init__(self) -> None:
        if not hasattr(tract.InferenceModel, "into_model"):
            raise ImportError(f"tract {tract.version()} is too old: Lockstep needs 0.23 or later")

    def version(self) -> str:
        return str(tract.version())

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        return _TractSession(model)

    def repro_source(self, *, optimize: bool) -> str:
        helpers = [inspect.getsource(function) for function in (load, plan, to_array, execute)]
        body = "\n".join(
            ["import tempfile\nfrom typing import Any\n", "import tract\n", *helpers, folding.source(), _RUN_SOURCE]
        )
        return "def run(model_path, feeds):\n" + textwrap.indent(body, "    ")
