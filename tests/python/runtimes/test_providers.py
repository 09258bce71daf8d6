"""ONNX Runtime's plug-in providers, and chains of providers. WebGPU and QNN are in tests/acceptance."""

import importlib.util
import subprocess
import sys

import onnx
import pytest

import lockstep
from graphs import ON_INTEL, normal, parse, summary
from lockstep import LockstepError
from lockstep.runtimes import resolve
from tampering import Tampering

MODEL = parse("(float[2,8] x) => (float[2,8] y) { t = Tanh (x)  [relu] r = Relu (t)  y = Neg (r) }")
FEEDS = {"x": normal(2, 8)}
OPENVINO = "OpenVINOExecutionProvider"
IN_FLOAT32 = '{"CPU": {"INFERENCE_PRECISION_HINT": "f32"}}'

needs_plug_in = pytest.mark.skipif(
    not importlib.util.find_spec("onnxruntime_ep_openvino") or not ON_INTEL,
    reason="it needs onnxruntime-ep-openvino, and a processor of Intel's",
)


@needs_plug_in
def test_an_installed_plug_in_is_listed_and_runs_every_node():
    with resolve("onnxruntime") as runtime:
        assert "openvino" in runtime.environment()["providers"].split(", ")
    report = lockstep.check(MODEL, FEEDS, "onnxruntime:openvino", options={"provider.load_config": IN_FLOAT32})
    assert report.verdict in ("ok", "imprecise")
    assert [node["provider"] for node in report.to_dict()["nodes"]] == [OPENVINO] * 3


@needs_plug_in
def test_a_planted_fault_is_found_with_its_provider():
    with resolve("onnxruntime:openvino", options={"device": "cpu", "provider.load_config": IN_FLOAT32}) as runtime:
        report = lockstep.check(MODEL, FEEDS, Tampering(runtime, "relu"))
    assert summary(report)[0] == ("wrong", "kernel", ["relu"])
    assert f"Relu 'relu' on {OPENVINO}: wrong" in str(report)


@needs_plug_in
@pytest.mark.parametrize(
    ("chain", "placement", "kinds"),
    [
        ("openvino,cpu", {OPENVINO: 3}, []),
        ("cpu,openvino", {"CPUExecutionProvider": 3}, []),
        ("azure,openvino", {"AzureExecutionProvider": 0, OPENVINO: 3}, ["idle-provider"]),
    ],
)
def test_the_first_of_a_chain_is_asked_for_and_the_rest_stand_by(chain, placement, kinds):
    options = {"provider.openvino.load_config": IN_FLOAT32}
    report = lockstep.check(MODEL, FEEDS, f"onnxruntime:{chain}", options=options)
    assert {share.provider: share.nodes for share in report.placement} == placement
    assert [finding.kind for finding in report.findings if finding.verdict == "unchecked"] == kinds


def test_a_chain_of_built_in_providers_is_given_by_name():
    with resolve("onnxruntime:azure,CPUExecutionProvider") as runtime:
        assert 'providers=["AzureExecutionProvider", "CPUExecutionProvider"]' in runtime.workaround(None, [])


@needs_plug_in
def test_a_workaround_registers_the_plug_in_by_itself(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    with resolve("onnxruntime:azure,openvino") as runtime:
        lines = runtime.workaround("off", [])
    script = f"import onnxruntime\nmodel_path = 'model.onnx'\n{lines}\n{lines}\nprint(*session.get_providers())"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["AzureExecutionProvider", OPENVINO, "CPUExecutionProvider"]


@pytest.mark.parametrize(
    ("variant", "options", "message"),
    [
        ("cpu,cpu", {}, "names a provider twice"),
        ("cpu,", {}, "no provider ''"),
        ("azure,tensorrt", {}, "no provider 'tensorrt'.*onnxruntime-gpu"),
        ("webgpo", {}, "Did you mean 'webgpu'"),
        ("azure", {"device": "gpu"}, "needs a plug-in provider"),
        ("azure,cpu", {"provider.cpu.x": "1"}, "need a provider that takes them"),
        pytest.param("openvino", {"device": "tpu"}, r"no device 'tpu' here, only 0 \(", marks=needs_plug_in),
        pytest.param("openvino", {"provider.no_such_option": "1"}, "no openvino provider option", marks=needs_plug_in),
    ],
)
def test_bad_usage_says_how_to_fix_it(variant, options, message):
    with pytest.raises(LockstepError, match=message):
        resolve(f"onnxruntime:{variant}", options=options).version()


def test_a_broken_plug_in_is_named_and_harms_no_other_provider(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime_ep_acme").mkdir()
    (tmp_path / "onnxruntime_ep_acme" / "__init__.py").write_text(
        "get_ep_name = lambda: 'AcmeExecutionProvider'\nget_library_path = lambda: __file__ + '.so'\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(LockstepError, match="cannot load the plug-in onnxruntime_ep_acme"):
        resolve("onnxruntime:acme").version()
    with resolve("onnxruntime:cpu") as runtime:
        assert "acme" in runtime.environment()["providers"]
