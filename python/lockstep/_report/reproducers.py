"""Writes each finding's reproducer as a test case."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator

from lockstep import _core
from lockstep._model.case_folders import write_case
from lockstep._model.sources import model_files
from lockstep._report import bug_report
from lockstep._report.report import Report
from lockstep._report.results import Finding, Reproducer
from lockstep._util.files import to_path, write_text
from lockstep._util.outputs import current_outputs
from lockstep._util.text import file_name
from lockstep.runtimes import Runtime


def write_reproducers(report: Report, runtime: Runtime, folder: str | os.PathLike[str]) -> None:
    """One folder for each finding that has a reproducer. One that cannot be written costs nothing else."""
    with current_outputs() as outputs:
        outputs.protect(model_files(report.model))
        for number, finding in enumerate(_reproducible(report.findings), 1):
            if (small := finding.reproducer) is not None:
                name = f"test_{number}_{finding.verdict}_{subject(finding, small)}"
                fill = functools.partial(_fill, finding, small, runtime)
                with outputs.attempt():
                    small.folder = write_case(outputs, os.path.join(to_path(folder), name), fill, or_beside=True)


def _reproducible(findings: list[Finding]) -> Iterator[Finding]:
    """A refusal that recurs gets one reproducer for each operator."""
    for finding in findings:
        firsts: dict[str, Finding] = {}
        for part in finding.parts:
            firsts.setdefault(part.details[0].op_type, part)
        yield from firsts.values() or [finding]


def subject(finding: Finding, small: Reproducer) -> str:
    """The operators that are to blame, for a folder's name, as far as the reproducer itself names them."""
    return file_name("_".join(bug_report.blamed_operators(finding, small)))


def _fill(finding: Finding, small: Reproducer, runtime: Runtime, folder: str) -> None:
    names = small.model.output_names if bug_report.knows_outputs(small) else []
    runs = [*small.earlier, (small.inputs, small.outputs)]
    _core.save_test_case(small.model, [(feeds, dict(zip(names, right, strict=False))) for feeds, right in runs], folder)
    for name, content in bug_report.render(finding, small, runtime).items():
        write_text(os.path.join(folder, name), content)
