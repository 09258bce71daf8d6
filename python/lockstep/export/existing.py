"""A graph that was exported elsewhere: loading it, pairing it with its model, and explaining a fault."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import onnx

from lockstep._inputs.nesting import Path, spell
from lockstep._model.loading import plain_file, to_model, to_proto
from lockstep._report.results import Evidence, Finding, Unjudged
from lockstep._util.text import listed
from lockstep.cases import attach_functions
from lockstep.errors import LockstepError
from lockstep.export import causes, graphs, matching, pairing
from lockstep.export.framework import DynamicAxes
from lockstep.export.localising import layer_of
from lockstep.export.report import ExportReport, Layer
from lockstep.export.subject import Attempt, Subject, Trial, describe, quietly


def load(source: Any, functions: Sequence[Any]) -> Attempt:
    """The caller's ModelProto stays as it is."""
    if not isinstance(source, (str, os.PathLike, bytes, onnx.ModelProto)):
        raise LockstepError(f"exported must be a path or a ModelProto, not {type(source).__name__}")
    path = None
    if isinstance(source, onnx.ModelProto):
        model = onnx.ModelProto()
        model.CopyFrom(source)
    else:
        to_model(source)  # Its errors name the file and the cause.
        path = None if isinstance(source, bytes) else plain_file(source)
        model = to_proto(source) if path is None else graphs.load(path)
    if functions:
        attach_functions(model, functions, kernel_domains={node.domain for node in graphs.all_nodes(model)})
    return Attempt(model, graphs.Saved(model, None if functions else path))


@dataclasses.dataclass
class Paired:
    """`attempt` has only those of the graph's outputs that the model has too."""

    subject: Subject
    whole: Attempt
    attempt: Attempt
    dynamic: DynamicAxes
    findings: list[Finding]
    unjudged: list[Unjudged]


def pair(
    subject: Subject, whole: Attempt, trials: Sequence[Trial], paths: Sequence[Path], report: ExportReport
) -> Paired:
    assert whole.model is not None and whole.saved is not None
    runner = pairing.Runner(to_model(whole.saved.source), whole.model.graph)
    # A second call tells apart two inputs that happen to be given the same values.
    pairs = pairing.pair(runner, [(trial.inputs, trial.outputs) for trial in trials[:3]], paths)
    report.notes += pairs.notes
    report.warnings += pairs.warnings
    dynamic = pairs.dynamic_axes(whole.model.graph, trials[0].inputs)
    paired = Paired(dataclasses.replace(subject, pairing=pairs), whole, whole, dynamic, [], [])
    for name, feed in pairs.inputs.items():
        if feed.is_transposed:
            reason = causes.in_other_layout("takes", name, feed.axes) + "; the rest was checked with it fed so"
            paired.findings.append(Finding("wrong", "exporter", reason, kind="other-layout"))

    infos = {info.name: info for info in whole.model.graph.output}
    for name in (name for name in infos if name not in pairs.outputs):
        reason = "it pairs with nothing that the model returns"
        paired.findings.append(Finding("unchecked", None, reason, evidence=Evidence(name), kind="unpaired"))
        paired.unjudged.append(Unjudged("unpaired", reason, tensor=name))
    if len(whole.model.graph.output) != len(pairs.outputs):
        model = onnx.ModelProto()
        model.CopyFrom(whole.model)
        del model.graph.output[:]
        model.graph.output.extend(infos[name] for name in pairs.outputs)
        paired.attempt = Attempt(model, graphs.Saved(model))
    if lacking := [f"output{spell(path)}" for i, path in enumerate(paths) if i not in pairs.outputs.values()]:
        report.notes.append(f"The graph has no output for {listed(lacking)}.")
        paired.unjudged += [Unjudged("left-out", "the graph has no output for it", tensor=name) for name in lacking]
    return paired


def explain(subject: Subject, attempt: Attempt, trial: Trial, finding: Finding, notes: list[str]) -> Layer:
    """Gives the finding its cause and its nodes, where they can be found, and returns its layer."""
    cause = place = None
    with quietly():
        with contextlib.suppress(Exception):
            cause = causes.usual_cause(subject, attempt, trial)
        try:
            if cause is None or cause.kind == "training-mode":
                place = matching.find_place(subject, attempt, trial, finding.evidence.tensor)
        except Exception as error:
            notes.append(f"The search for the layer failed, with {describe(error)}")
    if place is not None:
        finding.details = place.nodes
        cause = cause or (causes.Cause("other-weights", place.other_weights) if place.other_weights else None)
    if cause is not None:
        finding.kind, finding.reason = cause
    return place.layer if place else layer_of("", subject)
