"""The report as one page that needs no network."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

from markupsafe import Markup

from lockstep._report import coverage, figures, layers, text, tokens
from lockstep._report.report import Report
from lockstep._report.results import GRAVITY, NodeResult, Unjudged
from lockstep._report.templating import TEMPLATES, fill
from lockstep._util import VERSION
from lockstep._util.text import printable

_MOST_FINDINGS = 100
_MOST_OPEN = 10
_MOST_DRAWN_NODES = 60


def render(report: Report) -> str:
    sections = layers.sections([node.name for node in report.nodes])
    groups = layers.repeated_findings(report)
    plot = figures.plot(report.nodes, sections) if report.nodes else None
    counts = Counter(node.verdict for node in report.nodes)
    rows = [
        [
            printable(node.path),
            printable(_operator(node)),
            node.verdict,
            node.ratio if figures.is_measured(node) else None,
        ]
        for node in report.nodes
    ]
    return fill(
        TEMPLATES / "page.html.jinja",
        report=report,
        headline=text.headline(report),
        counts=sorted(counts.items(), key=lambda item: -GRAVITY[item[0]]),
        findings=[_card(group, place, report) for place, group in enumerate(groups[:_MOST_FINDINGS])],
        finding_count=len(groups),
        outputs=[(text.worst_of(group), len(group) - 1) for group in text.like_outputs(report.outputs)],
        unjudged=_like_gaps(report.unjudged),
        coverage=coverage,
        tokens=tokens,
        inputs=text.like_inputs(report.inputs),
        workaround_in_words=text.workaround_in_words,
        plot=plot,
        data={
            "nodes": rows,
            "points": plot.points if plot else [],
            "layers": [[printable(each.title), each.members] for each in sections],
        },
        version=VERSION,
        **embedded(TEMPLATES / "page.js", TEMPLATES / "page.css"),
    )


def _operator(node: NodeResult) -> str:
    return f"{node.op_type} on {node.provider}" if node.provider else node.op_type


def embedded(script_file: Path, *style_files: Path) -> dict[str, str]:
    """A page's `script` and `style`, and the `policy` that allows nothing else."""
    script, style = script_file.read_text("utf-8"), "".join(file.read_text("utf-8") for file in style_files)
    # Should a name ever get past the escaping, the browser still runs and fetches nothing for it.
    policy = f"default-src 'none'; img-src data:; script-src '{_digest(script)}'; style-src '{_digest(style)}'"
    return {"script": Markup(script), "style": Markup(style), "policy": policy}


def _like_gaps(entries: list[Unjudged]) -> list[list[Unjudged]]:
    return layers.alike(entries, lambda entry: entry.tensor or "", lambda entry: (entry.kind, entry.reason))


def _card(group: layers.Repeated, place: int, report: Report) -> dict[str, Any]:
    finding = group.findings[0]
    title, *lines = text.repeated_lines(group, report.sets)
    return {
        "verdict": finding.verdict,
        "title": title,
        "lines": [line.strip() for line in lines],
        "places": [text.name_of(each) for each in group.findings] if group.findings[3:] else [],
        "open": place == 0 or (finding.verdict in ("wrong", "failed") and place < _MOST_OPEN),
        "drawing": figures.drawing(finding.details[:_MOST_DRAWN_NODES])
        if finding.details and not finding.parts
        else None,
        "undrawn": len(finding.details[_MOST_DRAWN_NODES:]),
        "map": figures.error_map(finding.evidence),
        "evidence": finding.evidence,
    }


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
