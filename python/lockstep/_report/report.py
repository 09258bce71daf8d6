"""The report of a check: as text and as JSON, from the engine, and merged over data sets."""

from __future__ import annotations

import dataclasses
import json
import math
from collections import Counter
from typing import Any

from lockstep._report import text, tokens
from lockstep._report.results import (
    GRAVITY,
    Account,
    Coverage,
    Evidence,
    Finding,
    NodeInfo,
    NodeResult,
    OutputResult,
    Reproducer,
    Results,
    TokenChoice,
    Tokens,
    Unjudged,
    Workaround,
    Worst,
    without_iterations,
)

FORMAT = 1
"""The version of the JSON report."""


class JsonReport:
    """The base of every report that has a JSON form."""

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"


class Report(Results, JsonReport):
    """The result of a check. `str(report)` is what the command line prints."""

    def exit_code(self, fail_on: str = "wrong") -> int:
        """0 for ok or imprecise, 1 for wrong or failed, and 3 for incomplete."""
        imprecise = fail_on == "imprecise" and any(finding.verdict == "imprecise" for finding in self.findings)
        if imprecise or self.verdict in ("wrong", "failed"):
            return 1
        return 3 if self.verdict == "incomplete" else 0

    def to_dict(self) -> dict[str, Any]:
        """The JSON report. A number that is not finite becomes None."""
        return {"format": FORMAT, "verdict": self.verdict, **to_plain(self)}

    def __str__(self) -> str:
        return text.render(self)


_NOT_IN_JSON: dict[type, set[str]] = {
    Reproducer: {"model", "inputs", "outputs", "earlier"},
    Evidence: {"error_map"},
    Finding: {"parts"},
    Coverage: {"acted"},
}


def not_in_json(kind: type) -> set[str]:
    return {name for base in kind.__mro__ for name in _NOT_IN_JSON.get(base, ())}


