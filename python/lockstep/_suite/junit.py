"""A suite's report as JUnit XML: a test suite for each runtime, with a test for each model."""

from __future__ import annotations

from xml.etree import ElementTree

from lockstep._report.junit import xml_document
from lockstep._suite import results
from lockstep._suite.results import Cell, SuiteReport
from lockstep._util.text import printable

_OUTCOMES = {"wrong": "failure", "failed": "error", "error": "error", "unchecked": "skipped"}


def render(report: SuiteReport, fail_on: str = "wrong") -> str:
    """Wrong is a failure, and failed or invalid an error. What went unchecked, or the baseline knows, is skipped."""
    outcomes = {**_OUTCOMES, fail_on: "failure"}
    root = ElementTree.Element("testsuites", name="lockstep")
    for column in report.runtimes:
        runtime = printable(column.name)
        suite = ElementTree.SubElement(root, "testsuite", name=runtime)
        properties = ElementTree.SubElement(suite, "properties")
        ElementTree.SubElement(properties, "property", name="runtime_version", value=printable(column.version))
        for row in report.models:
            case = ElementTree.SubElement(suite, "testcase", name=printable(row.name), classname=runtime)
            _explain(case, row.results[column.name], outcomes)
    return xml_document(root)


def _explain(case: ElementTree.Element, cell: Cell, outcomes: dict[str, str]) -> None:
    """Adds the findings to a test."""
    if not cell.findings:
        return
    ranks = ["failure", "error", "skipped"]
    counting = [
        ("skipped" if found.new is False else outcomes[found.verdict], found)
        for found in cell.findings
        if found.verdict in outcomes
    ]
    outcome, first = min(counting, key=lambda pair: ranks.index(pair[0])) if counting else (None, None)
    element = ElementTree.SubElement(case, outcome or "system-out")
    if first is not None:
        element.set("message", ("Known from the baseline: " if first.new is False else "") + first.signature.title)
        if outcome != "skipped":
            element.set("type", first.verdict)
    lines = []
    for found in cell.findings:
        lines += [found.signature.title, *(f"  {line}" for line in results.finding_lines(found))]
    element.text = "\n".join(map(printable, lines))
