"""Confirms the bugs that `lockstep fuzz` found in ONNX Runtime, with right answers that owe nothing to Lockstep.

A case gives a model, as ONNX text or a ModelProto, its feeds, and the right outputs from plain numpy or Python.
"""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import lockstep

RELEASE = "1.32"

RUN_ONCE = """
import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"]).run(None, dict(numpy.load(sys.argv[2])))
"""


@pytest.fixture
def onnxruntime():
    module = pytest.importorskip("onnxruntime")
    if not module.__version__.startswith(f"{RELEASE}."):
        pytest.skip(f"the bug was confirmed on ONNX Runtime {RELEASE}, and this is {module.__version__}")
    return module


@pytest.fixture
def saturating_cpu():
    cpu = Path("/proc/cpuinfo")
    flags = set(cpu.read_text().split()) if cpu.exists() else set()
    if "avx2" not in flags or {"avx_vnni", "avx512_vnni"} & flags:
        pytest.skip("only the kernels for AVX2 without VNNI add pairs of products in 16 bits")


def valid_model(model):
    """Text without a header of its own is at opset 21."""
    if isinstance(model, str):
        header = "" if model.lstrip().startswith("<") else '<ir_version: 10, opset_import: ["": 21]>'
        model = onnx.parser.parse_model(header + model)
    onnx.checker.check_model(model, full_check=True)
    return model


def agree(got, right, tolerance):
    """Lists are compared item by item, floats to `tolerance` of the largest right value, and all else exactly."""
    if isinstance(right, list):
        return len(got) == len(right) and all(agree(a, b, tolerance) for a, b in zip(got, right, strict=True))
    got, right = np.asarray(got), np.asarray(right)
    if got.shape != right.shape:
        return False
    if got.dtype.kind != "f":
        return got.tolist() == right.tolist()
    scale = np.abs(right[np.isfinite(right)].astype(np.float64)).max(initial=0)
    return np.allclose(got, right, rtol=0, atol=tolerance * scale, equal_nan=True)


@pytest.fixture
def confirm_wrong(onnxruntime):
    """Asserts that ONNX Runtime misses `right`, that the oracle meets it, and that `lockstep.check` names the cause.

    `right` is the list of the model's outputs, or one array, or a function that tells whether such a list is right. For
    the cause "optimizer", ONNX Runtime must also meet it with optimisation off, unless it `always` rewrites.
    """

    def run(model, feeds, optimize):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return session.run(None, feeds)

    def confirm(model, feeds, right, *, cause="kernel", tolerance=1e-3, always=False):
        def is_right(outputs):
            if callable(right):
                return right(outputs)
            return agree(outputs, right if isinstance(right, list) else [right], tolerance)

        model = valid_model(model)
        assert not is_right(run(model, feeds, optimize=True))
        assert is_right(run(model, feeds, optimize=False)) == (cause == "optimizer" and not always)
        assert is_right(lockstep.Evaluator(model, exact=True).run(None, feeds))
        report = lockstep.check(model, feeds, runtime="onnxruntime")
        assert report.verdict == "wrong"
        assert {finding.cause for finding in report.findings if finding.verdict == "wrong"} == {cause}

    return confirm


@pytest.fixture
def confirm_crash(onnxruntime, tmp_path):
    """Asserts that a signal ends a process that runs the model, that the oracle gives `right`, and a `failed` check."""

    def confirm(model, feeds, right, *, tolerance=1e-3):
        model = valid_model(model)
        onnx.save(model, tmp_path / "model.onnx")
        np.savez(tmp_path / "feeds.npz", **feeds)
        command = [sys.executable, "-c", RUN_ONCE, "model.onnx", "feeds.npz"]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)
        assert -ended.returncode in {signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGBUS}, ended.stderr
        outputs = lockstep.Evaluator(model, exact=True).run(None, feeds)
        assert agree(outputs, right if isinstance(right, list) else [right], tolerance)
        assert lockstep.check(model, feeds, runtime="onnxruntime").verdict == "failed"

    return confirm
