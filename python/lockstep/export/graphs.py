"""What a check needs to know of an exported graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from lockstep._inputs.nesting import Inputs
from lockstep._model import protos
from lockstep.errors import LockstepError


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Those in bodies and functions too."""
    return protos.walk(node for owner in (model.graph, *model.functions) for node in owner.node)


def element_type(info: onnx.ValueInfoProto) -> np.dtype[Any] | None:
    code = info.type.tensor_type.elem_type
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)) if code else None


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


def invalidity(model: onnx.ModelProto) -> str | None:
    """What onnx's checker holds against the model."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return " ".join(str(error).split())
    return None
