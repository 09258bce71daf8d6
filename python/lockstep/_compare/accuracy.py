"""How well a copy's outputs agree with the original's over several data sets: cosine, labels and divergence."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lockstep import _core
from lockstep._compare.gaps import compare
from lockstep._model.outline import Node, Outline
from lockstep._util.arrays import is_float

Metric = Literal["max", "cosine", "top1", "kl"]
METRICS: dict[Metric, str] = {
    "max": "error",
    "cosine": "1 - cosine",
    "top1": "share of changed labels",
    "kl": "divergence",
}

_NAMES_OF_SCORES = re.compile(r"logit|prob|score|softmax", re.IGNORECASE)
_NAMES_OF_FEATURES = re.compile(r"embed|hidden|pool|feature|box|state|latent", re.IGNORECASE)


@dataclass
class Accuracy:
    """One output over all the data sets. A measure that does not apply is None."""

    name: str
    max: float
    """The largest error over the largest magnitude, in the worst data set."""
    cosine: float | None = None
    """In the worst data set."""
    snr: float | None = None
    """The signal-to-noise ratio, in decibels."""
    top1: float | None = None
    """The share of the labels that are kept."""
    labels: int = 0
    kl: float | None = None
    """The mean divergence of a row of scores from the original's, in nats."""

    def error(self, metric: Metric) -> float | None:
        """What `--max-error` limits."""
        value: float | None = getattr(self, metric)
        # Rounded, so that 19 labels of 20 meet a limit of 0.05.
        return round(1 - value, 15) if value is not None and metric in ("cosine", "top1") else value

    def __str__(self) -> str:
        kept = round((self.top1 or 0) * self.labels)
        parts = [
            self.top1 is not None and f"keeps {percent(self.top1)} of its labels ({kept:,} of {self.labels:,})",
            self.kl is not None and f"divergence {self.kl:.2g}",
            self.cosine is not None and f"cosine {near_one(self.cosine)}",
            self.snr is not None and f"signal-to-noise ratio {decibels(self.snr)}",
        ]
        return f"'{self.name}': {', '.join(part for part in parts if part) or 'empty'}"


def percent(share: float) -> str:
    """Never 0% or 100% for what is not."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%" if share < 0.1 or share > 0.9 else f"{share:.0%}"


def near_one(value: float) -> str:
    """With enough digits to tell it from 1."""
    return "1" if value >= 1 else f"{value:.{min(9, max(3, 1 - math.floor(math.log10(1 - value))))}f}"


def decibels(snr: float) -> str:
    return f"{round(snr)} dB" if math.isfinite(snr) else "infinite" if snr > 0 else "none"


def worst_error(accuracies: Iterable[Accuracy], metric: Metric) -> float | None:
    """Among the outputs to which the metric applies."""
    return max((error for each in accuracies if (error := each.error(metric)) is not None), default=None)


class Tally:
    """Gathers one output's agreement. Without `largest`, its largest error is not looked for."""

    def __init__(self, name: str, *, scores: bool, largest: bool = True) -> None:
        self.name, self._scores, self._finds_largest = name, scores, largest
        self._largest = 0.0
        self._sets: list[dict[str, Any]] = []

    def add(self, right: Any, got: Any) -> None:
        self._sets.append(_core.agreement_of(right, got, self._scores))
        if self._finds_largest:
            self._largest = max(self._largest, compare(right, got).relative)

    def __add__(self, other: Tally) -> Tally:
        both = Tally(self.name, scores=self._scores, largest=self._finds_largest)
        both._largest, both._sets = max(self._largest, other._largest), self._sets + other._sets
        return both

    def _all(self, key: str) -> list[float]:
        return [each[key] for each in self._sets if each[key] is not None]

    def _per_label(self, key: str) -> float | None:
        labels, values = sum(self._all("labels")), self._all(key)
        return sum(values) / labels if labels and values else None

    def _relative_noise(self) -> float:
        signal, noise = sum(self._all("signal")), sum(self._all("noise"))
        return noise / signal if signal else math.inf if noise else 0.0

    def accuracy(self) -> Accuracy:
        cosine, changed, noise = (
            min(self._all("cosine"), default=None),
            self._per_label("changed"),
            self._relative_noise(),
        )
        snr = None if cosine is None else -10 * math.log10(noise) if noise else math.inf
        top1, labels = None if changed is None else 1 - changed, int(sum(self._all("labels")))
        return Accuracy(self.name, self._largest, cosine, snr, top1, labels, self._per_label("divergence"))

    def expected_changes(self) -> float:
        """The share of the labels that errors of this size change on average."""
        return self._per_label("expected_changes") or 0.0

    def cost(self, metric: Metric | None) -> tuple[float, str]:
        """A measure that adds up over small errors and does not jump, to rank them by for a metric; and its name."""
        if metric in (None, "top1", "kl") and (divergence := self._per_label("divergence")) is not None:
            return divergence, METRICS["kl"]
        if not (cosines := self._all("cosine")):
            return self._per_label("changed") or 0.0, METRICS["top1"]
        if metric == "max":
            return self._relative_noise(), "noise over signal"
        return 1 - sum(cosines) / len(cosines), METRICS["cosine"]


