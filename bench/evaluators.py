"""Time Lockstep's two evaluators beside onnx-extended's CReferenceEvaluator and onnx.reference.

pip install --no-deps --target build/onnx-extended onnx-extended==0.5.0
PYTHONPATH=build/onnx-extended python bench/evaluators.py

The figures are the median CPU time of a run on one core, in interleaved rounds, and the ratios are to the faster
peer. One whose first run takes all of a model's seconds gets no other. It exits 1 if Lockstep's
CReferenceEvaluator is slower than either on any model.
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
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx.reference

import lockstep
from lockstep.compat.onnx_extended import CReferenceEvaluator
from lockstep.runtimes.timing import interleaved
from timing import milliseconds
from workloads import UnavailableError, Workload, workloads

PEERS = ("onnx-extended", "onnx.reference")


def cpu_seconds(call: Callable[[], object], repeats: int) -> float:
    start = time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - start) / repeats


def measure(workload: Workload, peers: list[Any], budget: float) -> dict[str, float]:
    """A peer is left out if it cannot run the model."""
    with tempfile.TemporaryDirectory() as folder:
        path, feeds = workload.prepare(Path(folder))
        model = onnx.load(path)
    makers = {"CReferenceEvaluator": CReferenceEvaluator, "Evaluator": lockstep.Evaluator}
    calls = {label: partial(make(model).run, None, feeds) for label, make in makers.items()}
    slow = {}
    for label, peer in zip(PEERS, peers, strict=True):
        try:
            theirs = partial(peer(model).run, None, feeds)
            seconds = cpu_seconds(theirs, 1)
        except Exception as error:
            print(f"left out {label} on {workload.name}: {str(error).partition(chr(10))[0][:150]}", file=sys.stderr)
            continue
        if seconds > budget:
            slow[label] = seconds
        else:
            calls[label] = theirs
    samples = interleaved({label: partial(cpu_seconds, call) for label, call in calls.items()}, budget)
    return slow | {label: statistics.median(values) for label, values in samples.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", metavar="NAME", help="only the models whose names contain one of these")
    parser.add_argument("--seconds", type=float, default=2, help="for each model")
    arguments = parser.parse_args()
    try:
        from onnx_extended.reference import CReferenceEvaluator as Peer
    except ImportError as error:
        parser.error(f"{error}; see --help")
    chosen = [
        w for w in workloads() if w.group == "models" and any(part in w.name for part in arguments.filters or [""])
    ]
    if not chosen:
        parser.error("no model matches")

    print(f"| Model | {PEERS[0]} (ms) | {PEERS[1]} (ms) | CReferenceEvaluator (ms) | ratio | Evaluator (ms) | ratio |")
    print("| --- |" + " ---: |" * 6)
    slower = False
    for workload in chosen:
        try:
            with np.errstate(all="ignore"):  # The peers warn of each overflow.
                figures = measure(workload, [Peer, onnx.reference.ReferenceEvaluator], arguments.seconds)
        except (UnavailableError, ImportError) as error:
            print(f"skipped {workload.name}: {error}", file=sys.stderr)
            continue
        theirs = [figures.pop(label, None) for label in PEERS]
        best = min(filter(None, theirs), default=None)
        cells = [workload.name, *(milliseconds(seconds) if seconds else "fails" for seconds in theirs)]
        for seconds in figures.values():
            cells += [milliseconds(seconds), f"{seconds / best:.2f}" if best else ""]
        print("|", " | ".join(cells), "|", flush=True)
        slower |= best is not None and figures["CReferenceEvaluator"] >= best
    return int(slower)


if __name__ == "__main__":
    sys.exit(main())
