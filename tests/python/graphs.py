"""Small models from ONNX's text syntax, and what the tests ask of reports."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest

import faults

needs_published = pytest.mark.skipif(not faults.PUBLISHED.exists(), reason="../shared/published is absent")
PUBLISHED = sorted(path.name for path in faults.PUBLISHED.iterdir()) if faults.PUBLISHED.exists() else []

OLD_PYTHON = os.environ.get("LOCKSTEP_OLD_PYTHON")
needs_old_peers = pytest.mark.skipif(not OLD_PYTHON, reason="LOCKSTEP_OLD_PYTHON names no environment; use `make test`")


PROCESSOR = set(open("/proc/cpuinfo").read().split()) if os.path.exists("/proc/cpuinfo") else set()  # noqa: SIM115
ON_INTEL = "GenuineIntel" in PROCESSOR


def has_avx2_without_vnni():
    return "avx2" in PROCESSOR and not PROCESSOR & {"avx_vnni", "avx512_vnni", "avx512f"}


def parse(text, opset=17, **weights):
    """`text` follows the graph's name. Each weight is an array, or a shape to fill with seeded normal float32."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "custom": 1]> graph {text}')
    for name, value in weights.items():
        array = normal(*value, seed=len(model.graph.initializer) + 1) if isinstance(value, tuple) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def normal(*shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), dtype)


def optimized(model, folder):
    """The copy that ONNX Runtime saves."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(options.optimized_model_filepath)


def summary(report):
    return [(finding.verdict, finding.cause, finding.nodes) for finding in report.findings]


def lockstep_command(*arguments, **options):
    command = [sys.executable, "-m", "lockstep", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=300, **options)
