"""Real bugs of real releases, and cases that only look wrong. The labels in tests/data/bugs are model-labelled."""

import json
import subprocess
from pathlib import Path

import onnx
import pytest

import faults
import lockstep
from graphs import OLD_PYTHON, PUBLISHED, has_avx2_without_vnni, needs_old_peers, needs_published, summary

BUGS = Path(__file__).parents[2] / "data" / "bugs"
CASES = {folder.name: json.loads((folder / "case.json").read_text()) for folder in sorted(BUGS.glob("*/"))}
NEED_AVX2 = {"matmul-integer", "int64-clip", "avgpool-ceil-opset22"}


@needs_old_peers
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["kind"] != "innocent"])
def test_a_real_bug_is_found_and_reproduced(name, tmp_path):
    if name in NEED_AVX2 and not has_avx2_without_vnni():
        pytest.skip("it shows only on AVX2 without VNNI")
    case = CASES[name]
    report = lockstep.check(BUGS / name, runtime=f"{case['runtime']}@{OLD_PYTHON}", reproducer=tmp_path)
    (finding,) = report.findings
    assert (finding.verdict, finding.cause) == ("wrong", case["kind"])
    assert set(finding.nodes) <= set(case["culprits"])
    if case["kind"] == "optimizer":
        assert finding.level and finding.rewrites and report.workaround.disabled

    (folder,) = tmp_path.iterdir()
    assert finding.reproducer.confirmed
    small = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(small, full_check=True)
    assert len(small.graph.node) <= len(case["culprits"])
    script = subprocess.run([OLD_PYTHON, folder / "repro.py"], capture_output=True, text=True, check=False)
    assert (script.returncode, "Traceback" in script.stderr) == (1, False), script.stderr


@pytest.mark.parametrize("runtime", ["onnxruntime", "reference", "lockstep"])
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["kind"] == "innocent"])
def test_an_innocent_case_passes(name, runtime):
    report = lockstep.check(BUGS / name, runtime=runtime)
    assert report.exit_code() == 0, str(report)


@pytest.mark.parametrize("name", CASES)
def test_our_own_engine_and_the_stored_outputs_are_right(name):
    assert lockstep.check(BUGS / name, runtime="lockstep").verdict == "ok"
    assert lockstep.check(BUGS / name, outputs=BUGS / name).verdict == "ok"


@needs_published
@pytest.mark.parametrize("runtime", ["onnxruntime", "lockstep"])
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model_is_cleared_on_generated_inputs(name, runtime):
    report = lockstep.check(faults.PUBLISHED / name / "model.onnx", runtime=runtime)
    # The next test confirms that ONNX Runtime's MatMulInteger is really wrong.
    others = [f for f in report.findings if runtime == "lockstep" or f.details[0].op_type != "MatMulInteger"]
    assert not others, str(report)


@needs_published
@needs_old_peers
def test_saturation_is_found_in_a_published_model(tmp_path):
    if not has_avx2_without_vnni():
        pytest.skip("it shows only on AVX2 without VNNI")
    path = faults.PUBLISHED / "digits-dynamic-int8" / "model.onnx"
    report = lockstep.check(path, runtime=f"onnxruntime@{OLD_PYTHON}", reproducer=tmp_path)
    assert summary(report)[0] == ("wrong", "kernel", ["/fc1/MatMul_quant"])

    small = report.findings[0].reproducer
    model = onnx.load(Path(small.folder) / "model.onnx")
    values = small.inputs | {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    a, b, a_zero, b_zero = (values[name].astype("int64") for name in model.graph.node[0].input)
    assert ((a - a_zero) @ (b - b_zero)).tolist() == small.outputs[0].tolist()


@needs_published
@needs_old_peers
def test_the_reference_evaluators_batch_norm_is_found_in_a_published_model():
    report = lockstep.check(faults.PUBLISHED / "ultraface-rfb-320" / "model.onnx", runtime=f"reference@{OLD_PYTHON}")
    assert {(f.verdict, f.cause, f.details[0].op_type) for f in report.findings} == {
        ("wrong", "kernel", "BatchNormalization")
    }
