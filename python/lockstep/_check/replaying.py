"""Runs a test case on a runtime, and compares with the outputs that the case stores."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from lockstep import _core
from lockstep._check.judging import EQUALITY, judge_within
from lockstep._check.judging import Tolerance as Tolerance
from lockstep._model.loading import plain_file, to_model
from lockstep._report.report import from_engine
from lockstep._report.results import Evidence
from lockstep._util.files import to_path
from lockstep.errors import LimitError, LockstepError
from lockstep.runtimes import Runtime, RuntimeFailure

Outcome = Literal["passed", "unjudged", "unreadable", "failed", "wrong"]
_Values = Mapping[str, Any]


# What onnx's test runner allows. Many stored outputs were written to meet no more than this.
_SUITE = Tolerance(rtol=1e-3, atol=1e-7)


@dataclass
class Result:
    outcome: Outcome
    details: list[str] = field(default_factory=list)


def replay_case(folder: str, runtime: Runtime, fixed: Tolerance | None = None) -> Result:
    """Replays each data set. The tolerance is `fixed`, or that in the case's data.json, or else left to the oracle."""
    try:
        model = to_model(folder)
        data_sets = {
            os.path.basename(p): _core.load_data_set(p, model) for p in _core.data_set_folders(to_path(folder))
        }
        fixed = fixed or _stated_tolerance(os.path.join(folder, "data.json"))
        for inputs, _ in data_sets.values():
            if set(model.required_input_names) - set(inputs):
                model.check_feeds(inputs)
    except LockstepError as error:
        return Result("unreadable", [str(error)])
    if not data_sets:
        return Result("unjudged", ["it has no data set"])

    results = {}
    try:
        with runtime.prepare(plain_file(folder) or model.serialize()) as session:
            for name, (inputs, stored) in data_sets.items():
                got = dict(zip(model.output_names, session.run(inputs), strict=False))
                results[name] = _judge(model, inputs, got, stored, fixed)
    except LimitError as error:
        return Result("unreadable", [str(error)])
    except RuntimeFailure as failure:
        return Result("failed", [f"the runtime {failure.kind}: {failure}"])
    outcomes = {result.outcome for result in results.values()}
    gravest: Outcome = "wrong" if "wrong" in outcomes else "unjudged" if "unjudged" in outcomes else "passed"
    return Result(gravest, [f"{name}: {line}" for name, result in results.items() for line in result.details])


def _stated_tolerance(path: str) -> Tolerance | None:
    if not os.path.exists(path):
        return None
    try:
        with open(path, "rb") as file:
            stated = json.load(file)
        if "rtol" not in stated and "atol" not in stated:
            return None
        return Tolerance(float(stated.get("rtol", _SUITE.rtol)), float(stated.get("atol", _SUITE.atol)))
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise LockstepError(f"{path}: it must be a JSON object whose rtol and atol are numbers ({error})") from None


def _judge(model: _core.Model, inputs: _Values, got: _Values, stored: _Values, fixed: Tolerance | None) -> Result:
    def beyond(tolerance: Tolerance) -> list[str]:
        differences = {name: judge_within(got.get(name), stored[name], tolerance) for name in stored}
        return [_describe(name, each.evidence) for name, each in differences.items() if each.verdict == "wrong"]

    if not stored:
        return Result("unjudged", ["it stores no outputs"])
    differences = beyond(fixed or EQUALITY)
    if not differences:
        return Result("passed")
    if fixed is not None:
        return Result("wrong", [*differences, f"the tolerance is rtol={fixed.rtol:g}, atol={fixed.atol:g}"])

    results = {name: got.get(name) for name in stored}
    ours, theirs = _oracle_on(model, inputs, results), _oracle_on(model, inputs, stored)
    if ours == theirs == "right":
        return Result("passed")
    past_the_suite = beyond(_SUITE)
    # A named cause, such as a library's approximation, excuses no more than the author of the case allowed.
    if (
        ours == "wrong"
        and theirs != "wrong"
        and (past_the_suite or _oracle_on(model, inputs, results, True) != "right")
    ):
        return Result("wrong", [*differences, "rounding explains the stored outputs, but not the runtime's"])
    # The stored outputs are not exact, or the oracle cannot say. So hold the runtime to what their author relied on.
    if not past_the_suite:
        return Result("passed")
    if {ours, theirs} <= {"right", "open"}:
        doubt = "these outputs are random, left open by the specification, or lost in their own rounding"
        return Result("unjudged", [*past_the_suite, doubt])
    suspicion = ["the oracle sides with the runtime, so suspect the stored outputs"] if ours == "right" else []
    return Result("wrong", past_the_suite + suspicion)


def _oracle_on(
    model: _core.Model, inputs: _Values, outputs: _Values, devices: bool = False
) -> Literal["right", "wrong", "open", "unknown"]:
    try:
        report = from_engine(_core.check_recorded(model, dict(inputs), dict(outputs), devices=devices))
    except LimitError:
        raise
    except LockstepError:
        return "unknown"
    if report.verdict == "wrong":
        return "wrong"
    if report.verdict == "failed" or any(finding.kind == "no-operator" for finding in report.findings):
        return "unknown"
    # Where part of an output is open or unjudged, the two sides may differ there by any amount.
    gaps = any(output.elements.open or output.elements.unjudged for output in report.outputs)
    return "open" if gaps or report.verdict == "incomplete" else "right"


def _describe(name: str, evidence: Evidence) -> str:
    if (worst := evidence.worst) is None:
        if evidence.got_form == evidence.right_form:
            return f"'{name}' has other keys than are stored"
        return f"'{name}' is {evidence.got_form}, but {evidence.right_form} is stored"
    return (
        f"'{name}' differs in {evidence.out:,} of {evidence.total:,} elements, "
        f"worst at [{','.join(map(str, worst.index))}]: got {worst.got}, stored {worst.right}"
    )
