"""ONNX to MXNet and back. tests/acceptance runs the same models on real MXNet."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import lockstep
from convert import onnx_models
from convert.mxnet_models import CASES, DATA, DETOURS, MODELS, ONE_WAY, REFUSED, assert_matches, recorded
from convert.onnx_models import ROWS, feeds_for, model


@pytest.fixture(autouse=True)
def in_an_empty_folder_without_mxnet(monkeypatch, tmp_path):
    monkeypatch.delenv("LOCKSTEP_MXNET_PYTHON", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", MODELS | DETOURS)
def test_a_model_comes_back_the_same(name):
    proto = (MODELS | DETOURS)[name]
    conversion = lockstep.convert(proto, "net", to="mxnet", inputs=feeds_for(proto))
    assert conversion.verdict == "ok", str(conversion)
    assert "the mxnet model converted back to ONNX" in str(conversion)


def test_bytes_are_pooled_as_floats():
    files = lockstep.convert(DETOURS["max pool of bytes"], "net", to="mxnet", check=False).files
    nodes = json.loads(Path(files[0]).read_text())["nodes"]
    assert [node["attrs"].get("dtype", node["op"]) for node in nodes] == ["null", "float32", "Pad", "Pooling", "uint8"]


def test_a_python_without_the_framework_leaves_the_check_incomplete(monkeypatch):
    monkeypatch.setenv("LOCKSTEP_MXNET_PYTHON", sys.executable)
    conversion = lockstep.convert(model(ROWS, "Y = Relu(X)"), "net", to="mxnet")
    assert conversion.verdict == "incomplete"
    assert "real mxnet, which does not start" in str(conversion)


def test_a_round_trip_does_not_vouch_for_the_way_to_onnx():
    source = DATA / "lookups"
    conversion = lockstep.convert(source, "net", to="mxnet")
    assert conversion.verdict == "unchecked"
    assert "Nothing checks the way from mxnet to ONNX" in str(conversion)
    assert lockstep.convert(source, "net", to="mxnet", expected=source / "expected.npz").verdict == "ok"


@pytest.mark.parametrize("name", [name for name in CASES if name not in ONE_WAY])
def test_a_recorded_case_survives_a_round_trip(name):
    feeds, expected = recorded(name)
    there = lockstep.convert(DATA / name, "net", to="mxnet", inputs=feeds, dynamic_batch=False, check=False)
    back = lockstep.convert(there.files, inputs=feeds, check=False).model
    assert back.output_names == list(expected)
    assert_matches(lockstep.Evaluator(back).run(None, feeds), expected)


@pytest.mark.parametrize(
    ("output", "files"),
    [
        ("net", ["net-symbol.json", "net-0000.params"]),
        ("out/", ["out/model-symbol.json", "out/model-0000.params"]),
        ("net-symbol.json", ["net-symbol.json", "net-0000.params"]),
        ("net-0012.params", ["net-symbol.json", "net-0012.params"]),
    ],
)
def test_the_output_names_both_files(output, files):
    assert lockstep.convert(MODELS["batch norm"], output, to="mxnet", check=False).files == files
    assert b"aux:M" in Path(files[1]).read_bytes()
    assert [node["name"] for node in json.loads(Path(files[0]).read_text())["nodes"]] == [*"XSBMVY"]


@pytest.mark.parametrize(
    ("proto", "message"),
    [
        *((onnx_models.MODELS[name], message) for name, message in REFUSED.items()),
        (model(ROWS, "A = Hardmax(X) B = Hardmax(A) Y = Trilu(B)"), "Hardmax: 2 nodes, such as 'A'\nTrilu: 1 node"),
        (model(ROWS, "Y = ArgMax<select_last_index=1>(X)"), "select_last_index=1 cannot be converted"),
        (model("float[3] X", "Y = Pad(X, P)", P=[-4, 1]), "no empty tensors"),
        (model("float[3] X", 'Y = Pad<mode="reflect">(X, P)', P=[-1, 2]), "too wide to reflect a size of 2"),
        (model("double[1,3,2,2] X", "Y = LRN<size=3>(X)"), "only images of float32"),
        (model("uint8[1,1,2,2] X", 'Y = Resize<mode="linear">(X, , S)', S=np.float32([1, 1, 2, 2])), "only floats"),
        (model("float[2,2,2,2,2,2,2] X", "Y = Transpose(X)"), "at most 6 axes"),
        (model("uint32[2] X", "Y = Identity(X)"), "the input 'X': MXNet has no tensors of uint32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_mxnet_lacks_is_refused(proto, message):
    with pytest.raises(lockstep.UnsupportedError, match=message):
        lockstep.convert(proto, "net", to="mxnet")
    assert not list(Path().iterdir())
