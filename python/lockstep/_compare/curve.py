"""The geometry of the figure of an output's error against the share of the nodes that are quantised."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lockstep._compare.accuracy import METRICS, Metric, percent
from lockstep._compare.damage import Tradeoff
from lockstep._report.figures import Plot
from lockstep._util.text import counted

_TOP, _BOTTOM = 24.0, 224.0
_MOST_DECADES = 6


@dataclass
class Curve:
    title: str
    points: list[tuple[float, float, str]]
    y_ticks: list[tuple[float, str]]
    x_ticks: list[tuple[float, str]]
    limit: float | None
    width: int = Plot.width
    height: int = 270
    left: int = Plot.left
    right: int = Plot.right
    bottom: float = _BOTTOM


def curve(tradeoffs: Sequence[Tradeoff], metric: Metric, limit: float | None) -> Curve | None:
    """The axis of errors is logarithmic, but for a share of labels. 0 lies on its foot, and infinity at its head."""
    measured = [(point, error) for point in tradeoffs if (error := getattr(point, metric)) is not None]
    if len(measured) < 2:
        return None
    finite = [error for error in (*(error for _, error in measured), limit or 0) if 0 < error < math.inf] or [1.0]
    high = math.floor(math.log10(max(finite))) + 1
    low = max(high - _MOST_DECADES, math.ceil(math.log10(min(finite))) - 1)
    most = next((share for share in (0.02, 0.04, 0.1, 0.2, 0.4) if max(finite) <= share), 1)

    def y_of(error: float) -> float:
        height = error / most if metric == "top1" else (math.log10(error) - low) / (high - low) if error else 0
        return round(_BOTTOM + (_TOP - _BOTTOM) * min(max(height, 0), 1), 1)

    def x_of(share: float) -> float:
        return round(Plot.left + 12 + (Plot.right - Plot.left - 36) * share, 1)

    if metric == "top1":
        y_ticks = [(y_of(most * step / 4), percent(most * step / 4)) for step in range(5)]
    else:
        y_ticks = [(y_of(10.0**decade), f"{10.0**decade:g}") for decade in range(low + 1, high + 1)] + [(_BOTTOM, "0")]
    points = [
        (x_of(point.quantized), y_of(error), f"{counted(point.left_alone, 'node')} left alone: {error:.2g}")
        for point, error in measured
    ]
    x_ticks = [(x_of(step / 10), f"{10 * step}%") for step in range(11)]
    return Curve(METRICS[metric], points, y_ticks, x_ticks, y_of(limit) if limit else None)
