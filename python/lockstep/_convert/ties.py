"""Scores that tie in the model's own types, though the oracle can tell them apart."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lockstep import _core
from lockstep._check.judging import judge_within
from lockstep._report.report import Report
from lockstep._report.results import GRAVITY, Account, Evidence, Finding, Unjudged

_REASON = "scores that tie in the model's own types are ordered otherwise by the oracle"
# Another order puts another value in an element's place, while two runs in float32 share far more than three digits.
_MUCH_CLOSER = 1e-3


def doubt_what_ties_explain(
    report: Report, model: _core.Model, feeds: Mapping[str, Any], values: Mapping[str, Any]
) -> None:
    """Takes back `wrong` where a step is at its edge, and a native run gives the values that the oracle does not.

    A saturated sigmoid makes hundreds of scores equal. A few noisy runs cannot try all their orders, but the native run
    has the one that the model defines. It has no bound of its own, so it clears nothing.
    """
    wrong = [output for output in report.outputs if output.verdict == "wrong"]
    if not (wrong and report.edges):
        return
    native = dict(zip(model.output_names, _core.Engine(model).run(dict(feeds)), strict=True))
    for output in wrong:
        name, count = output.name, output.elements.total
        if name in values and judge_within(values[name], native[name]).error < _MUCH_CLOSER * output.error:
            output.verdict, output.resolution, output.elements = "unchecked", 1.0, Account(unjudged=count)
            report.findings = [finding for finding in report.findings if finding.evidence.tensor != name]
            report.findings.append(Finding("unchecked", None, _REASON, evidence=Evidence(name), kind="edge"))
            report.unjudged.append(Unjudged("edge", _REASON, [], name, count))
    report.findings.sort(key=lambda finding: -GRAVITY[finding.verdict])
