"""Turns whatever names a model into one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, TypeAlias, TypeVar

from lockstep import _core
from lockstep._inputs.gathering import InputSource, inputs_beside
from lockstep._inputs.stated import stated_inputs
from lockstep._model import tarballs, text_forms
from lockstep._model.folders import model_in
from lockstep._model.paddle import models as paddle_models
from lockstep._model.sources import paddle_files
from lockstep._util.files import to_path
from lockstep._util.formats import format_of_file
from lockstep.errors import LockstepError

if TYPE_CHECKING:
    import onnx

# A path is that of a protobuf file, an archive, a file in one of ONNX's three forms of text, a test case, or a folder
# of one model.
ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | IO[bytes] | onnx.ModelProto | _core.Model"

_Read = TypeVar("_Read")
_OF_FRAMEWORKS = (".pt", ".pth", ".ckpt", ".safetensors", ".h5", ".keras", ".tflite", ".pkl", ".joblib")


def _read(path: str, load: Callable[[str], _Read], parse: Callable[[bytes, str], _Read]) -> _Read:
    """Has the engine load the file, or parse the message in it if it is in a form that only the onnx package reads."""
    try:
        if (message := text_forms.message_of_file(path)) is not None:
            return parse(message, path)
    except LockstepError as error:
        raise type(error)(f"{path}: {error}") from None
    return load(path)


def _binary(data: bytes) -> bytes:
    return text_forms.message_of(data) or data


def _contents(source: object) -> tuple[bytes, str]:
    """The bytes of a model that is not given by its path, and the file beside which its external data lies."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        return _binary(bytes(source)), ""
    if hasattr(source, "SerializeToString") and hasattr(source, "graph"):
        return source.SerializeToString(), ""
    if hasattr(source, "read"):
        data, name = source.read(), getattr(source, "name", None)
        file = os.path.abspath(name) if isinstance(name, str) and os.path.isfile(name) else ""
        return _binary(data.encode() if isinstance(data, str) else data), file
    raise TypeError(f"expected a model as a path, bytes, an open file or a ModelProto, not {type(source).__name__}")


@contextlib.contextmanager
def _with_advice(path: str) -> Iterator[None]:
    """Says what to do with a path that does not load, where its name tells what it is."""
    try:
        yield
    except LockstepError as error:
        suffix, advice = os.path.splitext(path)[1].lower(), None
        if os.path.isdir(path):
            advice = "`lockstep suite` checks a folder of models" if "holds neither" in str(error) else None
        elif os.path.exists(path) and suffix in _OF_FRAMEWORKS:
            advice = "Export the model to ONNX first"
        elif os.path.exists(path) and suffix in (".npz", ".npy", ".csv"):
            advice = "The model comes first, and its inputs after --inputs"
        if advice is None:
            raise
        raise type(error)(f"{error}\n{advice}.") from None


def to_model(
    source: ModelSource, *, inputs: InputSource = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> _core.Model:
    """The model in the engine's own form. This does not import onnx.

    A model in another format is converted. It needs `inputs` or `shapes`, unless its folder holds inputs or, like a
    Paddle program, it declares them.
    """
    if isinstance(source, _core.Model):
        return source
    if isinstance(source, (str, os.PathLike)):
        path = to_path(source)
        if files := paddle_files(path):
            return _from_paddle(files, inputs_beside(path) if inputs is None and not shapes else inputs, shapes)
        with _with_advice(path):
            format_name, files = tarballs.identify([path])
            if format_name == "onnx":
                return _read(model_in(path), _core.load_model, _core.parse_model)
        if inputs is None and not shapes:
            inputs = inputs_beside(path)
        with tarballs.unpacked(files, stated_inputs(inputs, shapes)) as (files, stated):
            return _core.import_model(format_name, files, inputs=stated)
    return _core.parse_model(*_contents(source))


def _from_paddle(files: list[str], inputs: InputSource, shapes: Mapping[str, Sequence[int]] | None) -> _core.Model:
    # The program declares its types, and the values are fitted to them as to an ONNX model's.
    stated = [(name, 0, sizes) for name, _, sizes in stated_inputs(inputs, shapes)]
    return paddle_models.import_model(files, _core.DEFAULT_OPSET, stated, dynamic_batch=True)[0]


def to_message(source: ModelSource) -> bytes:
    """The model as a serialised ModelProto that holds all its weights. Nothing else of it changes."""
    if isinstance(source, _core.Model):
        return source.serialize()
    if isinstance(source, (str, os.PathLike)):
        return _read(model_in(to_path(source)), _core.load_message, _core.parse_message)
    return _core.parse_message(*_contents(source))


def to_proto(source: ModelSource) -> onnx.ModelProto:
    """The model as a ModelProto: the source itself, if it is one."""
    import onnx

    return source if isinstance(source, onnx.ModelProto) else onnx.ModelProto.FromString(to_message(source))


def newer_opsets(model: _core.Model) -> list[str]:
    """A note for each of ONNX's own operator sets that the model imports in a version that this build lacks."""
    return [
        f"The model comes from a newer onnx: it has opset {version} of {domain or 'ai.onnx'}, and Lockstep knows those"
        f" up to {newest}. Upgrade Lockstep, or export the model with an older opset."
        for domain, version in model.opsets.items()
        if 0 < (newest := _core.newest_opset(domain)) < version
    ]


def plain_file(source: str | os.PathLike[str]) -> str | None:
    """The file of a model or of a test case, unless it is in a form that only Lockstep reads."""
    path = model_in(to_path(source))
    path = os.path.join(path, "model.onnx") if os.path.isdir(path) else path
    return os.path.abspath(path) if format_of_file(path) == "protobuf" else None
