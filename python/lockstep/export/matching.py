"""Finds where a model and an existing graph part, by their values alone.

A value of the model that no tensor of the graph matches is either wrong there or fused away. To tell which, a tensor of
the graph is put in its place, and the model is run on. If later values then match, that tensor is its counterpart, and
the fault lies between it and the last values that matched.
"""

from __future__ import annotations

import dataclasses
import itertools
import linecache
from dataclasses import dataclass
from typing import Any

import numpy as np

from lockstep._model.loading import to_model
from lockstep._model.outline import Node
from lockstep._report.results import NodeInfo
from lockstep._util.arrays import Array, is_float
from lockstep._util.text import listed
from lockstep.export import weights
from lockstep.export.graph_values import GraphValues, tells_something
from lockstep.export.localising import layer_of
from lockstep.export.pairing import distance
from lockstep.export.report import Layer
from lockstep.export.subject import Attempt, Subject, Trial
from lockstep.export.tracing import Trace

_MOST_RUNS = 64
_MOST_COUNTERPARTS = 4
_MOST_LINES = 3


@dataclass
class Place:
    layer: Layer
    nodes: list[NodeInfo]
    other_weights: str | None = None
    """How the graph's weights there differ from the layer's, if they do."""


def find_place(subject: Subject, attempt: Attempt, trial: Trial, output: str | None) -> Place | None:
    """`output` is the graph's that is wrong, if that is known. None if the framework cannot trace the model."""
    assert attempt.model is not None and attempt.saved is not None and subject.pairing is not None
    if (trace := subject.trace(trial.inputs, {})) is None:
        return None
    graph = GraphValues(to_model(attempt.saved.source), subject.data_set(attempt.model, trial)[0])
    outputs = subject.pairing.outputs
    name = output if output in outputs else min(outputs, key=lambda each: each in graph.arrays)
    end = trace.outputs[outputs[name]]
    return None if end is None else _Search(subject, trial, trace, graph, end, name).place()


def _around(owners: list[tuple[str, ...]]) -> tuple[str, ...]:
    """The layers that all of these ran in."""
    levels = itertools.takewhile(lambda paths: len(set(paths)) == 1, zip(*owners, strict=False))
    return tuple(paths[0] for paths in levels)


