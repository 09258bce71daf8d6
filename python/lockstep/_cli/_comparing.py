"""What `lockstep diff` and `lockstep precision` share."""

from __future__ import annotations

import argparse

from lockstep._cli import _common, _paths
from lockstep._compare import node_figures
from lockstep._compare.results import DiffReport, PrecisionReport


def add_arguments(parser: argparse.ArgumentParser, max_error_help: str) -> None:
    _common.add_inputs(parser)
    _common.add_sampling(parser)
    parser.add_argument("--max-error", type=float, metavar="SHARE", help=max_error_help)
    _common.add_fail_on(parser)
    _paths.add_reports(parser, json="write the report as JSON", html="write the report as one offline page")
    _paths.add_node_data(parser)


def finish(args: argparse.Namespace, report: DiffReport | PrecisionReport) -> int:
    _paths.write_reports(args, json=report.to_json, html=lambda: _page(report))
    _paths.write_node_data(args, lambda: node_figures.files(report))
    _common.print_verdict(str(report))
    return report.exit_code(args.fail_on)


def _page(report: DiffReport | PrecisionReport) -> str:
    from lockstep._compare import html  # Jinja takes longer to import than a small comparison takes to run.

    return html.render(report)
