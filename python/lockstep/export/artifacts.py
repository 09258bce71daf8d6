"""Failures, kept as test cases with their reports."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from lockstep import _core
from lockstep._files import write_text
from lockstep._loading import ModelSource, to_message, to_model, to_path
from lockstep._text import file_name
from lockstep.errors import LockstepError
from lockstep.evaluator import Evaluator
from lockstep.export.report import ExportReport, context_lines
from lockstep.report import Report
from lockstep.reports import html


def save_export(report: ExportReport, folder: str | os.PathLike[str]) -> list[str]:
    """The expected outputs are the framework's. An export that raised leaves its reports alone."""
    written = []
    for result in report.results:
        if result.verdict == "ok":
            continue
        name = file_name(f"{report.model[:30]}_{result.exporter}_{result.opset or 'default'}")
        alone = dataclasses.replace(report, findings=result.findings, results=[result])
        context = [f"{f.verdict}: {line.strip()}" for f in result.findings for line in context_lines(f)]
        page = dataclasses.replace(
            result.runtime_report or Report(runtime=report.runtime),
            model=f"{report.model} ({result.title})",
            findings=list(result.findings),
            notes=[*context, *report.warnings, *report.notes],
        )
        _write_case(result.model, result.data_sets, name, folder)
        written.append(_write_reports(alone, page, name, folder))
    return written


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
    _write_case(model, data_sets, "model", folder)
    return [_write_reports(report, report, "model", folder)]


def _write_case(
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


def _write_reports(report: Report, page: Report, name: str, folder: str | os.PathLike[str]) -> str:
    case = os.path.join(folder, f"test_{name}")
    write_text(os.path.join(case, "report.html"), html.render(page))
    write_text(os.path.join(case, "report.json"), report.to_json())
    write_text(os.path.join(case, "report.txt"), f"{report}\n")
    return case
