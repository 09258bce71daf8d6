"""`lockstep suite`."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
import warnings

from lockstep._cli import _common, _paths, _preprocessing, _progress, _workers
from lockstep._suite import junit, results
from lockstep._suite.judging import has_state
from lockstep._suite.prompts import takes_prompts
from lockstep._suite.results import SuiteReport
from lockstep._suite.running import suite
from lockstep._util.text import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="models, test cases, and folders of them at any depth")
    _common.add_runtimes(parser, default="onnxruntime")
    parser.add_argument(
        "--timeout",
        type=_common.seconds,
        metavar="SECONDS",
        help="for each load and each run (default: --model-time / 4)",
    )
    parser.add_argument("--seed", type=_common.whole_number, default=0, metavar="N", help="of generated inputs")
    _common.add_sampling(parser, one_model=False)
    _common.add_budget(parser)
    _preprocessing.add_prompt(parser)
    parser.add_argument("--baseline", metavar="OLD.json", help="fail only on what is new since this report")
    _common.add_fail_on(parser)
    _paths.add_reports(
        parser,
        json="write the report as JSON",
        html="write a matrix of models by runtimes as one offline page",
        junit="write JUnit XML, with a test for each model on each runtime",
    )
    _common.add_reproducers(parser, "each wrong or failed group")
    parser.add_argument("--store", metavar="FILE", help="keep results here, and check again only what has changed")
    parser.add_argument("--fresh", action="store_true", help="ignore stored results, rather than resume")
    _workers.add_executor_flags(parser)


def run(args: argparse.Namespace) -> int:
    runtimes, shared = _common.runtimes_from(args)
    with _progress.showing("Starting the runtimes") as progress, warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _tell(str(message))
        report = suite(
            args.paths,
            runtimes or "onnxruntime",
            options=shared,
            baseline=args.baseline,
            reproducer=args.reproducer,
            anonymize=args.anonymize,
            **_common.sampling_from(args),
            budget=args.budget,
            timeout=args.timeout,
            model_time=args.model_time,
            model_memory=args.model_memory,
            jobs=args.jobs,
            scheduler=args.scheduler,
            store=args.store,
            fresh=args.fresh,
            prompt=args.prompt,
            progress=progress,
        )
    if report.resumed:
        _tell(f"{counted(report.resumed, 'result')} came from an earlier run; --fresh checks them again")
    _paths.write_reports(
        args, json=report.to_json, junit=lambda: junit.render(report, args.fail_on), html=lambda: _page(report)
    )
    _common.print_verdict(results.render(report, _next_command(args, report)))
    return report.exit_code(args.fail_on)


def _tell(message: str) -> None:
    print(f"lockstep suite: {printable(message)}", file=sys.stderr)


def _page(report: SuiteReport) -> str:
    from lockstep._suite import html  # Jinja is slow to import.

    return html.render(report)


def _next_command(args: argparse.Namespace, report: SuiteReport) -> str | None:
    group = next((group for group in report.deciding if group.verdict not in ("imprecise", "unspecified")), None)
    if group is None:
        return None
    if group.reproducer:
        return shlex.join(["python", os.path.join(args.reproducer, group.reproducer, "repro.py")])
    row, runtime, _ = group.example
    column = next(column for column in report.runtimes if column.name == runtime)
    words = ["lockstep", "check", *row.check_arguments, "--runtime", column.spelling]
    words += [word for key, value in column.options.items() for word in ("--option", f"{key}={value}")]
    if row.generated and args.prompt and takes_prompts(row.check_arguments[0]):
        words += [f"--prompt={text}" for text in args.prompt]
    elif row.generated:
        words += ["--seed", str(args.seed)] * bool(args.seed) + ["--samples", str(args.samples)] * bool(args.samples)
    words += ["--quick"] * args.quick
    if args.steps is not None and has_state(row.check_arguments[0]):
        words += ["--steps", str(args.steps)]
    words += ["--thorough"] * args.thorough + ["--timeout", f"{args.timeout or 0:g}"] * bool(args.timeout)
    words += ["--budget", f"{args.budget or 0:g}"] * bool(args.budget)
    return shlex.join(words)
