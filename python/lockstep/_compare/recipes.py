"""The Python that makes the model which `precision` has found, given the ModelProto `model`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass
class Renaming:
    """A node that has no name, or shares it."""

    name: str
    output: str
    """Its first."""
    new_name: str


def literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(key)}: {literal(item)}' for key, item in value.items())}}}"
    # JSON's strings are Python's too, but for the surrogate pairs that it makes of rare characters.
    return json.dumps(value) if isinstance(value, str) and value.isascii() else ascii(value)


def halving(untyped: list[str], *, names: bool, cast_removal: bool) -> Iterator[str]:
    """It follows the line that sets `node_block_list`."""
    if names:
        yield "for node in model.graph.node:"
        yield "    node.name = node.name or next(filter(None, node.output))"
    if untyped:
        yield f"for name in {literal(untyped)}:"
        yield "    model.graph.value_info.add(name=name).type.tensor_type.elem_type = 1  # float32"
    if cast_removal:
        yield "own = {node.name for node in model.graph.node}"
    yield "from onnxruntime.transformers.float16 import convert_float_to_float16"
    yield "model = convert_float_to_float16(model, keep_io_types=True, node_block_list=node_block_list)"
    if cast_removal:
        # OnnxModel.remove_cascaded_cast_nodes would take the model's own casts too, and depends on the nodes' order.
        yield "# The converter rounds between two listed nodes, which is too much here."
        yield 'casts = [node for node in model.graph.node if node.op_type == "Cast" and node.name not in own]'
        yield "sources = {cast.output[0]: cast.input[0] for cast in casts}"
        yield "for cast in (cast for cast in casts if cast.attribute[0].i == 1):  # To float32."
        yield "    cast.input[0] = sources.get(cast.input[0], cast.input[0])"


def quantizing(method: str, names: list[str], options: Mapping[str, Any], renamed: Sequence[Renaming]) -> Iterator[str]:
    yield f"nodes_to_exclude = {literal(names)}"
    if renamed:
        yield "# These nodes have no name, or share it."
        yield f"names = {literal({(each.name, each.output): each.new_name for each in renamed})}"
        yield "graphs = [model.graph]"
        yield "for node in (node for graph in graphs for node in graph.node):"
        yield '    node.name = names.get((node.name, next(filter(None, node.output), "")), node.name)'
        yield '    graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]'
    keywords = "".join(f", {key}={literal(value)}" for key, value in options.items())
    keywords = f"nodes_to_exclude=nodes_to_exclude{keywords}"
    if method == "static":
        yield "# `reader` is a CalibrationDataReader over your inputs."
        yield "from onnxruntime.quantization import quantize_static"
        yield f'quantize_static(model, "quantized.onnx", reader, {keywords})'
    elif method == "dynamic":
        yield "from onnxruntime.quantization import quantize_dynamic"
        yield f'quantize_dynamic(model, "quantized.onnx", {keywords})'
    else:
        yield "from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer"
        yield f"quantizer = MatMulNBitsQuantizer(model, {keywords})"
        yield "quantizer.process()"
        yield 'quantizer.model.save_model_to_file("quantized.onnx")'
