"""The places where two models first part."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lockstep._compare.gaps import Gap, compare
from lockstep._compare.pairing import Pair, PairedBy
from lockstep._compare.traces import Trace
from lockstep._compare.weights import Weights
from lockstep._model.outline import Node, Outline
from lockstep._util.arrays import converted

_MOST_MEASURED = 8  # Each needs its two tensors in full.
_SLIGHT = 2.0**-22  # A few float32 roundings, by which any rewrite upstream moves every element.


@dataclass
class Divergence:
    """A tensor of the copy that differs, though all that it is made from is the same."""

    tensor: str
    original_tensor: str
    paired_by: PairedBy
    nodes: list[str]
    """The copy's nodes since the last tensors that are the same. The last of them makes this one."""
    op_types: list[str]
    original_nodes: list[str]
    original_op_types: list[str]
    weights: list[str]
    """The changed weights that those nodes read."""
    attributes: list[str]
    """Such as `epsilon: 1e-05 became 0.001`."""
    reaches: list[str]
    """The outputs that differ downstream, with nothing the same in between."""
    gap: Gap | None = None


def find_divergences(
    original: Trace, copy: Trace, pairs: Mapping[str, Pair], weights: Weights, outputs: Collection[str]
) -> list[Divergence]:
    """Those that matter come first. `outputs` are the copy's that differ."""
    same = {name for name, pair in pairs.items() if pair.same}
    same_originals = {pairs[name].original for name in same}
    feeding = {
        output: {name for node in copy.outline.behind([output], same.__contains__) for name in node.outputs}
        for output in outputs
    }
    tainted: set[str] = set()
    divergences = []
    for node in copy.outline.nodes:
        unlike = [name for name in node.outputs if name and name not in same]
        first = next((name for name in unlike if name in pairs), None)
        inherited = not tainted.isdisjoint(node.reads)
        if inherited or first is not None:
            tainted.update(unlike)
        if inherited or first is None:
            continue
        ours = _stretch(copy.outline, first, same)
        theirs = _stretch(original.outline, pairs[first].original, same_originals)
        reads = _reads(ours)
        weights.pair_within(_reads(theirs), reads)
        divergences.append(
            Divergence(
                first,
                pairs[first].original,
                pairs[first].by,
                [each.name for each in ours],
                [each.op_type for each in ours],
                [each.name for each in theirs],
                [each.op_type for each in theirs],
                [name for name in reads if name in weights.changes],
                list(_changed_attributes(theirs[-1], node)),
                [output for output in outputs if first in feeding[output]],
            )
        )
    return sorted(divergences, key=lambda divergence: not (divergence.reaches or divergence.weights))


def measure(divergences: list[Divergence], original: Trace, copy: Trace) -> None:
    """Compares the first few element by element."""
    chosen = divergences[:_MOST_MEASURED]
    if chosen:
        theirs = original.values([divergence.original_tensor for divergence in chosen])
        ours = copy.values([divergence.tensor for divergence in chosen])
        for divergence in chosen:
            # The digits past a tensor's own type would only clutter the report.
            a = _as_declared(original, divergence.original_tensor, theirs)
            divergence.gap = Gap.of(compare(a, _as_declared(copy, divergence.tensor, ours), _SLIGHT))


def _as_declared(trace: Trace, name: str, values: Mapping[str, object]) -> object:
    narrow = trace.sketches[name].type in ("float32", "float16", "bfloat16")
    return converted(values[name], np.dtype(np.float32) if narrow else None)


def _stretch(outline: Outline, name: str, same: Collection[str]) -> list[Node]:
    return outline.behind([name], lambda read: read in same or read in outline.weights)


def _reads(nodes: list[Node]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in node.reads))


def _changed_attributes(before: Node, after: Node) -> Iterator[str]:
    if before.op_type == after.op_type:
        for key in sorted(before.attributes.keys() | after.attributes.keys()):
            old, new = (node.attributes.get(key, "the default") for node in (before, after))
            if old != new:
                yield f"{key}: {old} became {new}"
