"""What `run --output` writes for several data sets is read back as a recording of them."""

import numpy as np
import onnx
import pytest

from graphs import normal, parse
from lockstep._cli.main import main

CHECK = ["check", "model.onnx", "--inputs", "x.npz", "--outputs", "y.npz"]


@pytest.fixture
def written(tmp_path, monkeypatch):
    """The outputs of twelve sets, whose names do not sort as their numbers do."""
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[4] x) => (float[4] y) {y = Tanh(x)}"), "model.onnx")
    np.savez("x.npz", **{f"test_data_set_{n}/x": normal(4, seed=n) for n in sorted(range(12), key=str)})
    assert main(["run", "model.onnx", "--inputs", "x.npz", "--output", "y.npz"]) == 0
    return dict(np.load("y.npz"))


def test_each_set_is_judged(written, capsys):
    np.testing.assert_allclose(written["test_data_set_2/y"], np.tanh(normal(4, seed=2)), atol=1e-6)
    assert main(CHECK) == 0
    written["test_data_set_11/y"][0] += 0.01
    np.savez("y.npz", **written)
    assert main(CHECK) == 1
    assert "data set 11" in capsys.readouterr().out.rpartition("WRONG")[2]


def test_a_gap_is_refused(written, capsys):
    del written["test_data_set_3/y"]
    np.savez("y.npz", **written)
    assert main(CHECK) == 2
    assert "y.npz: it has test_data_set_11/, but nothing of set 3" in capsys.readouterr().err


def test_replay_takes_one_run(written, capsys):
    assert main(["replay", "model.onnx", "y.npz", "--inputs", "x.npz"]) == 2
    assert "`lockstep check --outputs` takes several" in capsys.readouterr().err
