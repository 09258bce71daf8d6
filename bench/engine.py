"""Time Lockstep beside ONNX Runtime, OpenVINO and onnx.reference.
Ratios are to ONNX Runtime's figure, so lower is better.

python bench/engine.py                      # everything
python bench/engine.py resnet minilm --threads 1 --tables latency
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import contestants
from lockstep.runtimes.base import one_paragraph
from timing import medians, milliseconds
from workloads import UnavailableError, Workload, workloads

BASELINE = "onnxruntime"
OTHER_PEER = "openvino"
REFERENCE = "reference"
SLOWEST_REFERENCE = 20  # Seconds for its first result, past which onnx.reference is left out.
ROUNDS = 15  # The fewest. With only those that fit the seconds, a slow model's ratio may be off by half.
CHECKED_FROM = 10 << 20  # Bytes.


@dataclass(frozen=True)
class Subject:
    workload: Workload
    path: Path
    feeds: contestants.Feeds
    inputs: Path

    def cold_start(self, runtime: str, threads: int, timeout: float | None = None) -> dict[str, float] | None:
        """None if the runtime fails or takes too long."""
        command = [sys.executable, contestants.__file__, runtime, str(self.path), str(self.inputs), str(threads)]
        try:
            run = subprocess.run(command, capture_output=True, text=True, check=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            cause = f"no result within {timeout} s"
        except subprocess.CalledProcessError as error:
            cause = (error.stderr.strip().splitlines() or [f"exit code {error.returncode}"])[-1]
        else:
            return dict(json.loads(run.stdout))
        print(f"left out {runtime} on {self.workload.name}: {cause[:200]}", file=sys.stderr)
        return None


def expect_alike(got: Any, right: Any) -> None:
    """A time counts only if it is that of the same work. The margin is for quantised models."""
    if np.shape(got) != np.shape(right) or not np.linalg.norm(got - right) <= 0.3 * np.linalg.norm(right):
        raise ValueError("its first output is not that of ONNX Runtime")


def latency(subject: Subject, runtimes: list[str], threads: int, budget: float) -> dict[str, float]:
    calls = {
        name: contestants.runner(name, subject.path, subject.feeds, threads) for name in runtimes if name != OTHER_PEER
    }
    if OTHER_PEER in runtimes:
        try:
            call = contestants.runner(OTHER_PEER, subject.path, subject.feeds, threads)
            expect_alike(call()[0], calls[BASELINE]()[0])
            calls[OTHER_PEER] = call
        except Exception as error:
            cause = one_paragraph(str(error))[-200:]
            print(f"left out {OTHER_PEER} on {subject.workload.name}: {cause}", file=sys.stderr)
    return medians(calls, budget) if REFERENCE in calls else medians(calls, budget, ROUNDS)


def cold_starts(subject: Subject, runtimes: list[str], threads: int, rounds: int) -> dict[str, dict[str, float]]:
    """The medians by table and runtime."""
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in runtimes}
    for _ in range(rounds):
        for name in runtimes:
            if cost := subject.cold_start(name, threads):
                runs[name].append(cost)
    return {
        table: {name: statistics.median(cost[key] for cost in costs) for name, costs in runs.items() if costs}
        for table, key in (("first result", "seconds"), ("memory", "megabytes"))
    }


def reference_latency(subject: Subject, budget: float) -> dict[str, float]:
    """It takes no turns with the others, since its BLAS threads would spin through the next one's."""
    if subject.workload.group != "models" or subject.cold_start(REFERENCE, 1, SLOWEST_REFERENCE) is None:
        return {}
    with np.errstate(all="ignore"):  # It warns of each overflow.
        figures = latency(subject, [REFERENCE], 1, budget)
    time.sleep(0.2)  # Until those threads rest.
    return figures


