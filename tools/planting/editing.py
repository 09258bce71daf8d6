"""Copies of a model with more nodes behind some of its tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from planting.builder import element_type


class Detour:
    """The nodes that one tensor passes through before its readers get it."""

    def __init__(self, tensor: str) -> None:
        self._tensor = tensor
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._tensor}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, values: Any, dtype: Any) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(values, dtype)))

    def cast(self, x: str, dtype: Any) -> str:
        return self.add("Cast", x, to=element_type(dtype))


# Adds nodes that read the named tensor. The last of them gives the new value.
Change = Callable[[Detour, str], object]


def copied(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def changed(model: onnx.ModelProto, changes: Mapping[str, Change]) -> onnx.ModelProto:
    """A copy in which these computed tensors keep their names, and hold the changed values."""
    copy = copied(model)
    del copy.graph.node[:]
    for original in model.graph.node:
        node = copy.graph.node.add()
        node.CopyFrom(original)
        for port, name in enumerate(original.output):
            if name in changes:
                detour = Detour(name)
                node.output[port] = f"{name}_before"
                changes[name](detour, node.output[port])
                detour.nodes[-1].output[0] = name
                copy.graph.node.extend(detour.nodes)
    return copy
