"""Writes a graph node by node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from faults import Feeds, exposing, honest

T = TypeVar("T")
Array = np.ndarray[Any, Any]


def pick(rng: np.random.Generator, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def typical(values: Array) -> float:
    """The median magnitude of the finite elements other than zero, which a few outliers do not move. 0 for none."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)].astype(np.float64))
    return float(np.median(sizes)) if sizes.size else 0.0


class Builder:
    """A graph whose layers all take and give one shape and type, so that any two of their results fit together."""

    def __init__(self, rng: np.random.Generator, dtype: Any) -> None:
        self.rng, self.dtype = rng, np.dtype(dtype)
        self.shape = tuple(pick(rng, sizes) for sizes in ([1, 2], [4, 8], [4, 6], [8, 16]))
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.feeds: Feeds = {}
        self.results: list[str] = []  # Of the layers so far, after the graph's source.
        self.outputs: list[str] = []

    def pick(self, options: Sequence[T]) -> T:
        return pick(self.rng, options)

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def some(self, shape: Sequence[int], count: int) -> Array:
        """A mask with so many elements set."""
        return (self.rng.permutation(int(np.prod(shape))) < count).reshape(shape)

    def some_rows(self) -> Array:
        """A mask that broadcasts to the shape, with one row set or up to a quarter of them."""
        rows = (*self.shape[:-1], 1)
        return self.some(rows, self.pick([1, 2, int(np.prod(rows)) // 4]))

    def feed(self, values: Array) -> str:
        name = f"x{len(self.feeds)}"
        self.feeds[name] = values
        return name

    def constant(self, values: Any, dtype: Any = None, name: str = "") -> str:
        array = np.asarray(values, self.dtype if dtype is None else dtype)
        self.weights.append(numpy_helper.from_array(array, name or f"w{len(self.weights)}"))
        return self.weights[-1].name

    def ints(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def normal(self, *shape: int, deviation: float = 1.0) -> str:
        return self.constant(self.rng.standard_normal(shape) * deviation)

    def add_many(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        number = f"{len(self.nodes):02}"
        outputs = [f"t{number}{suffix}" for suffix in ("", "b", "c")[:count]]
        self.nodes.append(helper.make_node(op, inputs, outputs, f"n{number}", **attributes))
        return outputs

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.add_many(op, 1, *inputs, **attributes)[0]

    def cast(self, x: str, dtype: Any = None) -> str:
        return self.add("Cast", x, to=element_type(self.dtype if dtype is None else dtype))

    def to_float32(self, x: str) -> str:
        return x if self.dtype == np.float32 else self.cast(x, np.float32)

    def from_float32(self, x: str) -> str:
        return x if self.dtype == np.float32 else self.cast(x)

    def value(self, x: str) -> Array:
        """What a tensor holds for the feeds, so that a later node can be put at an edge or calibrated."""
        value = self.feeds[x] if x in self.feeds else honest(exposing(self._model(), [x]), self.feeds, False)[0]
        return np.asarray(value)

    def finish(self) -> onnx.ModelProto:
        """The model, which declares the types of its outputs but not of its other tensors."""
        model = self._model()
        inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.value_info
        infos = {info.name: info for info in inferred}
        model.graph.output.extend(infos[name] for name in dict.fromkeys(self.outputs))
        return model

    def _model(self) -> onnx.ModelProto:
        inputs = [helper.make_tensor_value_info(k, element_type(v.dtype), v.shape) for k, v in self.feeds.items()]
        graph = helper.make_graph(self.nodes, "graph", inputs, [], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
