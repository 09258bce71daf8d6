"""Runs that differ from each other, and one thread as the workaround."""

import importlib.util

import numpy as np
import onnxruntime
import pytest

import lockstep
from graphs import normal, parse
from lockstep.runtimes import resolve

MODEL = parse("(float[2,8] x) => (float[2,8] y) { y = Tanh (x) }")
FEEDS = {"x": normal(2, 8)}


def check(runtime, **options):
    report = lockstep.check(MODEL, FEEDS, runtime, options=options)
    assert (report.verdict, report.findings[0].kind) == ("wrong", "runs-differ")
    assert "differ from each other" in str(report).splitlines()[0]
    return report


@pytest.mark.parametrize("way", ["worker", "name in this process", "class"])
def test_one_thread_is_the_workaround_where_it_helps(faults, way):
    if way == "name in this process":
        report = check(resolve("racy", options={"threads": "4"}, isolate=False))
    else:
        report = check("racy" if way == "worker" else faults.Racy, threads="4")
    assert report.to_dict()["workaround"]["options"] == {"threads": "1"}
    assert str(report).endswith("Workaround, tried on this model:\n  load(model_path, threads=1)")


@pytest.mark.parametrize(
    ("variant", "words"),
    [
        ("always", "threads=1 was tried, and the runs still differ"),
        ("wrong", "threads=1 was tried. The runs then agree, but the verdict is wrong"),
        ("fixed", "no option threads=1 to try"),
    ],
)
def test_it_is_no_workaround_where_it_does_not(faults, variant, words):
    report = check(f"racy:{variant}")
    assert report.workaround is None and words in str(report)


def test_onnxruntimes_code_loads_a_session_with_one_thread_and_the_users_options():
    with resolve("onnxruntime", options={"threads": 3, "intra_op_num_threads": 4, "level": "basic"}) as runtime:
        with runtime.with_options({"threads": "1"}) as single:
            scope = {"onnxruntime": onnxruntime, "model_path": MODEL.SerializeToString()}
            exec(single.workaround(None, []), scope)
        assert "intra_op_num_threads = 4" in runtime.workaround(None, [])
    options = scope["session"].get_session_options()
    assert options.intra_op_num_threads == 1
    assert options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC


@pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="openvino is not installed")
def test_openvinos_code_compiles_a_model_for_one_thread(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL.SerializeToString())
    single = resolve("openvino", options={"precision": "f32"}, isolate=False).with_options({"threads": "1"})
    from lockstep.runtimes.adapters.openvino import openvino  # Imported with its usage reporting off.

    scope = {"openvino": openvino, "model_path": tmp_path / "model.onnx"}
    exec(single.workaround(None, []), scope)
    assert scope["compiled"].get_property("INFERENCE_NUM_THREADS") == 1
    np.testing.assert_allclose(scope["compiled"](FEEDS)[0], np.tanh(FEEDS["x"]), atol=1e-6)
