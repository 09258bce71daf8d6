"""Runtimes with planted faults, for the tests and the benchmarks of the verdicts."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

Feeds = dict[str, Any]
PUBLISHED = Path(__file__).resolve().parents[2] / "shared" / "published" / "onnx"


def published_inputs(name: str, seed: int = 0) -> Feeds:
    """Seeded inputs in the ranges that a published model's inputs.json gives."""
    rng = np.random.default_rng(seed)
    feeds = {}
    for key, spec in json.loads((PUBLISHED / name / "inputs.json").read_text()).items():
        low, high, shape = spec["low"], spec["high"], spec["shape"]
        values = rng.integers(low, high + 1, shape) if "int" in spec["dtype"] else rng.uniform(low, high, shape)
        feeds[key] = np.asarray(values, spec["dtype"])
    return feeds


def session(
    model: onnx.ModelProto, optimize: bool, *, disabled: Sequence[str] = (), **settings: Any
) -> onnxruntime.InferenceSession:
    """ONNX Runtime on one thread, without the `disabled` rewrites. `settings` are attributes of its SessionOptions."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for name, value in settings.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"], disabled_optimizers=list(disabled)
    )


def honest(model: onnx.ModelProto, feeds: Feeds, optimize: bool) -> list[Any]:
    """ONNX Runtime, as a plain function."""
    return list(session(model, optimize).run(None, feeds))


def label(node: onnx.NodeProto) -> str:
    return node.name or node.output[0]


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph and all those inside it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def _attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def _set(node: onnx.NodeProto, name: str, value: Any) -> None:
    kept = [a for a in node.attribute if a.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


# Each changes one node in place, and returns the nodes to put after it.
Edit = Callable[[onnx.NodeProto], list[onnx.NodeProto]]


def then(op: str, operand: np.ndarray[Any, Any]) -> Edit:
    """Passes the node's first output through one more operation."""

    def edit(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        name = node.output[0]
        node.output[0] = f"{name}/honest"
        constant = helper.make_node("Constant", [], [f"{name}/fault"], value=numpy_helper.from_array(operand))
        return [constant, helper.make_node(op, [node.output[0], constant.output[0]], [name])]

    return edit


def scaled(factor: float, dtype: Any = np.float32) -> Edit:
    return then("Mul", np.asarray(factor, dtype))


def with_attribute(name: str, value: Any) -> Edit:
    def edit(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        _set(node, name, value)
        return []

    return edit


def attribute_faults(node: onnx.NodeProto, rank: int) -> dict[str, Edit]:
    """The faults in an attribute that this node can have, and that keep the shape of its output."""
    faults = {}
    pads = _attribute(node, "pads", [])
    if node.op_type in ("Conv", "FusedConv", "MaxPool", "AveragePool") and pads and pads[-1] > 0:
        shifted = list(pads)
        shifted[len(pads) // 2 - 1] += 1
        shifted[-1] -= 1
        faults["shifted pad"] = with_attribute("pads", shifted)
    if node.op_type in ("Softmax", "LogSoftmax") and rank > 2:
        faults["wrong axis"] = with_attribute("axis", (_attribute(node, "axis", -1) - 1) % rank)
    if node.op_type.endswith("Normalization"):
        faults["wrong epsilon"] = with_attribute("epsilon", 100 * max(_attribute(node, "epsilon", 1e-5), 1e-5))
    return faults


def value_faults(output: np.ndarray[Any, Any], size: float, rng: np.random.Generator) -> dict[str, Edit]:
    """Faults that move a float output by `size` times its largest value."""
    step = size * float(np.abs(output[np.isfinite(output)]).max(initial=0))
    faults = {"scaled": scaled(1 + size, output.dtype), "offset": then("Add", np.asarray(step, output.dtype))}
    if output.ndim:
        edge = np.zeros(output.shape[-1], output.dtype)
        edge[-1] = step
        spike = np.zeros_like(output)
        spike.flat[rng.integers(output.size)] = step
        faults |= {"last column": then("Add", edge), "one element": then("Add", spike)}
    return faults


@dataclass
class Planted:
    """ONNX Runtime with a fault in the last of `nodes`.

    With two nodes it is a fault of the optimiser, and like a real fusion it shows only while the first feeds the second
    directly, and the tensor between them is not exposed.
    """

    nodes: list[str]
    edit: Edit
    base: Callable[[onnx.ModelProto, Feeds, bool], list[Any]] = honest
    __name__ = "planted"

    def __call__(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool) -> list[Any]:
        return self.base(self.planted(model, optimize), feeds, optimize)

    def planted(self, model: onnx.ModelProto, optimize: bool) -> onnx.ModelProto:
        """A copy of the model that computes what the faulty runtime would."""
        faulty = onnx.ModelProto()
        faulty.CopyFrom(model)
        for graph in list(graphs(faulty.graph)):
            self._plant(graph.node, {output.name for output in graph.output}, optimize)
        for function in faulty.functions:
            self._plant(function.node, set(function.output), optimize)
        return faulty

    def _plant(self, nodes: Any, exposed: set[str], optimize: bool) -> None:
        places = {label(node): index for index, node in enumerate(nodes)}
        if not all(name in places for name in self.nodes):
            return
        if len(self.nodes) > 1 and not (optimize and nodes[places[self.nodes[0]]].output[0] not in exposed):
            return
        place = places[self.nodes[-1]]
        for offset, added in enumerate(self.edit(nodes[place]), 1):
            nodes.insert(place + offset, added)


def exposing(model: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    """The model with these tensors as its outputs."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return exposed


def in_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy made by ONNX Runtime's converter, with float32 inputs and outputs."""
    from onnxruntime.transformers import float16, onnx_model

    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for index, node in enumerate(copy.graph.node):
        node.name = node.name or f"node{index}"  # The converter names its casts after their nodes.
    halved = onnx_model.OnnxModel(float16.convert_float_to_float16(copy, keep_io_types=True))
    halved.topological_sort()
    result: onnx.ModelProto = halved.model
    return result
