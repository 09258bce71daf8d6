"""The pass rates of Lockstep, ONNX Runtime and onnx.reference on ONNX's backend suite, in one run."""

from __future__ import annotations

import argparse
import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "python"))

import backend_cases
from lockstep import runtimes

PEERS = {"ONNX Runtime": "onnxruntime", "onnx.reference": "reference"}


def run_peer(runtime, model, feeds):
    """In a worker process, so that a crash or a hang costs one case."""
    with runtime.prepare(model.SerializeToString()) as session:
        return session.run(feeds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=backend_cases.KINDS, default=backend_cases.KINDS)
    parser.add_argument("--failures", action="store_true", help="list every case that fails, with the reason")
    options = parser.parse_args()
    kinds = [kind for kind in options.kinds if backend_cases.cases(kind)]
    if len(kinds) < len(options.kinds):
        print("The PyTorch sets are missing; tools/fetch_pytorch_cases.py fetches them.\n")
    failures = []

    def report(title, run):
        passed = dict.fromkeys(kinds, 0)
        for case in (case for kind in kinds for case in backend_cases.cases(kind)):
            reason = backend_cases.failure(case, run)
            passed[case.kind] += reason is None
            failures.extend([f"{title}, {case.name}: {reason[:200]}"] if reason else [])
        count = sum(passed.values())
        print(f"| {title} | {' | '.join(map(str, passed.values()))} | {count} | {count / sum(sizes):.3%} |", flush=True)

    sizes = [len(backend_cases.cases(kind)) for kind in kinds]
    print(f"| | {' | '.join(kinds)} | all | rate |\n|{' --- |' * (len(kinds) + 3)}")
    print(f"| Cases | {' | '.join(map(str, sizes))} | {sum(sizes)} | |")
    report("Lockstep, native", partial(backend_cases.run_lockstep, exact=False))
    report("Lockstep, exact", partial(backend_cases.run_lockstep, exact=True))
    for title, name in PEERS.items():
        with runtimes.resolve(name) as runtime:
            report(f"{title} {runtime.version()}", partial(run_peer, runtime))
    if options.failures:
        print("", *failures, sep="\n")


if __name__ == "__main__":
    main()
