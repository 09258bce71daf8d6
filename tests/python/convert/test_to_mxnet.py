"""ONNX to MXNet and back. tests/acceptance runs the same models on real MXNet."""

import json
from pathlib import Path

import pytest

import lockstep
from convert import onnx_models
from convert.mxnet_models import CASES, DATA, MODELS, ONE_WAY, REFUSED, assert_matches, recorded
from convert.onnx_models import ROWS, feeds_for, model


@pytest.fixture(autouse=True)
def in_an_empty_folder_without_mxnet(monkeypatch, tmp_path):
    monkeypatch.delenv("LOCKSTEP_MXNET_PYTHON", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_the_same(name):
    conversion = lockstep.convert(MODELS[name], "net", to="mxnet", inputs=feeds_for(MODELS[name]))
    assert conversion.verdict == "ok", str(conversion)
    assert "the mxnet model converted back to ONNX" in str(conversion)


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
        (model("uint32[2] X", "Y = Identity(X)"), "the input 'X': MXNet has no tensors of uint32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_mxnet_lacks_is_refused(proto, message):
    with pytest.raises(lockstep.UnsupportedError, match=message):
        lockstep.convert(proto, "net", to="mxnet")
    assert not list(Path().iterdir())
