"""`lockstep check`."""

from __future__ import annotations

import argparse
import os
import shlex

from lockstep._check.checking import check
from lockstep._cli import _common, _paths, _preprocessing, _progress
from lockstep._inputs.gathering import parse_shapes
from lockstep._report import junit, node_data, text
from lockstep._report.report import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _common.add_model(parser)
    _common.add_inputs(parser)
    _common.add_sampling(parser)
    _common.add_runtime(parser)
    _common.add_files(parser, "--outputs", "judge outputs that were recorded elsewhere, not a runtime", "recordings")
    _common.add_fail_on(parser)
    _paths.add_reports(
        parser,
        json="write the report as JSON",
        html="write the report as one offline page",
        junit="write the report as JUnit XML, with a test for each node",
    )
    _paths.add_node_data(parser)
    _common.add_budget(parser)
    _common.add_reproducers(parser, "each wrong finding")
    parser.add_argument("--threads", type=_common.whole_number, default=0, metavar="N", help="the oracle's threads")


def run(args: argparse.Namespace) -> int:
    with _progress.showing("Running the oracle") as progress:
        report = check(
            args.model,
            args.inputs,
            args.runtime,
            outputs=args.outputs,
            shapes=parse_shapes(args.shape),
            **_common.sampling_from(args),
            options=_common.parse_options(args.option),
            timeout=args.timeout,
            budget=args.budget,
            reproducer=args.reproducer,
            anonymize=args.anonymize,
            threads=args.threads,
            progress=progress,
            **_preprocessing.keywords(args),
        )
    for finding in report.findings:
        finding.repeat = finding.repeat and shlex.join(["lockstep", *args.argv, "--data-set", str(finding.data_set)])
    _paths.write_reports(
        args, json=report.to_json, junit=lambda: junit.render(report, args.fail_on), html=lambda: _page(report)
    )
    _paths.write_node_data(args, lambda: node_data.of_check(report))
    _common.print_verdict(text.render(report, _next_command(args, report)))
    return report.exit_code(args.fail_on)


def _page(report: Report) -> str:
    from lockstep._report import html  # Jinja takes longer to import than a small check takes to run.

    return html.render(report)


def _next_command(args: argparse.Namespace, report: Report) -> str | None:
    if args.outputs:
        # A recording of every intermediate would settle what is open, and name the node of a fault that has none.
        unplaced = report.verdict in ("wrong", "failed") and not any(len(f.nodes) == 1 for f in report.findings)
        probe = shlex.join(["lockstep", "probe", args.model, "--output", "probe.onnx"])
        return probe if unplaced or report.verdict == "incomplete" else None
    if report.verdict not in ("wrong", "failed"):
        return None
    for finding in report.findings:
        if finding.reproducer and finding.reproducer.folder:
            return shlex.join(["python", os.path.join(finding.reproducer.folder, "repro.py")])
    can_reduce = not args.reproducer and any(finding.nodes for finding in report.findings)
    return shlex.join(["lockstep", *args.argv, "--reproducer", "repro"]) if can_reduce else None
