"""Runs the backend suite's node cases for some operators, natively and exactly, and prints the failures."""

from __future__ import annotations

import argparse
import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "python"))

import backend_cases
import lockstep


def objections(case, runtimes):
    """What the error rules find in each runtime's results."""
    model, data_sets = case.load()
    for runtime in runtimes:
        for feeds, _ in data_sets:
            try:
                report = lockstep.check(model, feeds, runtime=runtime)
            except lockstep.LockstepError as error:
                yield f"check on {runtime}", str(error)
                continue
            if report.verdict != "ok" or report.findings:
                yield f"check on {runtime}", f"\n{report}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", metavar="OP", help="operators or case names; all by default")
    parser.add_argument("--check", action="store_true", help="also judge ONNX Runtime and Lockstep by the error rules")
    parser.add_argument("--expanded", action="store_true", help="include the cases that run an operator's body")
    parser.add_argument("--width", type=int, default=400, help="the most characters of a failure to print")
    options = parser.parse_args()

    cases = backend_cases.cases("node")
    wanted = set(options.operators)
    for name in sorted(wanted - {case.operator for case in cases} - {case.name for case in cases}):
        print(f"{name}: the suite has no case")
    chosen = [
        case
        for case in cases
        if case.name in wanted
        or ((not wanted or case.operator in wanted) and (options.expanded or "_expanded" not in case.name))
    ]
    failed = 0
    for case in chosen:
        problems = []
        for precision, exact in (("native", False), ("exact", True)):
            if reason := backend_cases.failure(case, partial(backend_cases.run_lockstep, exact=exact)):
                problems.append((precision, reason[: options.width]))
        failed += bool(problems)
        if len(problems) == 2 and problems[0][1] == problems[1][1]:
            problems = [("both", problems[0][1])]
        if options.check:
            problems += objections(case, ("onnxruntime", "lockstep"))
        for what, reason in problems:
            print(f"{case.name} [{what}]: {reason}", flush=True)
    print(f"{len(chosen) - failed} of {len(chosen)} cases pass in both precisions")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
