"""The terminal reports of `diff` and `precision`."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator

from lockstep._text import counted, printable
from lockstep.comparing.partings import Parting
from lockstep.comparing.results import DiffReport, NodeLoss, OutputChange, PrecisionReport, Remark
from lockstep.comparing.weights import WeightChange
from lockstep.report import Finding, OutputResult, Report
from lockstep.reports import coverage
from lockstep.reports.text import input_lines, some

_MOST_PARTINGS = 3
_MOST_LISTED = 8


def _join(*sections: Iterable[str]) -> str:
    return "\n\n".join(filter(None, ("\n".join(map(printable, lines)) for lines in sections)))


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
    shown = [parting for parting in report.partings if parting.reaches or parting.weights] if report.findings else []
    changes = {change.name: change for change in report.weights}
    explained = {name for parting in shown[:_MOST_PARTINGS] for name in parting.weights}
    others = [_weight(change) for change in report.weights if change.name not in explained and report.findings]
    counts, rejoined = report.tensors, [parting.tensor for parting in report.partings if parting not in shown]
    return _join(
        [f"{report.verdict.upper()}  {report.original} and {report.copy}: {_diff_gist(report)}"],
        _remarks(each for each in report.findings if each.kind not in ("parting", "weight")),
        *(_parting(parting, changes, first=not i) for i, parting in enumerate(shown[:_MOST_PARTINGS])),
        [f"  They also part at {some([each.tensor for each in shown[_MOST_PARTINGS:]])}"]
        * (len(shown) > _MOST_PARTINGS),
        _first(others, "  "),
        _outputs(f"Outputs{_shown_by(report)}:", report.outputs),
        [
            f"  Tensors of the copy: {counts.same:,} the same, {counts.different:,} different, {counts.unpaired:,} with"
            f" no counterpart; {counts.paired_by_name:,} paired by name",
            f"  Weights of the copy: {report.same_weights:,} the same, {len(report.weights):,} changed",
            *[f"  The models part and meet again at {some(rejoined)}"] * bool(rejoined),
        ]
        * bool(report.outputs),
        [*_worth(report), *(f"  {note}" for note in report.notes)],
        input_lines(report.inputs),
    )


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


def _parting(parting: Parting, changes: dict[str, WeightChange], *, first: bool) -> Iterator[str]:
    def chain(op_types: list[str]) -> str:
        return "..., " * (len(op_types) > _MOST_LISTED) + ", ".join(op_types[-_MOST_LISTED:])

    yield f"  They {'first' if first else 'also'} part at {parting.op_types[-1]} '{parting.nodes[-1]}'"
    if parting.op_types != parting.original_op_types:
        yield f"    {chain(parting.original_op_types)} became {chain(parting.op_types)}"
    yield from (f"    {_weight(changes[name])}" for name in parting.weights)
    yield from (f"    the attribute {change}" for change in parting.attributes)
    partner = f" (paired by {parting.paired_by} with '{parting.original_tensor}')" * (parting.paired_by != "name")
    yield f"    its output '{parting.tensor}'{partner}{f': {parting.gap}' if parting.gap else ' differs'}"
    if parting.reaches:
        yield f"    that reaches the output {some(parting.reaches)}"


def render_precision(report: PrecisionReport) -> str:
    troubled = [_loss(loss, report.to) for loss in report.losses if loss.trouble]
    lossy = [_loss(loss, report.to) for loss in report.losses if not loss.trouble][:5]
    best = "With the list below:" if report.node_block_list else "With every node in float32 that can be:"
    return _join(
        [f"{report.verdict.upper()}  {report.model} in {report.to}: {_precision_gist(report)}"],
        _remarks(finding for finding in report.findings if finding.verdict == "unchecked"),
        ["  Out of range:", *_first(troubled, "    ")] * bool(troubled),
        [f"  Constants beyond the range of {report.to}: {some(report.clamped)}"] * bool(report.clamped),
        ["  Losing the most, each on its own:", *_first(lossy, "    ")] * bool(lossy),
        _outputs(f"With the whole model in {report.to}:", report.unblocked),
        _outputs(best, report.outputs if report.findings else []),
        [f"  {note}" for note in report.notes],
        input_lines(report.inputs),
        _recipe(report) if report.verdict in ("ok", "imprecise") else [],
    )


def _precision_gist(report: PrecisionReport) -> str:
    limit = f"an error of {report.max_error:g}"
    return {
        "ok": f"no node needs float32 to stay within {limit}",
        "imprecise": f"keep {len(report.node_block_list):,} of {counted(report.node_count, 'node')} in float32"
        f" to stay within {limit}",
        "wrong": f"no block list stays within {limit}",
    }.get(report.verdict, "its error cannot be measured")


def _loss(loss: NodeLoss, to: str) -> str:
    troubles = {
        "overflow": f"overflows: it reaches {loss.largest:.3g}",
        "underflow": f"underflows: it reaches only {loss.largest:.3g}",
        "nan": f"gives NaN or infinity once its inputs are {to}",
        "fails": f"fails, or changes shape, once its inputs are {to}",
    }
    return f"{loss.op_type} '{loss.name}' {troubles.get(loss.trouble or '', f'is off by {loss.loss:.1e}')}"


def _literal(names: list[str]) -> str:
    # JSON's strings are Python's too, but for the surrogate pairs that it makes of rare characters.
    return f"[{', '.join(json.dumps(name) if name.isascii() else ascii(name) for name in names)}]"


def _recipe(report: PrecisionReport) -> Iterator[str]:
    """Python that is ready to paste, given the ModelProto `model`."""
    yield f"node_block_list = {_literal(report.node_block_list)}"
    if report.to != "float16":
        return
    if report.needs_names:
        yield "for node in model.graph.node:"
        yield "    node.name = node.name or next(filter(None, node.output))"
    if report.needs_types:
        yield f"for name in {_literal(report.needs_types)}:"
        yield "    model.graph.value_info.add(name=name).type.tensor_type.elem_type = 1  # float32"
    if report.needs_cast_removal:
        yield "# float16.convert_float_to_float16 alone rounds between two listed nodes, which is too much here."
        yield "from onnxruntime.transformers.onnx_model import OnnxModel"
        yield "halved = OnnxModel(model)"
        yield "halved.convert_float_to_float16(use_symbolic_shape_infer=False, node_block_list=node_block_list)"
        yield "model = halved.model"
    else:
        yield "from onnxruntime.transformers.float16 import convert_float_to_float16"
        yield "model = convert_float_to_float16(model, keep_io_types=True, node_block_list=node_block_list)"
