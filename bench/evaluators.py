"""Time Lockstep's two evaluators beside onnx-extended's CReferenceEvaluator, on the published models.

pip install --no-deps --target build/onnx-extended onnx-extended==0.5.0
PYTHONPATH=build/onnx-extended python bench/evaluators.py

The figures are the median CPU time of a run on one core, in interleaved rounds. It exits 1 if Lockstep's
CReferenceEvaluator is the slower on any model.
"""

# ruff: noqa: E402
from __future__ import annotations

import os

# Each library sizes its thread pool as it loads.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx

import lockstep
from lockstep.compat.onnx_extended import CReferenceEvaluator
from lockstep.runtimes.timing import interleaved
from timing import milliseconds
from workloads import faults

PEER = "onnx-extended"


def cpu_seconds(call: Callable[[], object], repeats: int) -> float:
    start = time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - start) / repeats


def measure(name: str, peer: Any, budget: float) -> dict[str, float]:
    """The peer is left out if it cannot run the model."""
    model, feeds = onnx.load(faults.PUBLISHED / name / "model.onnx"), faults.published_inputs(name)
    makers = {"CReferenceEvaluator": CReferenceEvaluator, "Evaluator": lockstep.Evaluator}
    calls = {label: partial(make(model).run, None, feeds) for label, make in makers.items()}
    try:
        theirs = partial(peer(model).run, None, feeds)
        theirs()
        calls[PEER] = theirs
    except Exception as error:
        print(f"left out {PEER} on {name}: {str(error).partition(chr(10))[0][:150]}", file=sys.stderr)
    samples = interleaved({label: partial(cpu_seconds, call) for label, call in calls.items()}, budget)
    return {label: statistics.median(values) for label, values in samples.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", metavar="NAME", help="only the models whose names contain one of these")
    parser.add_argument("--seconds", type=float, default=2, help="for each model")
    arguments = parser.parse_args()
    try:
        from onnx_extended.reference import CReferenceEvaluator as Peer
    except ImportError as error:
        parser.error(f"{error}; see --help")
    names = [spec.parent.name for spec in sorted(faults.PUBLISHED.glob("*/inputs.json"))]
    names = [name for name in names if any(part in name for part in arguments.filters or [""])]
    if not names:
        parser.error(f"no model under {faults.PUBLISHED} matches")

    print(f"| Model | {PEER} (ms) | CReferenceEvaluator (ms) | ratio | Evaluator (ms) | ratio |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    slower = False
    for name in names:
        with np.errstate(all="ignore"):  # The peer warns of each overflow.
            figures = measure(name, Peer, arguments.seconds)
        theirs = figures.pop(PEER, None)
        cells = [name, milliseconds(theirs) if theirs else "fails"]
        for seconds in figures.values():
            cells += [milliseconds(seconds), f"{seconds / theirs:.2f}" if theirs else ""]
        print("|", " | ".join(cells), "|", flush=True)
        slower |= theirs is not None and figures["CReferenceEvaluator"] >= theirs
    return int(slower)


if __name__ == "__main__":
    sys.exit(main())
