"""A user's own model, and the pieces that are cut out of it."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper

from lockstep import _core
from lockstep._inputs.gathering import InputSource, gather
from lockstep._model import protos
from lockstep._model.loading import ModelSource, to_model
from lockstep._model.outline import Outline
from lockstep._model.tensors import from_array_extended, to_array_extended
from lockstep._util.arrays import Array
from lockstep.errors import LockstepError
from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import tensor_type
from lockstep.fuzzing.choices import Choices, Discard

# A model this small is often taken whole. Most rewrites span far fewer nodes than the largest piece has.
_SMALL_NODES = 40
_PIECE_NODES = (1, 2, 2, 3, 3, 4, 5, 6, 8, 12, 20, 32)
# Nodes that merely prepare a constant, such as a DequantizeLinear of weights, come along with their reader.
_MOST_PREPARING = 4


@dataclass
class Piece:
    """Nodes of a model with the values that they start from, in a form that is easy to change."""

    nodes: list[onnx.NodeProto]
    inputs: dict[str, Any]
    constants: dict[str, Array]
    outputs: list[str]
    seen: dict[str, Any]
    """What each node's output held in the original."""
    around: onnx.ModelProto = field(repr=False)
    """The original, for its opsets, its functions and the types of its inputs."""
    symbolic: bool = False

    @property
    def opsets(self) -> dict[str, int]:
        return protos.opsets_of(self.around)

    def model(self) -> onnx.ModelProto:
        graph = onnx.GraphProto(name="mutant", node=self.nodes)
        graph.input.extend(helper.make_value_info(name, self._type(name)) for name in self.inputs)
        graph.initializer.extend(from_array_extended(array, name) for name, array in self.constants.items())
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(self.outputs))
        around = self.around
        version = max(around.ir_version, 4)  # From then on an initializer need not be an input.
        return helper.make_model(
            graph, ir_version=version, opset_imports=around.opset_import, functions=around.functions
        )

    def _type(self, name: str) -> onnx.TypeProto:
        value = self.inputs[name]
        if isinstance(value, np.ndarray):
            sizes = [f"n{size}" if self.symbolic else size for size in value.shape]
            return tensor_type(elements.element_of(value.dtype), sizes)
        for declared in self.around.graph.input:
            if declared.name == name:
                stated: onnx.TypeProto = declared.type
                return stated
        raise Discard("the cut goes through a value that is no tensor")


@dataclass(eq=False)
class Original:
    """A model to be mutated, with one set of inputs."""

    name: str
    data: bytes = field(repr=False)
    feeds: dict[str, Any] = field(repr=False)

    @classmethod
    def load(
        cls, source: ModelSource, inputs: InputSource = None, shapes: Mapping[str, Sequence[int]] | None = None
    ) -> Original:
        model = to_model(source, inputs=inputs, shapes=shapes)
        name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else "the model"
        if not model.node_count:
            raise LockstepError(f"{name} has no nodes to mutate")
        return cls(name, model.serialize(), gather(model, inputs, source=source, shapes=shapes).feeds[0])

    @functools.cached_property
    def _traced(self) -> _Traced:
        return _Traced(self)

    def piece(self, choices: Choices) -> Piece:
        """Some connected nodes, or all of a small model."""
        return self._traced.piece(choices)


class _Traced:
    """The model with every tensor that its inputs lead to."""

    def __init__(self, original: Original) -> None:
        outline = Outline(_core.parse_model(original.data))
        exposed = _core.expose_all(outline.model)
        try:
            results = _core.Engine(exposed, exact=True, threads=1).run(original.feeds, narrow=True)
        except LockstepError as error:
            raise LockstepError(f"cannot mutate {original.name}, since the oracle cannot run it: {error}") from None
        self._model = onnx.load_from_string(original.data)
        graph = self._model.graph
        self._nodes = list(graph.node)
        self._outputs = {output.name for output in graph.output}
        self._weights = {t.name: to_array_extended(t) for t in graph.initializer if t.name not in original.feeds}
        self._values = {**original.feeds, **self._weights, **dict(zip(exposed.output_names, results, strict=True))}
        del graph.initializer[:]
        self._reads = [list(dict.fromkeys(node.reads)) for node in outline.nodes]
        self._producer = {name: node.index for name, node in outline.producers.items()}
        self._readers = {name: [node.index for node in nodes] for name, nodes in outline.readers.items()}
        self._fixed = set(self._weights)
        for i, names in enumerate(self._reads):
            if self._fixed.issuperset(names):
                self._fixed.update(self._nodes[i].output)
        self._varying = [i for i, node in enumerate(self._nodes) if not self._fixed.issuperset(node.output)]

    def piece(self, choices: Choices) -> Piece:
        whole = not self._varying or (len(self._varying) <= _SMALL_NODES and choices.chance(0.25))
        kept = set(range(len(self._nodes))) if whole else self._grown(choices)
        piece = Piece([], {}, {}, [], {}, self._model)
        for i in sorted(kept):
            node = onnx.NodeProto()
            node.CopyFrom(self._nodes[i])
            piece.nodes.append(node)
            for name in self._reads[i]:
                if self._producer.get(name) not in kept:
                    if name not in self._values:
                        raise Discard("the cut goes through a value that the model does not define")
                    constant = name in self._fixed and isinstance(self._values[name], np.ndarray)
                    (piece.constants if constant else piece.inputs)[name] = self._values[name]
            for name in filter(None, node.output):
                piece.seen[name] = self._values.get(name)
                readers = self._readers.get(name, [])
                if name in self._outputs or (readers and kept.isdisjoint(readers)):
                    piece.outputs.append(name)
        return piece

    def _grown(self, choices: Choices) -> set[int]:
        kept, wanted = {choices.pick(self._varying)}, choices.pick(_PIECE_NODES)
        while len(kept) < wanted:
            before = {self._producer.get(name) for i in kept for name in self._reads[i] if name not in self._fixed}
            after = {j for i in kept for name in self._nodes[i].output for j in self._readers.get(name, [])}
            frontier = sorted(i for i in before | after if i is not None and i not in kept)
            if not frontier:
                break
            kept.add(choices.pick(frontier))
        for _ in range(_MOST_PREPARING):
            fixed = {name for i in kept for name in self._reads[i] if name in self._fixed}
            kept.update(self._producer[name] for name in fixed if name in self._producer)
        return kept
