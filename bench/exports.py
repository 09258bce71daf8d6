"""How often `check_export(exported=...)` names the layer of a fault that is planted in a graph with no names.

It needs PyTorch, torchvision and transformers.

python bench/exports.py                        # 100 faults
python bench/exports.py bert --faults 5
"""

from __future__ import annotations

import argparse
import itertools
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools"))

import existing_exports
import lockstep

FAULTS = {"resnet18": 10, "bert": 20, "llama": 20}  # For each of the two exporters.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(FAULTS))
    parser.add_argument("--faults", type=int, help="for each model and exporter")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    options = {"runtime": lockstep.runtimes.resolve("lockstep", isolate=False), "vary": False}
    print("| Model | Exporter | With no fault | Faults | Found | Right layer |\n| --- | --- | --- |" + " ---: |" * 3)
    for name, exporter in itertools.product(args.models, ("dynamo", "torchscript")):
        model, inputs = existing_exports.subject(name)
        graph, layers = existing_exports.export(model, inputs, exporter == "dynamo")
        honest = lockstep.check_export(model, inputs, exported=existing_exports.nameless(graph), **options)
        count = found = right = 0
        planted = existing_exports.planted(graph, layers, inputs, args.seed)
        for fault in itertools.islice(planted, args.faults or FAULTS[name]):
            report = lockstep.check_export(model, inputs, exported=fault.model, **options)
            is_right = report.layer is not None and report.layer.path == fault.layer
            count, found, right = count + 1, found + (report.verdict == "wrong"), right + is_right
            if not is_right:
                print(f"{fault.kind} in '{fault.layer}' gave:\n{report}", file=sys.stderr)
        print(f"| {name} | {exporter} | `{honest.verdict}` | {count} | {found} | {right} |", flush=True)


if __name__ == "__main__":
    main()
