"""Random graphs of 3 to about 30 nodes, with their feeds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from faults import Feeds
from planting.builder import Builder
from planting.layers import Layer, any_layer
from planting.surroundings import COVERS, SURROUNDINGS

_TABLE = "table"
_LARGE_BYTES = 9 << 20


@dataclass
class Graph:
    model: onnx.ModelProto
    feeds: Feeds
    surrounding: range  # The places of its nodes. It has none if it lies wholly in the feeds.
    variant: str
    covered: str | None  # The tensor that a cover hides.


def random_graph(
    rng: np.random.Generator, dtype: Any, surrounding: str, *, cover: str | None, table: bool, least_layers: int = 1
) -> Graph:
    """`surrounding` and `cover` are keys of `SURROUNDINGS` and `COVERS`. With `table` it starts from an embedding."""
    b = Builder(rng, dtype)
    x = _embedding(b) if table else b.feed(rng.standard_normal(b.shape).astype(dtype))
    b.results.append(x)

    variant = b.pick(SURROUNDINGS[surrounding])
    plan: list[Layer] = [any_layer] * int(rng.integers(least_layers, 12))
    if surrounding != "none" and b.chance(0.2):
        plan[rng.integers(len(plan))] = b.pick(b.pick(list(SURROUNDINGS.values())))
    place = 0 if b.chance(0.15) else int(rng.integers(len(plan) + 1))
    plan.insert(place, variant)
    cover_place = max(least_layers - 1, len(plan) - b.pick([1, 1, 2, 3]))

    span, covered = range(0), None
    for index, layer in enumerate(plan):
        start = len(b.nodes)
        x = layer(b, x)
        if index == place:
            span = range(start, len(b.nodes))
        if cover and index == cover_place:
            covered, x = COVERS[cover](b, x)
        b.results.append(x)
        if x not in b.feeds and b.chance(0.04):
            b.outputs.append(x)
    while len(b.nodes) < 3 or x in b.feeds:
        x = any_layer(b, x)
    b.outputs.append(_head(b, x))
    return Graph(b.finish(), b.feeds, span, variant.__name__.replace("_", " "), covered)


def _embedding(b: Builder) -> str:
    table = b.constant(b.rng.standard_normal((64, b.shape[-1])), name=_TABLE)
    return b.add("Gather", table, b.feed(b.rng.integers(0, 64, b.shape[:-1])))


def _head(b: Builder, x: str) -> str:
    if b.chance(0.1):
        return b.add("ArgMax", x, axis=-1, keepdims=0)
    return b.add("ReduceMean", x, b.ints(2, 3), keepdims=0) if b.chance(0.1) else x


def enlarge(model: onnx.ModelProto) -> None:
    """Gives the embedding 9 MB of rows. No feed picks the new ones, so every result stays as it was."""
    table = next(weight for weight in model.graph.initializer if weight.name == _TABLE)
    rows = numpy_helper.to_array(table)
    table.CopyFrom(numpy_helper.from_array(np.tile(rows, (_LARGE_BYTES // rows.nbytes, 1)), _TABLE))


def computed_tensors(model: onnx.ModelProto) -> list[str]:
    return [name for node in model.graph.node for name in node.output]


def tensor_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """Of the inputs and the computed tensors."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    return {info.name: info.type.tensor_type for info in (*graph.output, *graph.value_info, *graph.input)}


def varying_tensors(model: onnx.ModelProto) -> set[str]:
    """Those whose length depends on the values."""
    types = tensor_types(model)
    return {name for name, type_ in types.items() if not all(dim.HasField("dim_value") for dim in type_.shape.dim)}
