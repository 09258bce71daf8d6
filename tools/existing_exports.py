"""Exports as another tool would leave them, with faults planted in nodes whose layers are known. It needs PyTorch."""

from __future__ import annotations

import io
import itertools
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper

import faults

Spans = dict[str, tuple[str, str]]
"""For each node, the first and the last layer that it computes."""

_SWAPS = {"Add": "Sub", "Relu": "Abs", "Sigmoid": "Tanh", "Erf": "Tanh", "Softmax": "LogSoftmax", "Neg": "Abs"}


class Fault(NamedTuple):
    kind: str
    layer: str
    """The path of the layer that the exporter made the node for."""
    model: onnx.ModelProto


def subject(name: str) -> tuple[Any, dict[str, Any]]:
    """ResNet-18 on small images, or a BERT or a Llama of two narrow layers, with seeded weights; and its inputs."""
    torch.manual_seed(0)
    if name == "resnet18":
        import torchvision

        model, inputs = torchvision.models.resnet18(num_classes=10), {"x": torch.randn(1, 3, 48, 48)}
        with torch.no_grad():
            model(torch.randn(8, 3, 48, 48))  # For the batch norms' statistics.
    else:
        import transformers

        sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
        sizes |= {"num_attention_heads": 4, "initializer_range": 0.2, "use_cache": False}
        if name == "bert":
            model = transformers.BertModel(transformers.BertConfig(**sizes))
        else:
            model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_key_value_heads=2))
        inputs = {
            "input_ids": torch.randint(3, 64, (2, 7)),
            "attention_mask": torch.tensor([[1] * 7, [1] * 5 + [0] * 2]),
        }
    with torch.no_grad():
        for weight in (weight for weight in model.parameters() if weight.dim() == 1):
            weight += 0.1 * torch.randn_like(weight)
    return model.eval(), inputs


def export(model: Any, inputs: dict[str, Any], dynamo: bool) -> tuple[onnx.ModelProto, Spans]:
    """Simplified by ONNX Runtime's basic rewrites, and the layers of each node that has kept its name."""

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Any) -> Any:
            outputs = self.model(**dict(zip(inputs, tensors, strict=True)))
            return tuple(outputs.values()) if isinstance(outputs, dict) else outputs

    with warnings.catch_warnings(), torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        warnings.simplefilter("ignore")
        arguments, file = (Positional().eval(), tuple(inputs.values())), io.BytesIO()
        if dynamo:
            proto = torch.onnx.export(*arguments, dynamo=True, verbose=False).model_proto
        else:
            torch.onnx.export(*arguments, file, dynamo=False, opset_version=17)
            proto = onnx.load_from_string(file.getvalue())
        paths = {path for path, _ in model.named_modules()}
        layers = {node.name: layer for node in proto.graph.node if (layer := _layer_of(node, paths)) is not None}
        # A Conv with a batch norm folded in stands for two layers, of which an exporter names either.
        pairs = itertools.pairwise(model.named_modules())
        folded = [(conv, path) for (conv, _), (path, layer) in pairs if isinstance(layer, torch.nn.BatchNorm2d)]
        spans = {name: next((pair for pair in folded if path in pair), (path, path)) for name, path in layers.items()}
        path = str(Path(folder, "simplified.onnx"))
        basic = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        faults.session(proto, True, graph_optimization_level=basic, optimized_model_filepath=path)
        return onnx.load(path), spans


def _layer_of(node: onnx.NodeProto, paths: set[str]) -> str | None:
    scopes = {entry.key: entry.value for entry in node.metadata_props}.get("pkg.torch.onnx.name_scopes")
    if scopes is not None:
        named = [scope.strip(" '").removeprefix("model").lstrip(".") for scope in scopes.strip("[]").split(",")[:-1]]
        return named[-1] if named and named[-1] in paths else None
    # TorchScript's names are like /model/layer1/layer1.0/relu_1/Relu.
    parts: list[str] = []
    for part in node.name.split("/")[2:-1]:
        parts = [*parts[:-1], part] if parts and part.startswith(f"{parts[-1]}.") else [*parts, part]
    path = ".".join(parts)
    return next((each for each in (path, path.rpartition("_")[0]) if each in paths and node.name.count("/") > 1), None)


def nameless(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose tensors are numbered, and whose nodes have no names or metadata."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    numbers = {"": ""}
    for named in (*copy.graph.input, *copy.graph.output, *copy.graph.initializer):
        named.name = numbers.setdefault(named.name, f"t{len(numbers)}")
    for node in copy.graph.node:
        for names in (node.input, node.output):
            names[:] = [numbers.setdefault(name, f"t{len(numbers)}") for name in names]
        for part in ("name", "doc_string", "metadata_props"):
            node.ClearField(part)
    del copy.graph.value_info[:]
    return copy


def planted(model: onnx.ModelProto, layers: Spans, inputs: dict[str, Any], seed: int = 0) -> Iterator[Fault]:
    """In random order, each in one node that computes floats. All move an output by a thousandth or more."""
    rng = np.random.default_rng(seed)
    feeds = {info.name: x.numpy() for info, x in zip(model.graph.input, inputs.values(), strict=False)}
    right = faults.honest(model, feeds, False)
    names = [node.output[0] for node in model.graph.node]
    values = dict(zip(names, faults.honest(faults.exposing(model, names), feeds, False), strict=True))
    nodes = [n for n in model.graph.node if n.name in layers and values[n.output[0]].dtype == np.float32]
    options = [(node, kind) for node in nodes for kind in _edits(model, node, values[node.output[0]], rng)]
    for node, kind in (options[index] for index in rng.permutation(len(options))):
        edit = _edits(model, node, values[node.output[0]], rng)[kind]
        faulty = faults.Planted([node.name], edit).planted(model, False)
        got = faults.honest(faulty, feeds, False)
        if any(np.abs(a - b).max() > 1e-3 * np.abs(b).max() for a, b in zip(got, right, strict=True)):
            first, last = layers[node.name]  # A scaling comes after the node, and any other fault is within it.
            yield Fault(f"{node.op_type}: {kind}", last if kind == "scaled" else first, nameless(faulty))


def _edits(
    model: onnx.ModelProto, node: onnx.NodeProto, output: Any, rng: np.random.Generator
) -> dict[str, faults.Edit]:
    """A node that only moves data gets none, since it could as well belong to the layer before it."""
    if node.op_type in ("Reshape", "Transpose", "Flatten", "Unsqueeze", "Expand", "Cast", "Identity"):
        return {}
    weight = next((w for w in model.graph.initializer if w.name in node.input and np.prod(w.dims) > 1), None)

    def other_weights(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        array = numpy_helper.to_array(weight)
        changed = numpy_helper.from_array((array * (1 + 0.05 * rng.standard_normal(array.shape))).astype(array.dtype))
        node.input[list(node.input).index(weight.name)] = name = f"{weight.name}/other"
        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        node.CopyFrom(onnx.helper.make_node("Constant", [], [name], value=changed))
        return [copy]

    def other_operator(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        node.op_type = _SWAPS[node.op_type]
        return []

    edits = {"scaled": faults.scaled(1.02), **faults.attribute_faults(node, output.ndim)}
    if weight is not None and weight.data_type == onnx.TensorProto.FLOAT:
        edits["other weights"] = other_weights
    if node.op_type in _SWAPS:
        edits["other operator"] = other_operator
    return edits
