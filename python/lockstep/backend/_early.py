"""Nodes as they were written before ONNX settled, in the forms that took their place."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from lockstep._inputs.stated import type_number
from lockstep._model import protos
from lockstep.errors import LockstepError

_TYPE_NAMES = frozenset(TensorProto.DataType.keys())


def replacement(node: NodeProto, feeds: Mapping[str, Any]) -> onnx.ModelProto | None:
    """A model that does what the node did, if it is an FC, the first Upsample, or a Cast to a type's name."""
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.domain not in ("", "ai.onnx"):
        return None
    if node.op_type == "FC":
        return _fully_connected(node, attributes, feeds)
    if node.op_type == "Upsample" and attributes.keys() & {"height_scale", "width_scale"}:
        return _upsample(node, attributes)
    if node.op_type == "Cast" and isinstance(to := attributes.get("to"), bytes):
        name = to.decode(errors="replace")
        # ONNX's names are FLOAT and DOUBLE, and MXNet's, which went through unchanged, float32 and float64.
        number = TensorProto.DataType.Value(name.upper()) if name.upper() in _TYPE_NAMES else type_number(name)
        return _model(node, [helper.make_node("Cast", node.input, node.output, node.name, to=number)], opset=13)
    return None


def _model(node: NodeProto, nodes: list[NodeProto], opset: int, **constants: Any) -> onnx.ModelProto:
    model = protos.as_model(node, {"": opset})
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    return model


def _upsample(node: NodeProto, attributes: Mapping[str, Any]) -> onnx.ModelProto:
    name = f"{node.output[0]}/scales"
    scales = np.array([1, 1, attributes.get("height_scale", 1), attributes.get("width_scale", 1)], np.float32)
    mode = attributes.get("mode", b"nearest").replace(b"bilinear", b"linear")
    newer = helper.make_node("Upsample", [*node.input, name], node.output, node.name, mode=mode)
    return _model(node, [newer], 9, **{name: scales})  # The last opset that has Upsample.


def _fully_connected(node: NodeProto, attributes: Mapping[str, Any], feeds: Mapping[str, Any]) -> onnx.ModelProto:
    """X is a matrix from `axis` on, and W, which is transposed, from `axis_w` on."""
    if len(node.input) not in (2, 3) or len(node.output) != 1 or not feeds.keys() >= set(node.input[:2]):
        raise LockstepError("FC takes the values of X, W and perhaps B, and has one output")
    (x, w, *bias), y, axis = node.input, node.output[0], attributes.get("axis", 1)
    nodes = [
        helper.make_node("Flatten", [x], [f"{y}/x"], axis=axis),
        helper.make_node("Flatten", [w], [f"{y}/w"], axis=attributes.get("axis_w", 1)),
        helper.make_node("Gemm", [f"{y}/x", f"{y}/w", *filter(None, bias)], [f"{y}/rows"], node.name, transB=1),
        helper.make_node("Reshape", [f"{y}/rows", f"{y}/shape"], [y]),
    ]
    return _model(node, nodes, 13, **{f"{y}/shape": np.array([*np.shape(feeds[x])[:axis], -1], np.int64)})


def in_accepted_types(node: NodeProto, opset: int, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """MXNet's arrays were float32 whatever they were made from, so tests give Conv integers, or Add two types.

    Inputs that share a type variable which allows float32 become so, unless they agree on a type that it allows.
    """
    fitted = dict(feeds)
    schema = protos.schema_of(node.domain, node.op_type, opset)
    if schema is None or not schema.inputs:
        return fitted
    variables = [schema.inputs[min(i, len(schema.inputs) - 1)].type_str for i in range(len(node.input))]
    for constraint in schema.type_constraints:
        bound = (name for name, own in zip(node.input, variables, strict=True) if own == constraint.type_param_str)
        arrays = {name: np.asarray(feeds[name]) for name in bound if feeds.get(name) is not None}
        allowed = set(constraint.allowed_type_strs)
        if "tensor(float)" not in allowed or any(x.dtype.kind not in "fiu" for x in arrays.values()):
            continue
        types = {f"tensor({TensorProto.DataType.Name(type_number(x.dtype)).lower()})" for x in arrays.values()}
        if len(types) > 1 or not types <= allowed:
            fitted |= {name: x.astype(np.float32) for name, x in arrays.items()}
    return fitted