def to_plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        left_out = not_in_json(type(value))
        plain = {f.name: to_plain(getattr(value, f.name)) for f in dataclasses.fields(value) if f.name not in left_out}
        if isinstance(value, Finding):
            return {"verdict": value.verdict, "cause": value.cause, "nodes": value.nodes, **plain}
        return plain
    if isinstance(value, (list, tuple)):
        return [to_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def from_engine(raw: dict[str, Any], data_set: int = 0) -> Report:
    """The report for one data set, from the engine's dicts."""

    def counted(fields: dict[str, Any]) -> dict[str, Any]:
        return {**fields, "elements": Account(**fields["elements"])}

    def evidence(fields: dict[str, Any]) -> Evidence:
        return Evidence(**{**counted(fields), "worst": fields["worst"] and Worst(**fields["worst"])})

    def finding(fields: dict[str, Any]) -> Finding:
        small = fields["reproducer"]
        parts = {
            "details": [NodeInfo(**node) for node in fields["details"]],
            "evidence": evidence(fields["evidence"]),
            "reproducer": small and Reproducer(**{**small, "evidence": evidence(small["evidence"])}),
        }
        return Finding(**{**fields, **parts}, data_set=data_set)

    raw = dict(raw)
    choices = [TokenChoice(**fields, data_set=data_set) for fields in raw["tokens"]]
    clamps = raw.pop("clamps")
    acted = {clamp for clamp in clamps if clamps[clamp]}
    parts = {
        "coverage": Coverage({}, raw.pop("reached"), [clamp for clamp in clamps if clamp not in acted], acted),
        "findings": [finding(fields) for fields in raw["findings"]],
        "nodes": [NodeResult(**fields) for fields in raw["nodes"]],
        "outputs": [OutputResult(**counted(fields)) for fields in raw["outputs"]],
        "unjudged": [Unjudged(**fields) for fields in raw["unjudged"]],
        "workaround": raw["workaround"] and Workaround(**raw["workaround"]),
        "tokens": Tokens(choices) if choices else None,
    }
    return Report(**{**raw, **parts})


def merge(reports: list[Report]) -> Report:
    """One report for several data sets: each fault once, the gravest first, and each node at its worst."""
    nodes = _merge_nodes(reports)
    # A branch inside one that a data set never took is not in that data set's list at all.
    entered = {node.path.rpartition("/" + node.name)[0] for node in nodes if node.path != node.name}
    return dataclasses.replace(
        max(reports, key=lambda report: report.amplification),
        findings=_merge_findings(reports),
        nodes=nodes,
        outputs=_merge_outputs(reports),
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
        unreached=sorted({path for report in reports for path in report.unreached} - entered),
        workaround=next((report.workaround for report in reports if report.workaround), None),
        data_sets=len(reports),
        unjudged=_merge_unjudged(reports),
        edges=list(dict.fromkeys(edge for report in reports for edge in report.edges)),
        screened=max(report.screened for report in reports),
        loads=sum(report.loads for report in reports),
        coverage=_merge_coverage([report.coverage for report in reports]),
        tokens=tokens.joined([report.tokens for report in reports]),
    )


def _merge_coverage(parts: list[Coverage]) -> Coverage:
    acted = {clamp for part in parts for clamp in part.acted}
    idle = dict.fromkeys(clamp for part in parts for clamp in part.idle if clamp not in acted)
    return Coverage({}, sorted({path for part in parts for path in part.branches}), list(idle), acted)


def _merge_findings(reports: list[Report]) -> list[Finding]:
    findings: list[Finding] = []
    known: dict[object, Finding] = {}
    for report in reports:
        fresh: dict[object, Finding] = {}
        for finding in report.findings:
            exact, *likenesses = _marks(finding)
            first = fresh.get(exact) or next((known[mark] for mark in (exact, *likenesses) if mark in known), None)
            if first is None:
                findings.append(first := dataclasses.replace(finding, other_data_sets=[*finding.other_data_sets]))
            if finding.data_set not in (first.data_set, *first.other_data_sets):
                first.other_data_sets.append(finding.data_set)
            first.reproducer = first.reproducer or finding.reproducer
            fresh |= dict.fromkeys((exact, *likenesses), first)
        known = fresh | known
    return sorted(findings, key=lambda finding: -GRAVITY[finding.verdict])


def _marks(finding: Finding) -> list[object]:
    """Two findings are one if they say the same of the same tensor of the same nodes, which is the first mark.

    A fault shows otherwise on other inputs: in another output, or with more or fewer nodes around it. So in two sets it
    is enough that they blame one node alike. A session's memory is one fault wherever it shows.
    """
    nodes = [(without_iterations(node.path), *(name for name, _ in node.outputs)) for node in finding.details]
    tensor = finding.evidence.tensor
    # A reason may quote its data set's numbers, so it tells findings apart only where no place does.
    place = (tensor, *nodes) if tensor or nodes else finding.reason
    exact = (finding.verdict, finding.cause, finding.kind, finding.failure, place, *finding.rewrites)
    if finding.kind == "history" and finding.cause is None:
        return [exact, (finding.verdict, finding.kind)]
    is_fault = finding.verdict in ("wrong", "failed") and finding.cause is not None
    fault = (finding.verdict, finding.cause, finding.failure, finding.kind == "history", *finding.rewrites)
    return [exact, *((*fault, node) for node in nodes if is_fault)]


def _merge_nodes(reports: list[Report]) -> list[NodeResult]:
    nodes: dict[object, NodeResult] = {}
    for report in reports:
        seen: Counter[str] = Counter()
        for node in report.nodes:
            seen[node.path] += 1  # Names need not be unique.
            known = nodes.setdefault((node.path, seen[node.path]), dataclasses.replace(node))
            if known.provider is None or GRAVITY[node.verdict] > GRAVITY[known.verdict]:
                known.provider = node.provider or known.provider
            known.verdict = max(known.verdict, node.verdict, key=GRAVITY.__getitem__)
            known.ratio = max(known.ratio, node.ratio)
    return list(nodes.values())


def _merge_outputs(reports: list[Report]) -> list[OutputResult]:
    outputs: dict[str, OutputResult] = {}
    for report in reports:
        for output in {output.name: output for output in report.outputs}.values():  # A model may list one twice.
            kept = outputs.setdefault(output.name, dataclasses.replace(output, elements=Account()))
            kept.judged, kept.drifts = kept.judged and output.judged, kept.drifts or output.drifts
            kept.error, kept.tolerance = max(kept.error, output.error), max(kept.tolerance, output.tolerance)
            kept.verdict = max(kept.verdict, output.verdict, key=GRAVITY.__getitem__)
            kept.resolution = min(kept.resolution, output.resolution)  # A fault need show in only one data set.
            kept.elements += output.elements
    return list(outputs.values())


def _merge_unjudged(reports: list[Report]) -> list[Unjudged]:
    entries: dict[object, Unjudged] = {}
    for entry in (entry for report in reports for entry in report.unjudged):
        key = (entry.kind, entry.reason, entry.tensor, *entry.nodes)
        entries.setdefault(key, dataclasses.replace(entry, elements=0)).elements += entry.elements
    return list(entries.values())
