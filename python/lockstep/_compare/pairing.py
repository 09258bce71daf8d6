"""Which tensor of the original each tensor of the copy stands for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lockstep._compare.gaps import unit_roundoff
from lockstep._compare.traces import Sketch, Trace

PairedBy = Literal["name", "value", "place"]

# These relative distances only choose a partner. Whether the two are the same is for the noise to say.
_NEAR = 1e-4
ALIKE = 0.3  # Unrelated tensors are about 1 apart.
_FEWEST_ALIKE = 16  # A few numbers may be alike by chance.
_GLIMPSE = 128
_FINALISTS = 6


@dataclass
class Pair:
    original: str
    by: PairedBy
    same: bool = False


class _Index:
    """Finds the sketches nearest to a given one, by a glimpse of each."""

    def __init__(self, sketches: Mapping[str, Sketch]) -> None:
        self._sketches = sketches
        self._names = defaultdict(list)
        for name, sketch in sketches.items():
            self._names[sketch.kind].append(name)
        self._glimpses = {
            kind: np.array([self._glimpse(sketches[name]) for name in names]) for kind, names in self._names.items()
        }

    @staticmethod
    def _glimpse(sketch: Sketch) -> np.typing.NDArray[np.float64]:
        return sketch.sums[:: sketch.sums.size // _GLIMPSE + 1]

    def nearest(self, sketch: Sketch) -> list[tuple[float, str]]:
        """The nearest first, and among equals the earliest."""
        if sketch.kind not in self._names:
            return []
        rough = np.abs(self._glimpses[sketch.kind] - self._glimpse(sketch)).sum(axis=1)
        names = [self._names[sketch.kind][i] for i in np.argsort(rough, kind="stable")[:_FINALISTS]]
        found = [(sketch.distance(self._sketches[name]), name) for name in names]
        return sorted(found, key=lambda item: item[0])


def nearness(original: Trace, copy: Trace) -> float:
    """The distance within which two tensors of these models may well be one."""
    return max(_NEAR, 8 * original.unit, 8 * copy.unit)


def pair_tensors(original: Trace, copy: Trace, outputs: Mapping[str, str]) -> dict[str, Pair]:
    """By the copy's names, in its order. `outputs` gives the original's name for each of the copy's outputs."""
    near = nearness(original, copy)
    pairs = {}
    for name, sketch in copy.sketches.items():
        known = outputs.get(name, name)
        if known in original.sketches and (name in outputs or sketch.distance(original.sketches[known]) <= near):
            pairs[name] = Pair(known, "name" if known == name else "place")
    confirmed = {pair.original for pair in pairs.values()}

    index = _Index(original.sketches)
    candidates = {name: index.nearest(sketch) for name, sketch in copy.sketches.items() if name not in pairs}
    taken = set(confirmed)
    seconds = set()  # Their twins had a partner already.
    for name, nearest in candidates.items():
        # A rewrite may hand a name to another tensor. But a node that now merely passes its input on has changed.
        twins = [other for distance, other in nearest if distance <= near]
        twins = [other for other in twins if name not in original.sketches or other not in confirmed]
        if twins:
            pairs[name] = Pair(next((other for other in twins if other not in taken), twins[0]), "value")
            if pairs[name].original in taken and copy.sketches[name].sums.size:
                seconds.add(name)
            taken.add(pairs[name].original)
    for name, nearest in candidates.items():
        if name in seconds and (other := _in_same_place(original, copy, name, pairs, taken)):
            pairs[name] = Pair(other, "place")
        if name in pairs:
            taken.add(pairs[name].original)
            continue
        alike = [other for distance, other in nearest if distance <= ALIKE and other not in taken]
        if name in original.sketches and name not in taken:
            pairs[name] = Pair(name, "name")
        elif other := _in_same_place(original, copy, name, pairs, taken):
            pairs[name] = Pair(other, "place")
        elif alike and copy.sketches[name].sums.size >= _FEWEST_ALIKE:
            pairs[name] = Pair(alike[0], "value")
        if name in pairs:
            taken.add(pairs[name].original)
    return {name: pairs[name] for name in copy.sketches if name in pairs}


def _in_same_place(original: Trace, copy: Trace, name: str, pairs: Mapping[str, Pair], taken: set[str]) -> str | None:
    """The output of the one node that applies the same operator to the same tensors."""
    node, sketch = copy.outline.producers[name], copy.sketches[name]
    fed = dict(zip(copy.feeds, original.feeds, strict=False))
    sources = [pairs[read].original if read in pairs else fed.get(read) for read in node.reads]
    anchors = [source for source in sources if source is not None]
    position = node.outputs.index(name)
    found = [
        output
        for other in (original.outline.readers[anchors[0]] if anchors else [])
        if other.op_type == node.op_type and set(anchors) <= set(other.reads)
        for output in other.outputs[position : position + 1]
        if output not in taken and (known := original.sketches.get(output))
        if (known.shape, known.sums.size) == (sketch.shape, sketch.sums.size)  # Floats pair only with floats.
    ]
    return found[0] if len(found) == 1 else None


def judge_pairs(pairs: Mapping[str, Pair], original: Trace, copy: Trace, yardstick: Trace) -> None:
    """Marks the pairs that differ by no more than the rounding of `yardstick`, which is one of the two."""
    doubtful = []
    for name, pair in pairs.items():
        own, other = original.sketches[pair.original], copy.sketches[name]
        if yardstick is copy:
            own, other = other, own
        pair.same = own.within(other, 0, unit_roundoff(own.type))
        if not pair.same and own.kind == other.kind:
            doubtful.append((name if yardstick is copy else pair.original, pair, own, other))
    tolerances = yardstick.tolerances([name for name, *_ in doubtful])
    for name, pair, own, other in doubtful:
        pair.same = own.within(other, tolerances[name], unit_roundoff(own.type))
