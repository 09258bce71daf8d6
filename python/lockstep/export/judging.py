"""What a framework gave, put to the referee as a recording of the exported graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from lockstep import _core
from lockstep._check.judging import Tolerance, doubt_what_is_random, judge_rounding, judge_within
from lockstep._model.loading import to_model
from lockstep._report.report import Report
from lockstep._report.results import Evidence, Finding, OutputResult
from lockstep._util.arrays import converted
from lockstep.errors import LimitError, LockstepError
from lockstep.export import graphs


@dataclass
class Judgement:
    """In the evidence, `got` is the graph's value and `right` the model's."""

    report: Report = field(default_factory=Report)
    ran: bool = True
    """Whether the graph can be run on these inputs at all."""

    @property
    def wrong(self) -> bool:
        return self.report.verdict == "wrong"


def cannot_run(cause: object) -> Judgement:
    return _wrong(f"the graph cannot run: {cause}", "invalid", ran=False)


def judge(
    model: onnx.ModelProto,
    source: bytes | str,
    feeds: dict[str, Any],
    outputs: Sequence[Any],
    run_wide: Callable[[], Sequence[Any] | None],
    tolerance: Tolerance | None = None,
) -> Judgement:
    """`source` is the model, saved. `run_wide` gives the framework's outputs in float64, if it can."""
    names = [info.name for info in model.graph.output]
    if len(outputs) != len(names):
        return _wrong(f"the graph has {len(names)} outputs, but the model gives {len(outputs)}", "form")
    for info, output in zip(model.graph.output, outputs, strict=True):
        if difference := _differs_from_declared(info, output):
            return _wrong(difference, "form", info.name)
    recorded = dict(zip(names, outputs, strict=True))
    try:
        graph = to_model(source)
        report = _allowing_for_rounding(graph, feeds, recorded, run_wide)
        if invalid := next((finding for finding in report.findings if finding.kind == "invalid"), None):
            return cannot_run(invalid.reason)
        doubt_what_is_random(report, graph, feeds)
        _in_our_words(report)
        return Judgement(report if tolerance is None else _within(tolerance, graph, feeds, recorded, report))
    except LimitError:
        raise
    except LockstepError as error:
        return cannot_run(error)


def _allowing_for_rounding(
    graph: _core.Model,
    feeds: dict[str, Any],
    recorded: Mapping[str, Any],
    run_wide: Callable[[], Sequence[Any] | None],
) -> Report:
    """Each rounding is allowed only if those before it do not explain the difference, so the bounds stay narrow."""
    report = judge_rounding(graph, feeds, recorded, constants=False)
    if not _differs(report):
        return report
    report = judge_rounding(graph, feeds, recorded)
    note = "The graph differs from the model only by the rounding of its constants."
    if _differs(report) and len(wide := run_wide() or ()) == len(graph.output_names):
        precise = dict(zip(graph.output_names, wide, strict=True))
        report = judge_rounding(graph, feeds, recorded, precise=precise)
        rounded = {name: converted(value, getattr(recorded[name], "dtype", None)) for name, value in precise.items()}
        note = "The graph differs from the model only by the framework's own rounding."
        if report.verdict == "ok" and judge_rounding(graph, feeds, rounded).verdict == "ok":
            note = "The framework rounds more than the graph does; in float64 it agrees with it."
    if report.verdict == "ok" and note not in report.notes:
        report.notes.append(note)
    return report


def _differs(report: Report) -> bool:
    return any(finding.evidence.worst and finding.verdict in ("wrong", "imprecise") for finding in report.findings)


def _in_our_words(report: Report) -> None:
    """The engine takes the graph to be right. Of an export, the model is."""
    for finding in report.findings:
        if finding.verdict not in ("wrong", "imprecise"):
            continue
        finding.cause, evidence = "exporter", finding.evidence
        if worst := evidence.worst:
            worst.got, worst.right = worst.right, worst.got
        if evidence.got_form and evidence.right_form:
            evidence.got_form, evidence.right_form = evidence.right_form, evidence.got_form
            finding.reason = f"the graph gives {evidence.got_form}, but the model {evidence.right_form}"


def _within(
    tolerance: Tolerance, graph: _core.Model, feeds: dict[str, Any], recorded: Mapping[str, Any], derived: Report
) -> Report:
    """The user's bound decides, and ours only says whether the exporter is to blame."""
    if any(finding.kind in ("form", "random", "no-operator") for finding in derived.findings):
        return derived
    exact, _, _ = _core.watch_exact(graph, feeds, None)
    report = Report()
    for name, value in zip(graph.output_names, exact, strict=True):
        difference = judge_within(value, recorded[name], tolerance)
        known = next(output for output in derived.outputs if output.name == name)
        result = OutputResult(
            name, known.type, True, difference.error, tolerance.atol, known.drifts, difference.verdict
        )
        result.resolution, result.elements = difference.resolution, difference.evidence.elements
        report.outputs.append(result)
        if difference.verdict == "wrong" and not report.findings:
            reason = f"past rtol={tolerance.rtol:g} and atol={tolerance.atol:g}"
            finding = Finding("wrong", "exporter", reason, evidence=difference.evidence, kind="tolerance")
            finding.evidence.tensor = name
            if known.verdict != "wrong":
                finding.cause, finding.reason = None, f"{reason}, though rounding explains it"
            report.findings.append(finding)
    return report


def _wrong(reason: str, kind: str, tensor: str | None = None, *, ran: bool = True) -> Judgement:
    return Judgement(Report(findings=[Finding("wrong", "exporter", reason, evidence=Evidence(tensor), kind=kind)]), ran)


def _differs_from_declared(info: onnx.ValueInfoProto, output: Any) -> str | None:
    """This holds even for an output whose values cannot be judged."""
    dtype = graphs.element_type(info)
    if not isinstance(output, np.ndarray) or dtype is None:
        return None
    graph, model = ("string" if kind.kind in "OUS" else kind.name for kind in (dtype, output.dtype))
    return None if graph == model else f"the graph gives {graph}, but the model {model}"
