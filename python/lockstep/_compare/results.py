"""What `diff` and `precision` find."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from lockstep._check.judging import Difference, decide
from lockstep._compare import recipes
from lockstep._compare.accuracy import METRICS, Accuracy, Metric, percent
from lockstep._compare.damage import Damage, TensorNoise, ranking_lines
from lockstep._compare.divergences import Divergence
from lockstep._compare.gaps import Gap, compare
from lockstep._compare.weights import WeightChange
from lockstep._inputs.feeds import InputInfo, SetInfo
from lockstep._report import coverage, tokens
from lockstep._report.report import FORMAT, JsonReport, Report, to_plain
from lockstep._report.results import Account, Finding, NodeVerdict, OutputResult, Tokens, Unjudged, Verdict
from lockstep._report.text import input_lines, some
from lockstep._util.text import counted, paragraphs

_MOST_DIVERGENCES = 3
_MOST_LISTED = 8

_Values = Sequence[Mapping[str, Any]]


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

    @classmethod
    def at_worst(cls, name: str, share: float, rights: _Values, results: _Values) -> OutputChange:
        """On the data set where it is furthest off, if it may be off by this share of its largest value."""
        changes = (
            cls.of(name, compare(right[name], got[name], share)) for right, got in zip(rights, results, strict=True)
        )
        return max(changes, key=lambda change: change.gap.relative)

    @classmethod
    def by_metric(
        cls, accuracy: Accuracy, metric: Metric, limit: float, rights: _Values, results: _Values
    ) -> OutputChange:
        """As a limit on a metric judges it. That is on the whole output, so no element is out."""
        if metric == "max":
            return cls.at_worst(accuracy.name, limit, rights, results)
        gap, error = cls.at_worst(accuracy.name, 0, rights, results).gap, accuracy.error(metric)
        if error is None:
            return cls(accuracy.name, "unchecked", gap, reason=f"the metric '{metric}' does not apply to it")
        return cls(accuracy.name, "ok" if error <= limit else "wrong", gap, reason=f"{METRICS[metric]} {error:.2g}")


@dataclass
class _Result(JsonReport):
    findings: list[Remark] = field(default_factory=list)
    outputs: list[OutputChange] = field(default_factory=list)
    inputs: list[InputInfo] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unjudged: list[Unjudged] = field(default_factory=list)
    sets: list[SetInfo] = field(default_factory=list)
    accuracy: list[Accuracy] = field(default_factory=list, kw_only=True)
    """Each output's cosine, kept labels and divergence, over all the data sets."""
    snr: list[TensorNoise] = field(default_factory=list, kw_only=True, repr=False)
    """The signal-to-noise ratio of each tensor, in the order of the graph."""
    damage: Damage | None = field(default=None, kw_only=True, repr=False)
    """The quantised nodes, ranked."""

    @property
    def verdict(self) -> Verdict:
        return decide(finding.verdict for finding in self.findings)

    def exit_code(self, fail_on: str = "wrong") -> int:
        """0 for ok or imprecise, 1 for wrong or failed, and 3 for incomplete."""
        return Report(findings=[Finding(finding.verdict) for finding in self.findings]).exit_code(fail_on)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report. A number that is not finite becomes None."""
        return {"format": FORMAT, "verdict": self.verdict, **to_plain(self)}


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
    partings: list[Divergence] = field(default_factory=list)
    """The places where the models diverge."""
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
    tokens: Tokens | None = None
    """None unless the models are decoders."""

    def __str__(self) -> str:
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
class HeldBack:
    """The score on the inputs that neither the calibration nor the search saw."""

    which: str
    accuracy: list[Accuracy]
    first_accuracy: list[Accuracy]
    """That of the first list, which is the same unless it failed."""
    independent: bool = True
    """False if the first list missed the limit, so that the next were searched for on these inputs too."""


@dataclass
class PrecisionReport(_Result):
    """The result of `precision`. `outputs` are those with the list, and `unblocked` those without."""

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
    metric: Metric = "max"
    unblocked_accuracy: list[Accuracy] = field(default_factory=list)
    written: str | None = None
    """The model's file, if one was asked for and has passed its check."""
    method: str | None = None
    """How it is quantised: "static", "dynamic" or "weights". The fields from here on are for int8 and int4."""
    nodes_to_exclude: list[str] = field(default_factory=list)
    quantizer_options: dict[str, Any] = field(default_factory=dict)
    """The other keywords of ONNX Runtime's quantiser."""
    renamed: list[recipes.Renaming] = field(default_factory=list)
    """The nodes that must get these names first."""
    nodes_with_weights: int = 0
    quantized_with_weights: int = 0
    held_back: HeldBack | None = None

    def __str__(self) -> str:
        return render_precision(self)


