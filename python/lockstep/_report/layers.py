"""The repeated layers of a network, as its nodes' names show them, and what repeats with them."""

from __future__ import annotations

import bisect
import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from lockstep._report.grouping import gist, operator_pattern
from lockstep._report.results import Finding, Results

_Item = TypeVar("_Item")

# A number that ends a scope, as in /layers.3/mlp, h.3.attn or layer_3/dense, or that is in the midst of one, as in
# stage3_conv. One at the very end only tells a node from its namesakes.
_NUMBER = re.compile(r"(?<!\d)\d{1,6}(?=[a-z]?[/._:].)")
_FEWEST_ALIKE = 4  # Fewer are as quickly read one by one.
_MOST_RANGES = 8


class Layer(NamedTuple):
    stem: str
    number: int

    def __str__(self) -> str:
        return f"{self.stem}{self.number}"


def _candidates(name: str) -> Iterator[Layer]:
    return (Layer(name[: match.start()], int(match[0])) for match in _NUMBER.finditer(name))


class Layers:
    """A number counts layers if the next one occurs in its place too. So gpt2/ and INT64/ are none."""

    def __init__(self, names: Iterable[str]) -> None:
        seen = {layer for name in names for layer in _candidates(name)}
        self._stems = {stem for stem, number in seen if (stem, number + 1) in seen}

    def of(self, name: str) -> Layer | None:
        """The outermost."""
        return next((layer for layer in _candidates(name) if layer.stem in self._stems), None)


class Section(NamedTuple):
    """A layer, or what lies outside the layers."""

    title: str
    layer: Layer | None
    members: list[int]


def sections(names: Sequence[str]) -> list[Section]:
    """The places of all the names, by layer, in the order of the graph. Empty unless most are in layers."""
    layers = list(map(Layers(names).of, names))
    named = [index for index, layer in enumerate(layers) if layer]
    if 2 * len(named) <= len(names):
        return []
    # An exporter leaves some nodes in the midst of a layer without its name.
    for before, after in itertools.pairwise(named):
        if layers[before] == layers[after]:
            layers[before:after] = [layers[before]] * (after - before)
    members: dict[Layer, list[int]] = defaultdict(list)
    for index, layer in enumerate(layers):
        if layer:
            members[layer].append(index)
    found = [Section(str(layer), layer, places) for layer, places in members.items()]
    # By their middles, since a few of a layer's nodes may have been moved far ahead.
    middles = sorted(statistics.median(section.members) for section in found)
    outside: dict[str, list[int]] = defaultdict(list)
    for index in (index for index, layer in enumerate(layers) if not layer):
        passed = bisect.bisect(middles, index)
        outside["before" if not passed else "after" if passed == len(middles) else "between"].append(index)
    found += [Section(f"{where} the layers", None, places) for where, places in outside.items()]
    return sorted(found, key=lambda section: statistics.median(section.members))


def ranges(layers: Iterable[Layer]) -> str:
    """Such as `/model/layers.0-11, 14; /head.2`."""
    runs: list[list[Layer]] = []
    for layer in sorted(set(layers)):
        if runs and runs[-1][-1] == (layer.stem, layer.number - 1):
            runs[-1].append(layer)
        else:
            runs.append([layer])
    stems = [
        stem + ", ".join(f"{run[0].number}-{run[-1].number}" if run[1:] else f"{run[0].number}" for run in group)
        for stem, group in itertools.groupby(runs[:_MOST_RANGES], lambda run: run[0].stem)
    ]
    return "; ".join(stems) + " and more" * (len(runs) > _MOST_RANGES)


class Repeated(NamedTuple):
    """Findings that are shown as one, and the layers that they lie in, if those are several."""

    findings: list[Finding]
    layers: set[Layer]
    outside: int = 0
    """How many of the findings lie in no layer."""


def repeated_findings(report: Results) -> list[Repeated]:
    """In the report's order. Faults are one if they recur in the same part of a layer, and lesser findings anywhere."""
    blamed = [name for finding in report.findings for name in finding.nodes]
    layers = Layers([*blamed, *(node.name for node in report.nodes)] if report.findings[1:] else [])
    groups: dict[object, list[Finding]] = defaultdict(list)
    for finding in report.findings:
        groups[_likeness(finding)].append(finding)
    found = []
    for group in groups.values():
        # A fusion may begin in the layer before.
        lasts = [next(filter(None, map(layers.of, reversed(finding.nodes))), None) for finding in group]
        within = {layer for layer in lasts if layer}
        if len(within) > 1:
            found.append(Repeated(group, within, lasts.count(None)))
        elif len(group) >= _FEWEST_ALIKE or not _is_fault(group[0]):
            found.append(Repeated(group, set()))
        else:
            found += [Repeated([finding], set()) for finding in group]
    places = {id(finding): place for place, finding in enumerate(report.findings)}
    return sorted(found, key=lambda each: places[id(each.findings[0])])


def _is_fault(finding: Finding) -> bool:
    return finding.verdict in ("wrong", "failed")


def _likeness(finding: Finding) -> object:
    reason = finding.reason or ""
    if not _is_fault(finding):
        reason = re.sub(r"'[^']*'", lambda name: unnumbered(name[0]), reason)
        return finding.verdict, finding.cause, reason, *(node.op_type for node in finding.details)
    names = [node.name for node in finding.details if node.op_type != "Constant"] or [finding.evidence.tensor or ""]
    how = (finding.verdict, finding.cause, finding.kind, finding.failure, finding.level, *finding.rewrites)
    return how, gist(reason), operator_pattern(finding.details), frozenset(map(unnumbered, names))


def unnumbered(name: str) -> str:
    """What a name shares with its namesakes, in this layer and in the others."""
    return re.sub(r"_?\d+", "", name)


def alike(items: Iterable[_Item], name: Callable[[_Item], str], key: Callable[[_Item], object]) -> list[list[_Item]]:
    """In groups. Those of a cache, whose names differ only from their layer's number on, are one if their keys are."""
    groups: dict[object, list[_Item]] = defaultdict(list)
    for item in items:
        stem, *layer = re.split(r"\d+", name(item))
        groups[(stem, key(item)) if layer else id(item)].append(item)
    return [
        part for group in groups.values() for part in ([group] if len(group) >= _FEWEST_ALIKE else ([x] for x in group))
    ]
