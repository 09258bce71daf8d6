"""`lockstep convert` on saved Paddle models."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import lockstep
from lockstep._cli.main import main

pytest.importorskip("paddle2onnx", reason="needs the paddle extra")

import paddle

from lockstep._model.paddle.saving import saving_as

PUBLISHED = Path(__file__).resolve().parents[4] / "shared" / "published" / "paddle"


def save(layer, prefix, program_format="pir"):
    with saving_as(program_format):
        paddle.jit.save(layer, str(prefix), [paddle.static.InputSpec([None, 2, 6, 6], name="image")])
    return prefix


def input_sizes(path):
    return [dim.dim_value or None for dim in onnx.load(path).graph.input[0].type.tensor_type.shape.dim]


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("mtcnn-pnet", [None, 3, 61, 81]),  # It squeezes its last two axes only where they are 1.
        ("mtcnn-rnet", [None, 3, 24, 24]),
        ("ppocr-v2-cls", [None, 3, 48, 192]),  # It declares 32 by 100.
        ("ppocr-v3-det", [None, 3, None, None]),
    ],
)
def test_published_models(name, sizes, tmp_path, capsys):
    if not PUBLISHED.is_dir():
        pytest.skip(f"{PUBLISHED} is absent")
    shape = json.loads((PUBLISHED / name / "inputs.json").read_text())["x"]["shape"]
    output = str(tmp_path / "model.onnx")
    assert (
        main(["convert", str(PUBLISHED / name), "--output", output, "--shape", f"x={'x'.join(map(str, shape))}"]) == 0
    )
    text = capsys.readouterr().out
    assert text.startswith("OK") and "Compared with real paddle" in text
    assert input_sizes(output) == sizes
    assert lockstep.check(output, shapes={"x": shape}).verdict == "ok"


def test_a_pir_model_at_another_size_and_opset(tmp_path):
    prefix = save(paddle.nn.Conv2D(2, 3, 3), tmp_path / "conv")
    image = np.random.default_rng(0).random((2, 2, 8, 9), np.float32)
    conversion = lockstep.convert(
        prefix, tmp_path / "conv.onnx", opset=14, inputs={"image": image}, dynamic_batch=False
    )
    assert conversion.verdict == "ok", str(conversion)
    assert input_sizes(tmp_path / "conv.onnx") == [2, 2, 8, 9]
    assert conversion.to_proto().opset_import[0].version == 14


@pytest.mark.parametrize("program_format", ["pir", "pdmodel"])
def test_a_wrong_export_is_caught(program_format, tmp_path, capsys):
    # paddle2onnx translates it as the exact GELU.
    save(paddle.nn.GELU(approximate=True), tmp_path / "gelu", program_format)
    assert main(["convert", str(tmp_path), "--output", str(tmp_path / "out.onnx")]) == 1
    assert capsys.readouterr().out.startswith("WRONG")


@pytest.mark.parametrize(
    ("program_format", "suffix"),
    [("pir", ".json"), ("pir", ".pdiparams"), ("pdmodel", ".pdmodel"), ("pdmodel", ".pdiparams")],
)
def test_a_truncated_file_is_an_error(program_format, suffix, tmp_path):
    damaged = save(paddle.nn.Conv2D(2, 3, 3), tmp_path / "conv", program_format).with_suffix(suffix)
    damaged.write_bytes(damaged.read_bytes()[:100])
    with pytest.raises(lockstep.LockstepError, match=r"cannot convert .*conv"):
        lockstep.convert(tmp_path, tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("program_format", ["pir", "pdmodel"])
def test_missing_parameters_are_an_error(program_format, tmp_path):
    save(paddle.nn.Conv2D(2, 3, 3), tmp_path / "conv", program_format).with_suffix(".pdiparams").unlink()
    with pytest.raises(lockstep.LockstepError, match="no parameters"):
        lockstep.convert(tmp_path, tmp_path / "out.onnx")


def test_the_files_may_have_any_names_and_order(tmp_path):
    prefix = save(paddle.nn.Conv2D(2, 3, 3), tmp_path / "conv", "pdmodel")
    weights = shutil.move(prefix.with_suffix(".pdiparams"), tmp_path / "weights.pdiparams")
    assert lockstep.convert([weights, prefix.with_suffix(".pdmodel")]).verdict == "ok"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shapes": {"x": [1]}}, "no input 'x'; it has image"),
        ({"shapes": {"image": [1, 2]}}, "the rank 4, not 2"),
        ({"types": {"image": "int32"}}, "another type"),
    ],
)
def test_inputs_that_the_program_lacks(arguments, message, tmp_path):
    with pytest.raises(lockstep.LockstepError, match=message):
        lockstep.convert(save(paddle.nn.ReLU(), tmp_path / "relu"), **arguments)


@pytest.mark.parametrize("program_format", ["pir", "pdmodel"])
def test_run_check_and_diff_take_a_saved_model(program_format, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layer, image = paddle.nn.Conv2D(2, 3, 3), np.random.default_rng(0).random((2, 2, 6, 6))
    save(layer, tmp_path / "a" / "model", program_format)
    save(paddle.nn.Conv2D(2, 3, 3), tmp_path / "b" / "model", program_format)
    np.savez("x.npz", image=image)
    assert main(["run", "a", "--inputs", "x.npz", "--output", "y.npz"]) == 0
    (y,) = np.load("y.npz").values()
    np.testing.assert_allclose(y, layer(paddle.to_tensor(image, "float32")).numpy(), atol=1e-5)
    assert main(["check", "a/model", "--shape", "image=3x2x6x6"]) == 0
    lockstep.convert("a", "a.onnx", check=False)
    assert [main(["diff", *pair]) for pair in (("a", "a.onnx"), ("a.onnx", "a/model.pdiparams"), ("a", "b"))] == [
        0,
        0,
        1,
    ]
