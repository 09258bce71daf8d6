"""A model's main graph, without its weights' values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lockstep import _core


@dataclass(frozen=True, eq=False)
class Node:
    index: int
    name: str
    """Its own or, lacking one, that of its first output."""
    named: bool
    domain: str
    op_type: str
    inputs: list[str]
    reads: list[str]
    """The inputs, and what its subgraphs read from outside."""
    outputs: list[str]
    attributes: dict[str, str]

    def __str__(self) -> str:
        return f"{self.op_type} '{self.name}'"


class Outline:
    def __init__(self, model: _core.Model) -> None:
        raw = _core.outline(model)
        self.model = model
        self.nodes = [Node(index, *fields) for index, fields in enumerate(raw["nodes"])]
        self.initializers: list[str] = raw["initializers"]
        self.input_types = raw["input_types"]
        literals = [node for node in self.nodes if node.op_type == "Constant" and "value" in node.attributes]
        self.weights = dict.fromkeys(self.initializers + [name for node in literals for name in node.outputs[:1]])
        self.producers = {name: node for node in self.nodes for name in node.outputs if name}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.reads:
                self.readers[name].append(node)

    def behind(self, names: Iterable[str], stop: Callable[[str], bool] = lambda _: False) -> list[Node]:
        """The nodes that make `names`, and so on upstream as far as the tensors where `stop` holds, in order."""
        found: set[Node] = set()
        pending = list(names)
        while pending:
            node = self.producers.get(pending.pop())
            if node is not None and node not in found:
                found.add(node)
                pending += [name for name in node.reads if not stop(name)]
        return sorted(found, key=lambda node: node.index)

    def after(self, sources: Iterable[int]) -> set[str]:
        """The tensors that these nodes make, and all that follow from them."""
        starts = set(sources)
        reached: set[str] = set()
        for node in self.nodes:
            if node.index in starts or not reached.isdisjoint(node.reads):
                reached.update(filter(None, node.outputs))
        return reached
