"""Gross faults: what they do to a tensor, and in which company of nodes they fire."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from planting.builder import Array, pick, typical
from planting.editing import Change, Detour, changed

DAMAGES = ["times -1.5", "times -1.5", "times 2.5", "zeroed", "offset", "permuted", "one row", "one channel"]
_END = np.iinfo(np.int64).max


def damage(kind: str, right: Array, varies: bool, rng: np.random.Generator) -> Change | None:
    """One of `DAMAGES` for a tensor that holds `right` and whose length perhaps `varies`. None if it cannot have it."""
    axes = [axis for axis, size in enumerate(right.shape) if size > 1]
    if kind in ("permuted", "one row", "one channel") and not axes:
        return None
    if kind == "permuted":
        return lambda detour, x: _rolled(detour, x, axes[-1])
    if kind not in ("one row", "one channel"):
        return lambda detour, x: _arithmetic(detour, x, kind, right, None)
    if varies or right.ndim < 2:
        return None
    part = np.zeros(right.shape, bool)
    if kind == "one row":
        part.reshape(-1, right.shape[-1])[pick(rng, [-1, rng.integers(right.size // right.shape[-1])])] = True
    else:
        part[:, pick(rng, [-1, rng.integers(right.shape[1])])] = True
    whole = pick(rng, ["times -1.5", "zeroed", "offset"])
    return lambda detour, x: _arithmetic(detour, x, whole, right, part)


def _rolled(detour: Detour, x: str, axis: int) -> None:
    def part(start: int, end: int) -> str:
        return detour.add("Slice", x, *(detour.constant([value], np.int64) for value in (start, end, axis)))

    detour.add("Concat", part(1, _END), part(0, 1), axis=axis)


def _arithmetic(detour: Detour, x: str, kind: str, right: Array, part: Array | None) -> None:
    """Integers and truth values are damaged as floats, and then brought back into the range that they had."""
    is_float = right.dtype.kind == "f"
    dtype: Any = right.dtype if is_float else np.float32
    x = x if is_float else detour.cast(x, dtype)
    low, high = (0, 0) if is_float else (float(right.min()), float(right.max()))
    if kind == "offset":
        y = detour.add("Add", x, detour.constant(2 * typical(right) if is_float else max(1, (high - low) // 4), dtype))
    else:
        factor = {"times -1.5": -1.5, "times 2.5": 2.5, "zeroed": 0}[kind]
        y = detour.add("Mul", x, detour.constant(factor, dtype))
        if factor < 0 <= low and not is_float:  # Indices and unsigned codes are mirrored within their range.
            y = detour.add("Add", y, detour.constant(1.25 * (low + high), dtype))
    if part is not None:
        y = detour.add("Where", detour.constant(part, bool), y, x)
    if not is_float:
        limits = detour.constant(min(low, 0), dtype), detour.constant(max(high, 1), dtype)
        detour.cast(detour.add("Clip", y, *limits), right.dtype)


class Wiring:
    """Which nodes read which, by name. Nodes that read only constants are left out, since they may be folded."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes: dict[str, onnx.NodeProto] = {}
        self.producers: dict[str, list[str]] = {}
        self.readers: dict[str, list[str]] = defaultdict(list)
        self.outputs = {output.name for output in model.graph.output}
        makers: dict[str, str | None] = {info.name: None for info in model.graph.input}
        for node in model.graph.node:
            if any(name in makers for name in node.input):
                self.nodes[node.name] = node
                self.producers[node.name] = sorted({maker for name in node.input if (maker := makers.get(name))})
                for producer in self.producers[node.name]:
                    self.readers[producer].append(node.name)
                makers |= dict.fromkeys(node.output, node.name)

    def fusion(self, last: str, size: int, rng: np.random.Generator) -> list[str] | None:
        """So many nodes that end in `last`. As in a real fusion, nothing else needs the tensors between them."""
        group = {last}
        while len(group) < size:
            inner = [
                name
                for name in sorted({producer for member in group for producer in self.producers[member]} - group)
                if group.issuperset(self.readers[name]) and self.outputs.isdisjoint(self.nodes[name].output)
            ]
            if not inner:
                return None
            group.add(pick(rng, inner))
        return sorted(group)

    def neighbourhood(self, centre: str, size: int, rng: np.random.Generator) -> list[str] | None:
        """So many connected nodes, on either side of `centre`."""
        group = {centre}
        while len(group) < size:
            near = {other for member in group for other in self.producers[member] + self.readers[member]} - group
            if not near:
                return None
            group.add(pick(rng, sorted(near)))
        return sorted(group)


@dataclass
class Fault:
    """Changes one output of `node`, in any model that holds all of `group`, connected as in `wiring`."""

    wiring: Wiring
    node: str
    port: int
    change: Change
    group: list[str]
    fused: bool  # Then it also takes optimisation, and the tensors inside the group hidden.

    def planted(self, model: onnx.ModelProto, optimize: bool) -> onnx.ModelProto:
        """The model that computes what the faulty runtime would."""
        found = {name: [node for node in model.graph.node if self._is(node, name)] for name in self.group}
        if not all(found.values()) or (self.fused and not optimize):
            return model
        exposed = {output.name for output in model.graph.output} if self.fused else set()
        for reader in self.group:
            read = {name for node in found[reader] for name in node.input}
            for producer in found.keys() & self.wiring.producers[reader]:
                linked = [node for node in found[producer] if not read.isdisjoint(node.output)]
                if not any(exposed.isdisjoint(node.output) for node in linked):
                    return model
        return changed(model, {node.output[self.port]: self.change for node in found[self.node]})

    def _is(self, node: onnx.NodeProto, name: str) -> bool:
        """A model that is cut out of another may repeat a DequantizeLinear under a new name."""
        original = self.wiring.nodes[name]
        if node.op_type == original.op_type == "DequantizeLinear":
            return name in node.name or node.input[0] == original.input[0]
        return bool(node.name == name and node.op_type == original.op_type)
