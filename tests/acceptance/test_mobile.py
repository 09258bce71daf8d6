"""LiteRT in its own environment, and whole checks on the runtimes whose converters are slow."""

import importlib.util
import os
import subprocess

import onnx
import pytest

import lockstep
from faults import PUBLISHED
from graphs import needs_published, normal, parse
from runtimes.mobile_cases import LAYERS, WATCHFUL, MobileCases, assert_equal

PYTHON = os.environ.get("LOCKSTEP_LITERT_PYTHON")
LITERT = f"litert@{PYTHON}"
needs_litert = pytest.mark.skipif(not PYTHON, reason="LOCKSTEP_LITERT_PYTHON names no interpreter")


def on(name, *more):
    module = {"opencv": "cv2", "mnn": "MNN", "ncnn": "pnnx"}.get(name)
    absent = pytest.mark.skipif(
        bool(module) and not importlib.util.find_spec(module), reason=f"{name} is not installed"
    )
    return pytest.param(name, *more, marks=absent if module else needs_litert)


@needs_litert
class TestLiteRt(MobileCases):
    @pytest.fixture
    def name(self):
        return LITERT

    @pytest.fixture
    def python(self):
        return PYTHON

    @pytest.mark.parametrize("shape", [(1, 2, 3, 4), (1, 3, 3, 3), (2, 3, 3)])
    def test_a_last_transpose_that_the_converter_drops_is_put_back(self, runtime, shape):
        order, x = [0, *range(2, len(shape)), 1], normal(*shape)
        model = parse(f"(float{list(shape)} x) => (float[] y) {{ a = Neg (x)  y = Transpose <perm = {order}> (a) }}")
        assert_equal(runtime.prepare(model.SerializeToString()).run({"x": x}), [-x.transpose(order)])

    def test_onnxruntime_is_asked_for_no_shape(self, runtime, python, tmp_path):
        # ONNX's rules do not give the rank of `y`, so onnx2tf turns to ONNX Runtime if it can.
        onnx.save(parse("(float[1,3] x, int64[1] a) => (float[] y) { y = Squeeze (x, a) }"), tmp_path / "model.onnx")
        feeds = "{'x': np.ones((1, 3), 'f'), 'a': np.int64([0])}"
        call = f"with contextlib.suppress(RuntimeError):\n    run('model.onnx', {feeds})"
        (tmp_path / "script.py").write_text(f"{runtime.repro_source(optimize=True)}\n{call}\n")
        subprocess.run([python, "-c", WATCHFUL, "script.py"], cwd=tmp_path, check=True, timeout=120)


@pytest.mark.parametrize("name", [on("ncnn"), on("litert")])
def test_an_honest_model_is_cleared(name):
    assert lockstep.check(LAYERS, runtime=name, quick=True, threads=1).verdict == "ok"


@pytest.mark.parametrize("name", [on("ncnn")])
def test_a_refusal_is_traced_to_its_node_though_pnnx_cannot_take_an_identity(name):
    model = parse("(float[2,2] x) => (float y) { a = Relu (x)  [det] y = Det (a) }")
    report = lockstep.check(model, {"x": normal(2, 2)}, name, threads=1)
    assert [(finding.failure, finding.nodes) for finding in report.findings] == [("refused", ["det"])]


@needs_published
@pytest.mark.parametrize("model", ["mnist-cntk", "yunet"])
@pytest.mark.parametrize("name", [on("opencv"), on("mnn"), on("ncnn"), on("litert")])
def test_published_models_are_cleared(name, model):
    report = lockstep.check(PUBLISHED / model / "model.onnx", runtime=name, quick=True, budget=600)
    assert report.verdict in ("ok", "imprecise"), str(report)
