"""What `diff` and `precision` find."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from lockstep._judging import Difference, decide
from lockstep.comparing.gaps import Gap
from lockstep.comparing.partings import Parting
from lockstep.comparing.weights import WeightChange
from lockstep.report import FORMAT, Account, Finding, InputInfo, NodeVerdict, Report, Unjudged, Verdict, _plain


@dataclass
class Remark:
    """A finding, with the keys that every Lockstep report gives one."""

    verdict: NodeVerdict
    nodes: list[str]
    reason: str
    cause: None = None
    kind: str | None = None
    """A stable code for the reason, such as "parting", "weight", "lost-input" or "unreached"."""
    data_set: int = 0
    trial: str | None = None
    """How the data set was varied to show it, unless it shows as it is."""


@dataclass
class OutputChange:
    """What became of one output."""

    name: str
    verdict: NodeVerdict
    gap: Gap
    tolerance: float | None = None
    """The absolute error that rounding may cause, where it had to be estimated."""
    reason: str | None = None
    resolution: float = 1.0
    """The smallest relative fault that would have shown, from 0 to 1. At 1, none would."""
    elements: Account = field(default_factory=Account)

    @classmethod
    def of(cls, name: str, difference: Difference) -> OutputChange:
        """As a fixed tolerance judges it."""
        gap = Gap.of(difference)
        return cls(
            name, difference.verdict, gap, resolution=difference.resolution, elements=difference.evidence.elements
        )


@dataclass
class _Result:
    findings: list[Remark] = field(default_factory=list)
    outputs: list[OutputChange] = field(default_factory=list)
    inputs: list[InputInfo] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unjudged: list[Unjudged] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return decide(finding.verdict for finding in self.findings)

    def exit_code(self, fail_on: str = "wrong") -> int:
        """0 for ok or imprecise, 1 for wrong or failed, and 3 for incomplete."""
        return Report(findings=[Finding(finding.verdict) for finding in self.findings]).exit_code(fail_on)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report. A number that is not finite becomes None."""
        return {"format": FORMAT, "verdict": self.verdict, **_plain(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"


@dataclass
class TensorCounts:
    """The copy's computed tensors."""

    same: int = 0
    different: int = 0
    unpaired: int = 0
    paired_by_name: int = 0


@dataclass
class DiffReport(_Result):
    """The result of `diff`. `str(report)` is what the command line prints."""

    original: str = "the original"
    copy: str = "the copy"
    partings: list[Parting] = field(default_factory=list)
    weights: list[WeightChange] = field(default_factory=list)
    tensors: TensorCounts = field(default_factory=TensorCounts)
    same_weights: int = 0
    data_set: int = 0
    """The one on which the models differ most. The counts of tensors are its own."""
    trial: str | None = None
    """How that data set was varied, if only a variation shows the difference."""
    rewrites: int = 0
    """The places where the graphs differ and the values agree. Each was also tried alone, on other values."""
    sizes: list[str] = field(default_factory=list)
    """The other sizes at which the models were compared."""

    def __str__(self) -> str:
        from lockstep.reports.comparing import render_diff

        return render_diff(self)


@dataclass
class NodeLoss:
    """What the narrow type does to one node, given float32 inputs."""

    name: str
    op_type: str
    loss: float
    """The root-mean-square error of its output, relative to that output's."""
    largest: float
    """The largest magnitude in its float32 output."""
    trouble: Literal["overflow", "underflow", "nan", "fails"] | None = None


@dataclass
class PrecisionReport(_Result):
    """The result of `precision`. `outputs` are those with the block list, and `unblocked` those without."""

    model: str = "the model"
    to: str = "float16"
    max_error: float = 0.0
    node_block_list: list[str] = field(default_factory=list)
    unblocked: list[OutputChange] = field(default_factory=list)
    losses: list[NodeLoss] = field(default_factory=list, repr=False)
    """Each node that loses anything, the worst first."""
    clamped: list[str] = field(default_factory=list)
    """The weights with values beyond the narrow type's range, or all below it."""
    needs_cast_removal: bool = False
    """Whether the list works only once the casts between two listed nodes are gone."""
    needs_names: bool = False
    """Whether the list has nodes with no name, which must first be given that of their first output."""
    needs_types: list[str] = field(default_factory=list)
    """The float32 tensors that must first be declared, since ONNX cannot infer their type."""
    node_count: int = 0
    trials: int = 0

    def __str__(self) -> str:
        from lockstep.reports.comparing import render_precision

        return render_precision(self)