class _Search:
    def __init__(self, subject: Subject, trial: Trial, trace: Trace, graph: GraphValues, end: int, output: str) -> None:
        self._subject, self._trial, self._trace, self._graph = subject, trial, trace, graph
        self._end, self._output, self._runs = end, output, 0
        relevant = trace.behind([end])
        self._arrays = {
            i: x for i in sorted(relevant) if (x := trace.values[i].array) is not None and tells_something(x)
        }
        self._matches = {i: names for i, array in self._arrays.items() if (names := graph.matching(array))}
        # Labels and masks may match although what they come from does not.
        witnesses = [i for i in self._matches if is_float(self._arrays[i].dtype)]
        self._suspects = relevant - trace.behind(witnesses) - self._matches.keys()
        self._matched = {name for i in witnesses for name in self._matches[i]}
        cleared = set(graph.outline.behind(self._matched))
        nodes = [node for node in graph.outline.behind([output]) if node not in cleared]
        made = {name for node in nodes for name in node.outputs}
        self._open = made | {name for node in nodes for name in node.reads if name in graph.outline.weights}

    def place(self) -> Place:
        parting, counterpart = self._first_parting()
        nodes = self._nodes(counterpart) or self._graph.refused
        steps = self._steps(parting)
        if added := self._reshaped(parting, steps, nodes) or self._added_nodes(parting, counterpart, steps):
            steps, nodes = [added[0]], self._nodes(added[1]) or nodes
        values = [self._trace.values[i] for i in steps]
        values = [value for value in values if not value.moves] or values
        owners = list(dict.fromkeys(value.layers for value in values))
        own = {owner: [name for value in values if value.layers == owner for name in value.weights] for owner in owners}
        held = weights.read_by(self._graph, nodes)

        # Where layers are fused, the one whose weights were rewritten stands for them, or else the one around them all.
        changed = (o for o in owners if not all(weights.is_among(self._trace.weight(name), held) for name in own[o]))
        owner = next(changed, None) or _around(owners)
        layer = layer_of(owner[-1], dataclasses.replace(self._subject, model=self._trace.layers[owner[-1]]))
        lines = list(dict.fromkeys(value.line for value in values if value.line))
        layer.clues = [f"{file}:{n}: {linecache.getline(file, n).strip()}" for file, n in lines[:_MOST_LINES]]
        if others := [f"'{other[-1]}'" for other in owners if other != owner and other[-1]]:
            layer.clues.append(f"the graph computes it in one with {listed(others)}")
        place = Place(layer, [self._graph.info(node) for node in nodes])
        if added is None:
            mine = {name: self._trace.weight(name) for names in own.values() for name in names}
            sides = self._graph.arrays.get(counterpart), self._arrays.get(parting)
            place.other_weights = weights.difference(mine, held, *sides, fused=bool(owners[1:]))
        return place

    def _first_parting(self) -> tuple[int, str]:
        """The first value that is wrong in the graph, and the tensor that stands for it there."""
        unmatched = [i for i in self._arrays if i in self._suspects]
        for place in unmatched[:-1] if self._end in unmatched else unmatched:
            for name in self._counterparts(place):
                if self._mends(place, name):
                    return place, name
        if self._output not in self._graph.arrays:  # The graph stops on the way, so nothing after that matches.
            return next((i for i in unmatched if self._trace.values[i].varies), self._end), ""
        return self._end, self._output

    def _counterparts(self, place: int) -> list[str]:
        """The nearest of the tensors that follow from no matched value but those that this one does."""
        array = self._arrays[place]
        allowed = {name for i in self._trace.behind([place]) for name in self._matches.get(i, ())}
        names = [name for name in self._graph.like(array) if name in self._open]
        names = [
            name for name in names if self._graph.outline.graph.is_constant(name) != self._trace.values[place].varies
        ]
        reads = {name: {read for node in self._nodes(name) for read in node.reads} & self._matched for name in names}
        names = [name for name in names if all(self._is_weight(read) or read in allowed for read in reads[name])]
        names.sort(key=lambda name: distance(self._graph.arrays[name].reshape(array.shape), array))
        return names[:_MOST_COUNTERPARTS]

    def _is_weight(self, name: str) -> bool:
        return self._graph.outline.graph.is_constant(name)

    def _mends(self, place: int, name: str) -> bool:
        """Whether the model, given that tensor for that value, goes on to compute what the graph does."""
        theirs = self._graph.arrays[name]
        later = [i for i in self._arrays if i > place and i in self._suspects]
        return any(
            self._open.intersection(names) and name not in names
            for names in map(self._graph.matching, self._rerun(place, theirs, later))
        )

    def _rerun(self, place: int, replacement: Array, wanted: list[int]) -> list[Array]:
        """Those of the wanted values that the replacement changes."""
        self._runs += 1
        array, before = self._arrays[place], self._trace.values
        try:
            replaced = {place: replacement.reshape(array.shape).astype(array.dtype)}
            trace = self._subject.trace(self._trial.inputs, replaced) if self._runs <= _MOST_RUNS else None
        except Exception:  # A wrong guess may be an index that is out of range.
            return []
        if trace is None or len(trace.values) != len(before):
            return []
        arrays: list[tuple[Any, Any]] = [(trace.values[i].array, before[i].array) for i in wanted]
        return [new for new, old in arrays if tells_something(new) and not np.array_equal(new, old)]

    def _steps(self, parting: int) -> list[int]:
        """The operations since the last matches. Masks and constants say less: a graph often rewrites them."""
        values = self._trace.values
        flowing = {
            i for i in self._suspects if values[i].varies and i in self._arrays and is_float(self._arrays[i].dtype)
        }
        return sorted(self._trace.behind([parting], flowing if values[parting].varies else self._suspects))

    def _nodes(self, name: str) -> list[Node]:
        """Those that compute it since the last matches, but for what follows from weights and shapes."""
        outline = self._graph.outline
        nodes = outline.behind([name], lambda read: read in self._matched or self._is_weight(read))
        return [node for node in nodes if node.op_type != "Constant"]

    def _added_nodes(self, parting: int, counterpart: str, steps: list[int]) -> tuple[int, str] | None:
        """A value that the graph has right, and what it makes of that before it goes on as the model does."""
        if parting in self._matches:
            return self._origin(parting, counterpart), counterpart
        if parting not in self._arrays or counterpart not in self._graph.arrays:
            return None
        arrays, same = self._graph.arrays, self._graph.matching(self._graph.arrays[counterpart])
        made = [
            name for node in self._nodes(counterpart) for name in node.outputs if name in arrays and name not in same
        ]
        for source in self._matched_sources(steps):
            shapes = {arrays[name].shape for name in self._matches[source]}
            for name in [name for name in made if arrays[name].shape in shapes][:_MOST_COUNTERPARTS]:
                if any(counterpart in self._graph.matching(y) for y in self._rerun(source, arrays[name], [parting])):
                    return self._origin(source, name), name
        return None

    def _reshaped(self, parting: int, steps: list[int], nodes: list[Node]) -> tuple[int, str] | None:
        """Where the graph stops or ends in another shape: a reshaping that it has wrong, and its result there."""
        arrays, end = self._graph.arrays, self._trace.values[self._end].array
        if self._output in arrays and end is not None and arrays[self._output].shape == end.shape:
            return None
        used = {self._output, *(name for node in nodes for name in node.reads)}
        for source in [parting] if parting in self._matches else self._matched_sources(steps):
            copies, theirs = self._copies(source), {arrays[name].shape for name in self._matches[source]}
            mine = {self._arrays[i].shape for i in copies}
            strange = [name for name in self._matches[source] if name in used and arrays[name].shape not in mine]
            lacking = [i for i in copies[1:] if self._arrays[i].shape not in theirs]
            if strange and lacking:
                return lacking[0], strange[0]
        return None

    def _matched_sources(self, steps: list[int]) -> list[int]:
        return sorted({i for step in steps for i in self._trace.values[step].sources if i in self._matches})

    def _copies(self, place: int) -> list[int]:
        """A matched value, after those that it is a reshaped copy of."""
        copies = [place]
        while (value := self._trace.values[copies[0]]).moves and value.sources:
            if self._matches.get(value.sources[0]) != self._matches[place]:
                break
            copies.insert(0, value.sources[0])
        return copies

    def _origin(self, place: int, name: str) -> int:
        """The first of those in that tensor's shape, or else the first."""
        copies, shape = self._copies(place), getattr(self._graph.arrays.get(name), "shape", None)
        return next((i for i in copies if self._arrays[i].shape == shape), copies[0])
