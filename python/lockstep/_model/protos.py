"""Makes whole models of graphs, functions and nodes. Importing this imports onnx."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper

from lockstep import _core
from lockstep._model.tensors import from_array_extended
from lockstep.errors import LockstepError


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk(graph.node)


def opsets_of(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in proto.opset_import}


@cache
def _schemas() -> dict[tuple[str, str], list[onnx.defs.OpSchema]]:
    """Each operator's versions that the engine knows, the newest first."""
    schemas: dict[tuple[str, str], list[onnx.defs.OpSchema]] = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: -schema.since_version):
        if schema.since_version <= _core.newest_opset(schema.domain):
            schemas.setdefault((schema.domain, schema.name), []).append(schema)
    return schemas


def schema_of(domain: str, op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    """That of an operator in an opset, if the standard has it there."""
    return next((schema for schema in _schemas().get((domain, op_type), ()) if schema.since_version <= opset), None)


def since_version(node: NodeProto, opset: int) -> int | None:
    """The version of the node's operator in an opset, if the standard has it there."""
    schema = schema_of(node.domain, node.op_type, opset)
    return schema.since_version if schema else None


def opsets_for(node: NodeProto) -> dict[str, int]:
    """For a node on its own: the newest opset in which its operator takes these attributes and inputs."""
    standard = min(onnx.defs.onnx_opset_version(), _core.newest_opset(""))
    opsets = {inner.domain: 1 for inner in walk([node])} | {"": standard}
    newest = standard if node.domain == "" else _core.newest_opset(node.domain)
    given = {attribute.name for attribute in node.attribute}
    for schema in _schemas().get((node.domain, node.op_type), ()):
        required = {name for name, attribute in schema.attributes.items() if attribute.required}
        fits = required <= given <= set(schema.attributes) and schema.min_input <= len(node.input) <= schema.max_input
        if fits and not schema.deprecated:
            return opsets | {node.domain: newest}
        newest = schema.since_version - 1
    return opsets


def as_model(
    proto: GraphProto | FunctionProto | NodeProto, opsets: Mapping[str, int], functions: Iterable[FunctionProto] = ()
) -> ModelProto:
    """A model whose graph is `proto`. Where that declares no types, nor does the model."""
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    ir_version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    model = ModelProto(ir_version=max(ir_version, 8), opset_import=imports, functions=functions)  # 8 brought functions.
    if isinstance(proto, GraphProto):
        model.graph.CopyFrom(proto)
        return model
    model.graph.node.extend([proto] if isinstance(proto, NodeProto) else proto.node)
    model.graph.value_info.extend(getattr(proto, "value_info", ()))
    for name in dict.fromkeys(filter(None, proto.input)):
        model.graph.input.add(name=name)
    for name in proto.output:
        model.graph.output.add(name=name)
    return model


def from_container(container: Any) -> ModelProto:
    """The model of onnx's ModelContainer, with the arrays that it holds apart put in."""
    model = ModelProto()
    model.CopyFrom(container.model_proto)
    for graph in [model.graph, *(graph for node in walk(model.graph.node) for graph in subgraphs(node))]:
        for tensor in graph.initializer:
            location = next((entry.value for entry in tensor.external_data if entry.key == "location"), None)
            if location in container.large_initializers:
                tensor.CopyFrom(from_array_extended(container[location], tensor.name))
    return model


def links_of(nodes: Iterable[NodeProto]) -> dict[str, int]:
    """The function attributes that the nodes refer to, each with its type."""
    return {a.ref_attr_name: a.type for node in walk(nodes) for a in node.attribute if a.ref_attr_name}


def _make_attribute(name: str, value: Any, kind: Any) -> AttributeProto:
    def convert(item: Any) -> Any:
        if kind in (AttributeProto.TENSOR, AttributeProto.TENSORS) and not isinstance(item, onnx.TensorProto):
            return from_array_extended(np.asarray(item))
        if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
            return float(item)
        return getattr(item, "proto_", item.item() if isinstance(item, (np.generic, np.ndarray)) else item)

    if isinstance(value, AttributeProto):
        return value
    plural = AttributeProto.AttributeType.Name(kind).endswith("S")
    try:
        converted = [convert(item) for item in value] if plural else convert(value)
        return helper.make_attribute(name, converted, attr_type=kind or None)
    except (TypeError, ValueError) as error:
        expected = AttributeProto.AttributeType.Name(kind)
        raise LockstepError(f"the attribute '{name}' is {value!r}, but must be of the type {expected}") from error


def make_attributes(values: Mapping[str, Any], links: Mapping[str, int]) -> dict[str, AttributeProto]:
    """Python values as the attributes that the links refer to."""
    return {
        name: _make_attribute(name, values[name], kind) for name, kind in links.items() if values.get(name) is not None
    }


def bind(model: ModelProto, attributes: Mapping[str, AttributeProto]) -> ModelProto:
    """A copy with the attributes put in for the references. One with no value is left to its operator's default."""
    bound = ModelProto()
    bound.CopyFrom(model)
    for node in list(walk(bound.graph.node)):
        for i, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[i]
    return bound
