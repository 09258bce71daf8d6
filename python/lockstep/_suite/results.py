"""What a suite finds. Nothing here depends on where, when or in which order the models were checked."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from lockstep._report.grouping import Signature
from lockstep._report.report import JsonReport
from lockstep._report.results import GRAVITY
from lockstep._util.text import counted, paragraphs

FORMAT = 1
"""The version of the suite's JSON report."""

CellVerdict = Literal["ok", "imprecise", "incomplete", "error", "failed", "wrong"]
CELL_VERDICTS: tuple[CellVerdict, ...] = ("wrong", "failed", "error", "incomplete", "imprecise", "ok")
"""The gravest first. `error` is for a model or inputs that are invalid."""

GROUP_GRAVITY: dict[str, float] = {**GRAVITY, "error": GRAVITY["unchecked"] + 0.5}
_MOST_OF_A_VERDICT = {"wrong": 30, "failed": 15, "error": 10, "unchecked": 10, "imprecise": 5}
_STATES = {"error": "with bad input", "unchecked": "not fully checked"}
_MOST_FIXED = 20


@dataclass
class SuiteFinding:
    """One finding in one model. It has no measured values, since a faulty runtime need not repeat them."""

    signature: Signature
    nodes: list[str] = field(default_factory=list)
    reason: str | None = None
    details: list[str] = field(default_factory=list)
    """Each node's operator, types and attributes."""
    level: str | None = None
    new: bool | None = None
    """Against the baseline, if there is one."""

    @property
    def verdict(self) -> str:
        return self.signature.verdict

    @property
    def cause(self) -> str | None:
        return self.signature.cause