def _first(lines: list[str], indent: str) -> Iterator[str]:
    yield from (indent + line for line in lines[:_MOST_LISTED])
    if len(lines) > _MOST_LISTED:
        yield f"{indent}... and {len(lines) - _MOST_LISTED:,} more; --json lists them all"


def _outputs(title: str, outputs: list[OutputChange]) -> Iterator[str]:
    if outputs:
        yield f"  {title}"
    lines = []
    for output in sorted(outputs, key=lambda output: output.verdict == "ok"):
        parts = [
            None if output.verdict == "unchecked" else str(output.gap),
            output.tolerance and f"rounding explains up to {output.tolerance:.1e}",
            output.reason,
        ]
        lines.append(f"'{output.name}' {output.verdict}: {'; '.join(str(part) for part in parts if part)}")
    yield from _first(lines, "    ")


def _remarks(findings: Iterable[Remark]) -> Iterator[str]:
    return _first([f"{finding.verdict}: {finding.reason}{_shown_by(finding)}" for finding in findings], "  ")


def _shown_by(place: Remark | DiffReport) -> str:
    return f", in data set {place.data_set}" * bool(place.data_set) + f", with {place.trial}" * bool(place.trial)


def _worth(report: DiffReport) -> Iterator[str]:
    """What else was tried, and what an ok is worth."""
    if report.rewrites:
        yield f"  Tried alone, on other values: {counted(report.rewrites, 'place')} where the graphs differ"
    if report.sizes:
        yield f"  Also compared with {'; '.join(report.sizes)}"
    if report.exit_code() != 1:
        outputs = [
            OutputResult(each.name, "", True, 0, 0, False, resolution=each.resolution) for each in report.outputs
        ]
        told = {finding.reason for finding in report.findings}
        rest = [entry for entry in report.unjudged if entry.reason not in told]
        findings = [Finding(finding.verdict) for finding in report.findings]
        yield from (f"  {line}" for line in coverage.lines(Report(findings=findings, outputs=outputs, unjudged=rest)))


def render_diff(report: DiffReport) -> str:
    shown = (
        [divergence for divergence in report.partings if divergence.reaches or divergence.weights]
        if report.findings
        else []
    )
    changes = {change.name: change for change in report.weights}
    explained = {name for divergence in shown[:_MOST_DIVERGENCES] for name in divergence.weights}
    others = [_weight(change) for change in report.weights if change.name not in explained and report.findings]
    counts, rejoined = report.tensors, [divergence.tensor for divergence in report.partings if divergence not in shown]
    return paragraphs(
        [f"{report.verdict.upper()}  {diff_headline(report)}"],
        ranking_lines(report.damage if report.findings else None),
        _accuracy("Accuracy:", report.accuracy if report.findings else []),
        _remarks(each for each in report.findings if each.kind not in ("parting", "weight")),
        *(_divergence(divergence, changes, first=not i) for i, divergence in enumerate(shown[:_MOST_DIVERGENCES])),
        [f"  They also part at {some([each.tensor for each in shown[_MOST_DIVERGENCES:]])}"]
        * (len(shown) > _MOST_DIVERGENCES),
        _first(others, "  "),
        _outputs(f"Outputs{_shown_by(report)}:", report.outputs),
        [f"  {line}" for tell in (tokens.lines, tokens.step_lines) for line in tell(report.tokens, tokens.DIFF)],
        [
            f"  Tensors of the copy: {counts.same:,} the same, {counts.different:,} different, {counts.unpaired:,} with"
            f" no counterpart; {counts.paired_by_name:,} paired by name",
            f"  Weights of the copy: {report.same_weights:,} the same, {len(report.weights):,} changed",
            *[f"  The models part and meet again at {some(rejoined)}"] * bool(rejoined),
        ]
        * bool(report.outputs),
        [*_worth(report), *(f"  {note}" for note in report.notes)],
        input_lines(report.inputs, report.sets),
    )


