"""What each quantised node of a copy costs, and what any choice of them does. `diff` and `precision` share this."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from lockstep import _core
from lockstep._compare.accuracy import METRICS, Metric, Scoring, Tally
from lockstep._compare.damage import Damage, NodeDamage, QuantizerUse, TensorNoise, Tradeoff
from lockstep._compare.reasons import reason_for
from lockstep._inputs.feeds import Feeds
from lockstep._model.outline import Node, Outline
from lockstep.errors import LimitError, LockstepError, UnsupportedError

_MOST_KEPT_BYTES = 1 << 30  # Of tensors that spare later runs their start. Further sets run whole each time.
_MOST_RANKED_SETS = 16  # Each takes half a run for every node, and more of them hardly change the order.
_MOST_TRADEOFFS = 10
_ROUNDING = 90  # Decibels. A node that is not quantised and keeps as much was merely rewritten.


class Sensitivity:
    """Nodes go by their places in `nodes`, which are the original's that the copy computes otherwise.

    `interface` has the original's names for the copy's inputs and outputs. With `op_types`, only those are looked at.
    """

    def __init__(
        self,
        original: Outline,
        copy: _core.Model,
        interface: Mapping[str, str],
        sets: Sequence[Feeds],
        scoring: Scoring,
        op_types: Collection[str] = (),
    ) -> None:
        self._outline, self._sets, self._scoring = original, sets, scoring
        self._model = _core.MixedModel(original.model, copy, sets[0], dict(interface), set(op_types))
        self._changed = self._model.changed()
        self.nodes: list[Node] = [original.nodes[index] for index, *_ in self._changed]
        self.with_weights = {place for place, (_, _, has_weights, _) in enumerate(self._changed) if has_weights}
        self.ranked: list[int] = []
        """In the order in which to leave them alone, once `rank` has run."""
        self.tensors: list[TensorNoise] = []
        self.notes: list[str] = []
        self._runs: dict[int, _core.MixedRun] = {}
        self._rights: dict[int, dict[str, Any]] = {}
        self._flawless: dict[int, list[Tally]] = {}

    def ranked_as(self, other: Sensitivity) -> Sensitivity:
        """Takes over the order of a copy that differs only in its ranges."""
        order = {other.nodes[place]: rank for rank, place in enumerate(other.ranked)}
        self.ranked = sorted(range(len(self.nodes)), key=lambda place: order.get(self.nodes[place], len(order)))
        return self

    def made_to_hold(self, places: list[int]) -> list[int]:
        """With any nodes that have no weights, and that keep ONNX Runtime from quantising one of these again."""
        listed = dict.fromkeys(places)
        for place in places:
            ways = [set(way) - listed.keys() for way in self._model.ways_to_keep_in_float(place)]
            listed |= dict.fromkeys(min((way for way in ways if not way & self.with_weights), key=len, default=()))
        return list(listed)

    def rights(self, number: int) -> dict[str, Any]:
        """The original's outputs on a set."""
        if number not in self._rights:
            self._run(number)
        return self._rights[number]

    def flawless(self, number: int) -> list[Tally]:
        """What `measure` gives on a set for a copy without any error."""
        if number not in self._flawless:
            self._flawless[number] = self._scoring.tally([self.rights(number)], [self.rights(number)], largest=False)
        return self._flawless[number]

    def measure(self, left_alone: Collection[int], sets: Iterable[int], *, largest: bool = True) -> list[Tally]:
        """The outputs on these sets, with all nodes quantised but those."""
        selection = [place not in left_alone for place in range(len(self.nodes))]
        tallies = self._scoring.tallies(self._scoring.names, largest=largest)
        for number in sets:
            run = self._run(number)
            self._add(tallies, run, number, selection, keep=number in self._runs)
        return tallies

    def rank(self, sets: Sequence[int], metric: Metric | None, seconds: float) -> Damage:
        """Quantises each node alone, on as many of the sets as the time allows."""
        deadline = time.monotonic() + seconds
        survey = _core.Survey(self._model)
        costs: dict[int, list[Tally]] = {}
        used: list[int] = []
        wanted, took = sets[:: math.ceil(len(sets) / _MOST_RANKED_SETS)], 0.0
        for number in wanted:
            started = time.monotonic()
            if used and started + took > deadline:
                break
            survey.add(run := self._run(number))
            alone = survey.alone()
            for place in sorted(range(len(self.nodes)), key=alone.__getitem__):
                if not used and costs and time.monotonic() > deadline:
                    break
                tallies = costs.setdefault(place, self._scoring.tallies(self._scoring.guides, largest=False))
                self._add(tallies, run, number, [other == place for other in range(len(self.nodes))], keep=False)
            used.append(number)
            took = time.monotonic() - started
        if len(costs) < len(self.nodes):
            self.notes.append(
                f"The budget ran out: {len(self.nodes) - len(costs):,} nodes are ranked by their own error alone."
            )
        elif len(used) < len(wanted):
            self.notes.append(
                f"The budget allowed ranking the nodes on {len(used)} of {len(wanted)} parts of the inputs."
            )
        damage = self._damage(survey, costs, metric)
        damage.tradeoffs, damage.data_sets = self._tradeoffs(used), len(used)
        return damage

    def _run(self, number: int) -> _core.MixedRun:
        if number in self._runs:
            return self._runs[number]
        run = _core.MixedRun(self._model, self._sets[number])
        if number not in self._rights:
            names = self._scoring.guides
            self._rights[number] = dict(zip(names, run.run([False] * len(self.nodes), names, keep=True), strict=True))
            if sum(each.kept_bytes for each in (run, *self._runs.values())) <= _MOST_KEPT_BYTES:
                self._runs[number] = run
        return run

    def _add(
        self, tallies: list[Tally], run: _core.MixedRun, number: int, selection: list[bool], *, keep: bool
    ) -> None:
        try:
            values = run.run(selection, [tally.name for tally in tallies], keep=keep)
        except (UnsupportedError, LimitError):
            raise
        except LockstepError:  # Such as a size that was computed in floats.
            values = [None] * len(tallies)
        for tally, value in zip(tallies, values, strict=True):
            tally.add(self._rights[number][tally.name], value)

    def _damage(self, survey: _core.Survey, costs: Mapping[int, list[Tally]], metric: Metric | None) -> Damage:
        producers = self._outline.producers
        self.tensors = [
            TensorNoise(name, producers[name].name, producers[name].op_type, snr)
            for name, snr in zip(self._model.paired(), survey.tensors(), strict=True)
        ]
        uses = [
            QuantizerUse(tensor, kind, **fields)
            for (tensor, kind), fields in zip(self._model.quantizers(), survey.ranges(), strict=True)
        ]
        found = {}
        for place, (snr, (_, quantized, has_weights, own)) in enumerate(
            zip(survey.alone(), self._changed, strict=True)
        ):
            if quantized or snr < _ROUNDING:
                node = self.nodes[place]
                kind, reason = reason_for([uses[each] for each in own], snr, quantized=quantized)
                cost, measure, output = _largest_cost(costs[place], metric) if place in costs else (None, None, None)
                found[place] = NodeDamage(
                    node.name, node.op_type, has_weights, snr, cost, measure, output, kind, reason, own
                )
        self.ranked = self._in_order(found)
        return Damage([found[place] for place in self.ranked], uses)

    def _in_order(self, found: Mapping[int, NodeDamage]) -> list[int]:
        """The costliest first, each followed by the neighbours without which it would not stay in float."""
        order: dict[int, None] = {}
        for place in sorted(found, key=lambda place: found[place].rank):
            if place in order:
                continue
            ways = [[other for other in way if other not in order] for way in self._model.ways_to_keep_in_float(place)]
            best = min(ways, key=lambda way: (len(way), [found[other].rank for other in way]), default=[])
            found[place].needs = [found[other].name for other in best]
            order |= dict.fromkeys([place, *best])
        return list(order)

    def _tradeoffs(self, sets: Sequence[int]) -> list[Tradeoff]:
        """Closer together among the first few nodes, where most is gained."""
        total = len(self.ranked)
        counts = sorted({0, *(round(total ** (step / _MOST_TRADEOFFS)) for step in range(_MOST_TRADEOFFS + 1))})
        points = []
        for count in counts if total else ():
            tallies = self.measure(set(self.ranked[:count]), sets)
            errors = {metric: self._scoring.error(tallies, metric) for metric in METRICS}
            points.append(Tradeoff(count, 1 - count / total, *errors.values()))
        return points


def _largest_cost(tallies: list[Tally], metric: Metric | None) -> tuple[float, str, str]:
    """Among the outputs that the metric is about. Labels count only where there is nothing that moves smoothly."""
    floats = [tally for tally in tallies if tally.accuracy().cosine is not None]
    scores = [tally for tally in floats if tally.accuracy().kl is not None and metric in ("top1", "kl")]
    return max((*tally.cost(metric), tally.name) for tally in scores or floats or tallies)
