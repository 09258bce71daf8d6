"""A few nodes of one model, and what they hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from lockstep._compare.numbering import Numbering
from lockstep._model.outline import Node, Outline
from lockstep._util.arrays import Array, is_float

_LONGEST_SHAPE = 8  # A list of integers that is no longer holds sizes or axes, which can be spelt in several ways.


@dataclass
class Contents:
    """Nodes and their bodies, without the wiring."""

    operators: Counter[Hashable] = field(default_factory=Counter)
    """Each with its sizes, axes and modes."""
    op_types: set[str] = field(default_factory=set)
    data: dict[int, tuple[str, Array]] = field(default_factory=dict)
    """The other constants and attributes by number, each with what to call it."""

    def scalars(self) -> list[float]:
        numeric = (array for _, array in self.data.values() if array.dtype.kind not in "Oc" and array.size <= 2)
        return [float(value) for array in numeric for value in array.flat]


def _is_data(array: Array, *, attribute: bool) -> bool:
    return is_float(array.dtype) or array.size > _LONGEST_SHAPE or (array.ndim == 0 and not attribute)


def contents_of(outline: Outline, nodes: Sequence[Node], numbering: Numbering) -> Contents:
    contents = Contents()

    def sort(label: str, array: Array, *, attribute: bool) -> int | None:
        number = numbering.constant(array)
        if _is_data(array, attribute=attribute):
            contents.data[number] = label, array
            return None
        return number

    def add(graph: Outline, members: Sequence[Node], reads: Sequence[str]) -> None:
        for name in dict.fromkeys([*reads, *(name for node in members for name in node.reads)]):
            if name in graph.weights:
                contents.operators[sort(f"the constant '{name}'", graph.weight(name), attribute=False)] = 1
        for node in members:
            if node.op_type != "Constant" and not numbering.passes_on(graph, node):
                attributes = sorted(graph.graph.settings(node.index)[1].items())
                modes = [sort(f"the attribute {name}", value, attribute=True) for name, value in attributes]
                contents.operators[(node.op_type, *modes)] += 1
                contents.op_types.add(node.op_type)
            for body in graph.bodies(node).values():
                add(body, body.nodes, body.model.output_names)

    add(outline, nodes, [])
    return contents


def scalars_behind(outline: Outline, name: str) -> Iterator[float]:
    """The single numbers that the nodes before a tensor read, the nearest first."""
    for node in reversed(outline.behind([name])):
        for read in node.inputs:
            if read in outline.weights and (weight := outline.weight(read)).size == 1 and weight.dtype.kind not in "Oc":
                yield float(weight.flat[0])
