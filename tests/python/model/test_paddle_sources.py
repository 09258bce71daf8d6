"""Finding a saved Paddle model's files, which needs no Paddle."""

import pytest

import lockstep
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
