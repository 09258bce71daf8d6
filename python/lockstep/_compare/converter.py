"""What ONNX Runtime's float16 converter does with a block list, and what it needs besides."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import onnx.defs
from onnxruntime.capi import _pybind_state
from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST

from lockstep import _core
from lockstep._model.outline import Node, Outline


def always_kept(node: Node) -> bool:
    return node.op_type in DEFAULT_OP_BLOCK_LIST


def is_scales(node: Node, position: int) -> bool:
    """Resize takes its scales in float32 whatever its type. They follow the data, and `roi` if it has one."""
    return node.op_type == "Resize" and position == (1 if len(node.inputs) == 2 else 2)


def kept_weights(outline: Outline, kept: Sequence[bool]) -> set[str]:
    """An initializer stays in float32 only if all its readers do."""
    narrowed = {
        name
        for node in outline.nodes
        if not kept[node.index]
        for position, name in enumerate(node.inputs + [read for read in node.reads if read not in node.inputs])
        if not is_scales(node, position)
    }
    return set(outline.initializers) - narrowed


def breaks_if_kept(node: Node, floats: Collection[str]) -> bool:
    """The bodies of a blocked node are left alone, though the outer floats that they read are converted."""
    return any(name in floats and name not in node.inputs for name in node.reads)


def without_float16(outline: Outline, floats: Collection[str]) -> list[Node]:
    """The nodes whose operator has no float16 form. The converter would convert them all the same."""
    contrib = {(each.domain, each.name): each for each in _pybind_state.get_all_operator_schema()}
    found = []
    for node in outline.nodes:
        schema = _standard_schema(outline, node) or contrib.get((node.domain, node.op_type))
        if schema is None or always_kept(node):
            continue
        inputs = ["" if is_scales(node, position) else name for position, name in enumerate(node.inputs)]
        operands = [*zip(inputs, schema.inputs, strict=False), *zip(node.outputs, schema.outputs, strict=False)]
        if any(name in floats and "tensor(float16)" not in formal.types for name, formal in operands):
            found.append(node)
    return found


def counting(outline: Outline, floats: Collection[str], integers: Collection[str]) -> list[Node]:
    """The nodes that compute whole numbers from open sizes by way of floats, as T5 does its buckets of positions.

    In a narrower type they give other numbers at some sizes, whatever they give at the sizes that were tried.
    """
    if not _core.open_sizes(outline.model):
        return []
    sized = outline.after(node.index for node in outline.nodes if node.op_type in ("Shape", "Size"))
    found: dict[Node, None] = {}
    for node in outline.nodes:
        whole = node.op_type in ("Floor", "Ceil", "Round") or (node.op_type == "Cast" and node.outputs[0] in integers)
        if whole and node.inputs[0] in floats and outline.graph.is_constant(node.outputs[0]):
            before = outline.behind(node.outputs, lambda name: name not in floats)
            if any(name in integers and name in sized for each in before for name in each.inputs):
                found |= dict.fromkeys(before)
    # A weight stays in float32 only if all its readers do.
    weights = {name for node in found for name in node.inputs if name in floats and name in outline.initializers}
    found |= dict.fromkeys(reader for name in weights for reader in outline.readers[name])
    return [node for node in found if not always_kept(node) and not breaks_if_kept(node, floats)]


def untyped(outline: Outline, kept: Sequence[bool], floats: Collection[str]) -> list[str]:
    """The floats around kept nodes whose type ONNX cannot infer. The converter casts only what has a known type."""
    foreign = [node.index for node in outline.nodes if _standard_schema(outline, node) is None]
    unknown = outline.after(foreign) - set(outline.model.output_names)
    names = (name for node in outline.nodes if kept[node.index] for name in node.inputs + node.outputs)
    return list(dict.fromkeys(name for name in names if name in unknown and name in floats))


def _standard_schema(outline: Outline, node: Node) -> Any:
    try:
        return onnx.defs.get_schema(node.op_type, outline.model.opsets.get(node.domain, 1), node.domain)
    except onnx.defs.SchemaError:
        return None
