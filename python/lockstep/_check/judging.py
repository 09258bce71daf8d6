"""The engine's two ways to judge values that came from elsewhere: by the oracle's noise, or by a fixed tolerance."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from lockstep import _core
from lockstep._model.outline import Outline
from lockstep._report.report import Report, from_engine
from lockstep._report.results import GRAVITY, Account, Evidence, Finding, NodeVerdict, Unjudged, Verdict, Worst


def decide(verdicts: Iterable[NodeVerdict]) -> Verdict:
    """The verdict of a report whose findings have these."""
    return _core.decide(list(verdicts))


def judge_rounding(
    model: _core.Model,
    feeds: Mapping[str, Any],
    values: Mapping[str, Any],
    *,
    constants: bool = True,
    devices: bool = False,
    precise: Mapping[str, Any] | None = None,
    stretches: bool = True,
) -> Report:
    """Whether rounding explains how another model's or a framework's values differ from those of `model`.

    With `constants`, their own rounding counts too. What only a device does, such as computing in float16 or in
    fixed point, counts only with `devices`. `precise` holds the other side's own results in float64. With
    `stretches` a value is judged from those before it, and without it answers for all its error.
    """
    wide = None if precise is None else dict(precise)
    return from_engine(
        _core.check_recorded(
            model,
            dict(feeds),
            dict(values),
            devices=devices,
            rounded_constants=constants,
            precise=wide,
            stretches=stretches,
        )
    )


def doubt_what_is_random(report: Report, model: _core.Model, feeds: Mapping[str, Any]) -> None:
    """Any draw is right for a runtime, but it cannot show that two models compute the same."""
    outline = Outline(model)
    _, _, unrepeatable = _core.watch_exact(model, dict(feeds), None)
    for node in (outline.nodes[index] for index, kind in unrepeatable if kind == "random"):
        reached = outline.after([node.index])
        for output in report.outputs:
            if output.name in reached and output.verdict in ("ok", "unspecified"):
                reason, count = f"{node} is random", output.elements.total
                output.verdict, output.resolution, output.elements = "unchecked", 1.0, Account(unjudged=count)
                report.findings.append(
                    Finding("unchecked", None, reason, evidence=Evidence(output.name), kind="random")
                )
                report.unjudged.append(Unjudged("random", reason, [node.name], output.name, count))
    report.findings.sort(key=lambda finding: -GRAVITY[finding.verdict])


class Tolerance(NamedTuple):
    """A float may be off by the sum of the three."""

    rtol: float = 0.0
    atol: float = 0.0
    share: float = 0.0
    """Of the largest magnitude in its tensor. Outside the float types, the share of elements that may differ."""


EQUALITY = Tolerance()


@dataclass
class Difference:
    """Of a sequence or a map, each figure is that of the tensor in which it is the largest."""

    verdict: NodeVerdict
    evidence: Evidence
    """Of the elements beyond the tolerance or, if there are none, of those that differ."""
    differing: int
    error: float
    relative: float
    """The largest error over the largest right magnitude. Outside the float types, the share that differs."""
    relative_rms: float
    resolution: float


def judge_within(got: Any, right: Any, tolerance: Tolerance = EQUALITY, *, any_float_type: bool = False) -> Difference:
    """NaN equals NaN. A new NaN or infinity, or another type, shape or length, is infinitely far off."""
    rtol, atol, share = tolerance
    raw = _core.judge_within(got, right, rtol=rtol, atol=atol, share=share, any_float_type=any_float_type)
    worst, (got_form, right_form) = raw.pop("worst"), raw.pop("forms") or (None, None)
    evidence = Evidence(
        shape=raw.pop("shape"),
        out=raw.pop("out"),
        worst=worst and Worst(*worst),
        elements=Account(within=raw.pop("within"), wrong=raw.pop("wrong")),
        got_form=got_form,
        right_form=right_form,
    )
    return Difference(evidence=evidence, **raw)
