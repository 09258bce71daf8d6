import io
import unittest
import zipfile

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx.parser import parse_graph, parse_model

import lockstep
from lockstep import LockstepError, backend

X = np.array([1, -2], np.float32)
MODEL = parse_model("""<ir_version: 3, opset_import: ["" : 9]>
    g (float[2] W, float[2] X) => (float[2] Y, float[2] Z) <float[2] W = {10, 20}> {Y = Add(X, W)  Z = Neg(X)}""")
MODEL.graph.node[1].output[0] = MODEL.graph.output[1].name = "0"  # No identifier, as early exporters named them.


@pytest.mark.parametrize("inputs", [X, [X], (X,), {"X": X}, [np.float32([10, 20]), X]])
def test_inputs_in_any_form_and_outputs_by_position_or_name(inputs):
    outputs = lockstep.backend.prepare(MODEL).run(inputs)
    assert_array_equal([outputs.Y, outputs["Y"], outputs[0]], [[11, 18]] * 3)
    assert_array_equal([outputs["0"], outputs[1]], [-X] * 2)


def test_bad_inputs_are_named():
    with pytest.raises(LockstepError, match=r"expected 1 input \('X'\), but got 3"):
        backend.run_model(MODEL, [X] * 3)
    with pytest.raises(LockstepError, match="has no input 'x'"):
        backend.run_model(MODEL, {"x": X})


def test_only_the_cpu_is_supported():
    assert [backend.supports_device(d) for d in ("CPU", "CPU:0", "CUDA", "CUDA:1", "TPU")] == [True] * 2 + [False] * 3
    assert not backend.is_compatible(MODEL, "CUDA")
    with pytest.raises(LockstepError, match="CPU only, not on the device 'CUDA:0'"):
        backend.run_node(MODEL.graph.node[1], [X], "CUDA:0")


def test_a_model_with_an_unknown_operator_is_not_compatible():
    assert backend.is_compatible(MODEL)
    assert not backend.is_compatible(parse_model('<ir_version: 8, opset_import: ["a" : 1]> g (x) => (y) {y = a.B(x)}'))


@pytest.mark.parametrize(
    ("node", "inputs", "options", "expected"),
    [
        (helper.make_node("Add", ["x", "x"], ["y"]), [X.astype(np.int8)] * 2, {}, np.int8([2, -4])),
        (helper.make_node("Add", ["x", "x"], ["y"]), X, {}, 2 * X),
        (helper.make_node("Clip", ["x", "", "top"], ["y"]), [X, np.float32(0)], {}, np.float32([0, -2])),
        (helper.make_node("Clip", ["x", "", "top"], ["y"]), [X, None, np.float32(0)], {}, np.float32([0, -2])),
        (helper.make_node("Clip", ["x"], ["y"], min=0.0), {"x": X}, {}, np.float32([1, 0])),
        (helper.make_node("Dropout", ["x"], ["y", ""]), [X], {}, X),
        (helper.make_node("Binarizer", ["x"], ["y"], domain="ai.onnx.ml"), [X], {}, np.float32([1, 0])),
        (helper.make_node("Softmax", ["x"], ["y"]), [np.zeros((1, 2, 2))], {}, np.full((1, 2, 2), 0.5)),
        (
            helper.make_node("Softmax", ["x"], ["y"]),
            [np.zeros((1, 2, 2))],
            {"opset_version": 11},
            np.full((1, 2, 2), 0.25),
        ),
    ],
)
def test_run_node(node, inputs, options, expected):
    (got,) = backend.run_node(node, inputs, **options)
    assert_array_equal(got, expected, strict=True)


def test_a_nodes_subgraphs_may_read_further_inputs():
    branch = parse_graph("b () => (r) {r = Neg(x)}")
    node = helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    assert_array_equal(backend.run_node(node, {"c": np.array(True), "x": X}).y, -X)


def test_a_zip_archive_as_a_path_or_an_open_file(tmp_path):
    model, file = onnx.ModelProto.FromString(MODEL.SerializeToString()), io.BytesIO()
    model.graph.initializer[0].ClearField("float_data")
    model.graph.initializer[0].raw_data = b"__EXTERNAL"
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MODEL_PROTO", model.SerializeToString())
        archive.writestr("W", X.tobytes())
    (tmp_path / "model.zip").write_bytes(file.getvalue())
    for source in (file, tmp_path / "model.zip"):
        assert_array_equal(backend.prepare_zip_archive(source).run(X).Y, 2 * X)


def test_onnxs_own_runner_takes_the_module_as_a_backend(monkeypatch):
    def simple_only(kind):
        return load_model_tests(kind=kind) if kind == "simple" else []

    monkeypatch.setattr("onnx.backend.test.runner.load_model_tests", simple_only)
    result = unittest.TestResult()
    Runner(backend, __name__).test_suite.run(result)
    assert result.wasSuccessful(), result.errors + result.failures
    assert result.testsRun - len(result.skipped) >= 20


def test_the_mxnet_backend_makes_a_graph_of_a_node():
    x, w = np.ones((2, 3), np.float32), np.ones((4, 3), np.float32)
    node = helper.make_node("FC", ["x", "W"], ["y"])
    graph = backend.mxnet.make_graph(node, [x, w])
    assert (list(graph.node), [weight.name for weight in graph.initializer]) == ([node], ["W"])
    shapes = {"x": [2, 3], "W": [4, 3], "y": [2, 4]}
    assert [*graph.input, *graph.output] == [helper.make_tensor_value_info(n, 1, shape) for n, shape in shapes.items()]
    graph = backend.mxnet.MXNetBackend.make_graph(helper.make_node("Add", ["x", "x"], ["y"]), [np.int32([1, 2])] * 2)
    onnx.checker.check_graph(graph)
    assert_array_equal(backend.run_model(helper.make_model(graph), [np.int32([1, 2])]).y, [2, 4])
