"""Where Caffe2's two commands read and write, on the command line and through click."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import lockstep
from convert.caffe2_nets import assert_same
from convert.onnx_models import MATRIX, model
from lockstep._cli import old_converters
from lockstep.compat import caffe2

INFO = ["--value-info", '{"X": [1, [2, 2]]}']
TO_CAFFE2 = ["model.onnx", "-o", "net.pb", "--init-net-output", "init.pb"]
TO_ONNX = ["net.pb", "--caffe2-init-net", "init.pb", *INFO]


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(monkeypatch, tmp_path):
    monkeypatch.delenv("LOCKSTEP_CAFFE2_PYTHON", raising=False)
    monkeypatch.chdir(tmp_path)
    onnx.save(model("float[2,2] X", "Y = Mul(X, W)", W=MATRIX), "model.onnx")


@pytest.fixture(params=["argparse", "click"])
def run(request):
    """Gives a command's exit code."""
    if request.param == "argparse":
        return lambda command, flags: getattr(old_converters, command)(flags)
    return lambda command, flags: CliRunner().invoke(getattr(caffe2, command), flags, catch_exceptions=False).exit_code


def assert_is_the_model(data):
    evaluator = lockstep.Evaluator(onnx.load_from_string(data))
    assert_same(evaluator.run(None, {"X": MATRIX}), [np.square(MATRIX)])


@pytest.mark.parametrize("old", [b"", b"longer than any of the three" * 100])
def test_an_open_handle_reads_the_result(run, old):
    for name in ("net.pb", "init.pb", "back"):
        Path(name).write_bytes(old)
    with open("net.pb", "rb") as net, open("init.pb", "rb") as init, open("back", "rb") as back:
        assert run("onnx_to_caffe2", TO_CAFFE2) == run("caffe2_to_onnx", [*TO_ONNX, "-o", "back"]) == 0
        assert (net.read(), init.read()) == (Path("net.pb").read_bytes(), Path("init.pb").read_bytes())
        assert_is_the_model(back.read())
    assert sorted(os.listdir()) == ["back", "init.pb", "model.onnx", "net.pb"]


def test_a_conversion_that_fails_leaves_the_old_contents(run):
    Path("net.pb").write_bytes(b"old")
    onnx.save(model("float[2,2] X", "Y = Hardmax(X)"), "model.onnx")
    assert run("onnx_to_caffe2", TO_CAFFE2) == 2
    assert Path("net.pb").read_bytes() == b"old"
    assert not Path("init.pb").exists()


def test_so_does_a_disk_with_room_for_one_net(run, monkeypatch):
    def allocate(descriptor, *span):
        if os.path.samestat(os.fstat(descriptor), os.stat("init.pb")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor, *span)

    real = os.posix_fallocate
    monkeypatch.setattr(os, "posix_fallocate", allocate)
    for name in ("net.pb", "init.pb"):
        Path(name).write_bytes(b"old")
    assert run("onnx_to_caffe2", TO_CAFFE2) == 2
    assert Path("net.pb").read_bytes() == Path("init.pb").read_bytes() == b"old"


def test_the_nets_cannot_share_an_output(run):
    for path in ("-", "both.pb"):
        assert run("onnx_to_caffe2", ["model.onnx", "-o", path, "--init-net-output", path]) == 2
    assert os.listdir() == ["model.onnx"]


@pytest.mark.parametrize("output", ["-", "/dev/stdout"])
def test_the_commands_work_in_a_pipe(output):
    def pipe(command, data, *flags):
        program = Path(sys.executable).with_name(command)
        done = subprocess.run([sys.executable, program, "-", "-o", output, *flags], input=data, capture_output=True)
        assert done.returncode == 0, done.stderr
        assert b"wrote" in done.stderr
        return done.stdout

    net = pipe("convert-onnx-to-caffe2", Path("model.onnx").read_bytes(), "--init-net-output", "init.pb")
    assert_is_the_model(pipe("convert-caffe2-to-onnx", net, *TO_ONNX[1:]))
    assert sorted(os.listdir()) == ["init.pb", "model.onnx"]


def test_click_captures_the_streams():
    assert "OK  onnx to caffe2" in CliRunner().invoke(caffe2.onnx_to_caffe2, TO_CAFFE2).stdout
    result = CliRunner().invoke(caffe2.caffe2_to_onnx, ["-", *TO_ONNX[1:], "-o", "-"], Path("net.pb").read_bytes())
    assert_is_the_model(result.stdout_bytes)
    assert "caffe2 to onnx" in result.stderr


def test_click_gives_the_cause_of_bad_input():
    CliRunner().invoke(caffe2.onnx_to_caffe2, TO_CAFFE2)
    result = CliRunner().invoke(caffe2.caffe2_to_onnx, ["-", "-o", "-"], Path("net.pb").read_bytes())
    assert (result.exit_code, result.stdout) == (2, "")
    assert "standard input: the input 'X' needs value info" in result.stderr
