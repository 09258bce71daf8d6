"""The time and the memory that converting a 100 MB model takes, checks aside.

    python bench/convert.py [FORMAT...]

Each figure is that of a whole `lockstep convert` process, with Python's start.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MEGABYTE = 1e6
WIDTHS = {"one layer": [5000, 5000], "25 layers": [1000] * 26}

# A child's peak memory starts from its parent's, so the parent never holds a model.
MAKE_MODEL = """
import sys
import numpy as np
import onnx
from onnx import helper, numpy_helper

path, *widths = sys.argv[1], *map(int, sys.argv[2:])
rng = np.random.default_rng(0)
nodes, weights = [], []
for i, shape in enumerate(zip(widths[1:], widths)):
    weights.append(numpy_helper.from_array(rng.random(shape, np.float32), f"w{i}"))
    weights.append(numpy_helper.from_array(rng.random(shape[0], np.float32), f"b{i}"))
    nodes.append(helper.make_node("Gemm", [f"x{i}", f"w{i}", f"b{i}"], [f"x{i + 1}"], transB=1))
ends = [[helper.make_tensor_value_info(f"x{i}", 1, [1, widths[i]])] for i in (0, len(nodes))]
graph = helper.make_graph(nodes, "layers", *ends, weights)
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
"""


def convert(*arguments: object) -> tuple[float, float]:
    """The seconds, and the peak of resident memory in bytes."""
    command = [sys.executable, "-m", "lockstep", "convert", "--no-check", *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="*", default=["caffe2"], metavar="FORMAT")
    formats = parser.parse_args().formats
    print("| Model | Direction | Seconds | Peak memory | Times the ONNX file |\n| --- | --- | --- | --- | --- |")
    for name, widths in WIDTHS.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            source = folder / "model.onnx"
            subprocess.run([sys.executable, "-c", MAKE_MODEL, source, *map(str, widths)], check=True)
            for other in formats:
                there = convert(source, "--to", other, "--output", f"{folder / other}/")
                back = convert(folder / other, "--shape", f"x0=1x{widths[0]}", "--output", folder / "back.onnx")
                for direction, (seconds, peak) in {f"onnx to {other}": there, f"{other} to onnx": back}.items():
                    share = peak / source.stat().st_size
                    print(f"| {name} | {direction} | {seconds:.2f} | {peak / MEGABYTE:.0f} MB | {share:.1f} |")


if __name__ == "__main__":
    main()
