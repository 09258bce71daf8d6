"""Turns whatever names a model into one."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, TypeAlias

from lockstep import _core
from lockstep.errors import LockstepError

if TYPE_CHECKING:
    import onnx

    from lockstep.inputs import InputSource

# A path is that of a protobuf file, an archive, a file in ONNX's text syntax or a test case's folder.
ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | IO[bytes] | onnx.ModelProto | _core.Model"


def to_path(path: str | os.PathLike[str]) -> str:
    """The path as the engine takes it."""
    text = os.fsdecode(path)
    if "\0" in text or text != text.encode(errors="replace").decode():
        raise LockstepError(f"the path {text!r} is not valid UTF-8 text")
    return text


def _contents(source: object) -> tuple[bytes, str]:
    """The bytes of a model that is not given by its path, and the folder of its external data."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(source), ""
    if hasattr(source, "SerializeToString") and hasattr(source, "graph"):
        return source.SerializeToString(), ""
    if hasattr(source, "read"):
        data, name = source.read(), getattr(source, "name", None)
        folder = os.path.dirname(os.path.abspath(name)) if isinstance(name, str) and os.path.isfile(name) else ""
        return data.encode() if isinstance(data, str) else data, folder
    raise TypeError(f"expected a model as a path, bytes, an open file or a ModelProto, not {type(source).__name__}")


def to_model(
    source: ModelSource, *, inputs: InputSource = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> _core.Model:
    """The model in the engine's own form. This does not import onnx.

    A model in another format is converted. It needs `inputs` or `shapes`, unless its folder holds inputs.
    """
    if isinstance(source, _core.Model):
        return source
    if isinstance(source, (str, os.PathLike)):
        path = to_path(source)
        format_name, files = _core.identify([path])
        if format_name == "onnx":
            return _core.load_model(path)
        from lockstep._foreign import load

        return load(path, format_name, files, inputs, shapes)
    return _core.parse_model(*_contents(source))


def to_message(source: ModelSource) -> bytes:
    """The model as a serialised ModelProto that holds all its weights. Nothing else of it changes."""
    if isinstance(source, _core.Model):
        return source.serialize()
    if isinstance(source, (str, os.PathLike)):
        return _core.load_message(to_path(source))
    return _core.parse_message(*_contents(source))


def to_proto(source: ModelSource) -> onnx.ModelProto:
    """The model as a ModelProto: the source itself, if it is one."""
    import onnx

    return source if isinstance(source, onnx.ModelProto) else onnx.ModelProto.FromString(to_message(source))
