"""Chooses the tensors that a probe exposes, and writes it."""

from __future__ import annotations

import fnmatch
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._check.recordings import Fault, stretch
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.fitting import numpy_type
from lockstep._model.outline import Node, Outline
from lockstep._model.tensors import element_of
from lockstep._process.values import NARROW_BITS
from lockstep._util.files import writing
from lockstep._util.text import counted
from lockstep.errors import LockstepError
from lockstep.runtimes.base import did_you_mean

# A tensor's two zip headers and its .npy header, besides its name in each of the former.
_ENTRY_BYTES = 256
# With no limit on size, a tensor of the usual size costs this much more than a tiny one, so the smaller of two
# equally good places wins.
_WEIGHT_OF_SIZE = 0.25


@dataclass(frozen=True)
class Limits:
    count: int | None = None
    """Of the tensors that are chosen, besides the model's outputs and the edges of a fault's stretch."""
    size: int | None = None
    """The bytes of all that is exposed, besides the model's outputs."""


def in_units(size: float) -> str:
    """As `--size` takes it, and never less."""
    power = min(max(int(math.log(max(size, 1), 1024)), 1), 3)
    return f"{math.ceil(10 * size / 1024**power) / 10:g}{' KMG'[power]}"


def _gains(nodes: Sequence[Node]) -> dict[Node, int]:
    """For each node but the last, how far exposing it shortens the stretch that is blamed, summed over all faults.

    A fault before the node is then placed among its ancestors. Any other is placed in what still leads to the end,
    which loses only the nodes that this one post-dominates.
    """
    place = {name: i for i, node in enumerate(nodes) for name in node.outputs if name}
    sources = [{place[name] for name in node.reads if place.get(name, i) < i} for i, node in enumerate(nodes)]
    ancestors: list[int] = []  # As bits.
    for i, read in enumerate(sources):
        bits = 1 << i
        for source in read:
            bits |= ancestors[source]
        ancestors.append(bits)
    total = len(nodes)
    dominator = {total - 1: total - 1}
    for i in reversed(range(total)):
        dominator.setdefault(i, total - 1)
        for source in sources[i]:
            a, b = i, dominator.get(source, i)
            while a != b:
                a, b = (dominator[a], b) if a < b else (a, dominator[b])
            dominator[source] = a
    dominated, gains = [1] * total, {}
    for i, node in enumerate(nodes[:-1]):
        dominated[dominator[i]] += dominated[i]
        before = ancestors[i].bit_count()
        gains[node] = total**2 - before**2 - (total - before) * (total - dominated[i])
    return gains


