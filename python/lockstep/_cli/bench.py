"""`lockstep bench`."""

from __future__ import annotations

import argparse

from lockstep._bench import results
from lockstep._bench.latency import DEFAULT_RUNTIMES, EXACT, bench
from lockstep._cli import _common, _paths, _preprocessing, _progress, _units
from lockstep._inputs.gathering import parse_shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    number, rows = _common.whole_number, results.DEFAULT_ROWS
    _common.add_model(parser)
    _common.add_inputs(parser)
    _common.add_runtimes(parser, default=" and ".join(DEFAULT_RUNTIMES))
    parser.add_argument("--exact", action="store_true", help=f"time the exact path too, as does --runtime {EXACT}")
    parser.add_argument("--threads", type=number, default=0, metavar="N", help="of each runtime (default: every core)")
    parser.add_argument("--time", type=_units.duration, default=2.0, metavar="TIME", help="of all rounds (default: 2s)")
    parser.add_argument(
        "--timeout", type=_common.seconds, metavar="SECONDS", help="for each load and each round of a runtime"
    )
    parser.add_argument("--profile", action="store_true", help="also time each operator and node in Lockstep's engine")
    parser.add_argument("--top", type=number, default=rows, metavar="N", help=f"rows of the profile (default: {rows})")
    _paths.add_reports(parser, json="write the report as JSON, with the whole profile")


def run(args: argparse.Namespace) -> int:
    runtimes, shared = _common.runtimes_from(args)
    runtimes = runtimes or [(name, {}) for name in DEFAULT_RUNTIMES]
    if args.exact and all(name != EXACT for name, _ in runtimes):
        runtimes.append((EXACT, {}))
    with _progress.showing("Timing"):
        report = bench(
            args.model,
            args.inputs,
            runtimes,
            shapes=parse_shapes(args.shape),
            seed=args.seed,
            options=shared,
            threads=args.threads,
            time=args.time,
            timeout=args.timeout,
            profile=args.profile,
            **_preprocessing.keywords(args),
        )
    _paths.write_reports(args, json=report.to_json)
    print(results.render(report, args.top))
    return report.exit_code()
