"""A suite's report as one page that needs no network: the groups, and a matrix of models by runtimes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from lockstep._report.html import embedded
from lockstep._report.templating import TEMPLATES, fill
from lockstep._suite import results
from lockstep._suite.results import CELL_VERDICTS, Cell, SuiteReport
from lockstep._util import VERSION
from lockstep._util.text import printable

_OWN = Path(__file__).with_name("templates")


def render(report: SuiteReport) -> str:
    groups = sorted(report.groups, key=lambda group: not group.new_models)
    places = {group.signature: place for place, group in enumerate(groups)}

    def plain(cell: Cell) -> list[Any]:
        findings = [
            [places[found.signature], bool(found.new), list(map(printable, results.finding_lines(found)))]
            for found in cell.findings
        ]
        return [CELL_VERDICTS.index(cell.verdict), findings]

    data = {
        "verdicts": CELL_VERDICTS,
        "runtimes": [printable(column.name) for column in report.runtimes],
        "titles": [group.title for group in groups],
        "models": [[printable(row.name), list(map(plain, row.results.values()))] for row in report.models],
    }
    return fill(
        _OWN / "suite.html.jinja",
        report=report,
        headline=results.headline(report),
        columns=[(results.runtime_title(column), column) for column in report.runtimes],
        groups=groups,
        data=data,
        version=VERSION,
        **embedded(_OWN / "suite.js", TEMPLATES / "page.css", _OWN / "suite.css"),
    )
