"""ONNX Runtime's plug-in providers: WebGPU on Mesa's lavapipe, QNN's simulated NPU, and OpenVINO."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import lockstep
from faults import PUBLISHED
from graphs import ON_INTEL, needs_published, normal, parse, summary
from lockstep.runtimes import resolve
from tampering import Tampering

PYTHON = os.environ.get("LOCKSTEP_PROVIDERS_PYTHON", "")
pytestmark = pytest.mark.skipif(not PYTHON, reason="LOCKSTEP_PROVIDERS_PYTHON names no interpreter")

NAMES = {"webgpu": "WebGpuExecutionProvider", "qnn": "QNNExecutionProvider", "openvino": "OpenVINOExecutionProvider"}
needs_intel = pytest.mark.skipif(not ON_INTEL, reason="OpenVINO's plug-in takes only Intel's processors")
PROVIDERS = ["webgpu", "qnn", pytest.param("openvino", marks=needs_intel)]
NETWORK = parse(
    """(float[1,4,12,12] x) => (float[1,8,10,10] y) {
        [conv] c = Conv (x, w, b)  [relu] r = Relu (c)  [mix] y = Conv (r, v) }""",
    w=normal(8, 4, 3, 3, seed=1) / 6,
    b=(8,),
    v=(8, 8, 1, 1),
)
FEEDS = {"x": normal(1, 4, 12, 12)}


@pytest.fixture(autouse=True)
def lavapipe(monkeypatch):
    prefix = Path(PYTHON).parent.parent
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(prefix / "lib"))
    monkeypatch.setenv("VK_DRIVER_FILES", str(next(prefix.glob("share/vulkan/icd.d/lvp_icd*.json"))))


def on(providers):
    return f"onnxruntime:{providers}@{PYTHON}"


def quantised(model, feeds, path):
    """As ONNX Runtime's own tool prepares a model for an NPU."""

    class Reader(quantization.CalibrationDataReader):
        sets = iter([feeds])

        def get_next(self):
            return next(self.sets, None)

    bytes_ = quantization.QuantType.QUInt8
    quantization.quantize_static(model, path, Reader(), activation_type=bytes_, weight_type=bytes_)
    return path


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_right_model_passes_and_each_node_names_the_provider(provider):
    report = lockstep.check(NETWORK, FEEDS, on(provider))
    assert report.verdict in ("ok", "imprecise"), str(report)
    assert {node.provider for node in report.nodes} == {NAMES[provider]}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_planted_fault_is_found(provider):
    with resolve(on(provider)) as runtime:
        report = lockstep.check(NETWORK, FEEDS, Tampering(runtime, "relu"))
    assert [each for each in summary(report) if each[0] == "wrong"] == [("wrong", "kernel", ["relu"])]
    assert report.findings[0].details[0].provider == NAMES[provider]


def test_a_chain_shares_the_nodes_out():
    model = parse("(float[2,8] x) => (float[2,8] y) { t = Tanh (x)  s = Shrink (t)  y = Neg (s) }")
    report = lockstep.check(model, {"x": normal(2, 8)}, on("webgpu,qnn"))
    assert [node.provider for node in report.nodes] == [NAMES["webgpu"], "CPUExecutionProvider", NAMES["webgpu"]]
    report = lockstep.check(parse("(float[8] x) => (float[8] y) { y = Sin (x) }"), None, on("azure,qnn"), quick=True)
    assert [node.provider for node in report.nodes] == [NAMES["qnn"]]


@pytest.mark.parametrize(("victim", "verdict"), [("none", "imprecise"), ("relu", "wrong")])
def test_the_npu_is_judged_by_its_groups(victim, verdict, tmp_path):
    model = parse(
        """(float[1,4,12,12] x) => (float[1,8,10,10] y) {
            [conv] c = Conv (x, w, b)  [relu] r = LeakyRelu <alpha = 0.2> (c)  [mix] y = Conv (r, v) }"""
    )
    model.graph.initializer.extend(NETWORK.graph.initializer)
    with resolve(on("qnn")) as runtime:
        report = lockstep.check(quantised(model, FEEDS, tmp_path / "m.onnx"), FEEDS, Tampering(runtime, victim))
    assert report.verdict == verdict, str(report)
    assert [finding.nodes for finding in report.findings if finding.verdict == "wrong"] == [["relu"]] * (
        victim != "none"
    )


@needs_published
def test_quantised_mnist_is_imprecise_on_the_npu(tmp_path):
    model = onnx.version_converter.convert_version(onnx.load(PUBLISHED / "mnist-cntk" / "model.onnx"), 13)
    (image,) = [info for info in model.graph.input if info.name == "Input3"]
    model.graph.ClearField("input")
    model.graph.input.append(image)
    model.ir_version = 8
    feeds = {"Input3": np.abs(normal(1, 1, 28, 28))}
    report = lockstep.check(quantised(model, feeds, tmp_path / "m.onnx"), feeds, on("qnn"), budget=600)
    assert report.verdict == "imprecise", str(report)


@needs_published
def test_webgpu_gets_a_conv_of_silero_wrong_and_its_reproducer_needs_no_lockstep(tmp_path):
    report = lockstep.check(
        PUBLISHED / "silero-vad" / "model.onnx", None, on("webgpu"), quick=True, reproducer=tmp_path
    )
    (finding,) = [each for each in report.findings if each.verdict == "wrong"]
    assert finding.nodes[0].endswith("encoder/0/reparam_conv/Conv") and finding.details[0].provider == NAMES["webgpu"]
    done = subprocess.run([PYTHON, "repro.py"], cwd=finding.reproducer.folder, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
