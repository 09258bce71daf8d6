"""`lockstep.convert`."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lockstep import _core
from lockstep._convert.checks import Checker, Checks, ConversionVerdict
from lockstep._inputs.gathering import InputSource, inputs_beside
from lockstep._inputs.given import Prompt, given
from lockstep._inputs.preprocessing import PreprocessingOptions
from lockstep._inputs.sampling import Sampling
from lockstep._inputs.stated import stated_inputs
from lockstep._model import tarballs
from lockstep._model.loading import ModelSource, to_model, to_proto
from lockstep._model.paddle import models as paddle_models
from lockstep._model.sources import model_files, value_files
from lockstep._util.files import to_path
from lockstep._util.formats import format_of_file
from lockstep._util.outputs import current_outputs
from lockstep._util.text import printable
from lockstep.errors import LockstepError

if TYPE_CHECKING:
    import onnx
    from typing_extensions import Unpack


@dataclass
class Conversion:
    """The result of a conversion. `str(conversion)` is what the command line prints."""

    source_format: str
    target_format: str
    files: list[str]
    """The files that were written."""
    model: _core.Model
    """The ONNX side of the conversion, which `Evaluator` and `check` take."""
    checks: Checks

    @property
    def verdict(self) -> ConversionVerdict:
        """That of the gravest check, or `unchecked` if there was nothing to compare with."""
        return self.checks.verdict

    @property
    def exit_code(self) -> int:
        """What a command that made this conversion exits with."""
        return {"wrong": 1, "incomplete": 3}.get(self.verdict, 0)

    def to_proto(self) -> onnx.ModelProto:
        """The ONNX side of the conversion as a ModelProto."""
        return to_proto(self.model)

    def __str__(self) -> str:
        written = f": wrote {' and '.join(map(printable, self.files))}" if self.files else ""
        head = f"{self.verdict.upper()}  {self.source_format} to {self.target_format}{written}"
        return "\n".join([head, "", *(f"  {line}" for text in self.checks.lines() for line in text.splitlines())])


def convert(
    source: ModelSource | Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str] | None = None,
    *,
    to: str | None = None,
    opset: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    types: Mapping[str, Any] | None = None,
    inputs: InputSource = None,
    expected: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    dynamic_batch: bool = True,
    check: bool = True,
    seed: int = 0,
    quick: bool = False,
    thorough: bool = False,
    prompt: Prompt = None,
    **preprocessing: Unpack[PreprocessingOptions],
) -> Conversion:
    """Converts a model to ONNX or from it, and checks the result.

    Args:
        source: An ONNX model, or the files of another format in any order, or their folder.
        output: Where to write. A conversion to ONNX can do without.
        to: "onnx", the default for a source that is not ONNX, or the name of another format.
        opset: The opset of the ONNX that is written, from 13 up.
        shapes: The shapes of the inputs, with -1 for any size. Other formats do not record them.
        types: The element types of the inputs, where they are not what their first reader usually takes.
        inputs: Values by name, or their files, which give shapes and types and are used in the checks.
        expected: The right outputs for those inputs.
        dynamic_batch: Makes the first axis of the inputs dynamic where the model allows.
        check: Whether to run and compare the result.
        seed: The seed of the inputs that are generated for the checks where none are given.
        quick: Checks on one plain set of those, and not on a few.
        thorough: Checks on more.
        prompt, preprocessing: As for `check`.

    Raises:
        LockstepError: The source or an argument is invalid, or cannot be converted. Nothing has been written.
    """
    inputs = given(inputs, source, prompt, preprocessing)
    sampling = Sampling(seed=seed, quick=quick, thorough=thorough)
    source_format, files = _identify(source)
    if to is None and source_format == "onnx" and opset is None:
        raise LockstepError(f"the source is ONNX already; choose from {_choices()} with --to")
    target = to or "onnx"
    if target not in _core.format_names():
        raise LockstepError(f"there is no format '{target}'; choose from {_choices()}")
    if opset is not None and not 13 <= opset <= _core.newest_opset():
        raise LockstepError(f"the opset must be from 13 to {_core.newest_opset()}, not {opset}")
    if output is None and target != "onnx":
        raise LockstepError(f"a conversion to {target} needs an output path")
    if inputs is None and not shapes:
        inputs = inputs_beside(source[0] if isinstance(source, (list, tuple)) and len(source) == 1 else source)
    if expected is not None and (inputs is None or not check):
        raise LockstepError("expected outputs need the inputs that gave them, and the check: pass --inputs")

    paths = []
    if output is not None:
        paths = [to_path(output)] if target == "onnx" else _core.output_paths(target, to_path(output))
    with current_outputs(), contextlib.ExitStack() as stack:
        read = model_files([files, source]), value_files(inputs), value_files(expected, "output")
        claim_outputs(paths, target, itertools.chain(*read))
        stated = [] if source_format == "onnx" else stated_inputs(inputs, shapes, types)
        notes: list[str] = []
        if source_format == "onnx":
            model = to_model(files[0] if files else source)  # type: ignore[arg-type]
        elif source_format == "paddle":
            model, notes = paddle_models.import_model(
                files, opset or _core.DEFAULT_OPSET, stated, dynamic_batch=dynamic_batch
            )
        else:
            files, stated = stack.enter_context(tarballs.unpacked(files, stated))
            model = _core.import_model(
                source_format, files, opset=opset or _core.DEFAULT_OPSET, inputs=stated, dynamic_batch=dynamic_batch
            )
        result = _core.convert_opset(model, opset) if opset and source_format == target == "onnx" else model
        job = ConversionJob(
            source_format, files, target, paths, inputs=inputs, shapes=shapes, expected=expected, sampling=sampling
        )
        conversion = job.carry_out(model, result, check=check)
    conversion.checks.notes += notes
    return conversion


def claim_outputs(paths: list[str], target_format: str, read: Iterable[str]) -> None:
    """Raises unless a model in that format can be written to the paths, with none of the files that are read lost."""
    with current_outputs() as outputs:
        outputs.protect(read)
        for path in paths:
            outputs.claim_file(path, {"onnx": "an ONNX model", "caffe2": "a Caffe2 net"}.get(target_format))


@dataclass
class ConversionJob:
    """Where a model came from, where it goes, and what to check it with."""

    source_format: str
    source_files: list[str]
    target_format: str
    paths: list[str]
    inputs: InputSource = None
    shapes: Mapping[str, Sequence[int]] | None = None
    expected: Mapping[str, Any] | str | os.PathLike[str] | None = None
    sampling: Sampling = field(default_factory=Sampling)

    def carry_out(self, model: _core.Model, result: _core.Model, *, check: bool = True) -> Conversion:
        """Writes `result`, which is `model` unless its opset was changed. An error leaves nothing written."""
        with current_outputs() as outputs, outputs.staged(self.paths) as staged:
            if self.target_format != "onnx":
                _core.export_model(result, self.target_format, staged)
            elif staged:
                result.save(staged[0])
            checks = self._check(model, result, staged) if check else Checks(notes=["Not checked, as was asked."])
        return Conversion(self.source_format, self.target_format, self.paths, result, checks)

    def _check(self, model: _core.Model, result: _core.Model, written: list[str]) -> Checks:
        required = model.required_input_names
        shapes = {
            name: [1 if size < 0 else size for size in sizes]
            for name, sizes in (self.shapes or {}).items()
            if name in required or self.source_format == "onnx"
        }
        # The shapes of a foreign model's inputs went into the ONNX model, which claims the sizes that it leaves open.
        pinned = shapes if self.source_format == "onnx" else {}
        checker = Checker(model, self.inputs, shapes, pinned, self.sampling)
        if self.expected is not None:
            checker.with_expected(self.expected)
        if self.source_format != "onnx":
            checker.with_framework(self.source_format, self.source_files)
        if self.target_format != "onnx":
            if self.source_format != "onnx":
                checker.require_comparison(f"the way from {self.source_format} to ONNX")
            checker.with_round_trip(self.target_format, written)
            checker.with_framework(self.target_format, written, written=True)
        elif result is not model:
            checker.with_model("the model at its new opset", result)
        return checker.finish()


def _choices() -> str:
    return ", ".join(_core.format_names())


def _identify(source: Any) -> tuple[str, list[str]]:
    if isinstance(source, (str, os.PathLike)):
        source = [source]
    if not isinstance(source, (list, tuple)):
        return "onnx", []
    paths = [to_path(path) for path in source]
    if files := paddle_models.find_files(paths):
        return "paddle", files
    format_name, files = tarballs.identify(paths)
    if format_name == "onnx" and format_of_file(files[0]) != "protobuf":
        to_model(files[0])  # Says what is wrong with a file that is no model, before any complaint about the flags.
    return format_name, files
