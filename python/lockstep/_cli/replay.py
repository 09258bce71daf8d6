"""`lockstep replay`."""

from __future__ import annotations

import argparse
import os
import shlex
from collections import Counter

from lockstep import runtimes
from lockstep._check.replaying import Result, Tolerance, replay_case
from lockstep._cli import _common, _progress
from lockstep._util.text import counted, printable
from lockstep.cases import find_test_cases
from lockstep.errors import LockstepError


def _tolerance(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"expected a number from 0 up, not '{text}'")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a test case, or a folder with test cases at any depth")
    _common.add_runtime(parser)
    for flag, kind in (("--rtol", "relative"), ("--atol", "absolute")):
        parser.add_argument(
            flag, type=_tolerance, metavar="X", help=f"a fixed {kind} tolerance, in place of the oracle"
        )


def run(args: argparse.Namespace) -> int:
    if not os.path.isdir(args.folder):
        raise LockstepError(f"{args.folder}: there is no such folder")
    folders = find_test_cases(args.folder)
    if not folders:
        raise LockstepError(f"{args.folder}: it holds no test case, which is a model.onnx beside test_data_set_0")
    fixed = None if args.rtol is None and args.atol is None else Tolerance(args.rtol or 0.0, args.atol or 0.0)

    results: list[Result] = []
    runtime = runtimes.resolve(args.runtime, options=_common.parse_options(args.option), timeout=args.timeout)
    with runtime, _progress.showing("Replaying") as progress:
        for folder in folders:
            progress("Replaying", len(results), len(folders))
            results.append(replay_case(folder, runtime, fixed))

    counts: Counter[str] = Counter(result.outcome for result in results)
    ladder = {
        "wrong": ("WRONG", 1),
        "failed": ("FAILED", 1),
        "unreadable": ("INCOMPLETE", 2),
        "unjudged": ("INCOMPLETE", 3),
    }
    verdict, code = next((ladder[outcome] for outcome in ladder if counts[outcome]), ("OK", 0))
    passed = f"{counts['passed']:,} of {counted(len(results), 'case')} passed"
    lines = [f"{verdict}  {args.folder} on {args.runtime}: {passed}"]
    others = [(folder, result) for folder, result in zip(folders, results, strict=True) if result.outcome != "passed"]
    for folder, result in others:
        name = os.path.relpath(os.path.abspath(folder), os.path.dirname(os.path.abspath(args.folder)))
        lines += ["", f"  {name}: {result.outcome}", *(f"    {line}" for line in result.details)]
    if others:
        lines += ["", "  " + ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in ("passed", *ladder))]
    if first := next((folder for folder, result in others if result.outcome in ("wrong", "failed")), None):
        flags = [word for option in args.option for word in ("--option", option)]
        lines += ["", "Next: " + shlex.join(["lockstep", "check", first, "--runtime", args.runtime, *flags])]
    _common.print_verdict("\n".join(map(printable, lines)))
    return code
