"""`lockstep fuzz`."""

from __future__ import annotations

import argparse
import os
import shlex
import textwrap
import time
from collections.abc import Callable

from lockstep._check.checking import Progress
from lockstep._cli import _common, _paths, _progress, _units, _workers
from lockstep._cli._guard import INTERRUPTED
from lockstep._inputs.gathering import parse_shapes
from lockstep._util.text import counted, printable
from lockstep.errors import LockstepError
from lockstep.fuzzing import campaign, results
from lockstep.fuzzing.generating import generate
from lockstep.fuzzing.mutating import MUTATIONS
from lockstep.fuzzing.originals import Original
from lockstep.fuzzing.registry import recipes
from lockstep.fuzzing.results import ITSELF, FuzzReport

_REDRAW_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    number = _common.whole_number
    parser.add_argument("models", nargs="*", metavar="MODEL", help="mutate these models, in place of generating any")
    parser.add_argument(
        "--runtime",
        action="append",
        metavar="NAME",
        help="see `lockstep runtimes`; may be repeated (default: onnxruntime)",
    )
    _common.add_options(parser)
    parser.add_argument("--time", type=_units.duration, metavar="TIME", help="search this long, such as 90s, 10m or 1h")
    parser.add_argument("--count", type=number, metavar="N", help="check N models (default without --time: 1000)")
    parser.add_argument("--seed", type=number, default=0, metavar="N", help="the seed of the models")
    parser.add_argument("--index", type=number, metavar="N", help="print and check model N alone")
    parser.add_argument(
        "--only", nargs="+", action="extend", default=[], metavar="NAME", help="use these recipes alone"
    )
    parser.add_argument("--list", action="store_true", help="list the names that --only takes")
    _common.add_files(parser, "--inputs", "the inputs of MODEL")
    parser.add_argument("--shape", action="append", default=[], metavar="NAME=1x3x224x224", help="of an input of MODEL")
    parser.add_argument(
        "--output", default="fuzz-findings", metavar="DIR", help="for a reproducer of each bug (default: fuzz-findings)"
    )
    parser.add_argument("--no-output", action="store_const", const=None, dest="output", help="write no reproducers")
    parser.add_argument("--baseline", metavar="OLD.json", help="fail only on groups that this report lacks")
    parser.add_argument(
        "--fail-on", choices=["wrong", "imprecise", "refused"], default="wrong", help="what exits 1, besides any bug"
    )
    _paths.add_reports(parser, json="write the report as JSON", junit="write the report as JUnit XML")
    parser.add_argument("--verbose", action="store_true", help="list every group, and the discarded attempts")
    _workers.add_executor_flags(parser, seconds=campaign.DEFAULT_MODEL_TIME)


def run(args: argparse.Namespace) -> int:
    if args.list:
        return _list()
    single = args.index is not None
    if single and (args.time or args.count is not None):
        raise LockstepError("--index checks one model, and so takes neither --time nor --count")
    with _progress.showing("Starting the runtime") as bar:
        report = campaign.fuzz(
            args.runtime or "onnxruntime",
            time=args.time,
            count=1 if single else args.count,
            seed=args.seed,
            first=args.index or 0,
            only=args.only,
            models=args.models,
            inputs=args.inputs,
            shapes=parse_shapes(args.shape),
            output=args.output,
            baseline=args.baseline,
            options=_common.parse_options(args.option),
            timeout=args.timeout,
            jobs=args.jobs,
            scheduler=args.scheduler,
            model_time=args.model_time,
            model_memory=args.model_memory,
            progress=_counter(bar, args),
        )
    _paths.write_reports(args, json=report.to_json, junit=lambda: results.junit(report, args.fail_on))
    if single and report.count and all(group.signature.runtime != ITSELF for group in report.groups):
        originals = [Original.load(model, args.inputs, parse_shapes(args.shape)) for model in args.models]
        lines = str(generate(args.seed, args.index, args.only, originals)).split("\n")
        print(*map(printable, lines), "", sep="\n")
    _common.print_verdict(results.text(report, _next_command(report), verbose=args.verbose or single))
    return INTERRUPTED if report.interrupted else report.exit_code(args.fail_on)


def _list() -> int:
    lists = {kind: sorted({r.name for r in recipes() if r.kind == kind}) for kind in ("operators", "patterns")}
    for title, names in {**lists, "With a MODEL, the mutations": list(MUTATIONS)}.items():
        print(f"{title}:", textwrap.indent(textwrap.fill(" ".join(names), 116), "  "), sep="\n")
    return 0


def _counter(bar: Progress, args: argparse.Namespace) -> Callable[[str, FuzzReport], None]:
    start = drawn = time.monotonic()

    def show(stage: str, report: FuzzReport) -> None:
        nonlocal drawn
        now = time.monotonic()
        if stage == "reduce":
            new = [group for group in report.bugs if not group.known]
            bar(f"Reducing {counted(len(new), 'finding')}", sum(bool(group.reproducer) for group in new), len(new))
        elif now - drawn > _REDRAW_SECONDS:
            drawn = now
            done, total = (
                (now - start, args.time) if args.time else (report.count, args.count or campaign.DEFAULT_COUNT)
            )
            bar(f"{counted(report.count, 'model')}, {counted(len(report.bugs), 'group')} found", int(done), int(total))

    return show


def _next_command(report: FuzzReport) -> str | None:
    for group in report.bugs:
        if group.reproducer and group.reduced:
            return shlex.join(["python", os.path.join(group.reproducer, "repro.py")])
        if group.reproducer:
            runtime = "lockstep" if group.signature.runtime == ITSELF else group.signature.runtime
            return shlex.join(["lockstep", "check", group.reproducer, "--runtime", runtime])
    return None
