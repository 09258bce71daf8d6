"""The near misses that every recipe has: those in what surrounds its nodes."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import helper

from lockstep._model.tensors import from_array_extended
from lockstep.fuzzing.builder import Builder, Value
from lockstep.fuzzing.elements import BFLOAT16


def surround(b: Builder) -> None:
    """Shows a value from within the pattern to another reader, and puts nodes behind its results."""
    inner, results = b.inner_values(), b.results()
    if inner and b.chance(0.1):
        b.expose(b.pick(inner))
    if inner and b.chance(0.1):
        _read(b, b.pick(inner))
    if b.chance(0.5):  # Many rewrites leave a node alone whose result is an output of the model.
        for value in results:
            _read(b, value)


def _read(b: Builder, value: Value) -> None:
    if b.chance(0.15):
        b.add("Identity", value)
    else:
        b.add("Flatten", value, axis=0)


def respell_constants(b: Builder, model: onnx.ModelProto) -> None:
    """Now and then writes the initializers as Constant nodes, or makes one a default that the inputs override."""
    graph = model.graph
    if b.opsets[""] >= 13 and b.chance(0.08) and all(tensor.data_type <= BFLOAT16 for tensor in graph.initializer):
        nodes = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
        nodes += graph.node
        del graph.initializer[:], graph.node[:]
        graph.node.extend(nodes)
    elif b.chance(0.06):
        floats = [name for name, value in b.feeds.items() if getattr(value, "dtype", None) == "float32"]
        if floats:
            name = b.pick(floats)
            graph.initializer.append(from_array_extended(np.full_like(b.feeds[name], b.pick((0, 1))), name))
