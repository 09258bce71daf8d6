"""What a check finds."""

from __future__ import annotations

import dataclasses
import json
import math
import operator
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from lockstep import _core

FORMAT = 1
"""The version of the JSON report."""

Verdict = Literal["ok", "imprecise", "wrong", "failed", "incomplete"]
NodeVerdict = Literal["ok", "unspecified", "imprecise", "unchecked", "failed", "wrong"]
Cause = Literal["kernel", "optimizer", "exporter"]

GRAVITY: dict[str, int] = {"ok": 0, "unspecified": 1, "imprecise": 2, "unchecked": 3, "failed": 4, "wrong": 5}


@dataclass(frozen=True)
class Account:
    """What became of a tensor's elements. Each is counted once."""

    within: int = 0
    """Within their bounds."""
    explained: int = 0
    """Past their bounds, for a named cause."""
    open: int = 0
    """Left open by the specification."""
    wrong: int = 0
    unjudged: int = 0

    @property
    def total(self) -> int:
        return sum(dataclasses.astuple(self))

    def __add__(self, other: Account) -> Account:
        return Account(*map(operator.add, dataclasses.astuple(self), dataclasses.astuple(other)))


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
    elements: Account = Account()
    got_form: str | None = None
    """The type, shape or length that came back, where it is not the right one."""
    right_form: str | None = None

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
    """The first set of inputs that shows it."""
    kind: str | None = None
    """A stable code for the reason, such as "runs-differ" or "low-resolution"."""
    other_data_sets: list[int] = field(default_factory=list)
    """The later sets of inputs that show it too."""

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
    verdict: NodeVerdict = "ok"
    resolution: float = 1.0
    """The smallest relative fault that would have shown, from 0 to 1. At 1, none would."""
    elements: Account = Account()


@dataclass
class Unjudged:
    """Something that was skipped, refused, sampled, left open or out of budget."""

    kind: str | None
    """A stable code for the reason, as in a finding."""
    reason: str
    nodes: list[str] = field(default_factory=list)
    tensor: str | None = None
    elements: int = 0
    """How many elements it covers, over all data sets, or 0 where it is not counted in elements."""


@dataclass
class InputInfo:
    """An input that was fed."""

    name: str
    type: str
    shape: list[int] | None
    generated: str | None
    """How it was made, unless it was given."""


@dataclass
class ProviderShare:
    """How many nodes a provider or device ran. They are the runtime's own, as it has rewritten the graph."""

    provider: str
    nodes: int


@dataclass
class Workaround:
    """Session options under which the whole model was seen to be right."""

    level: str | None
    disabled: list[str]
    code: str = ""
    options: dict[str, str] = field(default_factory=dict)
    """More options for the runtime, as `--option` takes them."""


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
    unjudged: list[Unjudged] = field(default_factory=list)
    edges: list[str] = field(default_factory=list)
    """The steps that decide within rounding of an edge."""
    screened: int = 0
    """How many nodes were screened for bad fusions."""
    placement: list[ProviderShare] = field(default_factory=list)
    """Empty unless the runtime may share the nodes out among providers."""

    @property
    def verdict(self) -> Verdict:
        return _core.decide([finding.verdict for finding in self.findings])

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

    parts = {
        "findings": [finding(fields) for fields in raw["findings"]],
        "nodes": [NodeResult(**fields) for fields in raw["nodes"]],
        "outputs": [OutputResult(**counted(fields)) for fields in raw["outputs"]],
        "unjudged": [Unjudged(**fields) for fields in raw["unjudged"]],
        "workaround": raw["workaround"] and Workaround(**raw["workaround"]),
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
    )


def _merge_findings(reports: list[Report]) -> list[Finding]:
    """Two findings are one if they say the same of the same tensor of the same nodes."""
    findings: dict[object, Finding] = {}
    for finding in (finding for report in reports for finding in report.findings):
        nodes = [(without_iterations(node.path), *(name for name, _ in node.outputs)) for node in finding.details]
        tensor = finding.evidence.tensor
        # A reason may quote its data set's numbers, so it tells findings apart only where no place does.
        place = (tensor, *nodes) if tensor or nodes else finding.reason
        fault = (finding.verdict, finding.cause, finding.kind, finding.failure, place, *finding.rewrites)
        first = findings.setdefault(fault, dataclasses.replace(finding, other_data_sets=[*finding.other_data_sets]))
        if finding.data_set not in (first.data_set, *first.other_data_sets):
            first.other_data_sets.append(finding.data_set)
        first.reproducer = first.reproducer or finding.reproducer
    return sorted(findings.values(), key=lambda finding: -GRAVITY[finding.verdict])


def _merge_nodes(reports: list[Report]) -> list[NodeResult]:
    nodes: dict[object, NodeResult] = {}
    for report in reports:
        seen: Counter[str] = Counter()
        for node in report.nodes:
            seen[node.path] += 1  # Names need not be unique.
            known = nodes.setdefault((node.path, seen[node.path]), dataclasses.replace(node))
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


def without_iterations(path: str) -> str:
    """A node's path as it is in every iteration of the loops around it."""
    return re.sub(r"\[\d+\]/", "/", path)
