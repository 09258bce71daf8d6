"""What `lockstep diff` and `lockstep precision` share."""

from __future__ import annotations

import argparse

from lockstep._cli import _common, _paths
from lockstep._compare.results import DiffReport, PrecisionReport


def add_arguments(parser: argparse.ArgumentParser, max_error_help: str) -> None:
    _common.add_inputs(parser)
    _common.add_sampling(parser)
    parser.add_argument("--max-error", type=float, metavar="SHARE", help=max_error_help)
    _common.add_fail_on(parser)
    _paths.add_reports(parser, json="write the report as JSON")


def finish(args: argparse.Namespace, report: DiffReport | PrecisionReport) -> int:
    _paths.write_reports(args, json=report.to_json)
    _common.print_verdict(str(report))
    return report.exit_code(args.fail_on)
