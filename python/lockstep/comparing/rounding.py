"""One model's values, put to the referee as a recording of the other's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lockstep import _core
from lockstep.inputs import Feeds
from lockstep.report import OutputResult, Report


def judge_rounding(model: _core.Model, feeds: Feeds, values: Mapping[str, Any]) -> Report:
    """Whether the rounding of `model` explains how these values, in its own types, differ from its outputs."""
    results = _core.judge_outputs(model, feeds, list(values), dict(values))
    outputs = [
        OutputResult(name, "", True, 0.0, tolerance, False, "ok" if within else "wrong")
        for name, (within, tolerance, _) in zip(values, results, strict=True)
    ]
    return Report(outputs=outputs)
