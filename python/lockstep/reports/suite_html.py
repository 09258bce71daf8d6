"""A suite's report as one page that needs no network: the groups, and a matrix of models by runtimes."""

from __future__ import annotations

from typing import Any

import lockstep
from lockstep._text import printable
from lockstep.batch.results import CELL_VERDICTS, Cell, SuiteReport
from lockstep.reports import suite_text
from lockstep.reports._templates import fill
from lockstep.reports.html import embedded


def render(report: SuiteReport) -> str:
    groups = sorted(report.groups, key=lambda group: not group.new_models)
    places = {group.signature: place for place, group in enumerate(groups)}

    def plain(cell: Cell) -> list[Any]:
        findings = [
            [places[found.signature], bool(found.new), list(map(printable, suite_text.finding_lines(found)))]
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
        "suite.html.jinja",
        report=report,
        headline=suite_text.headline(report),
        columns=[(suite_text.runtime_title(column), column) for column in report.runtimes],
        groups=groups,
        data=data,
        version=lockstep.__version__,
        **embedded("suite.js", "page.css", "suite.css"),
    )