@dataclass
class Cell:
    """One model on one runtime."""

    verdict: CellVerdict
    nodes: int = 0
    """The number that were looked at."""
    findings: list[SuiteFinding] = field(default_factory=list)

    def to_record(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Cell:
        def finding(fields: dict[str, Any]) -> SuiteFinding:
            parts = {key: tuple(v) if isinstance(v, list) else v for key, v in fields["signature"].items()}
            return SuiteFinding(**{**fields, "signature": Signature(**parts)})  # type: ignore[arg-type]

        return cls(record["verdict"], record["nodes"], [finding(fields) for fields in record["findings"]])


def unjudged(verdict: Literal["error", "incomplete"], reason: str, kind: str) -> Cell:
    """A model that Lockstep could not read or could not finish. Its group is by `kind`, and blames no runtime."""
    signature = Signature("", "error" if verdict == "error" else "unchecked", None, (), None, (), kind)
    return Cell(verdict, 0, [SuiteFinding(signature, reason=reason)])


@dataclass
class Row:
    """One model on every runtime."""

    name: str
    digest: str | None
    """Of its files, its inputs among them."""
    results: dict[str, Cell] = field(default_factory=dict)
    check_arguments: list[str] = field(default_factory=list, compare=False, repr=False)
    """What names it and its inputs to `lockstep check`."""
    generated: bool = False
    """Whether its inputs were generated."""


@dataclass
class Column:
    """A runtime."""

    name: str
    """Without its interpreter's path, and with `#2` after it if it occurs again."""
    spelling: str = field(compare=False)
    options: dict[str, str] = field(default_factory=dict)
    version: str = ""


@dataclass
class Group:
    """One bug, as far as findings tell, with every model that shows it."""

    signature: Signature
    example: tuple[Row, str, SuiteFinding] = field(repr=False)
    """The smallest model, a new one if there is any, with the runtime and the finding."""
    models: list[str] = field(default_factory=list)
    new_models: list[str] = field(default_factory=list)
    reproducer: str | None = None
    """The name of its folder."""

    @property
    def key(self) -> str:
        return self.signature.key

    @property
    def title(self) -> str:
        return self.signature.title

    @property
    def verdict(self) -> str:
        return self.signature.verdict


@dataclass
class Fixed:
    """A group of the baseline that some of its models no longer show."""

    key: str
    title: str
    models: list[str]
    gone: bool
    """Whether no model shows it now."""


@dataclass
class SuiteReport(JsonReport):
    """The result of a suite. `str(report)` is what the command line prints."""

    runtimes: list[Column]
    models: list[Row]
    groups: list[Group] = field(default_factory=list)
    fixed: list[Fixed] | None = None
    """None without a baseline."""
    resumed: int = field(default=0, compare=False)
    """The number of results that were taken from the store."""

    def counts(self, runtime: str) -> dict[str, int]:
        """The number of models with each verdict."""
        found = Counter(row.results[runtime].verdict for row in self.models)
        return {verdict: found[verdict] for verdict in CELL_VERDICTS}

    @property
    def verdict(self) -> str:
        """Of all the findings, whatever the baseline knows."""
        return _verdict_of(self.groups)

    @property
    def deciding(self) -> list[Group]:
        """The groups that decide the exit code: with a baseline, only those that are new in some model."""
        return self.groups if self.fixed is None else [group for group in self.groups if group.new_models]

    @property
    def deciding_verdict(self) -> str:
        return _verdict_of(self.deciding)

    def exit_code(self, fail_on: str = "wrong") -> int:
        """1 for wrong or failed, else 2 for a model that is invalid, else 3 for incomplete, and else 0."""
        found = {group.verdict for group in self.deciding}
        if found & {"wrong", "failed", fail_on}:
            return 1
        return 2 if "error" in found else 3 if "unchecked" in found else 0

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        baseline = self.fixed is not None and {
            "verdict": self.deciding_verdict,
            "new": [group.key for group in self.deciding],
            "fixed": [dataclasses.asdict(fixed) for fixed in self.fixed],
        }
        return {
            "format": FORMAT,
            "kind": "suite",
            "verdict": self.verdict,
            "runtimes": [
                {"name": c.name, "version": c.version, "options": c.options, "counts": self.counts(c.name)}
                for c in self.runtimes
            ],
            "baseline": baseline or None,
            "groups": [_plain_group(group) for group in self.groups],
            "models": [
                {
                    "name": row.name,
                    "digest": row.digest,
                    "results": {runtime: _plain_cell(cell) for runtime, cell in row.results.items()},
                }
                for row in self.models
            ],
        }

    def __str__(self) -> str:
        return render(self)


def _verdict_of(groups: list[Group]) -> str:
    found = {group.verdict for group in groups}
    ladder = {"wrong": "wrong", "failed": "failed", "error": "incomplete", "unchecked": "incomplete"}
    return next((ladder[v] for v in ladder if v in found), "imprecise" if "imprecise" in found else "ok")


def _plain_group(group: Group) -> dict[str, Any]:
    signature = group.signature
    return {
        "key": group.key,
        "title": group.title,
        **vars(signature),
        "runtime": signature.runtime or None,
        "operators": list(signature.operators),
        "rewrites": list(signature.rewrites),
        "models": group.models,
        "new_models": group.new_models,
        "reproducer": group.reproducer,
    }


def _plain_cell(cell: Cell) -> dict[str, Any]:
    findings = [
        {
            "verdict": found.verdict,
            "cause": found.cause,
            "nodes": found.nodes,
            "group": found.signature.key,
            "reason": found.reason,
            "details": found.details,
            "level": found.level,
            "new": found.new,
        }
        for found in cell.findings
    ]
    return {"verdict": cell.verdict, "nodes": cell.nodes, "findings": findings}


def gather_groups(rows: list[Row]) -> list[Group]:
    """The gravest first, and of those the most widespread."""
    places: dict[Signature, list[tuple[Row, str, SuiteFinding]]] = {}
    for row in rows:
        for runtime, cell in row.results.items():
            for found in cell.findings:
                places.setdefault(found.signature, []).append((row, runtime, found))
    groups = [
        Group(
            signature,
            min(seen, key=lambda place: (not place[2].new, place[0].results[place[1]].nodes)),
            list(dict.fromkeys(row.name for row, _, _ in seen)),
            list(dict.fromkeys(row.name for row, _, found in seen if found.new)),
        )
        for signature, seen in places.items()
    ]
    return sorted(groups, key=lambda group: (-GROUP_GRAVITY[group.verdict], -len(group.models), group.title, group.key))


def render(report: SuiteReport, next_command: str | None = None) -> str:
    """Plain text, in which every line is printable whatever the models' names hold."""
    return paragraphs(
        [f"{report.deciding_verdict.upper()}  {headline(report)}"],
        *(list(_groups(report, verdict, most)) for verdict, most in _MOST_OF_A_VERDICT.items()),
        list(_since_baseline(report)),
        list(_counts(report)),
        [f"Next: {next_command}"] if next_command else [],
    )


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


def finding_lines(found: SuiteFinding) -> Iterator[str]:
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
