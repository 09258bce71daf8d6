"""What a check finds."""

from __future__ import annotations

import dataclasses
import json
import math
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from lockstep import _core

FORMAT = 1
"""The version of the JSON report."""

Verdict = Literal["ok", "imprecise", "wrong", "failed", "incomplete"]
NodeVerdict = Literal["ok", "unspecified", "imprecise", "unchecked", "failed", "wrong"]
Cause = Literal["kernel", "optimizer", "exporter"]

GRAVITY: dict[str, int] = {"ok": 0, "unspecified": 1, "imprecise": 2, "unchecked": 3, "failed": 4, "wrong": 5}


@dataclass
class Worst:
    """The element that is furthest out of its bound. Its values are text, which loses no digit."""

    index: list[int]
    got: str
    right: str
    error: float
    bound: float


@dataclass
class Evidence:
    """How one tensor differs from the right one."""

    tensor: str | None = None
    shape: list[int] = field(default_factory=list)
    out: int = 0
    """The number of elements out of bounds."""
    worst: Worst | None = None
    bits: float | None = None
    """The bits that are kept, against the tensor's largest value."""
    error_map: list[list[float]] = field(default_factory=list, repr=False)
    """The share of elements out of bounds in each cell of a grid. The last axis runs across, the others down."""

    @property
    def total(self) -> int:
        return math.prod(self.shape)


@dataclass
class NodeInfo:
    """A node of a finding."""

    name: str
    path: str
    """The name, after those of the bodies around it: `loop/body[3]/add`."""
    op_type: str
    domain: str
    version: int
    """The opset that introduced this version of the operator."""
    attributes: dict[str, str]
    inputs: list[tuple[str, str]]
    """Names, each with its type and shape where known."""
    outputs: list[tuple[str, str]]


@dataclass
class Reproducer:
    """A small case that shows a finding."""

    model: _core.Model = field(repr=False)
    inputs: dict[str, Any] = field(repr=False)
    outputs: list[Any] = field(repr=False)
    """The right ones."""
    tolerances: list[float]
    """For each output, an absolute error that rounding cannot reach."""
    optimize: bool
    """Whether it is to be run with optimisation on."""
    confirmed: bool
    """Whether it was run as it stands, and failed."""
    original_values: list[str]
    """The tensors that still hold numbers from the user's model or inputs."""
    reason: str | None
    evidence: Evidence
    folder: str | None = None


@dataclass
class Finding:
    """One fault, or one node that could not be cleared."""

    verdict: NodeVerdict
    cause: Cause | None = None
    reason: str | None = None
    """A named cause, what the specification leaves open, or the runtime's message."""
    details: list[NodeInfo] = field(default_factory=list)
    evidence: Evidence = field(default_factory=Evidence)
    failure: Literal["refused", "crashed", "hung"] | None = None
    level: str | None = None
    """The lowest optimisation level that shows it."""
    rewrites: list[str] = field(default_factory=list)
    """The fewest rewrites to switch off for it to go."""
    reproducer: Reproducer | None = None
    data_set: int = 0

    @property
    def nodes(self) -> list[str]:
        """The names of the nodes."""
        return [node.name for node in self.details]


@dataclass
class NodeResult:
    """How one node fared."""

    name: str
    path: str
    op_type: str
    verdict: NodeVerdict
    ratio: float
    """The largest error as a share of its bound."""


@dataclass
class OutputResult:
    """How one of the model's outputs fared."""

    name: str
    type: str
    judged: bool
    """Not so downstream of a node that is wrong, random or unchecked."""
    error: float
    tolerance: float
    """The absolute error that rounding may cause."""
    drifts: bool
    """Whether it would fail `allclose` at 1e-5."""


@dataclass
class InputInfo:
    """An input that was fed."""

    name: str
    type: str
    shape: list[int] | None
    generated: str | None
    """How it was made, unless it was given."""


@dataclass
class Workaround:
    """Session options under which the whole model was seen to be right."""

    level: str | None
    disabled: list[str]
    code: str = ""


