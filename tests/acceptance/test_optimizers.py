"""The published models on each offline optimiser."""

import pytest

import faults
import lockstep
from graphs import PUBLISHED, needs_published
from lockstep.runtimes import catalog

TOOLS = ["onnxslim", "onnxsim", "onnxoptimizer", "onnxscript", "graphsurgeon"]


@needs_published
@pytest.mark.parametrize("model", PUBLISHED)
@pytest.mark.parametrize("name", TOOLS)
def test_a_published_model_is_ok_unless_its_copy_is_invalid(name, model):
    if not catalog.is_installed(name):
        pytest.skip(f"{name} is not installed")
    report = lockstep.check(faults.PUBLISHED / model / "model.onnx", runtime=name, quick=True)
    if (name, report.runtime_version, model) == ("graphsurgeon", "0.6.1", "silero-vad"):
        assert {(each.verdict, *each.rewrites) for each in report.findings} == {("failed", "flatten_subgraphs")}
    else:
        assert report.verdict == "ok", str(report)
