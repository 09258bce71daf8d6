"""What quantising has done to a model, as the reports of `diff` and `precision` hold it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from lockstep._compare.accuracy import decibels

LEADING = 5


@dataclass
class TensorNoise:
    """A tensor of the original, with all the error that has reached it in the copy."""

    name: str
    node: str
    op_type: str
    snr: float
    """In decibels."""


@dataclass
class QuantizerUse:
    """How one quantiser's range fits the original's values of its tensor. A mask's values are left out."""

    tensor: str
    kind: Literal["static", "dynamic", "weight"]
    bits: int
    one_scale: bool
    """Or else each channel or block has its own range, and the shares below are each value's of its own."""
    snr: float
    typical_snr: float
    """As if every channel had the median one's signal. An outlier channel makes the noise look smaller than it is."""
    low: float
    high: float
    """The ends of the range."""
    least: float
    greatest: float
    """Those of the values."""
    clipped: float
    """The share of the values that lie outside the range."""
    clipping_noise: float
    """Their share of the noise."""
    used: float
    """The share of the range between the least value and the greatest."""
    used_by_most: float
    """The share of it that holds the middle 99% of the values."""
    spans_mask: bool
    peak_channel: int | None
    peak_ratio: float
    """That channel's largest magnitude over the median channel's."""


@dataclass
class NodeDamage:
    """What one node of the original does when it alone is as in the copy."""

    name: str
    op_type: str
    has_weights: bool
    snr: float
    """That of its own result, in decibels."""
    cost: float | None
    """At the output where it is largest. None if the budget ran out first."""
    cost_measure: str | None
    output: str | None
    kind: str
    """A stable code for the reason."""
    reason: str
    quantizers: list[int]
    """Their places in the list of all."""
    needs: list[str] = field(default_factory=list)
    """The next nodes of the ranking, without which ONNX Runtime quantises this one as it loads the model."""

    @property
    def rank(self) -> tuple[float, float]:
        return -(self.cost or 0), self.snr


@dataclass
class Tradeoff:
    """The errors at the outputs, as `--max-error` means them, with the worst nodes left in float."""

    left_alone: int
    quantized: float
    """The share of the ranked nodes that are not."""
    max: float | None = None
    cosine: float | None = None
    top1: float | None = None
    kl: float | None = None


@dataclass
class Damage:
    nodes: list[NodeDamage] = field(default_factory=list)
    """The costliest first, each followed by those that it needs."""
    quantizers: list[QuantizerUse] = field(default_factory=list)
    tradeoffs: list[Tradeoff] = field(default_factory=list)
    data_sets: int = 0
    """On how many all this was measured. `precision` cuts a single batch into several."""

    @property
    def worst(self) -> list[NodeDamage]:
        return sorted(self.nodes, key=lambda node: node.rank)[:LEADING]


def ranking_lines(damage: Damage | None) -> Iterator[str]:
    if damage is None or not damage.nodes:
        return
    shown = damage.worst
    yield f"  Doing the most damage, each on its own ({len(shown)} of {len(damage.nodes):,}):"
    for node in shown:
        cost = f"; {node.cost_measure} {node.cost:.2g} at '{node.output}'" if node.cost is not None else ""
        yield f"    {node.op_type} '{node.name}': signal-to-noise ratio {decibels(node.snr)}{cost}"
        yield f"      {node.reason}"
        if node.needs:
            others = " and ".join(f"'{name}'" for name in node.needs)
            yield f"      to keep it in float on ONNX Runtime, exclude {others} too"
