"""What `lockstep diff` and `lockstep precision` share."""

from __future__ import annotations

import argparse

from lockstep._cli import _common, _paths
from lockstep._compare.results import DiffReport, PrecisionReport


def add_arguments(parser: argparse.ArgumentParser, max_error_help: str) -> None:
    _common.add_inputs(parser)
    parser.add_argument(
        "--samples", type=_common.whole_number, default=1, metavar="N", help="generate N sets of inputs"
    )
    parser.add_argument("--max-error", type=float, metavar="SHARE", help=max_error_help)
    parser.add_argument("--fail-on", choices=["wrong", "imprecise"], default="wrong", help="the least that exits 1")
    _paths.add_reports(parser, json="write the report as JSON")


def finish(args: argparse.Namespace, report: DiffReport | PrecisionReport) -> int:
    _paths.write_reports(args, json=report.to_json)
    _common.print_verdict(str(report))
    return report.exit_code(args.fail_on)
