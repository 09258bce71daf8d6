"""Failures, kept as test cases with their reports."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from lockstep import _core
from lockstep._engine.evaluator import Evaluator
from lockstep._model.loading import ModelSource, to_message, to_model
from lockstep._report import html
from lockstep._report.report import Report
from lockstep._util.files import to_path, write_text
from lockstep.errors import LockstepError


def save_check(
    report: Report, model: ModelSource, feeds: Sequence[dict[str, Any]], folder: str | os.PathLike[str]
) -> list[str]:
    """The expected outputs are those of Lockstep's own engine, where it can run the model."""
    names = to_model(model).output_names
    data_sets = []
    for fed in feeds:
        outputs = []
        with contextlib.suppress(LockstepError):
            outputs = Evaluator(model).run(names, fed)
        data_sets.append((fed, outputs))
    write_case(model, data_sets, "model", folder)
    return [write_reports(report, report, "model", folder)]


def write_case(
    model: ModelSource | None,
    data_sets: Sequence[tuple[dict[str, Any], list[Any]]],
    name: str,
    folder: str | os.PathLike[str],
) -> None:
    """This writes what it is given: that the values do not fit the graph may be the very fault."""
    if model is None:
        return
    message = to_message(model)
    parsed = _core.parse_model(message)
    named = [(feeds, dict(zip(parsed.output_names, outputs, strict=False))) for feeds, outputs in data_sets]
    _core.save_test_case(parsed, named, to_path(os.path.join(folder, f"test_{name}")), message)


def write_reports(report: Report, page: Report, name: str, folder: str | os.PathLike[str]) -> str:
    case = os.path.join(folder, f"test_{name}")
    write_text(os.path.join(case, "report.html"), html.render(page))
    write_text(os.path.join(case, "report.json"), report.to_json())
    write_text(os.path.join(case, "report.txt"), f"{report}\n")
    return case
