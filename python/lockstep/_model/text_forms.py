"""Models as `onnx.save` writes them to a .textproto or a .json file. The engine reads neither, and gets the message."""

from __future__ import annotations

import codecs
import json
import os
import re

from lockstep import limits
from lockstep._util.text import printable
from lockstep.errors import LimitError, LockstepError

SUFFIXES = (".textproto", ".txtpb", ".pbtxt", ".prototxt", ".json", ".onnxjson")

_HEAD_BYTES = 1 << 16
_LONGEST_CAUSE = 300  # It quotes the line, which may be the whole file.
# The fields of a ModelProto. JSON may also have them in camel case.
_FIELD = (
    "ir_?version|opset_?import|producer_?name|producer_?version|domain|model_?version|doc_?string|graph"
    "|metadata_?props|training_?info|functions|configuration"
)
_OPENING = re.compile(rf'\s*(?:\{{\s*"(?P<json>{_FIELD})"\s*:|(?:#.*\n\s*)*(?P<text>{_FIELD})\s*[:{{<])', re.I)
_LOCATION = re.compile(r'''key"?\s*:\s*"location"[\s,;]*"?value"?\s*:\s*"((?:[^"\\\n]|\\.){1,4096})"''')


def _decoded(data: bytes, errors: str) -> str:
    """It may have a byte order mark, or be UTF-16, as a redirection in PowerShell leaves it."""
    return data.decode(json.detect_encoding(data), errors)


def _opening(data: bytes) -> re.Match[str] | None:
    return _OPENING.match(_decoded(data[:_HEAD_BYTES], "replace"))


def _opening_of_file(path: str) -> re.Match[str] | None:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with open(path, "rb") as file:
        return _opening(file.read(_HEAD_BYTES))


def is_one(path: str) -> bool:
    return _opening_of_file(path) is not None


def is_surely_one(path: str) -> bool:
    """For a file that nobody has named. It opens with the IR version, as onnx writes it and no other file does."""
    opening = _opening_of_file(path)
    return opening is not None and opening[opening.lastindex or 0].lower().startswith("ir")


def external_data(path: str) -> list[str]:
    """The locations that such a file names. It is not parsed, which is slow."""
    if not (opening := _opening_of_file(path)):
        return []
    with open(path, "rb") as file:
        literals = _LOCATION.findall(_decoded(file.read(), "replace"))
    try:
        if opening["json"]:
            return [json.loads(f'"{literal}"') for literal in literals]
        return [os.fsdecode(codecs.escape_decode(literal.encode())[0]) for literal in literals]
    except ValueError:  # Loading it will say what is wrong.
        return []


def message_of_file(path: str) -> bytes | None:
    """The serialised ModelProto, or None for a file of any other kind."""
    if not is_one(path):
        return None
    with open(path, "rb") as file:
        return message_of(file.read())


def message_of(data: bytes) -> bytes | None:
    if not (opening := _opening(data)):
        return None
    import onnx
    from google.protobuf import json_format, message, text_format

    model = onnx.ModelProto()
    try:
        text = _decoded(data, "strict")
        if opening["json"]:
            # A subgraph takes three messages, and the rest is for what the innermost holds. The engine counts exactly.
            json_format.Parse(text, model, max_recursion_depth=3 * limits.current().max_depth + 12)
        else:
            text_format.Parse(text, model)
        return bytes(model.SerializeToString())
    except (json_format.Error, text_format.Error, message.Error, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split("\n Available Fields")[0].split())
        if "recursion" in cause:
            raise LimitError(
                "it nests too deeply for protobuf's readers of text or for --max-depth; save it as .onnx"
            ) from None
        if len(cause) > _LONGEST_CAUSE:
            cause = f"{cause[: _LONGEST_CAUSE // 2]} ... {cause[-_LONGEST_CAUSE // 2 :]}"
        form = "JSON" if opening["json"] else "protobuf's text format"
        # The names of fields are those of the installed package, which may be older than the one that wrote them.
        raise LockstepError(
            f"onnx {onnx.__version__} cannot read it as a model in {form}: {printable(cause)}"
        ) from None
