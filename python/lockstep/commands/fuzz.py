"""`lockstep fuzz`."""

from __future__ import annotations

import argparse
import os
import re
from collections import Counter

from lockstep import runtimes
from lockstep.checking import check
from lockstep.commands import _common
from lockstep.fuzzing.generating import Case, generate
from lockstep.report import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _common.add_runtime(parser)
    parser.add_argument("--count", type=_common.whole_number, default=200, metavar="N", help="check N models")
    parser.add_argument("--seed", type=_common.whole_number, default=0, metavar="N", help="the seed of the models")
    parser.add_argument("--only", nargs="+", default=[], metavar="RECIPE", help="operators, patterns or their kinds")
    parser.add_argument("--index", type=_common.whole_number, metavar="N", help="show and check model N alone")
    parser.add_argument("--output", metavar="DIR", help="write a reproducer for each group")
    parser.add_argument("--verbose", action="store_true", help="show a model for each group, and the discards")


def run(args: argparse.Namespace) -> int:
    groups: dict[tuple[str, ...], list[tuple[Case, Report]]] = {}
    discards: dict[tuple[str, str], list[str]] = {}
    verdicts: Counter[str] = Counter()
    with runtimes.resolve(args.runtime, options=_common.parse_options(args.option), timeout=args.timeout) as runtime:
        for index in range(args.count) if args.index is None else [args.index]:
            case = generate(args.seed, index, args.only)
            for reason in case.discards:
                discards.setdefault((case.recipe, re.sub(r"-?\d+", "N", reason)[:90]), []).append(f"{index}: {reason}")
            if not case.model:
                continue
            report = check(case.model, case.feeds, runtime, threads=1)
            verdicts[report.verdict] += 1
            if args.index is not None:
                print(case, report, sep="\n\n")
            for finding in report.findings:
                verdict = finding.failure or finding.verdict
                ops = "+".join(sorted({node.op_type for node in finding.details})) or case.recipe
                reason = "" if verdict == "wrong" else re.sub(r"-?\d+", "N", finding.reason or "")[:200]
                groups.setdefault((verdict, finding.cause or "", ops, reason), []).append((case, report))
        for number, (key, hits) in enumerate(sorted(groups.items())):
            print(f"{len(hits):5} {' '.join(key)}  --index {' '.join(str(case.index) for case, _ in hits[:5])}")
            if key[0] in ("wrong", "crashed", "hung") and args.index is None:
                case, report = min(hits, key=lambda hit: len(hit[0].model) + len(str(hit[0].feeds)))
                if args.verbose:
                    print(f"\nmodel {case.index}", case, report, "", sep="\n")
                if args.output:
                    check(case.model, case.feeds, runtime, reproducer=os.path.join(args.output, str(number)))
    for (recipe, _), reasons in sorted(discards.items()):
        print(f"{len(reasons):5} discarded {recipe}, as at {reasons[0][:400]}")
    print(dict(verdicts))
    return int(any(key[0] in ("wrong", "crashed", "hung") for key in groups))