def measure(subject: Subject, arguments: argparse.Namespace) -> list[dict[str, Any]]:
    runtimes = [BASELINE, *(name for name in arguments.runtimes if name != REFERENCE)]
    rows = []
    for threads in arguments.threads:
        tables = {}
        if "latency" in arguments.tables:
            tables["latency"] = latency(subject, runtimes, threads, arguments.seconds)
            if REFERENCE in arguments.runtimes and threads == min(arguments.threads):
                tables["latency"] |= reference_latency(subject, arguments.seconds)
        if "start" in arguments.tables and subject.workload.group == "models":
            tables |= cold_starts(subject, [name for name in runtimes if name != OTHER_PEER], threads, arguments.starts)
        # A check uses every core.
        large = subject.path.stat().st_size >= CHECKED_FROM
        if "check" in arguments.tables and large and threads == max(arguments.threads):
            tables["check"] = cold_starts(subject, [BASELINE, "check"], threads, arguments.starts)["first result"]
        about = {"model": subject.workload.name, "group": subject.workload.group, "threads": threads}
        rows += [about | {"table": table, "figures": figures} for table, figures in tables.items()]
    return rows


def print_table(title: str, rows: list[dict[str, Any]]) -> None:
    """As Markdown."""
    others = list(dict.fromkeys(name for row in rows for name in row["figures"] if name != BASELINE))
    in_megabytes = rows[0]["table"] == "memory"
    show = "{:.1f}".format if in_megabytes else milliseconds
    lines = [[f"{title} ({'MB' if in_megabytes else 'ms'})", BASELINE, *(c for n in others for c in (n, "ratio"))]]
    ratios: dict[str, list[float]] = {name: [] for name in others}
    for row in rows:
        figures = row["figures"]
        lines.append([row["model"], show(figures[BASELINE])])
        for name in others:
            if name in figures:
                ratios[name].append(figures[name] / figures[BASELINE])
            lines[-1] += [show(figures[name]), f"{ratios[name][-1]:.2f}"] if name in figures else ["", ""]
    if len(rows) > 1:
        means = (f"{statistics.geometric_mean(values):.2f}" for values in ratios.values())
        lines.append(["geometric mean", "", *(cell for mean in means for cell in ("", mean))])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    for first, *rest in lines:
        print("|", " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]), "|")
    print()


def print_tables(rows: list[dict[str, Any]]) -> None:
    tables: dict[tuple[str, str, int], list[dict[str, Any]]] = {}
    for row in rows:
        if BASELINE in row["figures"]:
            tables.setdefault((row["table"], row["group"], row["threads"]), []).append(row)
    for (table, group, threads), members in sorted(tables.items(), key=lambda item: (item[0][0] != "latency", item[0])):
        print_table(f"{table}, {group}, {threads} thread{'s' * (threads > 1)}", members)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", metavar="NAME", help="only the models whose names contain one of these")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    others = [name for name in contestants.LOADERS if name != BASELINE]
    parser.add_argument("--runtimes", nargs="+", choices=others, default=others)
    tables = ["latency", "start", "check"]
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables, help="start: first result and memory")
    parser.add_argument("--seconds", type=float, default=2, help="for each row of latencies")
    parser.add_argument("--starts", type=int, default=3, help="fresh processes for each figure of the other tables")
    parser.add_argument("--json", type=Path, help="append the figures to this file, one row a line")
    parser.add_argument("--held-to", choices=["AVX2", "AVX2+VNNI"], help="for our latencies and OpenVINO's")
    arguments = parser.parse_args()
    if arguments.held_to:
        if arguments.json is not None:
            parser.error("--json is for the figures that are published, which are not held to AVX2")
        contestants.hold_to(arguments.held_to)

    chosen = [w for w in workloads() if any(part in w.name for part in arguments.filters or [""])]
    if not chosen:
        parser.error(f"no model matches; there are {', '.join(w.name for w in workloads())}")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder) / "inputs.npz"
        for workload in chosen:
            if sys.stderr.isatty():
                print(f"{workload.name}...", file=sys.stderr)
            try:
                path, feeds = workload.prepare(Path(folder))
            except (UnavailableError, ImportError) as error:
                print(f"skipped {workload.name}: {error}", file=sys.stderr)
                continue
            np.savez(inputs, allow_pickle=False, **feeds)
            rows += measure(Subject(workload, path, feeds, inputs), arguments)
    print_tables(rows)
    if arguments.json is not None:
        with arguments.json.open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