def diff_headline(report: DiffReport) -> str:
    kept = min((each.top1 for each in report.accuracy if each.top1 is not None), default=1)
    labels = f"; the copy keeps {percent(kept)} of the labels" if kept < 1 and report.findings else ""
    return f"{report.original} and {report.copy}: {_diff_gist(report)}{labels}"


def _accuracy(title: str, accuracy: list[Accuracy]) -> list[str]:
    return [f"  {title}", *_first([str(each) for each in accuracy], "    ")] if accuracy else []


def _diff_gist(report: DiffReport) -> str:
    if report.verdict == "ok":
        return "the same, within rounding"
    if report.verdict == "failed":
        return "the copy cannot take the original's place"
    if report.verdict == "incomplete":
        unreached = any(finding.kind == "unreached" for finding in report.findings)
        return "the graphs differ where no input reached" if unreached else "not all could be compared"
    differing = [output for output in report.outputs if output.verdict in ("wrong", "imprecise")]
    if not differing:
        hidden = report.findings[0].kind == "weight"
        return report.findings[0].reason + ", though the outputs hide it on these inputs" * hidden
    worst = max(output.gap.relative for output in differing)
    size = f", by up to {worst:.1e} of the largest value" if all(0 < o.gap.error < math.inf for o in differing) else ""
    verb = "differs" if len(differing) == 1 else "differ"
    trial = f", but only with {report.trial}" if report.trial else ""
    return f"{len(differing):,} of {counted(len(report.outputs), 'output')} {verb}{size}{trial}"


def _weight(change: WeightChange) -> str:
    formerly = f" (once '{change.original_name}')" if change.original_name != change.name else ""
    return f"the weight '{change.name}'{formerly}, read by {some(change.nodes) or 'no node'}, has changed: {change.gap}"


def _divergence(divergence: Divergence, changes: dict[str, WeightChange], *, first: bool) -> Iterator[str]:
    def chain(op_types: list[str]) -> str:
        return "..., " * (len(op_types) > _MOST_LISTED) + ", ".join(op_types[-_MOST_LISTED:])

    yield f"  They {'first' if first else 'also'} part at {divergence.op_types[-1]} '{divergence.nodes[-1]}'"
    if divergence.op_types != divergence.original_op_types:
        yield f"    {chain(divergence.original_op_types)} became {chain(divergence.op_types)}"
    yield from (f"    {_weight(changes[name])}" for name in divergence.weights)
    yield from (f"    the attribute {change}" for change in divergence.attributes)
    partner = f" (paired by {divergence.paired_by} with '{divergence.original_tensor}')" * (
        divergence.paired_by != "name"
    )
    yield f"    its output '{divergence.tensor}'{partner}{f': {divergence.gap}' if divergence.gap else ' differs'}"
    if divergence.reaches:
        yield f"    that reaches the output {some(divergence.reaches)}"


def render_precision(report: PrecisionReport) -> str:
    return paragraphs(
        [f"{report.verdict.upper()}  {precision_headline(report)}"],
        _remarks(each for each in report.findings if each.verdict in ("unchecked", "failed") or each.kind == "file"),
        *(_quantized(report) if report.method else _narrowed(report)),
        [f"  Wrote {report.written}, and checked it on our engine and on ONNX Runtime."] * bool(report.written),
        [f"  {note}" for note in report.notes],
        input_lines(report.inputs, report.sets),
        recipe_lines(report),
    )


def _narrowed(report: PrecisionReport) -> Iterator[Iterable[str]]:
    troubled = [loss_in_words(loss, report.to) for loss in report.losses if loss.trouble]
    lossy = [loss_in_words(loss, report.to) for loss in report.losses if not loss.trouble][:5]
    yield ["  Out of range:", *_first(troubled, "    ")] * bool(troubled)
    yield [f"  Constants beyond the range of {report.to}: {some(report.clamped)}"] * bool(report.clamped)
    yield ["  Losing the most, each on its own:", *_first(lossy, "    ")] * bool(lossy)
    whole = f"With the whole model in {report.to}:"
    best = "With the list below:" if report.node_block_list else "With every node in float32 that can be:"
    if report.metric == "max":
        yield from (_outputs(whole, report.unblocked), _outputs(best, report.outputs if report.findings else []))
    else:
        yield from (
            _accuracy(whole, report.unblocked_accuracy),
            _accuracy(best, report.accuracy if report.findings else []),
        )