class Prober:
    """For one model."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._exposed = _core.expose_all(outline.model)
        self._types = _core.declared_types(self._exposed, outputs=True)
        self._outputs = set(outline.model.output_names)
        self._dtypes: dict[str, np.dtype[Any]] = {}
        self._bytes: dict[str, int] = {}

    def measure(self, feeds: Feeds) -> None:
        """Learns how much room each tensor takes in a recording of these inputs."""

        def note(name: str, value: Any, dtype: str) -> None:
            if isinstance(value, np.ndarray):
                self._dtypes[name] = numpy_type(dtype)
                self._bytes[name] = value.size * self._dtypes[name].itemsize + _ENTRY_BYTES + 2 * len(name)

        _core.watch_exact(self._outline.model, feeds, note)

    def size_of(self, names: Iterable[str]) -> int | None:
        """None if Lockstep cannot compute one of them."""
        sizes = [self._bytes.get(name, -1) for name in names]
        return None if -1 in sizes else sum(sizes)

    def named(self, patterns: Sequence[str]) -> list[str]:
        """The tensors of these names, and the outputs of the nodes of these names. `*` and `?` are wildcards."""
        labels: dict[str, list[str]] = {}
        for node in self._outline.nodes:
            labels.setdefault(node.name, []).extend(filter(None, node.outputs if node.named else ()))
        labels |= {name: [name] for name in self._outline.producers}
        found = []
        for pattern in patterns:
            matched = [pattern] if pattern in labels else [x for x in labels if fnmatch.fnmatchcase(x, pattern)]
            if not matched:
                raise LockstepError(
                    f"--tensor '{pattern}' names no node of the main graph, and nothing that one computes."
                    + did_you_mean(pattern, labels)
                )
            found += [name for label in matched for name in labels[label]]
        return list(dict.fromkeys(found))

    def open_places(self, fault: Fault) -> list[Node]:
        """The nodes whose exposure could tell more of the fault."""
        fused = set(fault.fused)
        return [node for node in fault.nodes[:-1] if node not in fused and self._is_recordable(node)]

    def choose(self, limits: Limits, patterns: Sequence[str] = (), fault: Fault | None = None) -> list[str]:
        """The tensors to expose besides the model's outputs, in the graph's order."""
        named = set(self.named(patterns))
        edges = set(fault.edges if fault else ()) - self._outputs
        if patterns and limits == Limits():
            return self._in_order(edges | named)
        places = self.open_places(fault) if fault else list(filter(self._is_recordable, self._outline.nodes))
        places = [node for node in places if not patterns or named.intersection(node.outputs)]
        if not places:
            if fault or patterns:
                raise LockstepError("none of those tensors could tell more: `lockstep replay` says what is known")
            return []
        # Where a group hid the fault, halving the group finds the tensor that does.
        groups = [group for group in fault.hidden_by if set(group) <= set(places)] if fault else []
        if group := min(groups, key=len, default=None):
            places = group[: len(group) // 2]
        ends = [fault.end] if fault else self._outline.model.output_names
        return self._in_order(edges | self._spread(places, ends, edges, limits))

    def _spread(self, places: list[Node], ends: list[str], edges: set[str], limits: Limits) -> set[str]:
        """Takes, one at a time, the place that shortens the stretches the most for what it costs."""
        usual = statistics.median([self._bytes.get(name, 0) for node in places for name in self._results(node)] or [0])
        needs = {node: (len(self._results(node)), self.size_of(self._results(node))) for node in places}
        left = {node: (n, usual * n if size is None else size) for node, (n, size) in needs.items()}
        if limits.size:
            left = {node: need for node, need in left.items() if needs[node][1] is not None}
        base = sum(self._bytes.get(name, 0) for name in edges)
        count, room = limits.count or math.inf, (limits.size or math.inf) - base
        if not any(n <= count and size <= room for n, size in left.values()):
            raise LockstepError(self._too_little(list(left.values()), base, limits))
        if sum(n for n, _ in left.values()) <= count and sum(size for _, size in left.values()) <= room:
            return {name for node in left for name in self._results(node)}
        largest = statistics.quantiles([0, *(size for _, size in left.values())], n=4)[2] or 1
        costs = {
            node: max(n / count, size / room) if limits.size else n + _WEIGHT_OF_SIZE * size / largest
            for node, (n, size) in left.items()
        }

        chosen: set[str] = set()
        gains: Counter[Node] = Counter()
        stretches: dict[str, dict[Node, int]] = {}
        stale = list(ends)
        while left := {node: (n, size) for node, (n, size) in left.items() if n <= count and size <= room}:
            for end in stale:
                gains.subtract(stretches.get(end, {}))
                stretches[end] = _gains(stretch(self._outline, end, self._outputs | edges | chosen))
                gains.update(stretches[end])
            best = max(left, key=lambda node: gains[node] / costs[node])
            n, size = left.pop(best)
            count, room = count - n, room - size
            chosen.update(self._results(best))
            stale = [self._results(best)[0], *(end for end, inside in stretches.items() if best in inside)]
        return chosen

    @staticmethod
    def _too_little(needs: list[tuple[int, float]], base: int, limits: Limits) -> str:
        if not needs:
            return "the sizes of these tensors are unknown, since Lockstep cannot compute them: use --count, not --size"
        few = [size for n, size in needs if n <= (limits.count or n)]
        if not few:
            least = min(n for n, _ in needs)
            return f"--count is too small: any node that could tell more has {counted(least, 'output')}"
        return f"--size is too small: the least that could tell more is {in_units(base + min(few))}"

    def _results(self, node: Node) -> list[str]:
        """Those of its outputs that later nodes read, and that the model does not return already."""
        return [name for name in node.outputs if name and name not in self._outputs and self._outline.readers.get(name)]

    def _is_recordable(self, node: Node) -> bool:
        """Whether its results are numbers of the types that every runtime's interface and numpy have."""
        types = [self._types[name] for name in self._results(node)]
        return (
            bool(types)
            and node.op_type != "Constant"
            and all(t.kind in ("tensor", "unknown") and t.dtype not in (*NARROW_BITS, "string") for t in types)
        )

    def _in_order(self, names: set[str]) -> list[str]:
        return [name for name in self._outline.producers if name in names and name not in self._outputs]

    def save(self, names: Sequence[str], path: str) -> None:
        """Writes the model with these outputs after its own."""
        import onnx

        infos = onnx.load_from_string(_core.serialize_types(self._exposed)).graph.output
        by_name = dict(zip(self._exposed.output_names, infos, strict=True))
        self._outline.model.save(path)  # Past 2 GiB the weights go into a second file, and are not read again.
        proto = onnx.load(path, format="protobuf", load_external_data=False)
        for name in names:
            if name in self._dtypes and not self._types[name].dtype:
                by_name[name].type.tensor_type.elem_type = element_of(self._dtypes[name])
            proto.graph.output.append(by_name[name])
        listed = {output.name for output in proto.graph.output}
        for place in reversed([i for i, info in enumerate(proto.graph.value_info) if info.name in listed]):
            del proto.graph.value_info[place]
        with writing(path):
            Path(path).write_bytes(proto.SerializeToString())
