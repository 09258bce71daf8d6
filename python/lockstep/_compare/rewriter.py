"""Has ONNX Runtime's tools rewrite a model, runs what they make, and writes it."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lockstep import _core
from lockstep._inputs.feeds import Feeds
from lockstep._process.remote import RemoteFunction
from lockstep._util.outputs import current_outputs
from lockstep.errors import LimitError, LockstepError
from lockstep.runtimes.base import RuntimeFailure
from lockstep.runtimes.resolving import resolve

_TOOL_SECONDS = 3600
_TOOLS = {"static": "quantize_static", "dynamic": "quantize_dynamic", "weights": "MatMulNBitsQuantizer"}

Values = list[dict[str, Any]]
"""The outputs by name, for each set of inputs."""


class UnusableError(Exception):
    """A rewritten model is invalid, does not run, or is not accurate enough."""


class Rewriter:
    """The tools get a copy of the model, since they write beside their input. Its nodes must have names."""

    def __init__(self, model: _core.Model, label: str) -> None:
        self._model, self._label = model, label
        self.default_op_types: list[str] = []
        """What the last tool quantises unless it is told otherwise."""

    def __enter__(self) -> Rewriter:
        with contextlib.ExitStack() as stack:
            self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="lockstep-"))
            self._child = stack.enter_context(RemoteFunction("lockstep._compare.run_rewriter", None))
            self._runtime = stack.enter_context(resolve("onnxruntime"))
            self._source = os.path.join(self._folder, "original.onnx")
            self._model.save(self._source)
            self._stack = stack.pop_all()
        self._is_large = len(os.listdir(self._folder)) > 1
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def rewritten(self, tool: str, options: Mapping[str, Any], calibration: Sequence[Feeds] = ()) -> _core.Model:
        with self._scratch_file() as target:
            try:
                arguments = self._source, target, dict(options), list(calibration), self._is_large
                self.default_op_types = self._child(tool, *arguments, timeout=_TOOL_SECONDS)
                return _core.load_model(target)  # It maps its weights, and a mapping outlives its file.
            except LimitError:
                raise
            except LockstepError as error:
                name = _TOOLS.get(tool, "convert_float_to_float16")
                cause = str(error).replace(self._source, self._label).replace(self._folder + os.sep, "")
                raise LockstepError(f"ONNX Runtime's {name} fails on {self._label}: {cause}") from None

    def run(self, model: _core.Model, sets: Sequence[Feeds]) -> Values:
        """On ONNX Runtime, with its default settings."""
        with self._scratch_file() as path:
            model.save(path)
            return self._run_file(path, sets)

    def write(
        self, model: _core.Model, path: str, sets: Sequence[Feeds], judge: Callable[[Values, Values], None]
    ) -> None:
        """`judge` gets the file's outputs on our engine and on ONNX Runtime. If it raises, nothing is written."""
        with current_outputs() as outputs, outputs.staged([path]) as (staged,):
            model.save(staged)
            written = _core.load_model(staged)
            breach = _core.breach_of_standard(written)
            if breach and not _core.breach_of_standard(self._model):
                raise UnusableError(f"it is not valid ONNX: {' '.join(breach.split())}")
            judge(self._run_as_written(written, sets), self._run_file(staged, sets))

    @contextlib.contextmanager
    def _scratch_file(self) -> Iterator[str]:
        """Beside the original, whose weights a tool may leave where they are."""
        before = set(os.listdir(self._folder))
        try:
            yield os.path.join(self._folder, "rewritten.onnx")
        finally:
            for name in set(os.listdir(self._folder)) - before:
                os.remove(os.path.join(self._folder, name))

    def _run_file(self, path: str, sets: Sequence[Feeds]) -> Values:
        try:
            with self._runtime.prepare(path) as session:
                return [self._by_name(session.run(feeds)) for feeds in sets]
        except RuntimeFailure as failure:
            raise UnusableError(f"ONNX Runtime cannot run it: {failure.message.replace(path, 'it')}") from None

    def _run_as_written(self, model: _core.Model, sets: Sequence[Feeds]) -> Values:
        try:
            engine = _core.Engine(model, optimize=False)
            return [self._by_name(engine.run(feeds)) for feeds in sets]
        except LimitError:
            raise
        except LockstepError as error:
            raise UnusableError(f"it does not run: {error}") from None

    def _by_name(self, outputs: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._model.output_names, outputs, strict=True))
