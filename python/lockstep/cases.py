"""Test cases and archives."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, cast

from lockstep import _core
from lockstep._inputs.feeds import by_name
from lockstep._model.loading import ModelSource, to_message, to_model, to_proto
from lockstep._model.sources import model_files
from lockstep._util.files import to_path
from lockstep._util.outputs import current_outputs
from lockstep.errors import LockstepError

if TYPE_CHECKING:
    import onnx

__all__ = [
    "DataSet",
    "attach_functions",
    "export_as_test_case",
    "find_test_cases",
    "load_data_sets",
    "load_model",
    "load_test_case",
    "save_model",
]

_Model = TypeVar("_Model", bound="onnx.ModelProto | bytes")


class DataSet(NamedTuple):
    """Values by name, in the order of the graph. A sequence is a list, a map a dict, and an empty optional None."""

    inputs: dict[str, Any]
    outputs: dict[str, Any]


def _lists_data_sets(inputs: Any, model: _core.Model) -> bool:
    """Whether this is a list of dicts of inputs, rather than a list of inputs that are maps."""
    required = set(model.required_input_names)
    return (
        isinstance(inputs, (list, tuple))
        and len(inputs) > 0
        and all(isinstance(one, Mapping) and one.keys() & required for one in inputs)
    )


def export_as_test_case(
    model: ModelSource, inputs: Any, outputs: Any, name: str, dir: str | os.PathLike[str], *, append: bool = False
) -> str:
    """Writes `dir/test_<name>/`, with model.onnx and its data sets, and returns that path.

    `inputs` and `outputs` are each a dict by name, one bare array, or a list in the order of the graph, which may skip
    the inputs that have initializers. For several data sets, pass a list of dicts and a list of the outputs of each, or
    call this again with `append`. Otherwise the data sets that were there are replaced.
    """
    if any(separator in name for separator in "/\\"):
        raise LockstepError(f"the name {name!r} of a test case may not hold a path separator")
    folder = to_path(os.path.join(dir, f"test_{name}"))
    message = to_message(model)
    parsed = _core.parse_model(message)
    if not _lists_data_sets(inputs, parsed):
        inputs, outputs = [inputs], [outputs]
    elif not isinstance(outputs, (list, tuple)) or len(outputs) != len(inputs):
        raise LockstepError(f"with {len(inputs)} data sets of inputs, the outputs must be a list of as many")
    data_sets = [_core.load_data_set(path, parsed) for path in _core.data_set_folders(folder)] if append else []
    for fed, expected in zip(inputs, outputs, strict=True):
        named = by_name(fed, "input", parsed.required_input_names, parsed.input_names)
        data_sets.append((named, by_name(expected, "output", parsed.output_names, [])))
    _core.save_test_case(parsed, data_sets, folder, message)
    return folder


def load_test_case(dir: str | os.PathLike[str], data_set: int = 0) -> tuple[bytes, dict[str, Any], dict[str, Any]]:
    """The model's bytes, and the inputs and the outputs of one data set, by name."""
    message = to_message(dir)
    folders = _core.data_set_folders(to_path(dir))
    if not 0 <= data_set < len(folders):
        raise LockstepError(f"{os.fspath(dir)}: it has {len(folders)} data sets, so none with the number {data_set}")
    return message, *_core.load_data_set(folders[data_set], _core.parse_model(message))


def load_data_sets(dir: str | os.PathLike[str]) -> list[DataSet]:
    """All the data sets of a test case, in order."""
    model = to_model(dir)
    return [DataSet(*_core.load_data_set(path, model)) for path in _core.data_set_folders(to_path(dir))]


def find_test_cases(dir: str | os.PathLike[str]) -> list[str]:
    """The folders at any depth under `dir`, itself included, that hold model.onnx or a data set."""
    found = []
    for folder, subfolders, files in os.walk(dir):
        if "model.onnx" in files or any(name.startswith("test_data_set_") for name in subfolders):
            found.append(folder)
        subfolders[:] = [name for name in subfolders if not name.startswith(("test_data_set_", "."))]
    return sorted(found)


def save_model(
    model: ModelSource,
    path: str | os.PathLike[str],
    format: Literal["protobuf", "zip", "compressed_zip", "folder"] | None = None,
) -> None:
    """Saves a model. The last three formats hold `__MODEL_PROTO` and an entry for each weight.

    The default is "zip" for a path that ends in .zip, and otherwise "protobuf". It does not write over the files that
    the model is read from, and a failed write leaves the old files whole. A weight whose name cannot be that of a file
    stays in `__MODEL_PROTO`.
    """
    path, implied = to_path(path), format is None
    format = format or ("zip" if path.lower().endswith(".zip") else "protobuf")
    if format not in _core.Packing.__members__:
        raise LockstepError(f"the format is {format!r}, but must be one of {', '.join(_core.Packing.__members__)}")
    with current_outputs() as outputs:
        outputs.protect(model_files(model))
        if format == "folder":
            outputs.claim_folder(path)
            is_path = isinstance(model, (str, os.PathLike))
            for name in ("__MODEL_PROTO", *_core.value_names(to_model(model))[0]) if is_path else ():
                outputs.refuse_input(os.path.join(path, name))
            _save(model, path, _core.Packing[format])
            return
        outputs.claim_file(path, "an ONNX model" if implied and format == "protobuf" else None)
        with outputs.staged([path]) as (staged,):
            _save(model, staged, _core.Packing[format])


def _save(model: ModelSource, path: str, packing: _core.Packing) -> None:
    try:
        message = to_message(model)
    except LockstepError:
        if not isinstance(model, (str, os.PathLike)):
            raise
        # It may be too large for one message. Whatever else is wrong with it is raised again here.
        _core.save_packed(to_model(model), path, packing)
    else:
        _core.save_message(message, path, packing)


def load_model(source: ModelSource) -> onnx.ModelProto:
    """Loads a model, with its weights, from any of the formats of `save_model`, from text or from a test case."""
    return to_proto(source)


def attach_functions(model: _Model, functions: Iterable[Any], *, kernel_domains: Collection[str] = ()) -> _Model:
    """Adds the functions that the model calls, also from subgraphs and other functions, once each.

    A function is a FunctionProto or has `to_function_proto()`. Of several with one name, the newest that is not above
    the model's opset is taken. A ModelProto is changed in place and returned; bytes give new bytes.

    Raises LockstepError, naming each, if a node of a custom domain is left with no body. Name in `kernel_domains` the
    domains whose operators the runtime supplies.
    """
    from lockstep._model.functions import attach

    proto = to_proto(model)
    attach(proto, functions, kernel_domains)
    return cast("_Model", proto.SerializeToString() if isinstance(model, bytes) else proto)
