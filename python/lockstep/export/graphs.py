"""What a check needs to know of an exported graph."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper

from lockstep import _core
from lockstep._inputs.nesting import Inputs
from lockstep._model import protos
from lockstep._model.tensors import dtype_of
from lockstep._util.files import writing
from lockstep.errors import LockstepError

# Half of what a message can hold, which leaves room for all that is no weight.
_LARGEST_MESSAGE = 1 << 30


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Those in bodies and functions too."""
    return protos.walk(node for owner in (model.graph, *model.functions) for node in owner.node)


def element_type(info: onnx.ValueInfoProto) -> np.dtype[Any] | None:
    code = info.type.tensor_type.elem_type
    return dtype_of(code) if code else None


def as_declared(value: Any, info: onnx.ValueInfoProto) -> Any:
    """Settles only what has no form of its own in a graph: a Python number's width, and complex numbers as pairs."""
    dtype = element_type(info)
    if isinstance(value, (bool, int, float, complex)):
        value = np.array(value)
        return value.astype(dtype) if dtype is not None and dtype.kind == value.dtype.kind else value
    if isinstance(value, np.ndarray) and value.dtype.kind == "c" and dtype is not None and dtype.kind == "f":
        return np.stack([value.real, value.imag], axis=-1)
    return value


def feeds_for(graph: onnx.GraphProto, inputs: Inputs) -> dict[str, Any]:
    """By name if the graph took ours, since exporters drop the inputs that are not used; or else in order."""
    weights = {tensor.name for tensor in graph.initializer}
    infos = [info for info in graph.input if info.name not in weights]
    tensors = dict(zip(inputs.names, inputs.tensors, strict=True))
    if all(info.name in tensors for info in infos):
        return {info.name: as_declared(tensors[info.name], info) for info in infos}
    if len(infos) != len(tensors):
        raise LockstepError(f"it takes the inputs {[info.name for info in infos]}, but the model {list(tensors)}")
    return {info.name: as_declared(tensor, info) for info, tensor in zip(infos, tensors.values(), strict=True)}


def sizes_agree(graph: onnx.GraphProto, feeds: dict[str, Any]) -> bool:
    """Whether the dimensions that the graph's inputs declare under one name have one size."""
    sizes: dict[str, int] = {}
    return all(
        sizes.setdefault(dim.dim_param, size) == size
        for info in graph.input
        for dim, size in zip(info.type.tensor_type.shape.dim, getattr(feeds.get(info.name), "shape", ()), strict=False)
        if dim.dim_param
    )


def load(path: str) -> onnx.ModelProto:
    """A file that the engine has loaded, of any size. onnx's own loader refuses the links in Hugging Face's cache."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    for tensor in filter(external_data_helper.uses_external_data, _tensors(model)):
        (entry,) = (entry for entry in tensor.external_data if entry.key == "location")
        folder, entry.value = os.path.split(os.fsdecode(_core.data_path(os.fsencode(path), os.fsencode(entry.value))))
        external_data_helper.load_external_data_for_tensor(tensor, folder)
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    return model


class Saved:
    """A graph as the engine and the runtimes take it: its bytes or, since those end at 2 GiB, a file's path."""

    def __init__(self, model: onnx.ModelProto, path: str | None = None) -> None:
        """`path` is a file that holds it already. One that is written here goes when this object does."""
        self.source: bytes | str
        if path is not None or _weight_bytes(model) < _LARGEST_MESSAGE:
            self.source = path or model.SerializeToString()
            return
        folder = tempfile.mkdtemp(prefix="lockstep-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.source = os.path.join(folder, "model.onnx")
        with writing(self.source):
            onnx.save(model, self.source, save_as_external_data=True, location="weights", convert_attribute=True)
        onnx.load_external_data_for_model(model, folder)  # Saving took them out of it.

    def invalidity(self) -> str | None:
        """What onnx's checker holds against the model."""
        try:
            onnx.checker.check_model(self.source, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            return " ".join(str(error).split())
        return None


def _tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    nodes = list(all_nodes(model))
    graphs = [model.graph, *(graph for node in nodes for graph in protos.subgraphs(node))]
    return [*(t for graph in graphs for t in graph.initializer), *(a.t for node in nodes for a in node.attribute)]


def _weight_bytes(model: onnx.ModelProto) -> int:
    """At least a byte for each element. Asking protobuf would serialise them."""
    known = (tensor for tensor in _tensors(model) if tensor.data_type in onnx.helper.get_all_tensor_dtypes())
    return sum(math.prod(t.dims) * onnx.helper.tensor_dtype_to_np_dtype(t.data_type).itemsize for t in known)
