"""How many recordings and bytes `probe` and `replay` need to find a fault that is planted in MiniLM.

python bench/probe.py                           # 3 faults in kernels, with each of a few limits
python bench/probe.py --faults 1 --fusions --limit="--count 8"
"""

from __future__ import annotations

import argparse
import contextlib
import io
import shlex
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools"))

import faults
import models
from lockstep._cli import _bisecting
from lockstep._cli.main import main as lockstep

MOST_RECORDINGS = 20


def planted(model: onnx.ModelProto, count: int, fusions: bool) -> list[faults.Planted]:
    """Each makes one result 1% too large. They are drawn from the nodes that compute floats from the inputs' values."""
    typed = onnx.shape_inference.infer_shapes(model).graph
    floats = {i.name for i in typed.value_info if i.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    readers = Counter(name for node in model.graph.node for name in node.input)
    varying, makers, groups = {"input_ids"}, {}, []
    for node in model.graph.node:
        if node.op_type == "Shape" or varying.isdisjoint(node.input):
            continue
        varying.update(node.output)
        before = [makers[name] for name in node.input if name in makers and readers[name] == 1]
        if node.output[0] in floats and (before or not fusions):
            groups.append([before[0], node.name] if fusions else [node.name])
        makers[node.output[0]] = node.name
    chosen = sorted(np.random.default_rng(0).choice(len(groups), count, replace=False))
    return [faults.Planted(groups[index], faults.scaled(1.01)) for index in chosen]


def record(runtime: faults.Planted, feeds: faults.Feeds, path: Path) -> tuple[int, int]:
    """Runs the probe, and returns its number of outputs and the bytes of the recording."""
    probe = onnx.load("probe.onnx")
    names = [output.name for output in probe.graph.output]
    np.savez(path, **feeds, **dict(zip(names, runtime(probe, feeds, True), strict=True)))
    return len(names), path.stat().st_size


def judging_once() -> contextlib.AbstractContextManager[object]:
    """Each command would judge the last recording anew, which takes nearly all of the time."""
    read, known = _bisecting.read_recording, {}
    return mock.patch.object(
        _bisecting, "read_recording", lambda model, path, *more: known.setdefault(path, read(model, path, *more))
    )


def follow(model: Path, feeds: faults.Feeds, runtime: faults.Planted, limit: str) -> tuple[bool, list[tuple[int, int]]]:
    """Runs each command that the last one printed. Returns whether the fault was named, and the recordings."""
    recordings = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), judging_once():
        np.savez("inputs.npz", **feeds)
        command = ["probe", str(model), "--inputs", "inputs.npz", *limit.split(), "--recorder", "record.py"]
        while command and len(recordings) < MOST_RECORDINGS:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                lockstep(command)
            if command[0] == "probe":
                recordings.append(record(runtime, feeds, Path(f"recording{len(recordings) + 1}.npz")))
            command = shlex.split(printed.getvalue().partition("\nNext: lockstep ")[2])
    text = printed.getvalue()
    is_exact = " nodes from " not in text or f"the {len(runtime.nodes)} nodes from " in text
    return text.startswith("WRONG") and is_exact and all(f"'{name}'" in text for name in runtime.nodes), recordings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=3)
    parser.add_argument("--fusions", action="store_true", help="plant them in pairs of nodes, as bad fusions")
    parser.add_argument("--limit", action="append", help="the flags of `probe`; may be repeated")
    args = parser.parse_args()
    path, feeds = models.model_path("minilm"), models.MODELS["minilm"].feeds()
    runtimes = planted(onnx.load(path), args.faults, args.fusions)
    print("| `probe` | Found | Recordings | Most outputs in one | Largest recording (MB) | All recordings (MB) |")
    print("| --- |" + " ---: |" * 5)
    for limit in args.limit or ["", "--count 8", "--size 4M"]:
        found, runs = zip(*(follow(path, feeds, runtime, limit) for runtime in runtimes), strict=True)
        totals = [sum(size for _, size in run) / 1e6 for run in runs]
        cells = [
            f"`{limit}`" if limit else "Every tensor",
            f"{sum(found)} of {len(found)}",
            f"{min(map(len, runs))} to {max(map(len, runs))}",
            max(count for run in runs for count, _ in run),
            f"{max(size for run in runs for _, size in run) / 1e6:.1f}",
            f"{statistics.median(totals):.1f}, at most {max(totals):.1f}",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
