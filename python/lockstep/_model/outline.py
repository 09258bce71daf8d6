"""A model's main graph, whose weights are read only when they are asked for."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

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
        self.model, self.graph = model, _core.Graph(model)
        self.nodes = [Node(index, *fields) for index, fields in enumerate(self.graph.nodes())]
        self.initializers = self.graph.initializers()
        self.input_types = {
            name: np.dtype(object if declared.dtype == "string" else declared.dtype)
            for name, declared in _core.declared_types(model).items()
            if declared.kind == "tensor" and declared.dtype
        }
        literals = [node for node in self.nodes if node.op_type == "Constant"]
        self.weights = dict.fromkeys(self.initializers + [name for node in literals for name in node.outputs[:1]])
        self.producers = {name: node for node in self.nodes for name in node.outputs if name}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.reads:
                self.readers[name].append(node)
        self._bodies: dict[Node, dict[str, Outline]] = {}

    def weight(self, name: str) -> np.ndarray[Any, Any]:
        """A copy of an initializer, or of a Constant's value."""
        weight = self.graph.weight(name)
        return np.empty(0) if weight is None else weight

    def bodies(self, node: Node) -> dict[str, Outline]:
        """The node's subgraphs by attribute, or under "" the function that it calls."""
        if node not in self._bodies:
            self._bodies[node] = {name: Outline(body) for name, body in self.graph.bodies(node.index).items()}
        return self._bodies[node]

    def behind(self, names: Iterable[str], stop: Callable[[str], bool] = lambda _: False) -> list[Node]:
        """The nodes that make `names`, and so on upstream as far as the tensors where `stop` holds, in order."""
        makers = [self.producers[name].index for name in names if name in self.producers]
        return [self.nodes[index] for index in self.graph.leading_to(makers, stop)]

    def after(self, sources: Iterable[int]) -> set[str]:
        """The tensors that these nodes make, and all that follow from them."""
        starts = sorted(set(sources))
        reached = itertools.compress(self.nodes, self.graph.downstream_of(starts))
        return {name for node in (*(self.nodes[index] for index in starts), *reached) for name in node.outputs if name}
