"""The search for a few nodes to leave in float, on our engine."""

from __future__ import annotations

import itertools
import time
from collections.abc import Collection, Sequence

from lockstep._compare.accuracy import Metric, Tally, pooled, worst_error
from lockstep._compare.search import smallest_passing
from lockstep._compare.sensitivity import Sensitivity

# The shortest list only just meets the limit, and would miss it on half of all other inputs. So the next nodes are
# added until the error is this share of the limit,
_AIM = 0.7
# or until this share of the nodes with weights are left in float, when more would cost too much of the gain.
_MOST_LEFT_ALONE = 0.2
_SWAPPED = 4  # So many of a list's last nodes may make way for as many that follow, which gives 70 lists.


class ExclusionSearch:
    """Nodes go by their places in the sensitivity's list, which must have been ranked."""

    def __init__(self, sensitivity: Sensitivity, metric: Metric, deadline: float) -> None:
        self._sensitivity, self._metric = sensitivity, metric
        self._deadline = deadline
        self._tried: dict[frozenset[int], dict[int, list[Tally]]] = {}
        self._refuted: set[frozenset[int]] = set()
        self._hardness: dict[int, float] = {}
        self._counted = 0
        self.ran_out = False
        """Whether the time was up before every node of a list had been tried for dropping."""

    def take_trials(self) -> int:
        """How many lists were run since this was last asked."""
        fresh, self._counted = len(self._tried) - self._counted, len(self._tried)
        return fresh

    def refute(self, nodes: Collection[int]) -> None:
        """This list has failed with the real quantiser, so the next search finds another."""
        self._refuted.add(frozenset(nodes))

    def find(self, sets: Sequence[int], limit: float) -> set[int] | None:
        """None unless a list meets the limit on these sets and leaves some weights quantised."""
        ranked, weights = self._sensitivity.ranked, self._sensitivity.with_weights

        def passes(nodes: Collection[int]) -> bool:
            return (
                not weights.issubset(nodes)
                and frozenset(nodes) not in self._refuted
                and self._meets(nodes, sets, limit)
            )

        def gives_up() -> bool:
            self.ran_out = self.ran_out or time.monotonic() > self._deadline
            return self.ran_out

        found = None
        if self._metric == "top1":
            short = self._short_lists()
            # A list that passes by luck is not worth shortening.
            likely = self._expected_changes(short[0], sets) <= limit
            found = smallest_passing(short[0], passes, gives_up) if likely else None
            if found is None and (other := next(filter(passes, short), None)) is not None:
                return set(other)
        if found is None:
            last = max(ranked.index(node) for node in weights)
            found = smallest_passing(ranked[:last] + ranked[last + 1 :], passes, gives_up)
        if found is None or (not found and self._expected_changes(found, sets) <= limit):
            return found
        best, longer = set(found), set(found)
        for node in (node for node in ranked if node not in found):
            longer.add(node)
            if self._has_margin(best, sets, limit) or len(longer & weights) > _MOST_LEFT_ALONE * len(weights):
                break
            best = set(longer) if passes(longer) else best
        return best

    def _short_lists(self) -> list[list[int]]:
        """The longest start of the ranking that leaves most weights quantised, and lists that are nearly as good.

        Whether a near tie keeps its label is all but chance, which a far longer list improves only a little. So another
        list of the same length is tried first.
        """
        ranked, weights = self._sensitivity.ranked, self._sensitivity.with_weights
        order = [node for node in ranked if node in weights]
        most = int(_MOST_LEFT_ALONE * len(order))
        start = ranked[: ranked.index(order[most])]
        kept, swapped = order[: max(0, most - _SWAPPED)], order[max(0, most - _SWAPPED) : most + _SWAPPED]
        choices = sorted(
            itertools.combinations(swapped, most - len(kept)), key=lambda some: sum(map(order.index, some))
        )
        others = [node for node in start if node not in weights]
        return [start, *(self._sensitivity.made_to_hold([*others, *kept, *some]) for some in choices)]

    def _tallies(self, nodes: Collection[int], number: int) -> list[Tally]:
        known = self._tried.setdefault(frozenset(nodes), {})
        if number not in known:
            known[number] = self._sensitivity.measure(nodes, [number], largest=self._metric == "max")
        return known[number]

    def _error(self, tallies: list[Tally]) -> float:
        return worst_error((tally.accuracy() for tally in tallies), self._metric) or 0.0

    def _meets(self, nodes: Collection[int], sets: Sequence[int], limit: float) -> bool:
        """Most lists fail, and on the same few sets. So those come first, and the rest are taken as flawless."""
        results = {number: self._sensitivity.flawless(number) for number in sets}
        for number in sorted(sets, key=lambda number: -self._hardness.get(number, 0)):
            results[number] = self._tallies(nodes, number)
            error, expected = self._error(results[number]), self._expected_changes(nodes, [number])
            self._hardness[number] = self._hardness.get(number, 0) + min(error + expected, 1)
            if error and self._error(pooled(results.values())) > limit:
                return False
        return True

    def _has_margin(self, nodes: Collection[int], sets: Sequence[int], limit: float) -> bool:
        error = self._error(pooled(self._tallies(nodes, number) for number in sets))
        return max(error, self._expected_changes(nodes, sets)) <= _AIM * limit

    def _expected_changes(self, nodes: Collection[int], sets: Sequence[int]) -> float:
        """Among a few dozen labels, a list may keep enough by luck. This share tells."""
        tallies = pooled(self._tallies(nodes, number) for number in sets) if self._metric == "top1" else []
        return max((tally.expected_changes() for tally in tallies), default=0)
