"""Time Lockstep's matrix product beside that of numpy's OpenBLAS. Neither side has anything packed beforehand."""

from __future__ import annotations

import argparse
import os
from functools import partial

os.environ.pop("OPENBLAS_CORETYPE", None)  # It would keep OpenBLAS from choosing its best kernels.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "16"  # Its idle workers then spin for 2^16 cycles, not through our turn.

import numpy as np
import onnx.parser
from threadpoolctl import threadpool_limits

import lockstep
from timing import medians


def gigaflops(size: int, dtype: str, threads: int, budget: float) -> dict[str, float]:
    a, b = np.random.default_rng(0).standard_normal((2, size, size)).astype(dtype)
    kind = {"float32": "float", "float64": "double"}[dtype] + "[n, n]"
    text = f'<ir_version: 8, opset_import: ["": 17]> main ({kind} a, {kind} b) => ({kind} c) {{ c = MatMul(a, b) }}'
    evaluator = lockstep.Evaluator(onnx.parser.parse_model(text), threads=threads)
    calls = {"openblas": partial(np.matmul, a, b), "lockstep": partial(evaluator.run, None, {"a": a, "b": b})}
    with threadpool_limits(threads):
        return {name: 2 * size**3 / seconds / 1e9 for name, seconds in medians(calls, budget).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1024])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=2, help="for each row")
    arguments = parser.parse_args()
    print("| size | type | threads | OpenBLAS (GFLOP/s) | Lockstep (GFLOP/s) | share |")
    print("| ---: | --- | ---: | ---: | ---: | ---: |")
    for size in arguments.sizes:
        for dtype in ("float32", "float64"):
            for threads in arguments.threads:
                theirs, ours = gigaflops(size, dtype, threads, arguments.seconds).values()
                print(f"| {size} | {dtype} | {threads} | {theirs:.1f} | {ours:.1f} | {ours / theirs:.0%} |")


if __name__ == "__main__":
    main()
