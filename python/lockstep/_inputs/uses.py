"""What the first nodes to read an input tell of it, where its declared type does not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lockstep import _core

_KEEP_VALUES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_KEEP_SHAPE = ("Identity", "Cast", "Add", "Sub", "Mul", "Div", "QuantizeLinear", "DequantizeLinear")
# For each operator that looks up rows, which of its inputs are the table and the indices.
_LOOKUPS = {"Gather": (0, 1), "GatherBlockQuantized": (0, 1), "EmbedLayerNormalization": (2, 0)}
_ENCODERS = {
    "OneHotEncoder": ["cats_strings"],
    "CategoryMapper": ["cats_strings"],
    "LabelEncoder": ["keys_strings", "keys_tensor", "classes_strings"],
}


class _Node(NamedTuple):
    op_type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, str]


class Uses:
    def __init__(self, model: _core.Model) -> None:
        self._graph = _core.Graph(model)
        self._nodes = [_Node(op, ins, outs, attrs) for _, _, _, op, ins, _, outs, attrs in self._graph.nodes()]

    def _readers(self, name: str, through: tuple[str, ...]) -> Iterator[tuple[_Node, list[bool]]]:
        """Each node that the value reaches through such operators, and at which of its inputs."""
        names = {name}
        for node in self._nodes:
            reached = [one in names for one in node.inputs]
            if any(reached) and node.op_type not in through:
                yield node, reached
            elif reached[:1] == [True]:
                names.update(node.outputs[:1])

    def _weight(self, name: str) -> Any:
        """The array, also where it is stored in a narrower type. None if it is computed."""
        for node in reversed(self._nodes):
            if node.outputs[:1] == [name] and node.inputs and node.op_type in ("Identity", "Cast", "DequantizeLinear"):
                name = node.inputs[0]
        return self._graph.weight(name)

    def table_rows(self, name: str) -> int | None:
        """The rows of the smallest table that the input indexes."""
        rows: list[int] = []
        for node, reached in self._readers(name, _KEEP_VALUES):
            table, indices = _LOOKUPS.get(node.op_type, (0, len(reached)))
            if max(table, indices) < len(reached) and reached[indices] and node.attributes.get("axis", "0") == "0":
                rows += getattr(self._weight(node.inputs[table]), "shape", ())[:1]
        return min(rows, default=None)

    def compared_to(self, name: str) -> list[int]:
        """The whole numbers that the input is tested for."""
        tests = [node for node, _ in self._readers(name, _KEEP_VALUES) if node.op_type == "Equal"]
        others = [self._weight(one) for node in tests for one in node.inputs]
        return [other.item() for other in others if other is not None and other.size == 1 and other.dtype.kind in "iu"]

    def categories(self) -> set[str]:
        """The strings that the model looks up or tests for, in any input."""
        arrays: list[Any] = []
        for index, node in enumerate(self._nodes):
            if node.op_type == "Equal":
                arrays += map(self._weight, node.inputs)
            elif node.op_type in _ENCODERS:
                arrays += [self._graph.settings(index)[1].get(name) for name in _ENCODERS[node.op_type]]
        return {str(one) for array in arrays if array is not None and array.dtype.kind == "O" for one in array.flat}

    def is_transposed(self, name: str) -> bool:
        """Whether its axes are swapped first, as when a network takes its channels last."""
        return any(node.op_type == "Transpose" for node, _ in self._readers(name, _KEEP_SHAPE))

    def channels(self, name: str) -> int | None:
        """As many as the first convolution takes."""
        for node, reached in self._readers(name, (*_KEEP_SHAPE, "Transpose", "Pad")):
            if node.op_type == "Conv" and reached[:2] == [True, False]:
                shape, groups = list(np.shape(self._weight(node.inputs[1]))), node.attributes.get("group", "1")
                return int(shape[1]) * int(groups) if len(shape) > 1 and groups.isdecimal() else None
        return None
