"""The runtimes under comparison. As a script it loads and runs one model in a fresh process, and prints the cost."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx.reference
import onnxruntime

from lockstep import Evaluator, _core, check  # By name, since the package imports each only when it is asked for.

Feeds = dict[str, np.ndarray[Any, Any]]


def _onnxruntime(path: str, threads: int, *, precise: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Like Lockstep's, its workers then rest between runs, and leave the cores to the next contestant.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Its 8-bit products saturate on AVX2 without this, but with it some releases refuse some models.
    options.add_session_config_entry("session.x64quantprecision", "1" if precise else "0")
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception:
        if not precise:
            raise
        return _onnxruntime(path, threads, precise=False)


class _OpenVino:
    """In float32, and compiled for the shapes of the feeds."""

    def __init__(self, path: str, feeds: Feeds, threads: int) -> None:
        from lockstep.runtimes.adapters.openvino import openvino  # There it is imported without its usage reports.

        core = openvino.Core()
        model = core.read_model(path)
        model.reshape({name: list(value.shape) for name, value in feeds.items()})
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        self._request = core.compile_model(model, "CPU", settings).create_infer_request()

    def run(self, _names: None, feeds: Feeds) -> object:
        return self._request.infer(feeds, share_inputs=True, share_outputs=True)


LOADERS: dict[str, Callable[[str, Feeds, int], Any]] = {
    "onnxruntime": lambda path, _feeds, threads: _onnxruntime(path, threads),
    "openvino": _OpenVino,
    "native": lambda path, _feeds, threads: Evaluator(path, threads=threads),
    "exact": lambda path, _feeds, threads: Evaluator(path, threads=threads, exact=True),
    "reference": lambda path, _feeds, _threads: onnx.reference.ReferenceEvaluator(path),
}


def hold_to(instruction_set: str) -> None:
    """Before any model is loaded. ONNX Runtime has no such setting."""
    os.environ["ONEDNN_MAX_CPU_ISA"] = instruction_set.replace("+", "_")
    _core.limit_instruction_set(instruction_set)


def runner(name: str, path: Path, feeds: Feeds, threads: int) -> Callable[[], Any]:
    session = LOADERS[name](str(path), feeds, threads)
    return lambda: session.run(None, feeds)


def _megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def cold_start(name: str, path: Path, feeds: Feeds, threads: int) -> dict[str, float]:
    """The seconds to the first result, or to a verdict, and how far that raises the peak of resident memory."""
    before = _megabytes("VmRSS")
    start = time.perf_counter()
    if name == "check":
        check(str(path), feeds)
    else:
        runner(name, path, feeds, threads)()
    return {"seconds": time.perf_counter() - start, "megabytes": _megabytes("VmHWM") - before}


if __name__ == "__main__":
    name, model, inputs, threads = sys.argv[1:]
    print(json.dumps(cold_start(name, Path(model), dict(np.load(inputs)), int(threads))))
