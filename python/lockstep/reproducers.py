"""Writes each finding's reproducer as a test case."""

from __future__ import annotations

import os

from lockstep import _core
from lockstep._files import write_text
from lockstep._loading import to_path
from lockstep._text import file_name
from lockstep.report import Report
from lockstep.reports import reproducer
from lockstep.runtimes import Runtime


def write_reproducers(report: Report, runtime: Runtime, folder: str | os.PathLike[str]) -> None:
    """One folder for each finding that has a reproducer. Its name tells only the operators, never the user's names."""
    for number, finding in enumerate(report.findings, 1):
        small = finding.reproducer
        if small is None:
            continue
        operators = file_name("_".join(dict.fromkeys(node.op_type for node in finding.details)))
        small.folder = os.path.join(to_path(folder), f"test_{number}_{finding.verdict}_{operators}")
        files = reproducer.render(finding, small, runtime)
        outputs = dict(zip(small.model.output_names, small.outputs, strict=True))
        _core.save_test_case(small.model, [(small.inputs, outputs)], small.folder)
        for name, content in files.items():
            write_text(os.path.join(small.folder, name), content)
