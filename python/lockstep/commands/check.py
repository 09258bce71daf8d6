"""`lockstep check`."""

from __future__ import annotations

import argparse
import os
import shlex

from lockstep._files import write_text
from lockstep.checking import check
from lockstep.commands import _common
from lockstep.inputs import parse_shapes
from lockstep.report import Report
from lockstep.reports import junit, text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _common.add_model(parser)
    _common.add_inputs(parser)
    parser.add_argument(
        "--samples", type=_common.whole_number, default=1, metavar="N", help="generate N sets of inputs"
    )
    _common.add_runtime(parser)
    _common.add_files(parser, "--outputs", "judge outputs that were recorded elsewhere, not a runtime")
    parser.add_argument("--fail-on", choices=["wrong", "imprecise"], default="wrong", help="the least that exits 1")
    parser.add_argument("--json", metavar="FILE", help="write the report as JSON")
    parser.add_argument("--html", metavar="FILE", help="write the report as one offline page")
    parser.add_argument("--junit", metavar="FILE", help="write the report as JUnit XML, with a test for each node")
    parser.add_argument("--thorough", action="store_true", help="look for hidden bad fusions in a large model too")
    parser.add_argument("--reproducer", metavar="DIR", help="write a small test case for each wrong finding")
    parser.add_argument("--anonymize", action="store_true", help="strip names and metadata from the reproducers")
    parser.add_argument("--threads", type=_common.whole_number, default=0, metavar="N", help="the oracle's threads")


def run(args: argparse.Namespace) -> int:
    with _common.progress_bar() as progress:
        report = check(
            args.model,
            args.inputs,
            args.runtime,
            outputs=args.outputs,
            shapes=parse_shapes(args.shape),
            samples=args.samples,
            seed=args.seed,
            options=_common.parse_options(args.option),
            timeout=args.timeout,
            thorough=args.thorough,
            reproducer=args.reproducer,
            anonymize=args.anonymize,
            threads=args.threads,
            progress=progress,
        )
    if args.json:
        write_text(args.json, report.to_json())
    if args.junit:
        write_text(args.junit, junit.render(report, args.fail_on))
    if args.html:
        from lockstep.reports import html  # Jinja takes longer to import than a small check takes to run.

        write_text(args.html, html.render(report))
    _common.print_verdict(text.render(report, _next_command(args, report)))
    return report.exit_code(args.fail_on)


def _next_command(args: argparse.Namespace, report: Report) -> str | None:
    if report.verdict not in ("wrong", "failed"):
        return None
    if args.outputs:
        return None if report.nodes else shlex.join(["lockstep", "probe", args.model, "--output", "probe.onnx"])
    for finding in report.findings:
        if finding.reproducer and finding.reproducer.folder:
            return shlex.join(["python", os.path.join(finding.reproducer.folder, "repro.py")])
    can_reduce = not args.reproducer and any(finding.nodes for finding in report.findings)
    return shlex.join(["lockstep", *args.argv, "--reproducer", "repro"]) if can_reduce else None