def _quantized(report: PrecisionReport) -> Iterator[Iterable[str]]:
    yield ranking_lines(report.damage)
    for title, accuracy in accuracy_tables(report):
        lines = [f"{each}, error {each.max:.2g}" if report.metric == "max" else str(each) for each in accuracy]
        yield [f"  {title}:", *_first(lines, "    ")]


def accuracy_tables(report: PrecisionReport) -> list[tuple[str, list[Accuracy]]]:
    """Each with its title."""
    where = ", on ONNX Runtime" * bool(report.method)
    tables = [(f"With every node in {report.to}{where}", report.unblocked_accuracy)]
    if report.nodes_to_exclude or report.node_block_list:
        tables.append((f"With the list{where}", report.accuracy))
    elif report.method and report.accuracy != report.unblocked_accuracy:
        tables.append(("The same, calibrated on all the inputs", report.accuracy))
    if (held := report.held_back) and report.accuracy:
        if not held.independent:
            tables.append(
                (f"On the {held.which} kept back, with a first list that missed the limit", held.first_accuracy)
            )
        title = (
            f"On the {held.which} kept back"
            if held.independent
            else "On those, with the list, which was fitted to them too"
        )
        tables.append((title, held.accuracy))
    return [(title, accuracy) for title, accuracy in tables if accuracy]


def precision_headline(report: PrecisionReport) -> str:
    how = {None: "", "weights": ", weights only"}.get(report.method, f", {report.method}")
    return f"{report.model} in {report.to}{how}: {_precision_gist(report)}"


def _precision_gist(report: PrecisionReport) -> str:
    limit = {
        "max": f"an error of {report.max_error:g}",
        "cosine": f"{report.max_error:g} of a cosine of 1",
        "top1": f"{100 * report.max_error:g}% of changed labels",
        "kl": f"a divergence of {report.max_error:g}",
    }[report.metric]
    if report.verdict in ("incomplete", "failed"):
        return "its error cannot be measured" if report.verdict == "incomplete" else "no model that works was made"
    if report.method:
        share = f"{report.quantized_with_weights:,} of {counted(report.nodes_with_weights, 'node')} with weights"
        return {
            "ok": f"no node needs float to stay within {limit}",
            "imprecise": f"leave {counted(len(report.nodes_to_exclude), 'node')} in float to stay within {limit},"
            f" with {share} quantised",
            "wrong": f"no list that leaves any weights quantised stays within {limit}",
        }[report.verdict]
    return {
        "ok": f"no node needs float32 to stay within {limit}",
        "imprecise": f"keep {len(report.node_block_list):,} of {counted(report.node_count, 'node')} in float32"
        f" to stay within {limit}",
        "wrong": f"no block list stays within {limit}",
    }[report.verdict]


def loss_in_words(loss: NodeLoss, to: str) -> str:
    troubles = {
        "overflow": f"overflows: it reaches {loss.largest:.3g}",
        "underflow": f"underflows: it reaches only {loss.largest:.3g}",
        "nan": f"gives NaN or infinity once its inputs are {to}",
        "fails": f"fails, or changes shape, once its inputs are {to}",
    }
    return f"{loss.op_type} '{loss.name}' {troubles.get(loss.trouble or '', f'is off by {loss.loss:.1e}')}"


def recipe_lines(report: PrecisionReport) -> Iterator[str]:
    """Python that is ready to paste, given the ModelProto `model`."""
    if report.verdict not in ("ok", "imprecise"):
        return
    if report.method:
        yield from recipes.quantizing(report.method, report.nodes_to_exclude, report.quantizer_options, report.renamed)
        return
    yield f"node_block_list = {recipes.literal(report.node_block_list)}"
    if report.to == "float16":
        yield from recipes.halving(report.needs_types, names=report.needs_names, cast_removal=report.needs_cast_removal)
