"""The report as JUnit XML, which CI systems display: one test for each node."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from lockstep._report import text
from lockstep._report.layers import Repeated, repeated_findings
from lockstep._report.report import Report
from lockstep._report.results import Finding, without_iterations
from lockstep._util.text import printable

_OUTCOMES = {"wrong": "failure", "failed": "error", "unchecked": "skipped"}


class _Test(NamedTuple):
    name: str
    group: str
    verdict: str
    findings: list[Finding]


def render(report: Report, fail_on: str = "wrong") -> str:
    """A wrong node is a failure, a failed one an error, and an unchecked one is skipped rather than passed."""
    outcomes = {**_OUTCOMES, fail_on: "failure"}
    root = ElementTree.Element("testsuites", name="lockstep")
    title = printable(f"{report.model} on {report.runtime}")
    suite = ElementTree.SubElement(root, "testsuite", name=title)
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in [("verdict", report.verdict), ("runtime_version", report.runtime_version)]:
        ElementTree.SubElement(properties, "property", name=name, value=printable(value))

    groups = {id(finding): group for group in repeated_findings(report) for finding in group.findings}
    seen: Counter[tuple[str, str]] = Counter()
    for test in _tests(report):
        # Nodes may share a name, and CI systems would merge their results.
        seen[test.group, test.name] += 1
        count = seen[test.group, test.name]
        name = test.name if count == 1 else f"{test.name} #{count}"
        case = ElementTree.SubElement(suite, "testcase", name=printable(name), classname=printable(test.group))
        if test.verdict != "ok":
            lines = [line for each in test.findings for line in _lines(each, groups[id(each)], report)]
            _explain(case, test.verdict, outcomes.get(test.verdict), lines)
    ElementTree.SubElement(suite, "system-out").text = text.render(report)
    return xml_document(root)


def xml_document(root: ElementTree.Element) -> str:
    """Counts the tests of each suite, and of all, by their outcomes."""
    for element in (root, *root):
        for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            if element is not root or name != "skipped":  # The schema has no such total for the root.
                element.set(name, str(len(list(element.iter(tag)))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _tests(report: Report) -> Iterator[_Test]:
    by_path = defaultdict(list)
    for finding in report.findings:
        for path in dict.fromkeys(without_iterations(node.path) for node in finding.details):
            by_path[path].append(finding)
    shown: set[int] = set()
    for node in report.nodes:
        findings = [finding for finding in by_path[without_iterations(node.path)] if finding.verdict == node.verdict]
        shown.update(map(id, findings))
        yield _Test(node.path, node.op_type, node.verdict, findings)
    others = [finding for finding in report.findings if id(finding) not in shown]
    for finding in others:
        name = ", ".join(finding.nodes) or finding.evidence.tensor or "the whole model"
        yield _Test(name, "model", finding.verdict, [finding])
    if not others and not report.nodes:
        yield _Test("the outputs", "model", "ok", [])


def _lines(finding: Finding, group: Repeated, report: Report) -> list[str]:
    """A finding that repeats is told once. Its other nodes keep their outcomes, and point there."""
    if finding is group.findings[0]:
        return list(text.repeated_lines(group, report.sets))
    title = next(text.finding_lines(finding, report.sets))
    return [title, f"  the same finding as at '{text.name_of(group.findings[0])}'"]


def _explain(case: ElementTree.Element, verdict: str, outcome: str | None, told: list[str]) -> None:
    lines = list(map(printable, told)) or [verdict]
    if outcome is None:
        element = ElementTree.SubElement(case, "system-out")
    else:
        element = ElementTree.SubElement(case, outcome, message=lines[0])
        if outcome != "skipped":
            element.set("type", verdict)
    element.text = "\n".join(lines)
