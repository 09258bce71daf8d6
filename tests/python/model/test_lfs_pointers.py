"""A repository that was cloned without Git LFS has pointers in place of its large files."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import lockstep
from convert.onnx_models import ROWS, model
from lockstep._cli import main as cli

DATA = Path(__file__).parents[2] / "data"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1000\n"
MXNET = ("mxnet/layers", "model-symbol.json", "model-0000.params")
CAFFE2 = ("caffe2/fc-axis", "predict_net.pb", "init_net.pb")


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def assert_named(arguments, names, capsys):
    assert cli.main(arguments) == 2
    message = capsys.readouterr().err
    assert "is a Git LFS pointer" in message
    assert any(name in message for name in names)


@pytest.mark.parametrize("pointers", [slice(0, 1), slice(1, 2), slice(0, 2)], ids=["graph", "weights", "both"])
@pytest.mark.parametrize("source", [MXNET, CAFFE2], ids=["mxnet", "caffe2"])
def test_either_file_of_a_model_however_it_is_named(source, pointers, capsys):
    folder, *files = source
    shutil.copytree(DATA / folder, ".", dirs_exist_ok=True)
    for name in files[pointers]:
        Path(name).write_bytes(POINTER)
    for paths in (["."], files[:1], files):
        assert_named(["convert", *paths, "--inputs", "inputs.npz", "--output", "m.onnx"], files[pointers], capsys)
    assert_named(["run", "."], files[pointers], capsys)


def test_a_pointer_that_the_model_does_not_need_is_left_alone():
    shutil.copytree(DATA / MXNET[0], ".", dirs_exist_ok=True)
    Path("older-0001.params").write_bytes(POINTER)
    assert lockstep.convert(".", check=False).model.output_names == list(np.load("expected.npz"))


@pytest.mark.parametrize(("program", "pointer"), [("m.json", "m.json"), ("m.pdmodel", "m.pdiparams")])
def test_a_paddle_model(program, pointer, capsys):
    for name in (program, "m.pdiparams"):
        Path(name).write_bytes(POINTER if name == pointer else b"\n\0")
    assert_named(["convert", ".", "--output", "m.onnx"], [pointer], capsys)


def test_external_data(capsys):
    proto = model(ROWS, "Y = Add(X, W)", W=(4,))
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    Path("weights.bin").write_bytes(POINTER)  # It is longer than the weights, so it would pass for them.
    assert_named(["run", "m.onnx"], ["weights.bin"], capsys)


@pytest.mark.parametrize("name", ["x.npz", "x.npy", "x.pb", "x.csv", "x.json", "x.png"])
def test_inputs(name, capsys):
    onnx.save(model(ROWS, "Y = Relu(X)"), "m.onnx")
    Path(name).write_bytes(POINTER)
    assert_named(["run", "m.onnx", "--inputs", name], [name], capsys)


def test_a_test_case(capsys):
    lockstep.cases.export_as_test_case(
        model(ROWS, "Y = Relu(X)").SerializeToString(), [np.ones((1, 4), np.float32)], [], "case", "."
    )
    (path,) = Path().glob("*/test_data_set_0/input_0.pb")
    path.write_bytes(POINTER)
    assert_named(["run", str(path.parents[1])], ["input_0.pb"], capsys)
