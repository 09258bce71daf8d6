"""Verdicts on seeded random graphs: with gross faults, which must be found, and without, which must pass.

python bench/planted.py --faults 10000 --honest 2000 --jobs 8
python bench/planted.py --show 17           # one faulty trial's model and report
python bench/planted.py --show-honest 17

Exits 1 if a fault exits 0, if an honest run is `wrong`, or if under 95% of either get the right verdict.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections import Counter, defaultdict
from dataclasses import fields
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools"))

import planting

VERDICTS = ("wrong", "failed", "incomplete", "imprecise", "ok", "error")


def show(trial: planting.Trial) -> None:
    graph = trial.model.graph
    print(
        f"{trial}\n\n{onnx.printer.to_text(onnx.helper.make_graph(graph.node, graph.name, graph.input, graph.output))}"
    )
    constants = {weight.name: onnx.numpy_helper.to_array(weight) for weight in graph.initializer}
    for name, value in (trial.feeds | constants).items():
        text = value.tolist() if value.size <= 8 else f"from {np.nanmin(value):.4g} to {np.nanmax(value):.4g}"
        nans = f", with {count} NaN" if (count := np.isnan(value).sum()) else ""
        print(f"{name}: {value.dtype}{list(value.shape)} {text}{nans}")
    print(f"\n{trial.judge()}")


def print_counts(title: str, results: list[planting.Outcome]) -> None:
    def row(label: str, counts: Counter[str]) -> None:
        print(f"{label:34}{counts.total():>7}" + "".join(f"{counts[verdict]:>11}" for verdict in VERDICTS))

    print(f"{title:34}{'trials':>7}" + "".join(f"{verdict:>11}" for verdict in VERDICTS))
    row("all", Counter(result.verdict for result in results))
    for factor in fields(results[0].factors):
        groups: dict[str, Counter[str]] = defaultdict(Counter)
        for result in results:
            groups[getattr(result.factors, factor.name)][result.verdict] += 1
        if len(groups) > 1:
            for value, counts in sorted(groups.items()):
                row(f"{factor.name}: {value}", counts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=300, metavar="N", help="how many faulty trials (300)")
    parser.add_argument("--honest", type=int, default=300, metavar="N", help="how many honest trials (300)")
    parser.add_argument("--start", type=int, default=0, metavar="SEED", help="the first seed of each kind (0)")
    parser.add_argument("--jobs", type=int, default=1, metavar="J", help="how many processes (1)")
    one = parser.add_mutually_exclusive_group()
    one.add_argument("--show", type=int, metavar="SEED", help="print one faulty trial")
    one.add_argument("--show-honest", type=int, metavar="SEED", help="print one honest trial")
    args = parser.parse_args()
    if args.show is not None or args.show_honest is not None:
        show(planting.honest_trial(args.show_honest) if args.show is None else planting.faulty_trial(args.show))
        return 0

    short = False
    for title, count, honest in (("Faults", args.faults, False), ("Honest runs", args.honest, True)):
        started = time.perf_counter()
        results = list(planting.outcomes(range(args.start, args.start + count), honest=honest, jobs=args.jobs))
        if not results:
            continue
        print_counts(title, results)
        misses = sorted((result for result in results if not result.is_right), key=lambda miss: not miss.is_false)
        print("", *misses, sep="\n")
        print(
            f"{sum(miss.is_false for miss in misses)} {'are wrong' if honest else 'exit 0'}, "
            f"and {1 - len(misses) / count:.1%} {'exit 0' if honest else 'are wrong'}, "
            f"in {time.perf_counter() - started:.0f} s.\n"
        )
        short |= bool(planting.shortfalls(results))
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
