"""Runs a checkpoint on real MXNet."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

import mxnet as mx
import numpy as np

_LOSSES = ("MakeLoss", "make_loss", "BlockGrad")
# At inference these do not read their second input.
_LABELLED = ("SoftmaxOutput", "Softmax", "SVMOutput", "RegressionOutput")
_MADE_UP_LABEL = "__label_of_node_"


def _to_mxnet(value: Any, numpy_shapes: bool) -> Any:
    array = np.asarray(value) if numpy_shapes else np.atleast_1d(value)
    return mx.nd.array(array, dtype=array.dtype)


def _append(graph: dict[str, Any], op: str, inputs: list[list[int]], name: str = "", **attrs: str) -> list[int]:
    """Returns the new node's output. MXNet does not mind that it comes after its readers."""
    nodes = graph["nodes"]
    nodes.append({"op": op, "name": f"{name or '__node_'}{len(nodes)}", "inputs": inputs, "attrs": attrs})
    return [len(nodes) - 1, 0, 0]


def _detach_labels(graph: dict[str, Any]) -> None:
    """Lets a training head do without whatever computes its label, such as an SSD's MultiBoxTarget."""
    for node in list(graph["nodes"]):
        if node["op"].endswith(_LABELLED) and len(node["inputs"]) == 2:
            node["inputs"][1] = _append(graph, "null", [], _MADE_UP_LABEL)


def _zero_ignored_regions(graph: dict[str, Any]) -> None:
    """ROIAlign is documented to give zeros for a negative image index, but on the CPU it leaves them unwritten."""
    for index, node in enumerate(list(graph["nodes"])):
        if node["op"] != "_contrib_ROIAlign":
            continue
        image, regions = node["inputs"]
        ids = _append(graph, "slice_axis", [regions], axis="1", begin="0", end="1")
        used = _append(graph, "_greater_scalar", [_append(graph, "Reshape", [ids], shape="(-1,)")], scalar="-1")
        harmless = _append(graph, "_contrib_arange_like", [regions], axis="1")  # Image 0, from (1, 2) to (3, 4).
        harmless = _append(graph, "broadcast_add", [_append(graph, "zeros_like", [regions]), harmless])
        inputs = [image, _append(graph, "where", [used, regions, harmless])]
        pooled = _append(graph, node["op"], inputs, **node.get("attrs", node.get("attr", {})))
        zeros = _append(graph, "zeros_like", [pooled])
        graph["nodes"][index] = {"op": "where", "name": node["name"], "inputs": [used, pooled, zeros]}


def run(symbol_json: str, parameters: bytes, feeds: Mapping[str, Any], fuse: bool = False) -> list[Any]:
    """The outputs at inference, without the losses whose labels are not fed. Labels that go unread are made up.

    MXNet itself fuses by default. That can change a model's results, so a reference is run without it.
    """
    os.environ["MXNET_SUBGRAPH_BACKEND"] = "MKLDNN" if fuse and mx.runtime.Features().is_enabled("MKLDNN") else "NONE"
    graph = json.loads(symbol_json)
    _detach_labels(graph)
    _zero_ignored_regions(graph)
    numpy_shapes = bool(graph.get("attrs", {}).get("is_np_shape", ["int", 0])[1])
    with mx.np_shape(numpy_shapes):
        stored = mx.nd.load_frombuffer(parameters) if parameters else {}
        values = {name[4:] if name[:4] in ("arg:", "aux:") else name: stored[name] for name in stored}
        values.update({name: _to_mxnet(value, numpy_shapes) for name, value in feeds.items()})
        whole = mx.sym.load_json(json.dumps(graph, ensure_ascii=False))
        heads = [(whole[i], graph["nodes"][head[0]]) for i, head in enumerate(graph["heads"])]
        fed = {*values, *(name for name in whole.list_inputs() if name.startswith(_MADE_UP_LABEL))}
        heads = [(s, node) for s, node in heads if node["op"] not in _LOSSES or set(s.list_inputs()) <= fed]
        symbol = mx.sym.Group([s for s, _ in heads])

        names = symbol.list_arguments()
        if not set(names) <= set(values):
            shapes = symbol.infer_shape(**{name: values[name].shape for name in names if name in values})[0]
            types = symbol.infer_type(**{name: values[name].dtype for name in names if name in values})[0]
            if shapes is None or types is None:
                raise ValueError(f"there is no value for {', '.join(sorted(set(names) - set(values)))}")
            for i, name in enumerate(names):
                if name not in values:
                    values[name] = mx.nd.zeros(shapes[i], dtype=types[i])
        states = [values[name] for name in symbol.list_auxiliary_states()]
        executor = symbol.bind(mx.cpu(), [values[name] for name in names], grad_req="null", aux_states=states)
        outputs = [output.asnumpy() for output in executor.forward(is_train=False)]
    scalars = ["__onnx_scalar__" in node.get("attrs", {}) for _, node in heads]
    return [output.reshape(()) if scalars[i] else output for i, output in enumerate(outputs)]


def cause(error: Exception) -> str:
    """What went wrong, without MXNet's backtrace."""
    lines = [line.strip() for line in str(error).partition("Stack trace")[0].splitlines()]
    return " ".join(line for line in lines if line and not line.startswith(("Traceback", "File ", "[bt]")))
