"""The report of `diff` or `precision` as one page that needs no network."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lockstep._compare import accuracy, results
from lockstep._compare.curve import curve
from lockstep._compare.damage import LEADING, Damage, NodeDamage, TensorNoise
from lockstep._compare.results import DiffReport, PrecisionReport
from lockstep._report import figures, layers
from lockstep._report.html import embedded
from lockstep._report.results import NodeResult
from lockstep._report.templating import TEMPLATES, fill
from lockstep._util import VERSION
from lockstep._util.text import printable

_OWN = Path(__file__).with_name("templates")
_MOST_ROWS = 300
_FEWEST_LABELS = 20  # With fewer, the share that changes moves in steps too large to draw.


@dataclass
class _LayerRow:
    title: str
    worst: TensorNoise
    last: TensorNoise
    nodes: list[NodeDamage]


def render(report: DiffReport | PrecisionReport) -> str:
    damage = report.damage or Damage()
    own = _of_precision(report, damage) if isinstance(report, PrecisionReport) else _of_diff(report, damage)
    marked = own.pop("marked")
    dots = [
        NodeResult(each.node, each.node, each.op_type, "wrong" if each.node in marked else "ok", _relative(each.snr))
        for each in report.snr
    ]
    sections = layers.sections([each.node for each in report.snr])
    plot = figures.plot(dots, sections) if dots else None
    readouts = [
        f"{each.op_type} '{each.node}': signal-to-noise ratio {accuracy.decibels(each.snr)}" for each in report.snr
    ]
    return fill(
        _OWN / "compare.html.jinja",
        report=report,
        damage=damage,
        largest_cost=max((node.cost for node in damage.nodes if node.cost and node.cost < math.inf), default=1),
        plot=plot,
        layers=_layer_rows(sections, report.snr, damage),
        data={"points": plot.points if plot else [], "readouts": list(map(printable, readouts))},
        words=accuracy,
        leading=LEADING,
        most_rows=_MOST_ROWS,
        version=VERSION,
        **own,
        **embedded(_OWN / "compare.js", TEMPLATES / "page.css", _OWN / "compare.css"),
    )


def _of_diff(report: DiffReport, damage: Damage) -> dict[str, Any]:
    scores = [each for each in report.accuracy if each.top1 is not None]
    metric: accuracy.Metric = "kl" if any(each.kl is not None for each in scores) else "cosine"
    if scores and max(each.labels for each in scores) >= _FEWEST_LABELS:
        metric = "top1"
    parted = {name for parting in report.partings if parting.reaches for name in parting.original_nodes[-1:]}
    return {
        "headline": results.diff_headline(report),
        "tables": [("Accuracy", report.accuracy)] if report.accuracy else [],
        "curve": curve(damage.tradeoffs, metric, None),
        "marked": {node.name for node in damage.worst} or parted,
        "marks": "the nodes that do the most damage" if damage.nodes else "where the models part",
        "alone": False,
        "listed": set(),
        "losses": [],
        "recipe": [],
    }


def _of_precision(report: PrecisionReport, damage: Damage) -> dict[str, Any]:
    listed = {*report.nodes_to_exclude, *report.node_block_list}
    listed |= {name.removesuffix("_MatMul") for name in report.nodes_to_exclude if report.method == "dynamic"}
    return {
        "headline": results.precision_headline(report),
        "tables": results.accuracy_tables(report),
        "curve": curve(damage.tradeoffs, report.metric, report.max_error),
        "marked": listed,
        "marks": "the nodes on the list",
        "alone": not report.method,
        "listed": listed,
        "losses": [(loss, results.loss_in_words(loss, report.to)) for loss in report.losses],
        "recipe": list(results.recipe_lines(report)),
    }


def _relative(snr: float) -> float:
    """The noise over the signal, as root mean squares."""
    return math.inf if snr == -math.inf else 10 ** (-snr / 20)


def _layer_rows(sections: Sequence[layers.Section], tensors: Sequence[TensorNoise], damage: Damage) -> list[_LayerRow]:
    """A ranked node goes to the layer of its own tensor or, if that was folded away, of its name."""
    scheme = layers.Layers(each.node for each in tensors)
    titles = {tensors[place].node: section.title for section in sections for place in section.members}
    rows = {}
    for section in sections:
        members = [tensors[place] for place in section.members]
        rows[section.title] = _LayerRow(section.title, min(members, key=lambda each: each.snr), members[-1], [])
    for node in damage.nodes:
        if row := rows.get(titles.get(node.name) or str(scheme.of(node.name))):
            row.nodes.append(node)
    return list(rows.values())
