"""Synthetic models that are large in one way each, and what a check of one costs."""

from __future__ import annotations

import contextlib
import json
import math
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import psutil

WIDTH = 4096


def _save(folder: Path, signature: str, lines: Sequence[str], weights: Sequence[onnx.TensorProto] = ()) -> Path:
    body = "\n".join(lines)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> main {signature} {{ {body} }}')
    model.graph.initializer.extend(weights)
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def _external(folder: Path, name: str, shape: tuple[int, int], dtype: Any) -> onnx.TensorProto:
    """Appends a seeded matrix to the folder's data file, without ever holding it whole."""
    rng = np.random.default_rng(list(name.encode()))
    scale = 40 if dtype == np.int8 else 1.4 / math.sqrt(WIDTH)
    pool = (rng.standard_normal(1 << 22, np.float32).clip(-3, 3) * scale).astype(dtype)
    with (folder / "weights.bin").open("ab") as file:
        offset, left = file.tell(), math.prod(shape)
        while left:
            piece = pool[rng.integers(pool.size // 2) :][:left]
            file.write(piece.data)
            left -= piece.size
        place = {"location": "weights.bin", "offset": offset, "length": file.tell() - offset}
    tensor = onnx.TensorProto(name=name, dims=shape, data_location=onnx.TensorProto.EXTERNAL)
    tensor.data_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    tensor.external_data.extend(onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in place.items())
    return tensor


def layers(folder: Path, dtype: Any = np.float32, tail: Sequence[str] = ("y = Identity(last)",)) -> Path:
    """2.3 GB in square layers. Narrow weights are all decoded first, as exporters do it."""
    count = 34 * 4 // np.dtype(dtype).itemsize
    decode = {np.float32: "Identity(w{})", np.float16: "Cast<to = 1>(w{})", np.int8: "DequantizeLinear(w{}, scale)"}
    lines = [f"scale = Constant<value = float {{{1.4 / 40 / math.sqrt(WIDTH)}}}>()"]
    lines += [f"d{i} = {decode[dtype].format(i)}" for i in range(count)]
    names = ["x", *(f"h{i}" for i in range(count - 1)), "last"]
    for i in range(count):
        lines += [f"p{i} = MatMul({names[i]}, d{i})", f"{names[i + 1]} = Relu(p{i})"]
    weights = [_external(folder, f"w{i}", (WIDTH, WIDTH), dtype) for i in range(count)]
    return _save(folder, f"(float[8,{WIDTH}] x) => (float[8,{WIDTH}] y)", [*lines, *tail], weights)


def tied_embedding(folder: Path) -> Path:
    """One tensor of 2.3 GB, looked up and multiplied by."""
    words = 140_000
    lines = ["h = Gather(table, ids)", "y = Gemm<transB = 1>(h, table)"]
    table = _external(folder, "table", (words, WIDTH), np.float32)
    return _save(folder, f"(int64[8] ids) => (float[8,{words}] y)", lines, [table])


def chain(folder: Path, nodes: int) -> Path:
    """Residual blocks of five nodes, each with a weight of its own."""
    rng = np.random.default_rng(0)
    blocks = nodes // 5
    names = ["x", *(f"h{i}" for i in range(blocks - 1)), "y"]
    lines, weights = [], []
    for i in range(blocks):
        weights.append(onnx.numpy_helper.from_array(rng.standard_normal((16, 16), np.float32) / 8, f"w{i}"))
        lines += [f"p{i} = MatMul({names[i]}, w{i})", f"t{i} = Tanh(p{i})", f"s{i} = Sigmoid({names[i]})"]
        lines += [f"m{i} = Mul(t{i}, s{i})", f"{names[i + 1]} = Add(m{i}, x)"]
    return _save(folder, "(float[4,16] x) => (float[4,16] y)", lines, weights)


def loop(folder: Path, trips: int) -> Path:
    """A Loop with a state, a comparison and an output for each trip."""
    body = """step (int64 i, bool go, float[16] state) => (bool again, float[16] next, float[16] shown) {
        again = Identity(go)  product = Mul(state, x)  squashed = Tanh(product)  next = Add(squashed, x)
        larger = Greater(next, x)  shown = Where(larger, next, x)
    }"""
    lines = [f"trips = Constant<value = int64 {{{trips}}}>()", f'y, all = Loop<body = {body}>(trips, "", x)']
    return _save(folder, "(float[16] x) => (float[16] y, float[N,16] all)", lines)


def image_network(folder: Path) -> Path:
    """Three convolutions on a 4K image, whose tensors take up to 133 MB each."""
    rng = np.random.default_rng(0)
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (32, 16, 3, 3), "w4": (32, 10)}
    weights = [onnx.numpy_helper.from_array(rng.standard_normal(s, np.float32) / 8, name) for name, s in shapes.items()]
    lines = [
        "c1 = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w1)  r1 = Relu(c1)",
        "c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2)  r2 = Relu(c2)",
        "p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r2)",
        "c3 = Conv<pads = [1, 1, 1, 1]>(p, w3)  r3 = Relu(c3)",
        "g = GlobalAveragePool(r3)  f = Flatten(g)  y = MatMul(f, w4)",
    ]
    np.savez(folder / "inputs.npz", x=rng.random((1, 3, 2160, 3840), np.float32))
    return _save(folder, "(float[1,3,2160,3840] x) => (float[1,10] y)", lines, weights)


HEAVY: dict[str, Callable[[Path], Path]] = {
    "34 float32 layers": layers,
    "one float32 embedding": tied_embedding,
    "136 int8 layers": lambda folder: layers(folder, np.int8),
}
GROWING: dict[str, tuple[Callable[[Path, int], Path], list[int]]] = {
    "nodes": (chain, [5_000, 15_000, 50_000]),
    "trips": (loop, [10_000, 30_000, 100_000]),
}


def weight_bytes(path: Path) -> int:
    return (path.parent / "weights.bin").stat().st_size


@dataclass
class Cost:
    report: dict[str, Any]
    seconds: float
    peak_bytes: int
    """Of resident memory, summed over all the processes, with mapped files."""
    own_peak_bytes: int
    """The same without the runtime's worker."""

    @property
    def verdict(self) -> str:
        return str(self.report["verdict"])


def cost_of_check(path: Path, runtime: str, *flags: str) -> Cost:
    report = path.with_name("report.json")
    command = [sys.executable, "-m", "lockstep", "check", str(path), "--runtime", runtime, "--json", str(report)]
    start, peak, own_peak = time.perf_counter(), 0, 0
    with psutil.Popen([*command, *flags], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                own, *workers = (p.memory_info().rss for p in [process, *process.children(recursive=True)])
                peak, own_peak = max(peak, own + sum(workers)), max(own_peak, own)
            time.sleep(0.05)
    return Cost(json.loads(report.read_text()), time.perf_counter() - start, peak, own_peak)
