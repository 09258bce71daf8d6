"""What `lockstep diff` and `lockstep precision` share."""

from __future__ import annotations

import argparse

from lockstep._files import write_text
from lockstep.commands import _common
from lockstep.comparing.results import DiffReport, PrecisionReport


def add_arguments(parser: argparse.ArgumentParser, max_error_help: str) -> None:
    _common.add_inputs(parser)
    parser.add_argument(
        "--samples", type=_common.whole_number, default=1, metavar="N", help="generate N sets of inputs"
    )
    parser.add_argument("--max-error", type=float, metavar="SHARE", help=max_error_help)
    parser.add_argument("--fail-on", choices=["wrong", "imprecise"], default="wrong", help="the least that exits 1")
    parser.add_argument("--json", metavar="FILE", help="write the report as JSON")


def finish(args: argparse.Namespace, report: DiffReport | PrecisionReport) -> int:
    if args.json:
        write_text(args.json, report.to_json())
    _common.print_verdict(str(report))
    return report.exit_code(args.fail_on)
