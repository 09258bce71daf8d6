"""The report of `fuzz` for a terminal, and as JUnit XML."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

from lockstep._text import counted, printable
from lockstep.fuzzing.results import KINDS, FuzzReport, Group
from lockstep.reports.junit import xml_document

_MOST_BUGS = 20
_MOST_LISTED = 8
_WIDTH = 116
_LESSER = {
    "refused": "Refused, most often for lack of a kernel",
    "unchecked": "Not checked",
    "imprecise": "Imprecise, for a known reason",
    "unspecified": "Left open by the specification",
}


def text(report: FuzzReport, next_command: str | None = None, *, verbose: bool = False) -> str:
    """The verdict, each new bug with its smallest example, and a line for each lesser kind of finding."""
    new = [group for group in report.bugs if not group.known]
    shown = new if verbose else new[:_MOST_BUGS]
    rest = [f"  {group.title}: {counted(group.count, 'model')}" for group in new[len(shown) :]]
    sections = [
        [f"{report.verdict.upper()}  {_headline(report)}"],
        *(list(_bug(group)) for group in shown),
        rest and [f"  ... and {len(rest):,} more, which --verbose shows in full:", *rest],
        *(list(_lesser(report, kind, verbose)) for kind in _LESSER),
        list(_summary(report, verbose)),
        [f"Next: {next_command}"] if next_command else [],
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)


def _headline(report: FuzzReport) -> str:
    runtimes = ", ".join(f"{name} {version}".removesuffix(" unknown") for name, version in report.runtimes.items())
    models = f"model {report.first}" if report.first else counted(report.count, "model")
    new, known = (sum(group.known == state for group in report.bugs) for state in (False, True))
    adjective = "new " if known else ""
    found = f"{counted(new, adjective + 'group')} of findings" if new else f"no {adjective}bug found"
    if report.verdict == "incomplete":
        found = "none could be judged"
    return f"{models} of seed {report.seed} on {runtimes}: {found}" + (f", and {known:,} known" if known else "")


def _bug(group: Group) -> Iterator[str]:
    yield f"  {group.title}"
    recipes = ", ".join(group.recipes[:3]) + (", ..." if group.recipes[3:] else "")
    yield f"    {counted(group.count, 'model')}, from {recipes}; the smallest is --index {group.example}"
    yield from (f"    {line}" for line in group.evidence)
    if group.reproducer:
        yield f"    reproducer: {group.reproducer}{'' if group.reduced else ' (not reduced)'}"


def _lesser(report: FuzzReport, kind: str, verbose: bool) -> Iterator[str]:
    groups = [group for group in report.groups if group.kind == kind]
    if not groups:
        return
    if verbose:
        yield f"  {_LESSER[kind]}:"
        for group in groups:
            said = f": {group.reason}" if kind in ("refused", "unchecked") and group.signature.operators else ""
            yield f"  {group.count:7,} {group.title}{said} (--index {group.example})"
        return
    counts: Counter[str] = Counter()
    for group in groups:
        counts[" + ".join(group.signature.operators) or "the whole model"] += group.count
    listed = ", ".join(f"{name} {count:,}" for name, count in counts.most_common(_MOST_LISTED))
    more = f" and {len(counts) - _MOST_LISTED:,} more" if len(counts) > _MOST_LISTED else ""
    yield from textwrap.wrap(f"{_LESSER[kind]}: {listed}{more}", _WIDTH, initial_indent="  ", subsequent_indent="    ")


def _summary(report: FuzzReport, verbose: bool) -> Iterator[str]:
    order = ("ok", "imprecise", "refused", "incomplete", "wrong", "failed")
    counts = [f"{report.verdicts[name]:,} {name}" for name in order if report.verdicts[name] or name == "ok"]
    unmade = report.count - report.recipes.total()
    yield "  " + ", ".join(counts) + (f"; {unmade:,} of the indices gave no valid model" if unmade else "")
    if report.interrupted:
        yield f"  Interrupted. --count {report.count} repeats the run up to here."
    for name, count in report.discards.most_common() if verbose else ():
        made = counted(report.recipes[name], "model")
        yield f"  {name}: {made}, {count:,} discarded, as {report.first_discards[name]}"


def junit(report: FuzzReport, fail_on: str = "wrong") -> str:
    """A test for each recipe, which passes if it led to nothing new, and one that fails for each new bug."""
    failing = [group for group in report.groups if group.fails(fail_on)]
    skipped = [group for group in report.groups if not group.fails(fail_on) and group.kind in KINDS[:4]]
    blamed = {recipe for group in failing for recipe in group.recipes}
    passing = sorted(name for name, count in report.recipes.items() if count and name not in blamed)
    errors = sum(group.signature.verdict == "failed" for group in failing)
    tests = len(failing) + len(skipped) + len(passing)
    totals = {"tests": str(tests), "failures": str(len(failing) - errors), "errors": str(errors)}
    root = ElementTree.Element("testsuites", totals, name="lockstep fuzz")
    suite = ElementTree.SubElement(root, "testsuite", totals, name=f"seed {report.seed}", skipped=str(len(skipped)))
    for group in failing + skipped:
        case = ElementTree.SubElement(suite, "testcase", name=group.title, classname=printable(group.signature.runtime))
        tag = "skipped" if not group.fails(fail_on) else "error" if group.signature.verdict == "failed" else "failure"
        outcome = ElementTree.SubElement(case, tag, message="known" if group.known else group.kind)
        outcome.text = "\n".join(map(printable, _bug(group)))
    for name in passing:
        ElementTree.SubElement(suite, "testcase", name=printable(name), classname="recipes")
    return xml_document(root)
