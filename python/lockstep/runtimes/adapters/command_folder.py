"""The folder in which a program finds a model's inputs, and leaves its outputs.

All that follows this text is also copied into reproducers, so it uses nothing of Lockstep.
"""

import contextlib
import json
import math
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

# For each kind of value, its message, and the functions that make it and read it.
MESSAGES: Any = {
    "tensor_type": (onnx.TensorProto, onnx.numpy_helper.from_array, onnx.numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, onnx.numpy_helper.from_list, onnx.numpy_helper.to_list),
    "map_type": (onnx.MapProto, onnx.numpy_helper.from_dict, onnx.numpy_helper.to_dict),
    "optional_type": (onnx.OptionalProto, onnx.numpy_helper.from_optional, onnx.numpy_helper.to_optional),
}
PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}


class BadOutput(Exception):
    """An output's file is missing, or does not hold what it should."""


class StaleOutput(Exception):
    """The files are those of another run."""


@contextlib.contextmanager
def new_folder() -> Any:
    """A folder that a second process removes, and so also when this one is killed."""
    folder = tempfile.mkdtemp(prefix="lockstep-")
    remover = ["sh", "-c", 'read _; rm -rf -- "$0"', folder]
    with subprocess.Popen(remover, stdin=subprocess.PIPE, start_new_session=True):
        yield Path(folder).absolute()


def kind_of(info: Any) -> Any:
    return info.type.WhichOneof("value") or "tensor_type"


def declared_dtype(info: Any) -> Any:
    code = info.type.tensor_type.elem_type
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)) if code else None


def declared_shape(info: Any) -> Any:
    """None unless every size is a number."""
    tensor = info.type.tensor_type
    sizes = [size.dim_value if size.HasField("dim_value") else -1 for size in tensor.shape.dim]
    return sizes if tensor.HasField("shape") and min(sizes, default=0) >= 0 else None


def type_name(info: Any, dtype: Any) -> Any:
    if kind_of(info) != "tensor_type":
        return kind_of(info).partition("_")[0]
    return None if dtype is None else "string" if dtype.kind in "OSU" else dtype.name


def write_input(stem: Path, info: Any, value: Any, form: str) -> Any:
    """What the chosen format cannot hold goes into a .pb file."""
    is_tensor = kind_of(info) == "tensor_type"
    value = np.asarray(value) if is_tensor else value
    is_numbers = is_tensor and value.dtype.kind not in "OSU"
    if form == "npy" and is_numbers and value.dtype.type.__module__ == "numpy":
        np.save(stem.with_suffix(".npy"), np.asarray(value, order="C"))
    elif form == "raw" and is_numbers:
        stem.with_suffix(".raw").write_bytes(onnx.numpy_helper.from_array(value).raw_data)
    else:
        form = "pb"
        if kind_of(info) == "map_type":
            items = onnx.ValueInfoProto(type=info.type.map_type.value_type)
            values = onnx.numpy_helper.from_list([np.asarray(x, declared_dtype(items)) for x in value.values()])
            keys = [key.encode() if isinstance(key, str) else key for key in value]
            message = onnx.helper.make_map(info.name, info.type.map_type.key_type, keys, values)
        else:
            message = MESSAGES[kind_of(info)][1](value, info.name)
        stem.with_suffix(".pb").write_bytes(message.SerializeToString())
    return {
        "name": info.name,
        "type": type_name(info, value.dtype if is_tensor else None),
        "shape": list(value.shape) if is_tensor else None,
        "file": f"{stem.name}.{form}",
    }


def write_request(folder: Path, graph: Any, feeds: Any, form: str) -> float:
    """Writes the inputs and request.json. Returns the time by the folder's own clock."""
    defaults = {weight.name for weight in graph.initializer}
    fed = sorted((info for info in graph.input if info.name in feeds), key=lambda info: info.name in defaults)
    request = {
        "id": folder.name,
        "inputs": [write_input(folder / f"input_{i}", info, feeds[info.name], form) for i, info in enumerate(fed)],
        "outputs": [
            {"name": info.name, "type": type_name(info, declared_dtype(info)), "shape": declared_shape(info)}
            for info in graph.output
        ],
    }
    # A name that is not UTF-8 is bytes.
    text = json.dumps(request, indent=1, default=lambda name: name.decode(errors="replace"))
    (folder / "request.json").write_text(text + "\n")
    return (folder / "request.json").stat().st_mtime


