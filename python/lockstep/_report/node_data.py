"""Figures for each node, in the form of Model Explorer's custom node data. A file holds one figure."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from typing import Any

from lockstep._report.figures import is_measured
from lockstep._report.results import GRAVITY, Results

_GOOD, _MIDDLING, _BAD = "#d5efe9", "#f6dfae", "#f0908a"
_VERDICT_COLOURS = {"ok": _GOOD, "imprecise": _MIDDLING, "wrong": _BAD, "failed": _BAD, "unchecked": "#d9d4f5"}


def _file(results: dict[str, dict[str, Any]], **style: Any) -> bytes:
    return (json.dumps({"results": results, **style}, indent=1, allow_nan=False) + "\n").encode()


def numbers(values: Iterable[tuple[str, float]], *, higher_is_worse: bool) -> bytes:
    """By the nodes' names, each at its worst. JSON has no infinity, so that is given as a word."""
    results: dict[str, dict[str, Any]] = {}
    for name, value in sorted(values, key=lambda item: item[1], reverse=not higher_is_worse):
        if math.isfinite(value):
            results[name] = {"value": value}
        elif (value > 0) == higher_is_worse:
            results[name] = {"value": "no measure", "bgColor": _BAD}
        else:
            results[name] = {"value": "exact", "bgColor": _GOOD}
    colours = [_GOOD, _MIDDLING, _BAD][:: 1 if higher_is_worse else -1]
    return _file(results, gradient=[{"stop": stop / 2, "bgColor": colour} for stop, colour in enumerate(colours)])


def of_check(report: Results) -> dict[str, bytes]:
    """The files by name."""
    ratios = [(node.path, node.ratio) for node in report.nodes if is_measured(node)]
    verdicts = {
        node.path: {"value": node.verdict, "bgColor": _VERDICT_COLOURS.get(node.verdict, "#e4e6ea")}
        for node in sorted(report.nodes, key=lambda node: GRAVITY[node.verdict])
    }
    return {"verdict.json": _file(verdicts), "error-over-bound.json": numbers(ratios, higher_is_worse=True)}
