"""Finding a saved Paddle model's files, which needs no Paddle."""

import onnx
import pytest

import lockstep
from graphs import parse
from lockstep._cli.main import main
from lockstep._model.paddle.models import find_files
from lockstep._process import interpreters

PIR = '{"base_code": {"magic": "pir"}}'


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("old/m.pdmodel", "old/m.pdiparams", "both/m.pdmodel", "v1/__model__", "v1/__params__", "x.pdiparams"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for name, text in {"both/m.json": PIR, "old/inputs.json": "{}", "a.json": PIR, "b.json": PIR}.items():
        (tmp_path / name).write_text(text)


@pytest.mark.parametrize(
    ("paths", "found"),
    [
        *(
            ([path], ["old/m.pdmodel", "old/m.pdiparams"])
            for path in ("old", "old/m", "old/m.pdmodel", "old/m.pdiparams")
        ),
        (["x.pdiparams", "a.json"], ["a.json", "x.pdiparams"]),
        (["both"], ["both/m.json"]),
        (["v1"], ["v1/__model__", "v1/__params__"]),
        (["old/inputs.json"], []),
        (["nothing"], []),
    ],
)
def test_files_are_found(files, paths, found):
    assert find_files(paths) == found


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["."], "several Paddle models"),
        (["a.json", "b.json"], "one program and its parameters"),
        (["x.pdiparams"], "only parameters"),
        (["a.json", "y.pdiparams"], "cannot read y.pdiparams"),
    ],
)
def test_unclear_sources_are_refused(files, paths, message):
    with pytest.raises(lockstep.LockstepError, match=message):
        find_files(paths)


def test_without_paddle_the_error_says_what_to_install(files, monkeypatch):
    monkeypatch.setattr(interpreters, "of_framework", lambda name: None)
    with pytest.raises(lockstep.LockstepError, match=r"install onnx-lockstep\[paddle\], or set LOCKSTEP_PADDLE_PYTHON"):
        lockstep.convert("old", "out.onnx")
    for load in (lockstep.Evaluator, lockstep.check, lambda path: lockstep.diff(path, path)):
        with pytest.raises(lockstep.LockstepError, match="is a Paddle model, which takes paddle2onnx"):
            load("old/m")


@pytest.mark.parametrize("model", ["old", "old/m", "old/m.pdmodel"])
def test_no_output_takes_the_place_of_the_parameters(files, model, capsys):
    assert main(["run", model, "--output", "old/m.pdiparams"]) == 2
    assert "an input, which would be lost" in capsys.readouterr().err


def test_a_folder_that_holds_an_onnx_model_too_stands_for_that(files):
    onnx.save(parse("(float x) => (float y) { y = Neg(x) }"), "old/model.onnx")
    assert lockstep.Evaluator("old").output_names == ["y"]
