"""`lockstep replay`."""

from __future__ import annotations

import argparse
import os
import shlex
from collections import Counter

from lockstep import runtimes
from lockstep._check.probing import Prober, in_units
from lockstep._check.recordings import Fault, gravest
from lockstep._check.replaying import Result, Tolerance, replay_case
from lockstep._cli import _bisecting, _common, _paths, _progress
from lockstep._model.loading import to_model
from lockstep._model.outline import Outline
from lockstep._report import text
from lockstep._util.text import counted, paragraphs, printable
from lockstep.cases import find_test_cases
from lockstep.errors import LockstepError


def _tolerance(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"expected a number from 0 up, not '{text}'")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    summary = "a test case, or a folder with test cases at any depth; or the model that was recorded"
    _paths.add_source(parser, "model", "folder", metavar="DIR|MODEL", help=summary)
    summary = "a run of the model or of a probe on the device, in the order in which they were made"
    _paths.add_source(parser, "recordings", "recordings", nargs="*", default=[], metavar="RECORDING", help=summary)
    _paths.add_reports(parser, json="write the report on recordings as JSON, with every node of a stretch")
    _bisecting.add_arguments(parser, probe="the next probe", inputs="the inputs of recordings that hold none")
    _common.add_runtime(parser)
    for flag, kind in (("--rtol", "relative"), ("--atol", "absolute")):
        parser.add_argument(
            flag, type=_tolerance, metavar="X", help=f"a fixed {kind} tolerance, in place of the oracle"
        )


def run(args: argparse.Namespace) -> int:
    if args.recordings:
        given = {"runtime": "runtime_was_given" in args or None, "option": args.option or None}
        _refuse_flags(given | {name: getattr(args, name) for name in ("timeout", "rtol", "atol")}, "test cases")
        return _replay_recordings(args)
    _refuse_flags(
        {name: getattr(args, name) for name in ("count", "size", "inputs", "json")}, "a model and its recordings"
    )
    return _replay_cases(args)


def _refuse_flags(values: dict[str, object], purpose: str) -> None:
    for name in (name for name, value in values.items() if value is not None):
        raise LockstepError(f"--{name} is only for replaying {purpose}")


def _replay_recordings(args: argparse.Namespace) -> int:
    outline = Outline(to_model(args.folder, inputs=args.inputs))
    recordings, fault = _bisecting.judge(outline, args.recordings, args)
    shown = fault.recording if fault else gravest(outline, recordings)
    shown.report.model = args.folder
    lines = [] if fault or not recordings[1:] else [f"{each.path}: {each.report.verdict}" for each in recordings]
    command = None
    if fault:
        goes_on = bool(Prober(outline).open_places(fault))
        lines += _advice(fault, goes_on)
        command = _bisecting.command(["probe", args.folder, "--after", *args.recordings], args) if goes_on else None
    elif shown.report.verdict == "incomplete" and shown.tensors < outline.producers.keys():
        # The bounds are tighter over shorter stretches.
        size = _bisecting.limits_from(args).size
        more = {"count": args.count and 2 * args.count, "size": size and in_units(2 * size)}
        command = _bisecting.command(["probe", args.folder], args, **more)
    _paths.write_reports(args, json=shown.report.to_json)
    ending = paragraphs([f"  {line}" for line in lines], [f"Next: {command}"] if command else [])
    _common.print_verdict("\n\n".join(filter(None, [text.render(shown.report), ending])))
    return shown.report.exit_code()


def _advice(fault: Fault, goes_on: bool) -> list[str]:
    lines = [
        f"{other.path} does not show the fault, but has other inputs: record on those of {fault.recording.path}."
        for other in fault.other_inputs
    ]
    if fault.fused:
        names = text.some([node.name for node in fault.fused])
        lines.append(
            f"The fault does not show once the result of {'any of ' * bool(fault.fused[1:])}{names} is exposed. "
            "That points to a fusion or another rewrite, and a model with that output may avoid it."
        )
    elif fault.hidden_by:
        lines.append("The fault did not show with more tensors exposed, as happens with a bad fusion.")
    if not goes_on and fault.nodes[1:]:
        lines.append("No further recording could narrow it down.")
    return lines


def _replay_cases(args: argparse.Namespace) -> int:
    if os.path.isfile(args.folder):
        raise LockstepError(f"{args.folder}: there is no such folder of test cases; after a model, name its recordings")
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
