"""The figures of `diff` and `precision` for each node of the original, as Model Explorer takes them."""

from __future__ import annotations

from lockstep._compare.results import DiffReport, PrecisionReport
from lockstep._report.node_data import numbers


def files(report: DiffReport | PrecisionReport) -> dict[str, bytes]:
    """By name."""
    found = {"snr.json": numbers(((each.node, each.snr) for each in report.snr), higher_is_worse=False)}
    if (damage := report.damage) is None or not damage.nodes:
        return found
    uses = [(node.name, damage.quantizers[place]) for node in damage.nodes for place in node.quantizers]
    costs = [(node.name, node.cost) for node in damage.nodes if node.cost is not None]
    return found | {
        "snr-alone.json": numbers(((node.name, node.snr) for node in damage.nodes), higher_is_worse=False),
        "cost.json": numbers(costs, higher_is_worse=True),
        "clipped.json": numbers(((name, use.clipped) for name, use in uses), higher_is_worse=True),
        "range-used.json": numbers(((name, use.used) for name, use in uses), higher_is_worse=False),
    }