@dataclass
class Report:
    """The result of a check. `str(report)` is what the command line prints."""

    model: str = "the model"
    runtime: str = ""
    runtime_version: str = ""
    findings: list[Finding] = field(default_factory=list)
    nodes: list[NodeResult] = field(default_factory=list, repr=False)
    inputs: list[InputInfo] = field(default_factory=list)
    outputs: list[OutputResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)
    """The branches and bodies that no input reached."""
    amplifier: str | None = None
    """The node that amplifies rounding the most."""
    amplification: float = 0.0
    workaround: Workaround | None = None
    data_sets: int = 1

    @property
    def verdict(self) -> Verdict:
        found = {finding.verdict for finding in self.findings}
        if "wrong" in found:
            return "wrong"
        if "failed" in found:
            return "failed"
        if "unchecked" in found:
            return "incomplete"
        return "imprecise" if "imprecise" in found else "ok"

    def exit_code(self, fail_on: str = "wrong") -> int:
        """0 for ok or imprecise, 1 for wrong or failed, and 3 for incomplete."""
        imprecise = fail_on == "imprecise" and any(finding.verdict == "imprecise" for finding in self.findings)
        if imprecise or self.verdict in ("wrong", "failed"):
            return 1
        return 3 if self.verdict == "incomplete" else 0

    def to_dict(self) -> dict[str, Any]:
        """The JSON report. A number that is not finite becomes None."""
        return {"format": FORMAT, "verdict": self.verdict, **_plain(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"

    def __str__(self) -> str:
        from lockstep.reports import text

        return text.render(self)


_NOT_IN_JSON = {Reproducer: {"model", "inputs", "outputs"}, Evidence: {"error_map"}}


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        left_out = _NOT_IN_JSON.get(type(value), set())
        plain = {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value) if f.name not in left_out}
        if isinstance(value, Finding):
            return {"verdict": value.verdict, "cause": value.cause, "nodes": value.nodes, **plain}
        return plain
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def from_engine(raw: dict[str, Any], data_set: int = 0) -> Report:
    """The report for one data set, from the engine's dicts."""

    def evidence(fields: dict[str, Any]) -> Evidence:
        return Evidence(**{**fields, "worst": fields["worst"] and Worst(**fields["worst"])})

    def finding(fields: dict[str, Any]) -> Finding:
        small = fields["reproducer"]
        parts = {
            "details": [NodeInfo(**node) for node in fields["details"]],
            "evidence": evidence(fields["evidence"]),
            "reproducer": small and Reproducer(**{**small, "evidence": evidence(small["evidence"])}),
        }
        return Finding(**{**fields, **parts}, data_set=data_set)

    parts = {
        "findings": [finding(fields) for fields in raw["findings"]],
        "nodes": [NodeResult(**fields) for fields in raw["nodes"]],
        "outputs": [OutputResult(**fields) for fields in raw["outputs"]],
        "workaround": raw["workaround"] and Workaround(**raw["workaround"]),
    }
    return Report(**{**raw, **parts})


def merge(reports: list[Report]) -> Report:
    """One report for several data sets: each fault once, the gravest first, and each node at its worst."""
    findings: dict[object, Finding] = {}
    nodes: dict[object, NodeResult] = {}
    outputs: dict[str, OutputResult] = {}
    for report in reports:
        for finding in report.findings:
            where = [(node.name, node.outputs[0][0] if node.outputs else "") for node in finding.details]
            scopes = [without_iterations(node.path) for node in finding.details]
            findings.setdefault((finding.verdict, finding.cause, *where, *scopes), finding)
        seen: dict[str, int] = {}
        for node in report.nodes:
            seen[node.path] = seen.get(node.path, 0) + 1  # Names need not be unique.
            known = nodes.setdefault((node.path, seen[node.path]), node)
            known.verdict = max(known.verdict, node.verdict, key=GRAVITY.__getitem__)
            known.ratio = max(known.ratio, node.ratio)
        for output in report.outputs:
            kept = outputs.setdefault(output.name, output)
            kept.judged, kept.drifts = kept.judged and output.judged, kept.drifts or output.drifts
            kept.error, kept.tolerance = max(kept.error, output.error), max(kept.tolerance, output.tolerance)

    # A branch inside one that a data set never took is not in that data set's list at all.
    entered = {path.rpartition("/" + node.name)[0] for node in nodes.values() if (path := node.path) != node.name}
    unreached = sorted({path for report in reports for path in report.unreached} - entered)
    return dataclasses.replace(
        max(reports, key=lambda report: report.amplification),
        findings=sorted(findings.values(), key=lambda finding: -GRAVITY[finding.verdict]),
        nodes=list(nodes.values()),
        outputs=list(outputs.values()),
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
        unreached=unreached,
        workaround=next((report.workaround for report in reports if report.workaround), None),
        data_sets=len(reports),
    )


def without_iterations(path: str) -> str:
    """A node's path as it is in every iteration of the loops around it."""
    return re.sub(r"\[\d+\]/", "/", path)
