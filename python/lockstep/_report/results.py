"""What a check finds."""

from __future__ import annotations

import dataclasses
import math
import operator
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from lockstep import _core
from lockstep._inputs.feeds import InputInfo, SetInfo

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
    provider: str | None = None
    """As in its result, in a finding about a kernel."""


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
    earlier: list[tuple[dict[str, Any], list[Any]]] = field(default_factory=list, repr=False)
    """The inputs that its session must run first, with their right outputs."""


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
    earlier_data_sets: list[int] = field(default_factory=list)
    """The sets that a session must have run before for it to show."""
    repeat: str | None = None
    """The command or the argument that checks just its set, where there are several."""
    lacking: list[str] = field(default_factory=list)
    """Of a refusal that recurs: the operators of which the runtime took no node."""
    parts: list[Finding] = field(default_factory=list, repr=False)
    """Of a refusal that recurs: the finding at each node."""
    converter: str | None = None
    """The converter that is judged together with the runtime, with its version. Either may be at fault."""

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
    provider: str | None = None
    """The provider or device that ran it when it was judged, where the runtime has several and can say."""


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
class Coverage:
    """What the inputs made the model do."""

    sizes: dict[str, list[int]] = field(default_factory=dict)
    """The values that each open size had."""
    branches: list[str] = field(default_factory=list)
    """The branches and bodies that were taken."""
    idle: list[str] = field(default_factory=list)
    """The clamps and masks that never acted."""
    acted: set[str] = field(default_factory=set, repr=False)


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
class TokenChoice:
    """The next token of a decoder, in one row of one data set: the one with the best score."""

    row: int
    position: int
    """Of the token that it follows, among those that the data set feeds."""
    right: int
    got: int
    outcome: Literal["same", "unjudged", "near-tie", "imprecise", "fault"]
    margin: float
    """How far the right score of `right` is above that of `got`."""
    bound: float | None
    """How much of that rounding can bridge, where the tokens differ."""
    right_probability: float
    got_probability: float
    """Both are by the right scores."""
    divergence: float
    """Kullback and Leibler's, from the right distribution, in nats."""
    data_set: int = 0
    step: int | None = None
    right_text: str | None = None
    got_text: str | None = None


@dataclass
class Continuation:
    """A given text, and what the right tokens add to it."""

    data_set: int
    row: int
    prompt: str
    text: str


@dataclass
class Tokens:
    """What a decoder would generate. Both sides are fed the right tokens and the right cache at every step."""

    choices: list[TokenChoice]
    first_change: TokenChoice | None = None
    """The first choice that was judged and is not the same."""
    texts: list[Continuation] = field(default_factory=list)


@dataclass
class Results:
    """All that a check found. `Report` adds the forms in which it is shown."""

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
    sets: list[SetInfo] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)
    tokens: Tokens | None = None
    """None unless the model is a decoder."""
    loads: int = 0
    """How many times the runtime was asked to load the model or a part of it."""

    @property
    def verdict(self) -> Verdict:
        return _core.decide([finding.verdict for finding in self.findings])


def without_iterations(path: str) -> str:
    """A node's path as it is in every iteration of the loops around it."""
    return re.sub(r"\[\d+\]/", "/", path)
