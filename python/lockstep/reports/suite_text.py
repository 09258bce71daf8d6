"""A suite's report for a terminal: the verdict, a line for each bug, the counts and the next command."""

from __future__ import annotations

from collections.abc import Iterator

from lockstep._text import counted, printable
from lockstep.batch.results import CELL_VERDICTS, Column, Group, Sighting, SuiteReport

_MOST_OF_A_VERDICT = {"wrong": 30, "failed": 15, "error": 10, "unchecked": 10, "imprecise": 5}
_STATES = {"error": "with bad input", "unchecked": "not fully checked"}
_MOST_FIXED = 20


def render(report: SuiteReport, next_command: str | None = None) -> str:
    """Plain text, in which every line is printable whatever the models' names hold."""
    sections = [
        [f"{report.deciding_verdict.upper()}  {headline(report)}"],
        *(list(_groups(report, verdict, most)) for verdict, most in _MOST_OF_A_VERDICT.items()),
        list(_since_baseline(report)),
        list(_counts(report)),
        [f"Next: {next_command}"] if next_command else [],
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)


def runtime_title(column: Column) -> str:
    version = "" if column.version in ("", "unknown") else f" {column.version}"
    return column.name + version


def headline(report: SuiteReport) -> str:
    """What follows the verdict on the first line."""
    subject = f"{counted(len(report.models), 'model')} on {', '.join(map(runtime_title, report.runtimes))}"
    new = "" if report.fixed is None else "new "
    parts = []
    for verdict in _MOST_OF_A_VERDICT:
        groups = [group for group in report.deciding if group.verdict == verdict]
        models = {name for group in groups for name in (group.new_models if new else group.models)}
        if groups:
            parts.append(f"{len(models):,} {_STATES.get(verdict, verdict)} ({counted(len(groups), f'{new}group')})")
    return f"{subject}: {', '.join(parts[:3]) or ('nothing is new' if new else 'nothing is wrong')}"


def finding_lines(found: Sighting) -> Iterator[str]:
    """What one finding adds to its group's title."""
    yield from found.details
    if found.reason:
        yield found.reason
    if found.level:
        yield f"from optimisation level '{found.level}' on"


def _groups(report: SuiteReport, verdict: str, most: int) -> Iterator[str]:
    groups = [group for group in report.deciding if group.verdict == verdict]
    for group in groups[:most]:
        yield f"  {group.title}: {_extent(group, report)}"
    if len(groups) > most:
        yield f"  ... and {counted(len(groups) - most, f'more {verdict} group')}; --html and --json list them all"


def _extent(group: Group, report: SuiteReport) -> str:
    names = group.models if report.fixed is None else group.new_models
    example = group.example[0].name
    extent = f"{counted(len(names), 'model')}, such as {example}" if len(names) > 1 else example
    known = len(group.models) - len(names)
    return f"{extent} (and known in {known:,} more)" if known else extent


def _since_baseline(report: SuiteReport) -> Iterator[str]:
    if report.fixed is None:
        return
    for fixed in report.fixed[:_MOST_FIXED]:
        rest = "" if fixed.gone else ", but not in all"
        yield f"  Fixed in {counted(len(fixed.models), 'model')}{rest}: {fixed.title}"
    if len(report.fixed) > _MOST_FIXED:
        yield f"  ... and {len(report.fixed) - _MOST_FIXED:,} more are fixed"
    known = sum(not group.new_models and group.verdict != "unspecified" for group in report.groups)
    if known:
        yield f"  Known from the baseline: {counted(known, 'group')}"


def _counts(report: SuiteReport) -> Iterator[str]:
    for column in report.runtimes:
        counts = report.counts(column.name)
        shown = [verdict for verdict in reversed(CELL_VERDICTS) if counts[verdict] or verdict in ("ok", "incomplete")]
        yield f"  {runtime_title(column)}: " + ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in shown)
    if written := sum(bool(group.reproducer) for group in report.groups):
        yield f"  {counted(written, 'reproducer')} written"
