"""Both directions, the runtime and the backend, against real MXNet."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import lockstep
from convert.mxnet_models import CASES, DATA, DETOURS, MODELS, assert_matches, recorded, symbol, write
from convert.onnx_models import ROWS, feeds_for, model
from faults import PUBLISHED
from graphs import needs_published
from lockstep._convert.checks import Checker
from lockstep._inputs.sampling import Sampling
from lockstep._model.loading import to_model
from lockstep.backend import mxnet as backend

PYTHON = os.environ.get("LOCKSTEP_MXNET_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="LOCKSTEP_MXNET_PYTHON names no interpreter; see docs/mxnet.md")

# With the size of the image. The dense layers of AlexNet and VGG grow with it.
ZOO = {
    "alexnet": 99,
    "densenet121": 224,
    "inceptionv3": 299,
    "mobilenet0.5": 128,
    "mobilenetv2_0.5": 128,
    "resnet18_v1": 96,
    "resnet18_v2": 96,
    "squeezenet1.0": 224,
    "squeezenet1.1": 224,
    "vgg11_bn": 32,
}


def assert_matches_both_ways(source, feeds, folder):
    there = lockstep.convert(source, folder / "model.onnx", inputs=feeds)
    back = lockstep.convert(folder / "model.onnx", folder / "back", to="mxnet", inputs=feeds)
    for conversion in (there, back):
        assert conversion.verdict == "ok", str(conversion)
        assert "Compared with real mxnet" in str(conversion)
    assert there.to_proto().graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    return there.model


@needs_published
@pytest.mark.parametrize("source", sorted(PUBLISHED.with_name("mxnet").glob("*")), ids=lambda path: path.name)
def test_a_published_model_matches_both_ways(source, tmp_path):
    rng = np.random.default_rng(0)
    inputs = json.loads((source / "inputs.json").read_text())
    feeds = {name: rng.uniform(x["low"], x["high"], x["shape"]).astype(x["dtype"]) for name, x in inputs.items()}
    assert_matches_both_ways(source, feeds, tmp_path)


@pytest.mark.parametrize("name", ZOO)
def test_a_zoo_model_matches_both_ways(name, tmp_path):
    subprocess.run([PYTHON, Path(__file__).with_name("mxnet_zoo.py"), name, str(ZOO[name]), tmp_path], check=True)
    feeds = dict(np.load(tmp_path / "inputs.npz"))
    converted = assert_matches_both_ways(tmp_path / "model-symbol.json", feeds, tmp_path)
    want = np.load(tmp_path / "expected.npz")["arr_0"]
    np.testing.assert_allclose(lockstep.Evaluator(converted).run(None, feeds)[0], want, atol=1e-4 * abs(want).max())


def test_the_recorded_cases_are_what_mxnet_computes(tmp_path):
    subprocess.run([PYTHON, DATA / "record.py", tmp_path], check=True, capture_output=True)
    for name in CASES:
        assert_matches(np.load(tmp_path / name / "expected.npz").values(), recorded(name)[1])


@pytest.mark.parametrize("name", MODELS)
def test_the_backend_runs_what_is_written(name):
    proto, feeds = MODELS[name], feeds_for(MODELS[name])
    want = dict(
        zip((output.name for output in proto.graph.output), lockstep.backend.run_model(proto, feeds), strict=True)
    )
    assert_matches(backend.prepare(proto).run(feeds), want)


@pytest.mark.parametrize("name", DETOURS)
def test_mxnet_runs_the_detours_around_what_it_lacks(name, tmp_path):
    conversion = lockstep.convert(DETOURS[name], tmp_path, to="mxnet", inputs=feeds_for(DETOURS[name]))
    assert conversion.verdict == "ok", str(conversion)
    assert "Compared with real mxnet" in str(conversion)


@pytest.mark.parametrize(("written", "verdict"), [(True, "wrong"), (False, "unchecked")])
def test_mxnet_must_run_what_was_written(written, verdict, tmp_path):
    path = write(tmp_path, symbol(("Pooling", "Y", "X", {"kernel": "(2, 2)"})))
    checker = Checker(
        to_model(model("uint8[1,1,4,4] X", "Y = MaxPool<kernel_shape=[2,2]>(X)")), None, {}, {}, Sampling()
    )
    checker.with_framework("mxnet", [str(path)], written=written)
    checks = checker.finish()
    assert checks.verdict == verdict
    assert "floating point types" in "".join(checks.lines())


def test_a_modulated_deformable_convolution_matches(tmp_path):
    settings = {"kernel": "(3, 2)", "stride": "(2, 1)", "pad": "(1, 0)", "dilate": "(1, 2)", "num_filter": "2"}
    settings |= {"num_group": "2", "num_deformable_group": "2"}
    path = write(tmp_path, symbol(("_contrib_ModulatedDeformableConvolution", "y", "x offset mask w b", settings)))
    shapes = {"x": [2, 4, 5, 6], "offset": [2, 24, 3, 4], "mask": [2, 12, 3, 4], "w": [2, 2, 3, 2], "b": [2]}
    assert lockstep.convert(path, shapes=shapes, opset=19).verdict == "ok"
    with pytest.raises(lockstep.UnsupportedError, match="--opset 19"):
        lockstep.convert(path, shapes=shapes)


def test_an_integer_division_by_zero_does_not_end_mxnet(tmp_path):
    proto = model("int64[3] X, int64[3] Z", "A = Div(X, Z) B = Mod(X, Z) Y = Add(A, B)")
    conversion = lockstep.convert(proto, tmp_path, to="mxnet", inputs=[np.int64([4, 5, -7]), np.int64([2, 0, 3])])
    assert conversion.verdict == "ok", str(conversion)


def test_ignored_regions_are_zeros_in_the_comparison(tmp_path):
    path = write(
        tmp_path, symbol(("_contrib_ROIAlign", "y", "x rois", {"pooled_size": "(2, 2)", "spatial_scale": "1"}))
    )
    feeds = {"x": np.ones((1, 3, 4, 4), np.float32), "rois": np.float32([[0, 0, 0, 2, 2], [-1, -1, -1, -1, -1]])}
    assert lockstep.convert(path, inputs=feeds).verdict == "ok"


def test_the_backend_runs_a_node_whose_shape_is_fed():
    x = np.arange(6, dtype=np.float32)
    node = onnx.helper.make_node("Reshape", ["x", "shape"], ["y"])
    assert backend.run_node(node, [x, np.int64([2, -1])]).y.tolist() == [[0, 1, 2], [3, 4, 5]]
    prepared = backend.prepare(model("float[6] X, int64[2] S", "Y = Reshape(X, S)"))
    assert [prepared.run([x, np.int64(shape)])[0].shape for shape in ([1, 6], [3, 2])] == [(1, 6), (3, 2)]


X = np.arange(12, dtype=np.float32).reshape(1, 3, 2, 2) - 2.5
W = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)


@pytest.mark.parametrize("options", [{}, {"opset_version": 1}])
@pytest.mark.parametrize(
    ("op", "attributes", "inputs", "expected"),
    [
        ("Upsample", {"height_scale": 2, "width_scale": 2}, [X], X.repeat(2, 2).repeat(2, 3)),
        ("Upsample", {"height_scale": 1.0, "width_scale": 3.0, "mode": "nearest"}, [X], X.repeat(3, 3)),
        ("Cast", {"to": "INT32"}, [X], X.astype(np.int32)),
        ("Cast", {"to": "float64"}, [X], X.astype(np.float64)),
        ("FC", {}, [X, W, np.float32([1, 2])], X.reshape(1, 12) @ W.reshape(2, 12).T + np.float32([1, 2])),
        ("FC", {"axis": 3, "axis_w": 3}, [X, W.astype(np.int64)], X @ W.reshape(12, 2).T),
        ("Conv", {}, [W[:1].astype(np.int64), np.ones((1, 3, 2, 2))], np.float32([[[[66]]]])),
    ],
)
def test_the_backend_runs_the_nodes_of_its_time(op, attributes, inputs, expected, options):
    node = onnx.helper.make_node(op, ["x", "W", "b"][: len(inputs)], ["y"], **attributes)
    np.testing.assert_array_equal(backend.run_node(node, inputs, **options).y, expected, strict=True)


def test_the_backend_says_what_it_cannot_do():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA")
    proto = model(ROWS, "Y = Hardmax(X)")
    assert not backend.is_compatible(proto)
    with pytest.raises(lockstep.UnsupportedError, match="Hardmax"):
        backend.run_model(proto, feeds_for(proto))


def test_gluon_loads_what_is_written(tmp_path):
    files = lockstep.convert(MODELS["batch norm"], tmp_path, to="mxnet", check=False).files
    script = "import sys, mxnet as mx; n = mx.gluon.SymbolBlock.imports(sys.argv[1], 'X', sys.argv[2]); "
    script += "print(n(mx.nd.ones((5, 4, 7, 6))).shape)"
    assert subprocess.check_output([PYTHON, "-c", script, *files], text=True).strip() == "(5, 4, 7, 6)"


def test_mxnet_is_a_runtime_from_another_environment(monkeypatch):
    monkeypatch.delenv("LOCKSTEP_MXNET_PYTHON")
    for name in ("conv", "view", "attention"):
        assert lockstep.check(MODELS[name], feeds_for(MODELS[name]), runtime=f"mxnet@{PYTHON}").verdict == "ok"
    report = lockstep.check(model("float[2,3] X", "Y = Hardmax(X)"), runtime=f"mxnet@{PYTHON}")
    assert report.verdict == "failed"
    assert "Lockstep cannot convert" in str(report)