def read_npy(path: Path, info: Any) -> Any:
    with path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):
            raise BadOutput("it is longer than its header says")
    # numpy saves a type that it lacks, such as bfloat16, as bare bytes.
    return array.view(declared_dtype(info)) if array.dtype.kind == "V" and not array.dtype.fields else array


def read_message(path: Path, info: Any, names: Any) -> Any:
    kind, _, convert = MESSAGES[kind_of(info)]
    message = kind.FromString(path.read_bytes())
    if message.name != info.name and message.name in names:
        raise BadOutput(f"it holds '{message.name}', so the outputs are not numbered in the model's order")
    if kind is onnx.TensorProto and (not message.data_type or message.external_data):
        raise BadOutput("it holds no tensor with its values")
    return convert(message)


def read_raw(path: Path, info: Any, expected: Any) -> Any:
    """The type and the shape are those that are stated, or else those of `expected()`."""
    dtype, shape, stated = declared_dtype(info), declared_shape(info), path.with_suffix(".shape")
    if stated.is_file():
        text = stated.read_text("utf-8-sig")
        if re.search(r"[^\s\d,x()\[\]]", text):
            raise BadOutput(f"{stated.name} must hold whole sizes, such as 1 3 224 224")
        shape = [int(size) for size in re.findall(r"\d+", text)]
    if kind_of(info) == "tensor_type" and (dtype is None or shape is None):
        like = expected()
        if like is None:
            advice = "write it as .npy" if dtype is None else f"write its sizes into {stated.name}"
            raise BadOutput(f"a raw file does not state its type and shape, and nor does the model: {advice}")
        dtype, shape = like.dtype if dtype is None else dtype, list(like.shape) if shape is None else shape
    if kind_of(info) != "tensor_type" or dtype.kind == "O":
        raise BadOutput(f"a raw file holds only numbers, so write a {type_name(info, dtype)} as .pb")
    size, right = path.stat().st_size, (math.prod(shape) * PACKED_BITS.get(dtype.name, 8 * dtype.itemsize) + 7) // 8
    if size != right:
        raise BadOutput(f"it has {size:,} bytes, but {dtype.name}[{','.join(map(str, shape))}] takes {right:,}")
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return onnx.numpy_helper.to_array(onnx.TensorProto(data_type=code, dims=shape, raw_data=path.read_bytes()))


def find_outputs(folder: Path, count: int, began: float) -> Any:
    """For each output, the files that claim to hold it."""
    request = folder / "request.json"
    if request.is_file() and folder.name.encode() not in request.read_bytes():
        raise StaleOutput("request.json came back as that of another run")
    found: Any = [[] for _ in range(count)]
    for path in sorted(folder.iterdir()):
        match = re.fullmatch(r"output_(0|[1-9][0-9]*)\.(npy|pb|raw|bin)", path.name)
        if match is None or not path.is_file():
            continue
        if int(match[1]) >= count:
            raise StaleOutput(f"there is an {path.name}, but the model's last output is output_{count - 1}")
        if path.stat().st_mtime < began - 2:  # Some file systems keep times in steps of two seconds.
            raise StaleOutput(f"{path.name} is older than the run")
        found[int(match[1])].append(path)
    return found


def read_outputs(folder: Path, graph: Any, began: float, expected: Any) -> Any:
    """`expected(index)` is an array of the type and shape that an output should have, or None."""
    outputs, names = [], {info.name for info in graph.output}
    for index, (info, paths) in enumerate(zip(graph.output, find_outputs(folder, len(graph.output), began))):
        if not paths:
            raise BadOutput(
                f"the program exited with 0, but wrote no output_{index}.npy, .pb or .raw for '{info.name}'"
            )
        if paths[1:]:
            raise BadOutput(f"the program wrote both {paths[0].name} and {paths[1].name}")
        try:
            if paths[0].suffix == ".npy":
                outputs.append(read_npy(paths[0], info))
            elif paths[0].suffix == ".pb":
                outputs.append(read_message(paths[0], info, names))
            else:
                outputs.append(read_raw(paths[0], info, lambda index=index: expected(index)))
        except Exception as error:  # numpy and protobuf raise many kinds for a damaged file.
            cause = error if isinstance(error, BadOutput) else f"it is short or damaged ({error})"
            raise BadOutput(f"cannot read {paths[0].name} for '{info.name}': {cause}") from None
    return outputs
