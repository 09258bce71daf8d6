"""What a run of `fuzz` finds."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from lockstep._report.grouping import Signature, steady
from lockstep._report.junit import xml_document
from lockstep._report.report import JsonReport
from lockstep._util.text import counted, paragraphs, printable
from lockstep.fuzzing.tasks import Outcome, is_refusal

FORMAT = 1
"""The version of the JSON report."""

ITSELF = "Lockstep itself"
"""Stands for the runtime where a model brought down the oracle, the generator or the native engine."""

# The first two are bugs. A runtime may lack a kernel, so a refusal is none, unless it runs the model unoptimised.
KINDS = ("wrong", "failed", "refused", "unchecked", "imprecise", "unspecified")
_MOST_INDICES = 10
_MOST_BUGS = 20
_MOST_LISTED = 8
_WIDTH = 116
_LESSER = {
    "refused": "Refused, most often for lack of a kernel",
    "unchecked": "Not checked",
    "imprecise": "Imprecise, for a known reason",
    "unspecified": "Left open by the specification",
}


@dataclass
class Group:
    """The findings that have one signature, and most likely one cause."""

    signature: Signature
    count: int = 0
    """The number of models."""
    indices: list[int] = field(default_factory=list)
    """The first few of them."""
    recipes: list[str] = field(default_factory=list)
    example: int = 0
    """The index of the smallest."""
    reason: str | None = None
    evidence: list[str] = field(default_factory=list)
    """The example's finding, as `lockstep check` prints it."""
    known: bool = False
    """Whether the baseline has it."""
    reproducer: str | None = None
    reduced: bool = False
    """Whether the reproducer was shrunk. Otherwise it is the whole example."""
    example_size: int = field(default=0, repr=False)

    @property
    def kind(self) -> str:
        """One of `KINDS`."""
        return "refused" if is_refusal(self.signature) else self.signature.verdict

    @property
    def is_bug(self) -> bool:
        return self.kind in KINDS[:2]

    @property
    def key(self) -> str:
        return self.signature.key

    @property
    def title(self) -> str:
        return self.signature.title

    def fails(self, fail_on: str = "wrong") -> bool:
        """Whether it makes the exit code 1."""
        return not self.known and (self.is_bug or self.kind == fail_on)


@dataclass
class FuzzReport(JsonReport):
    """The result of `fuzz`. `str(report)` is what the command line prints."""

    seed: int
    runtimes: dict[str, str]
    """The version of each."""
    only: list[str] = field(default_factory=list)
    originals: list[str] = field(default_factory=list)
    first: int = 0
    count: int = 0
    """It covers this many indices from `first` on, with no gap."""
    interrupted: bool = False
    verdicts: Counter[str] = field(default_factory=Counter)
    """How many checks ended in each way. A model has one for each runtime."""
    recipes: Counter[str] = field(default_factory=Counter)
    """How many models each gave."""
    discards: Counter[str] = field(default_factory=Counter)
    """How many attempts of each gave no valid model."""
    first_discards: dict[str, str] = field(default_factory=dict, repr=False)
    _groups: dict[Signature, Group] = field(default_factory=dict, repr=False)

    def add(self, outcome: Outcome) -> None:
        """Takes in the next index."""
        index, self.count = self.first + self.count, self.count + 1
        self.verdicts.update(outcome.verdicts)
        self.recipes[outcome.recipe] += bool(outcome.verdicts)
        for reason in outcome.discards:
            self.discards[outcome.recipe] += 1
            self.first_discards.setdefault(outcome.recipe, f"model {index}: {reason}")
        for hit in outcome.hits:
            group = self._groups.setdefault(hit.signature, Group(hit.signature))
            if not group.count or outcome.size < group.example_size:
                group.example, group.example_size = index, outcome.size
                group.reason, group.evidence = hit.reason and steady(hit.reason), [steady(line) for line in hit.lines]
            group.count += 1
            if len(group.indices) < _MOST_INDICES:
                group.indices.append(index)
            if outcome.recipe not in group.recipes:
                group.recipes.append(outcome.recipe)

    @property
    def groups(self) -> list[Group]:
        """The gravest first, and among equals the most frequent."""
        return sorted(self._groups.values(), key=lambda group: (KINDS.index(group.kind), -group.count, group.key))

    @property
    def bugs(self) -> list[Group]:
        """The wrong results, the crashes, the hangs, and the refusals that only the optimiser causes."""
        return [group for group in self.groups if group.is_bug]

    @property
    def verdict(self) -> str:
        """`wrong` or `failed` for a bug that the baseline lacks, and `incomplete` if a runtime ran no model at all."""
        for group in self.bugs:
            if not group.known:
                return group.kind
        return "ok" if self.verdicts.keys() - {"refused", "incomplete"} else "incomplete"

    def exit_code(self, fail_on: str = "wrong") -> int:
        """1 for a new bug, or for any new group of the kind `fail_on`. Otherwise 3 for incomplete, or 0."""
        if any(group.fails(fail_on) for group in self.groups):
            return 1
        return 3 if self.verdict == "incomplete" else 0

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, which holds no time and nothing of the workers."""
        plain = {name: getattr(self, name) for name in ("seed", "runtimes", "only", "originals", "first", "count")}
        return {
            "format": FORMAT,
            "kind": "fuzz",
            "verdict": self.verdict,
            **plain,
            "interrupted": self.interrupted,
            "verdicts": dict(sorted(self.verdicts.items())),
            "groups": [_plain(group) for group in self.groups],
            "recipes": {
                name: {"models": n, "discards": self.discards[name]} for name, n in sorted(self.recipes.items())
            },
        }

    def __str__(self) -> str:
        return text(self)


def _plain(group: Group) -> dict[str, Any]:
    shared = {name: list(value) if isinstance(value, tuple) else value for name, value in vars(group.signature).items()}
    own = {name: value for name, value in vars(group).items() if name not in ("signature", "example_size")}
    return {"key": group.key, "kind": group.kind, "title": group.title, **shared, **own}


def text(report: FuzzReport, next_command: str | None = None, *, verbose: bool = False) -> str:
    """The verdict, each new bug with its smallest example, and a line for each lesser kind of finding."""
    new = [group for group in report.bugs if not group.known]
    shown = new if verbose else new[:_MOST_BUGS]
    rest = [f"  {group.title}: {counted(group.count, 'model')}" for group in new[len(shown) :]]
    return paragraphs(
        [f"{report.verdict.upper()}  {_headline(report)}"],
        *(list(_bug(group)) for group in shown),
        rest and [f"  ... and {len(rest):,} more, which --verbose shows in full:", *rest],
        *(list(_lesser(report, kind, verbose)) for kind in _LESSER),
        list(_summary(report, verbose)),
        [f"Next: {next_command}"] if next_command else [],
    )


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
    root = ElementTree.Element("testsuites", name="lockstep fuzz")
    suite = ElementTree.SubElement(root, "testsuite", name=f"seed {report.seed}")
    for group in failing + skipped:
        case = ElementTree.SubElement(suite, "testcase", name=group.title, classname=printable(group.signature.runtime))
        tag = "skipped" if not group.fails(fail_on) else "error" if group.signature.verdict == "failed" else "failure"
        outcome = ElementTree.SubElement(case, tag, message="known" if group.known else group.kind)
        outcome.text = "\n".join(map(printable, _bug(group)))
    for name in passing:
        ElementTree.SubElement(suite, "testcase", name=printable(name), classname="recipes")
    return xml_document(root)
