"""Test cases and archives."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, cast

from lockstep import _core
from lockstep._inputs.feeds import by_name
from lockstep._model.loading import ModelSource, to_message, to_model, to_proto
from lockstep._model.sources import model_files
from lockstep._util.files import replacing, to_path, writing
from lockstep._util.outputs import current_outputs
from lockstep._util.text import printable
from lockstep.errors import LockstepError

if TYPE_CHECKING:
    import onnx

__all__ = [
    "DataSet",
    "attach_functions",
    "export_as_test_case",
    "export_data",
    "find_test_cases",
    "load_data_sets",
    "load_model",
    "load_test_case",
    "save_model",
]

_Model = TypeVar("_Model", bound="onnx.ModelProto | bytes")
_MISSING: Any = object()  # None is a value: an empty optional.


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


def _one_of(**spellings: Any) -> Any:
    """The value of a required argument, under whichever of its names it came."""
    given = [value for value in spellings.values() if value is not _MISSING]
    if len(given) != 1:
        raise TypeError(f"the argument {' or '.join(map(repr, spellings))} is {'given twice' if given else 'missing'}")
    return given[0]


def export_as_test_case(
    model: ModelSource = _MISSING,
    inputs: Any = _MISSING,
    outputs: Any = _MISSING,
    name: str = _MISSING,
    dir: str | os.PathLike[str] = _MISSING,
    *,
    append: bool = False,
    model_bytes: ModelSource = _MISSING,
    inputs_data: Any = _MISSING,
    outputs_data: Any = _MISSING,
) -> str:
    """Writes `dir/test_<name>/`, with model.onnx and its data sets, and returns that path.

    `inputs` and `outputs` are each a dict by name, one bare array, or a list in the order of the graph, which may skip
    the inputs that have initializers. For several data sets, pass a list of dicts and a list of the outputs of each, or
    call this again with `append`. Otherwise the data sets that were there are replaced.

    `model_bytes`, `inputs_data` and `outputs_data` are PyTorch's names for the first three arguments.
    """
    model, name, dir = _one_of(model=model, model_bytes=model_bytes), _one_of(name=name), _one_of(dir=dir)
    inputs = _one_of(inputs=inputs, inputs_data=inputs_data)
    outputs = _one_of(outputs=outputs, outputs_data=outputs_data)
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


def export_data(
    data: Any,
    value_info: onnx.ValueInfoProto = _MISSING,
    path: str | os.PathLike[str] | IO[bytes] = _MISSING,
    *,
    value_info_proto: onnx.ValueInfoProto = _MISSING,
    f: str | os.PathLike[str] | IO[bytes] = _MISSING,
) -> None:
    """Writes one value as a data set holds it, to a path or an open file.

    It becomes a TensorProto, SequenceProto, MapProto or OptionalProto, with the name and of the kind that `value_info`
    declares. An array keeps its own type and shape. `value_info_proto` and `f` are PyTorch's names for the last two.
    """
    import onnx

    value_info, path = _one_of(value_info=value_info, value_info_proto=value_info_proto), _one_of(path=path, f=f)
    holder = to_model(onnx.helper.make_model(onnx.GraphProto(input=[value_info], output=[value_info])))
    (declared,) = _core.declared_types(holder).values()
    try:
        _check_kind(data, declared)
        message = _core.serialize_value(data, value_info.name, declared)
    except LockstepError as error:
        raise LockstepError(f"the value for '{printable(value_info.name)}' is no {declared}: {error}") from None
    with _opened(path) as file:
        file.write(message)


def _check_kind(value: Any, declared: _core.ValueType) -> None:
    """The messages do not say of which kind they are, so one of another kind would be misread."""
    if declared.kind == "optional":
        if value is not None:
            _check_kind(value, declared.element)
    elif declared.kind == "sequence" and isinstance(value, (list, tuple)):
        for item in value:
            _check_kind(item, declared.element)
    elif declared.kind not in ("unknown", "map" if isinstance(value, Mapping) else "tensor") or value is None:
        raise LockstepError(f"found {type(value).__name__} in place of a {declared.kind}")


@contextlib.contextmanager
def _opened(target: str | os.PathLike[str] | IO[bytes]) -> Iterator[IO[bytes]]:
    """A file for the path, or the caller's own, which stays open."""
    if isinstance(target, (str, os.PathLike)):
        with replacing(target) as file:
            yield file
        return
    if not hasattr(target, "write"):
        raise TypeError(f"expected a path or an open file, not {type(target).__name__}")
    name = str(getattr(target, "name", "the open file"))
    if isinstance(target, io.TextIOBase) or getattr(target, "closed", False):
        raise LockstepError(f"cannot write {name}: it must be open, and in binary mode")
    with writing(name):
        yield target
        getattr(target, "flush", bool)()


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
    path: str | os.PathLike[str] | IO[bytes],
    format: Literal["protobuf", "zip", "compressed_zip", "folder"] | None = None,
) -> None:
    """Saves a model to a path or an open file. The last three formats hold `__MODEL_PROTO` and an entry per weight.

    The default is "zip" for a name that ends in .zip, and otherwise "protobuf". It does not write over the files that
    the model is read from, and a failed write to a path leaves the old files whole. A weight whose name cannot be that
    of a file stays in `__MODEL_PROTO`. An open file is written from where it stands, and stays open.
    """
    name = to_path(path) if isinstance(path, (str, bytes, os.PathLike)) else str(getattr(path, "name", ""))
    implied = format is None
    format = format or ("zip" if name.lower().endswith(".zip") else "protobuf")
    if format not in _core.Packing.__members__:
        raise LockstepError(f"the format is {format!r}, but must be one of {', '.join(_core.Packing.__members__)}")
    if not isinstance(path, (str, bytes, os.PathLike)):
        _save_to_file(model, path, _core.Packing[format])
        return
    path = name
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


def _save_to_file(model: ModelSource, file: IO[bytes], packing: _core.Packing) -> None:
    if packing == _core.Packing.folder:
        raise LockstepError("the format 'folder' needs a path, not an open file")
    with current_outputs() as outputs, tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
        outputs.protect(model_files(model))
        if isinstance(name := getattr(file, "name", None), str):
            outputs.refuse_input(name)
        _save(model, staged := os.path.join(folder, "model"), packing)
        if len(os.listdir(folder)) > 1:
            raise LockstepError("the model is too large for one protobuf file: save it to a path, or as 'zip'")
        with _opened(file) as target, open(staged, "rb") as source:
            shutil.copyfileobj(source, target)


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
