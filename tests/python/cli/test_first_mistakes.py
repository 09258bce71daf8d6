"""What a new user gets wrong, and what they are told."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import lockstep
from faults import honest
from graphs import parse
from lockstep._cli.main import main

MODEL = parse("(float[N,2] x) => (float[N,2] y) { y = Neg (x) }")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")
    np.savez("x.npz", x=np.ones((1, 2)))
    Path("zoo").mkdir()
    for name in ("m.pt", "x.xlsx"):
        Path(name).write_bytes(Path("x.npz").read_bytes())


@pytest.mark.parametrize(
    ("command", "code", "said"),
    [
        ("", 2, "judge whether a runtime"),
        ("help", 0, "judge whether a runtime"),
        ("chek m.onnx", 2, "Did you mean `lockstep check m.onnx`?"),
        ("m.onnx --seed 1", 2, "Did you mean `lockstep check m.onnx --seed 1`?"),
        ("check m.onnx x.npz", 2, "put --inputs before each file"),
        ("check m.onnx --shape x=[1, 2]", 2, "in quotes"),
        ("check m.onnx m.onnx", 2, "`lockstep suite` checks several models"),
        ("run m.onnx --runtime lockstep", 2, "see `lockstep run --help`"),
        ("check m.onnx --runtime cuda", 2, "Did you mean 'onnxruntime:cuda'?"),
        ("check m.onnx --runtime tract --runtime lockstep --timeout 2m", 0, "replaces the runtime 'tract'"),
        ("run zoo", 2, "`lockstep suite` checks a folder of models"),
        ("run m.pt", 2, "Export the model to ONNX first"),
        ("run x.npz", 2, "its inputs after --inputs"),
        ("run m.onnx --inputs x.xlsx", 2, "save the table as CSV"),
        ("run m.onnx -o y.csv", 2, "give it the suffix .npz"),
        ("probe m.onnx", 0, "\n\nNext: lockstep check m.onnx"),
    ],
)
def test_on_the_command_line(command, code, said, capsys):
    try:
        assert main(shlex.split(command)) == code
    except SystemExit as stop:
        assert stop.code == code
    assert said in "".join(capsys.readouterr())


def test_ctrl_c_while_a_command_loads_gives_no_traceback():
    script = """
import signal, sys
from lockstep._cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == "onnx" and signal.raise_signal(signal.SIGINT))
sys.exit(main(["fuzz", "--count", "1"]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (130, "")


@pytest.mark.parametrize("inputs", [[[1, 2]], [[[1, 2]]], [np.float32([[1, 2]])]])
def test_a_lone_input_may_be_a_bare_list(inputs):
    assert lockstep.check(MODEL, inputs, honest).inputs[0].shape == [1, 2]


@pytest.mark.parametrize("shapes", [[1, 2], {"x": "1x2"}, {"x": [1.5, 2]}])
def test_shapes_must_be_sizes_by_name(shapes):
    with pytest.raises(lockstep.LockstepError, match="whole sizes by name"):
        lockstep.check(MODEL, None, honest, shapes=shapes)
