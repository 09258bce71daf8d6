"""Which provider ran the nodes, and that one which ran none is not cleared."""

import importlib.util

import onnxruntime
import pytest

import lockstep
from graphs import OLD_PYTHON, needs_old_peers, normal, parse, summary
from lockstep import cases
from lockstep.runtimes import resolve

MODEL = parse("(float[2,8] x) => (float[2,8] y) { t = Tanh (x)  y = Relu (t) }")
FEEDS = {"x": normal(2, 8)}
IDLE = {"AzureExecutionProvider": 0, "CPUExecutionProvider": 2}  # That provider has no kernels.

needs_azure = pytest.mark.skipif(
    "AzureExecutionProvider" not in onnxruntime.get_available_providers(), reason="this build has only the CPU provider"
)
needs_openvino = pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="openvino is not installed")


def shares(report):
    return {share["provider"]: share["nodes"] for share in report.to_dict()["placement"]}


@needs_azure
@pytest.mark.parametrize("place", ["", pytest.param(f"@{OLD_PYTHON}", marks=needs_old_peers)], ids=["here", "old"])
def test_a_provider_that_ran_no_node_is_not_cleared(place):
    report = lockstep.check(MODEL, FEEDS, f"onnxruntime:azure{place}")
    assert (report.verdict, report.exit_code(), shares(report)) == ("incomplete", 3, IDLE)
    assert summary(report) == [("unchecked", None, [])] and report.findings[0].kind == "idle-provider"
    assert "idle-provider" in [entry.kind for entry in report.unjudged]
    assert str(report).splitlines()[0].endswith("AzureExecutionProvider was asked for, but ran no node")
    assert "CPUExecutionProvider ran 2 nodes" in str(report)
    assert {node.provider for node in report.nodes} == {"CPUExecutionProvider"}


@needs_azure
def test_a_model_in_an_archive_is_placed_too(tmp_path):
    cases.save_model(MODEL, tmp_path / "model.zip", "zip")
    assert shares(lockstep.check(tmp_path / "model.zip", FEEDS, "onnxruntime:azure")) == IDLE


@needs_azure
def test_a_release_without_an_account_of_placement_is_profiled(monkeypatch, tmp_path):
    owner = next(kind for kind in onnxruntime.InferenceSession.__mro__ if kind.__name__ == "Session")
    monkeypatch.delattr(owner, "get_provider_graph_assignment_info", raising=False)
    monkeypatch.chdir(tmp_path)
    assert resolve("onnxruntime:azure", isolate=False).placement(MODEL.SerializeToString(), FEEDS) == IDLE
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["onnxruntime", "onnxruntime:cpu", pytest.param("openvino", marks=needs_openvino)])
def test_a_lone_provider_is_not_asked(name):
    with resolve(name) as runtime:
        assert not runtime.has_placement()


@needs_openvino
@pytest.mark.parametrize("device", ["auto:cpu", "hetero:cpu"])
def test_openvino_tells_its_devices(device):
    report = lockstep.check(MODEL, FEEDS, f"openvino:{device}", options={"EXECUTION_MODE_HINT": "ACCURACY"})
    assert shares(report) == {"CPU": 2} and report.verdict in ("ok", "imprecise")
    assert [node.provider for node in report.nodes] == ["CPU", "CPU"]


@pytest.mark.parametrize(
    ("variant", "placement", "kinds"),
    [("1", {"npu": 1, "host": 1}, []), ("0", {"npu": 0, "host": 2}, ["idle-provider"]), ("", {}, ["unknown-provider"])],
)
def test_a_plug_in_tells_through_its_worker(faults, variant, placement, kinds):
    report = lockstep.check(MODEL, FEEDS, f"sharing:{variant}")
    assert shares(report) == placement and [finding.kind for finding in report.findings] == kinds
    assert report.verdict == ("incomplete" if kinds else "ok")