def pooled(parts: Iterable[list[Tally]]) -> list[Tally]:
    """The same outputs on several sets of inputs, as on all of them."""
    return [sum(tallies[1:], tallies[0]) for tallies in zip(*parts, strict=True)]


class Scoring:
    """Which outputs of a model count, and which of them are scores of classes. `values` are those of one run."""

    def __init__(
        self, outline: Outline, values: Mapping[str, Any], states: Mapping[str, str], metric: Metric | None = None
    ) -> None:
        fed_back, _, logits = _core.states_of(outline.model, states)
        self.names = [name for name in values if name not in fed_back.values()] or list(values)
        """A decoder's cache is left out: its errors count where they reach the next step's logits."""
        self._scores = {name for name in self.names if name == logits or _holds_scores(outline, name, values[name])}
        if metric in ("top1", "kl") and self.error(self.tally([values], [values]), metric) is None:
            self._scores = set(self.names)
        # A label that is kept shows nothing of how near it came to changing. The scores behind it do.
        makers = [_maker(outline, name) for name in self.names]
        behind = [maker.inputs[0] for maker in makers if maker and maker.op_type == "ArgMax"]
        self._scores.update(behind)
        self.guides = list(dict.fromkeys(self.names + behind))

    def tallies(self, names: Iterable[str], *, largest: bool = True) -> list[Tally]:
        return [Tally(name, scores=name in self._scores, largest=largest) for name in names]

    def tally(
        self, rights: Iterable[Mapping[str, Any]], gots: Iterable[Mapping[str, Any]], *, largest: bool = True
    ) -> list[Tally]:
        """Of the outputs that count. An output that is missing agrees in nothing."""
        tallies = self.tallies(self.names, largest=largest)
        for right, got in zip(rights, gots, strict=True):
            for tally in tallies:
                tally.add(right[tally.name], got.get(tally.name))
        return tallies

    @staticmethod
    def error(tallies: Sequence[Tally], metric: Metric) -> float | None:
        return worst_error((tally.accuracy() for tally in tallies), metric)


def _holds_scores(outline: Outline, name: str, value: Any) -> bool:
    if not isinstance(value, np.ndarray) or not is_float(value.dtype):
        return False
    maker = _maker(outline, name)
    if _NAMES_OF_SCORES.search(name) or (maker and maker.op_type in ("Softmax", "LogSoftmax")):
        return True
    is_rows = value.ndim in (1, 2) or (value.ndim > 2 and set(value.shape[2:]) == {1})
    return is_rows and not _NAMES_OF_FEATURES.search(name)


def _maker(outline: Outline, name: str) -> Node | None:
    """The node that computes a tensor, but for a change of its shape or type."""
    node = outline.producers.get(name)
    while node and node.op_type in ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"):
        node = outline.producers.get(node.inputs[0])
    return node
